//! `--changed-only` with splits, batches and `$record`.

use serde_json::{Value, json};

use super::{CHANGES, Feed, NOTHING, RESUME, configured, http, lines_of, records, step, values};
use crate::support::{Command, Reply, Scratch, Server};

fn read(dir: &Scratch, server: &Server) -> Command {
    dir.enrich(&["-n", &server.url("/"), "--split", "."])
        .args(&CHANGES)
}

/// Each round has what the feed lists, and what is then written.
#[track_caller]
fn assert_rounds(flags: &[&str], rounds: &[(Value, Value)]) {
    let (feed, dir) = (Feed::start(json!([])), Scratch::new());
    for (listed, written) in rounds {
        feed.set(listed.clone());
        let output = read(&dir, &feed.server).args(flags).run();
        assert_eq!(json!(output.assert_code(0).records()), *written, "{listed}");
    }
}

#[test]
fn only_new_and_changed_items_are_written_wherever_they_stand() {
    for name in ["id", "guid", "uuid", "_id"] {
        let item = |id: u8, version: u8| json!({name: id, "v": version});
        let first = json!([item(1, 1), item(2, 1)]);
        assert_rounds(
            &[],
            &[
                (first.clone(), first.clone()),
                (first.clone(), json!([])),
                (
                    json!([item(3, 1), item(2, 2), item(1, 1)]),
                    json!([item(3, 1), item(2, 2)]),
                ),
                (json!([]), json!([])),
                (first, json!([item(2, 1)])),
            ],
        );
    }
}

#[test]
fn an_item_without_an_id_is_known_by_its_content() {
    assert_rounds(
        &[],
        &[
            (json!([1, {"a": 1}]), json!([1, {"a": 1}])),
            (json!([2, {"a": 2}, 1]), json!([2, {"a": 2}])),
            (json!([{"a": 1}, 2, 2]), json!([])),
        ],
    );
}

#[test]
fn items_that_share_an_id_are_not_written_again_and_again() {
    let item = |version: u8| json!({"id": 1, "v": version});
    let both = json!([item(1), item(2)]);
    assert_rounds(
        &[],
        &[
            (both.clone(), both.clone()),
            (both.clone(), json!([])),
            (both, json!([])),
            (json!([item(1), item(2), item(3)]), json!([item(3)])),
        ],
    );
}

#[test]
fn a_change_in_a_part_of_the_item_that_is_not_selected_is_no_change() {
    assert_rounds(
        &["--select", ".v"],
        &[
            (json!([{"id": 1, "v": "a", "at": 1}]), json!(["a"])),
            (json!([{"id": 1, "v": "a", "at": 2}]), json!([])),
            (json!([{"id": 2, "v": "a", "at": 2}]), json!(["a"])),
        ],
    );
}

#[test]
fn each_row_has_items_of_its_own() {
    let (feed, dir) = (Feed::start(json!([{"id": 1}])), Scratch::new());
    let run = |table: &str| {
        dir.enrich(&[&feed.server.url("/${.k}"), "--split", ".", "in.csv"])
            .args(&["--set", "id=.id"])
            .args(&CHANGES)
            .file("in.csv", table)
            .run()
    };
    run("k\na\n").assert_code(0).assert_stdout("k,id\na,1\n");
    run("k\nb\na\n").assert_code(0).assert_stdout("k,id\nb,1\n");
    feed.set(json!([{"id": 2}, {"id": 1}]));
    run("k\nb\na\n").assert_stdout("k,id\nb,2\na,2\n");
}

#[test]
fn an_item_that_moves_to_another_page_has_not_changed() {
    let server = Server::start(|request| {
        let listed = [vec![2, 1], vec![3, 2, 1]];
        let page: usize = request.query("page").unwrap().parse().unwrap();
        let round = if page == 4 { 1 } else { request.repeat };
        let ids = listed[round].iter().skip(page - 1).take(1);
        Reply::json(Value::from_iter(ids.map(|id| json!({"id": id}))))
    });
    let dir = Scratch::new();
    for written in [&[r#"{"id":2}"#, r#"{"id":1}"#][..], &[r#"{"id":3}"#]] {
        read(&dir, &server)
            .args(&["--query", "page=${@page}"])
            .run()
            .assert_code(0)
            .assert_lines(written);
    }
}

#[test]
fn a_polled_feed_gives_each_item_once_and_is_revalidated() {
    for cache in [&[][..], &["--cache", "c.db"]] {
        let server = Server::sequence([
            Reply::json("[1,2]").header("ETag", "\"a\""),
            Reply::status(304),
            Reply::json("[3,1,2]"),
            Reply::json("[4,3]"),
        ]);
        let mut polling = Scratch::new()
            .enrich(&["-n", &server.url("/"), "--split", "."])
            .args(&["--changed-only", "--poll", "10ms"])
            .args(cache)
            .spawn();
        for item in ["1", "2", "3", "4"] {
            assert_eq!(polling.read_line(), item);
        }
        server.wait_for_requests(7);
        polling.interrupt();
        assert_eq!(polling.finish().assert_code(130).lines().len(), 4);
        assert_eq!(server.requests()[1].header("If-None-Match"), Some("\"a\""));
    }
}

#[test]
fn a_side_effect_is_sent_for_each_new_item_until_it_succeeds() {
    for has_split_step in [false, true] {
        let (feed, dir) = (Feed::start(json!([{"id": 1}, {"id": 2}])), Scratch::new());
        let sink = Server::start(|request| match (request.path(), request.repeat) {
            ("/2", 0) => Reply::status(400),
            _ => Reply::status(204),
        });
        let mut steps = if has_split_step {
            vec![
                http(json!({"url": feed.server.url("/"), "set": {"list": "."}})),
                step("split", json!({"key": "list"})),
            ]
        } else {
            vec![http(json!({"url": feed.server.url("/"), "split": "."}))]
        };
        steps.push(http(json!({"url": sink.url("/${.id}"), "method": "POST"})));
        let run = || {
            configured(&dir, &steps)
                .args(&["-n", "--failed", "f"])
                .args(&CHANGES)
                .run()
        };
        run().assert_code(1).assert_lines(&[r#"{"id":1}"#]);
        assert_eq!(dir.read_without_enrich("f"), "{\"id\":2}\n");
        feed.set(json!([{"id": 3}, {"id": 1}, {"id": 2}]));
        run()
            .assert_code(0)
            .assert_lines(&[r#"{"id":3}"#, r#"{"id":2}"#]);
        run().assert_code(0).assert_lines(&NOTHING);
        assert_eq!(sink.targets(), ["/1", "/2", "/3", "/2"]);
    }
}

#[test]
fn an_item_has_changed_if_a_later_lookup_for_it_has() {
    let (list, dir) = (Server::always(Reply::json("[1,2]")), Scratch::new());
    let details = Server::start(|request| match request.path() {
        "/2" => Reply::json(request.repeat.min(1)),
        _ => Reply::json(0),
    });
    let steps = [
        http(json!({"url": list.url("/"), "split": ".", "set": {"k": "."}})),
        http(json!({"url": details.url("/${.k}"), "set": {"v": "."}})),
    ];
    for written in [
        &[r#"{"k":1,"v":0}"#, r#"{"k":2,"v":0}"#][..],
        &[r#"{"k":2,"v":1}"#],
        &[],
    ] {
        let command = configured(&dir, &steps).arg("-n").args(&CHANGES);
        command.run().assert_code(0).assert_lines(written);
    }
}

#[test]
fn a_resumed_run_neither_loses_nor_repeats_a_new_item() {
    let (feed, dir) = (Feed::start(json!([2, 4])), Scratch::new());
    let job = || read(&dir, &feed.server).args(&RESUME);
    job().run().assert_code(0);
    std::fs::remove_file(dir.path("out.checkpoint")).unwrap();
    feed.set(json!([1, 2, 3, 4, 5]));
    job().args(&["--limit", "3"]).run().assert_code(0);
    assert_eq!(lines_of(&dir, "out"), ["1", "3"]);
    job().run().assert_code(0);
    assert_eq!(lines_of(&dir, "out"), ["1", "3", "5"]);
}

#[test]
fn each_result_of_a_batch_is_compared_by_itself() {
    let server = Server::start(|request| {
        assert_eq!(request.header("If-None-Match"), None);
        let version = |key| usize::from(key == 2 && request.number >= 2);
        Reply::json(Value::from_iter(values(request).into_iter().map(version)))
            .header("ETag", "\"same\"")
    });
    let dir = Scratch::new();
    for (keys, written) in [
        (&[1, 2][..], &[r#"{"k":1,"v":0}"#, r#"{"k":2,"v":0}"#][..]),
        (&[2, 1], &[]),
        (&[3, 1, 2], &[r#"{"k":3,"v":0}"#, r#"{"k":2,"v":1}"#]),
    ] {
        dir.enrich(&[&server.url("/"), "-k", "k", "-s", "v", "--lookup"])
            .args(&["--body", "${batch}", "--batch", "9"])
            .args(&["--batch-match", "position"])
            .args(&CHANGES)
            .lines(&records(keys.iter().copied()))
            .run()
            .assert_code(0)
            .assert_lines(written);
    }
    assert_eq!(server.count(), 3);
}

#[test]
fn what_is_selected_with_the_record_is_compared() {
    let (feed, dir) = (Feed::start(json!([0, 0, 0])), Scratch::new());
    let run = || {
        dir.enrich(&[&feed.server.url("/"), "--set", "v=.[$record.k]"])
            .args(&CHANGES)
            .lines(&records(0..2))
            .run()
    };
    run().assert_lines(&[r#"{"k":0,"v":0}"#, r#"{"k":1,"v":0}"#]);
    feed.set(json!([0, 0, 1]));
    run().assert_code(0).assert_lines(&NOTHING);
    feed.set(json!([0, 1, 1]));
    run().assert_lines(&[r#"{"k":1,"v":1}"#]);
}
