//! What the mark is, when it moves, and which items are left out.

use serde_json::{Value, json};

use super::{FIVE, NOTHING, Shop, ids, printed};
use crate::support::{Reply, Scratch, Server, enrich};

#[test]
fn each_run_has_only_what_is_new_or_changed() {
    let shop = Shop::with(&FIVE);
    assert_eq!(printed(shop.export()), [5, 4, 3, 2, 1]);
    assert_eq!(shop.server.targets(), ["/list", "/list?from=3"]);
    assert_eq!(printed(shop.export()), NOTHING);
    assert_eq!(shop.last_since().unwrap(), "11");

    // One more item comes in the same second as the mark, and one changes in that second.
    shop.add(&[(6, 11)]);
    shop.put(json!({"id": 4, "at": 11, "paid": true}));
    assert_eq!(printed(shop.export()), [6, 4]);
    shop.add(&[(1, 12)]);
    assert_eq!(printed(shop.export()), [1]);
    assert_eq!(printed(shop.export()), NOTHING);
    assert_eq!(shop.last_since().unwrap(), "12");
}

#[test]
fn an_empty_list_writes_nothing_and_says_nothing() {
    let shop = Shop::with(&[]);
    assert_eq!(printed(shop.export()), NOTHING);
    assert_eq!(printed(shop.export().args(&["-s", "item"])), NOTHING);
}

/// The `${@since}` of the run after one that got items with these values, and this `Date`.
fn mark_after(values: Value, date: &str) -> Value {
    let items = values.as_array().unwrap().iter();
    let items = Value::from_iter(items.map(|value| json!({ "v": value })));
    let server = Server::always(Reply::json(items).header("Date", date));
    let dir = Scratch::new();
    for _ in 0..2 {
        dir.enrich(&["-n", &server.url("/"), "--json", r#"{"since":${@since}}"#])
            .args(&["--lookup", "--split", ".", "--since", ".v", "--cache", "c"])
            .run()
            .assert_code(0);
    }
    assert_eq!(server.requests()[0].json(), json!({"since": null}));
    server.requests()[1].json()["since"].clone()
}

const DATE: &str = "Sat, 01 Jun 2024 12:00:00 GMT";

#[test]
fn values_compare_as_numbers_instants_or_text() {
    for values in [
        json!([10, 9, -11]),
        json!([10.5, 10, 9.75]),
        json!([9007199254740993_u64, 9007199254740992_u64]),
        json!(["10", "9"]),
        json!(["1700000000.000101", "1700000000.000100", "999.9"]),
        json!(["2024-01-01T09:00:00Z", "2024-01-01T10:00:00+02:00"]),
        json!(["2024-01-01T09:00:00.5Z", "2024-01-01T09:00:00Z"]),
        json!(["2e1", "1e9"]),
        json!(["2999-01-02", "2999-01-01", null, ""]),
    ] {
        assert_eq!(mark_after(values.clone(), DATE), values[0]);
        let reversed = values.as_array().unwrap().iter().rev().cloned().collect();
        assert_eq!(mark_after(reversed, DATE), values[0]);
    }
}

#[test]
fn a_time_never_passes_the_date_of_the_first_response() {
    for (future, mark) in [
        ("2999-01-01T00:00:00Z", "2024-06-01T12:00:00Z"),
        ("2024-06-01T12:00:00.001Z", "2024-06-01T12:00:00.000Z"),
        ("2999-01-01 00:00:00+02:00", "2024-06-01 14:00:00+02:00"),
        ("29990101T000000Z", "2024-06-01T12:00:00Z"),
    ] {
        let values = json!(["2024-01-01T00:00:00Z", future]);
        assert_eq!(mark_after(values, DATE), mark);
    }
    let by_own_clock = mark_after(json!(["2999-01-01T00:00:00Z"]), "unreadable");
    assert!(("2024".."2999").contains(&by_own_clock.as_str().unwrap()));
}

#[test]
fn a_later_page_does_not_raise_the_date() {
    let server = Server::start(|request| match request.query("page").as_deref() {
        Some("1") => Reply::json(r#"["2024-06-01T11:00:00Z"]"#).header("Date", DATE),
        Some("2") => Reply::json(r#"["2024-06-01T12:30:00Z"]"#)
            .header("Date", "Sat, 01 Jun 2024 13:00:00 GMT"),
        _ => Reply::json("[]"),
    });
    let dir = Scratch::new();
    for _ in 0..2 {
        dir.enrich(&["-n", &server.url("/?page=${@page}&since=${@since}")])
            .args(&["--split", ".", "--since", ".", "--cache", "c"])
            .run()
            .assert_code(0);
    }
    let since = server.requests()[3].query("since");
    assert_eq!(since.unwrap(), "2024-06-01T12:00:00Z");
}

#[test]
fn an_overlap_repeats_only_the_items_before_the_mark() {
    let overlap = "${@since | values | . - 2}";
    let shop = Shop::with(&FIVE);
    assert_eq!(printed(shop.export()).len(), 5);
    assert_eq!(printed(shop.asking("/list", overlap).arg("-n")), [3, 2]);

    let shop = Shop::with(&FIVE);
    let command = || {
        shop.asking("/list", overlap)
            .args(&["-n", "--changed-only"])
    };
    assert_eq!(printed(command()).len(), 5);
    shop.add(&[(6, 10)]);
    assert_eq!(printed(command()), [6]);
    assert_eq!(printed(command()), NOTHING);
}

#[test]
fn a_default_is_for_the_first_run_and_may_change() {
    let shop = Shop::with(&FIVE);
    let from = |default| shop.asking("/list", default).arg("-n");
    assert_eq!(printed(from("${@since|or:10}")), [5, 4, 3]);
    assert_eq!(printed(from("${@since|or:9}")), NOTHING);
}

#[test]
fn each_request_has_a_mark_which_is_fixed_during_a_run() {
    let shop = Shop::with(&FIVE[3..]);
    let each = |names: &[&str]| shop.asking("/list/${data}", "${@since}").lines(names);
    assert_eq!(printed(each(&["a"])), [5, 4]);
    shop.add(&[(6, 12)]);
    assert_eq!(printed(each(&["a", "b"])), [6, 6, 5, 4]);

    shop.add(&[(7, 13)]);
    let mut live = shop.asking("/list/${data}", "${@since}").spawn();
    for _ in 0..3 {
        live.send_line("a");
        assert_eq!(ids(&live.read_line()), [7]);
    }
    live.finish().assert_code(0);
    assert_eq!(printed(each(&["a", "b"])), [7]);
}

#[test]
fn a_new_credential_keeps_the_mark_and_another_scope_does_not() {
    let shop = Shop::with(&FIVE);
    let with = |token| shop.export().args(&["--bearer", token]);
    assert_eq!(printed(with("first-token")).len(), 5);
    assert_eq!(printed(with("second-token")), NOTHING);
    let scoped = || with("second-token").args(&["--cache-scope", "other"]);
    assert_eq!(printed(scoped()).len(), 5);
    assert_eq!(printed(scoped()), NOTHING);
}

#[test]
fn limit_and_dry_runs_move_no_mark() {
    let shop = Shop::with(&FIVE);
    shop.export().arg("--dry-run").run().assert_code(0);
    assert!(shop.dir.files().is_empty());
    for limit in ["2", "100"] {
        let limited = shop.export().args(&["--limit", limit]).run();
        limited.assert_code(0).assert_stderr_has("moves no mark");
    }
    assert_eq!(printed(shop.export()).len(), 5);
    shop.add(&[(6, 12)]);
    let shown = shop.export().arg("--dry-run").run();
    assert_eq!(shown.records()[0]["url"], shop.server.url("/list?since=11"));
    shop.export().arg("--estimate").run().assert_code(0);
    assert_eq!(printed(shop.export()), [6]);
}

#[test]
fn a_lost_page_holds_the_mark_and_what_was_written_is_not_repeated() {
    let shop = Shop::with(&FIVE);
    shop.reject(Some("from=3"));
    assert_eq!(ids(shop.export().run().assert_code(1).text()), [5, 4, 3]);
    shop.reject(None);
    assert_eq!(printed(shop.export()), [2, 1]);
    assert_eq!(shop.last_since(), None);
    assert_eq!(printed(shop.export()), NOTHING);
}

fn posting(shop: &Shop) -> [Value; 1] {
    let url = shop.server.url("/post/${.id}");
    [json!({"set_key": "r", "options": {"url": url, "method": "POST"}})]
}

fn posts(shop: &Shop) -> Vec<String> {
    let requests = shop.server.requests().into_iter();
    let posts = requests.filter(|request| request.method == "POST");
    posts.map(|request| request.last_segment()).collect()
}

#[test]
fn a_failed_item_holds_the_mark_and_it_alone_is_sent_again() {
    let shop = Shop::with(&FIVE);
    let command = || shop.export_and(&posting(&shop));
    shop.reject(Some("/post/2"));
    let failed = command().run();
    failed.assert_code(1).assert_stderr_has("its mark stays");
    shop.reject(None);
    assert_eq!(printed(command()), [2]);
    assert_eq!(printed(command()), NOTHING);
    assert_eq!(posts(&shop), ["5", "4", "3", "2", "1", "2"]);
}

#[test]
fn an_item_that_fails_to_a_file_lets_the_mark_move_and_stays_on_disk() {
    let shop = Shop::with(&FIVE);
    let lookup = json!({"set_key": "r", "options": {"url": shop.server.url("/get/${.id}")}});
    let later = [lookup];
    let command = || shop.export_and(&later).args(&["--failed", "failed"]);
    shop.reject(Some("/get/2"));
    command().run().assert_code(1);
    command().run().assert_code(0).assert_stdout("");
    assert_eq!(shop.last_since().unwrap(), "11");
    assert_eq!(ids(&shop.dir.read("failed.1")), [2]);
}

#[test]
fn a_failed_child_holds_the_mark_for_its_item() {
    let shop = Shop::with(&FIVE);
    let url = |path| shop.server.url(path);
    let later = [
        json!({"set_key": "child", "options": {"url": url("/children/${.id}"), "split": "."}}),
        json!({"set_key": "r", "options": {"url": url("/get/${.child}")}}),
    ];
    shop.reject(Some("/get/2"));
    shop.export_and(&later).run().assert_code(1);
    shop.reject(None);
    assert_eq!(printed(shop.export_and(&later)), [2]);
}

#[test]
fn lookups_for_an_item_that_has_changed_are_not_answered_from_the_cache_file() {
    let shop = Shop::with(&[(1, 1)]);
    let later = [json!({"set_key": "r", "options": {"url": shop.server.url("/get/${.id}")}})];
    for at in 2..=3 {
        assert_eq!(printed(shop.export_and(&later)), [1]);
        shop.add(&[(1, at)]);
    }
    assert_eq!(shop.server.count(), 4);
}

#[test]
fn equal_items_of_a_page_are_all_written_and_a_shifted_item_once() {
    let server = Server::start(|request| match request.query("page").as_deref() {
        Some("1") => Reply::json("[3,3,2]"),
        Some("2" | "3") => Reply::json("[2,1]"),
        _ => Reply::json("[]"),
    });
    enrich(&["-n", &server.url("/?page=${@page}&since=${@since}")])
        .args(&["--split", ".", "--since", ".", "--cache", "c"])
        .run()
        .assert_lines(&["3", "3", "2", "1"]);
}

#[test]
fn the_items_of_xml_have_values_too() {
    let feed = "<feed><e><n>9</n></e><e><n>10</n></e></feed>";
    let server = Server::always(Reply::bytes("application/xml", feed));
    let dir = Scratch::new();
    for _ in 0..2 {
        dir.enrich(&["-n", &server.url("/"), "--query", "since=${@since}"])
            .args(&["--split", "xpath:e", "--since", "xpath:n", "--cache", "c"])
            .run()
            .assert_code(0);
    }
    assert_eq!(server.targets(), ["/", "/?since=10"]);
}

#[test]
fn a_value_that_is_missing_or_of_no_use_is_reported() {
    let shop = Shop::with(&[]);
    shop.put(json!({"id": 1}));
    for expected in [&[1][..], &[]] {
        let output = shop.export().run();
        output.assert_stderr_has("--since .at never matched in an item");
        assert_eq!(ids(output.assert_code(0).text()), expected);
    }
    shop.put(json!({"id": 2, "at": {"seconds": 1}}));
    let output = shop.export().run();
    output
        .assert_code(1)
        .assert_stderr_has("--since .at is neither a number nor a string");
}

#[test]
fn a_command_that_cannot_work_is_refused() {
    let server = Server::never_called();
    let whole = "--query s=${@since} --split . --since .at --cache c";
    for (flags, cause) in [
        ("--query s=${@since}", "${@since} needs --since"),
        (&whole.replace("--split .", ""), "needs --split"),
        (&whole.replace("--cache c", ""), "needs --cache"),
        (&whole.replace("${@since}", "1"), "needs ${@since}"),
        (&whole.replace(".at", "@cursor"), "needs --next"),
        (&format!("{whole} -o out"), "needs --resume"),
        (&format!("{whole} --unordered"), "--unordered"),
        (&format!("{whole} -X POST"), "--lookup"),
        (&format!("{whole} --poll 1s --limit 1"), "moves no mark"),
        ("--poll 1s -o out --resume", "needs --since"),
    ] {
        let flags = Vec::from_iter(flags.split_whitespace());
        let output = enrich(&["-n", &server.url("/")]).args(&flags).run();
        output.assert_refused(cause);
    }
}

#[test]
fn pages_that_are_all_the_same_are_a_loop() {
    let server = Server::always(Reply::json("[1]"));
    let output = enrich(&["-n", &server.url("/?page=${@page}&since=${@since}")])
        .args(&["--split", ".", "--since", ".", "--cache", "c"])
        .run();
    output.assert_code(1).assert_stderr_has("the pages loop");
    output.assert_stdout("1\n");
}

#[test]
fn a_service_that_ignores_the_mark_is_reported() {
    let server = Server::always(Reply::json("[3,2,1]"));
    let dir = Scratch::new();
    let run = || {
        dir.enrich(&["-n", &server.url("/?snice=${@since}"), "--split", "."])
            .args(&["--since", ".", "--cache", "c"])
            .run()
    };
    run().assert_stderr_empty();
    run().assert_stderr_has("2 came from before the mark");
}

#[test]
fn a_miss_is_reported_and_goes_only_to_the_unmatched_file() {
    let server = Server::always(Reply::status(404));
    let output = enrich(&[&server.url("/${.k}?since=${@since}"), "-s", "item"])
        .args(&["--split", ".", "--since", ".", "--cache", "c"])
        .args(&["--miss", "404", "--unmatched", "unmatched"])
        .lines(&[r#"{"k":1}"#])
        .run();
    output.assert_code(0).assert_stdout("");
    output.assert_stderr_has("1 unknown to the service");
    assert_eq!(output.dir.read("unmatched"), "{\"k\":1}\n");
}

#[test]
fn a_record_whose_page_failed_is_fed_back_from_its_mark() {
    let shop = Shop::with(&FIVE);
    let command = || shop.asking("/list/${.k}", "${@since}");
    shop.reject(Some("from=3"));
    let first = command()
        .args(&["--failed", "failed"])
        .lines(&[r#"{"k":1}"#]);
    assert_eq!(ids(first.run().assert_code(1).text()), [5, 4, 3]);
    shop.reject(None);
    shop.add(&[(6, 12)]);
    assert_eq!(printed(command().arg("failed")), [6, 2, 1]);
    assert_eq!(printed(command().arg("failed")), NOTHING);
}

#[test]
fn a_run_that_stops_early_does_not_repeat_what_it_has_printed() {
    let shop = Shop::with(&FIVE);
    let command = || shop.export_and(&posting(&shop));
    let stopped = command().args(&["--max-requests", "3"]).run();
    let first = ids(stopped.assert_code(3).text());
    assert!(!first.is_empty());
    assert_eq!([first, printed(command())].concat(), [5, 4, 3, 2, 1]);
    assert_eq!(posts(&shop).len(), 5);
    assert_eq!(printed(command()), NOTHING);
}
