//! `--since` with `-o --resume` and with `--poll`.

use std::io::Read;

use serde_json::json;

use super::{FIVE, NOTHING, Shop, ids, printed};
use crate::support::{project_file, wait_until};

#[test]
fn each_night_adds_to_the_file() {
    let shop = Shop::with(&FIVE);
    for new in [&[][..], &[], &[(6, 11), (7, 12)], &[]] {
        shop.add(new);
        printed(shop.export_to("out"));
        assert_eq!(shop.dir.files(), ["c.db", "out", "out.checkpoint"]);
    }
    assert_eq!(ids(&shop.dir.read("out")), [5, 4, 3, 2, 1, 7, 6]);
}

#[test]
fn a_compressed_table_has_one_header_though_the_first_night_is_empty() {
    let shop = Shop::with(&[]);
    for new in [&[][..], &[(1, 1)], &[], &[(2, 2)]] {
        shop.add(new);
        printed(shop.export_to("out.csv.gz"));
    }
    let (bytes, mut table) = (shop.dir.bytes("out.csv.gz"), String::new());
    let mut decoder = flate2::read::MultiGzDecoder::new(&bytes[..]);
    decoder.read_to_string(&mut table).unwrap();
    assert_eq!(table, "id,at,_other\n1,1,\n2,2,\n");
}

#[test]
fn each_night_may_have_a_file_of_its_own() {
    let shop = Shop::with(&FIVE);
    printed(shop.export_to("monday"));
    shop.add(&[(6, 12)]);
    printed(shop.export_to("tuesday"));
    assert_eq!(ids(&shop.dir.read("tuesday")), [6]);
}

#[test]
fn a_file_that_has_lost_its_checkpoint_is_not_emptied() {
    let shop = Shop::with(&FIVE);
    printed(shop.export_to("out"));
    std::fs::remove_file(shop.dir.path("out.checkpoint")).unwrap();
    for _ in 0..2 {
        let output = shop.export_to("out").run();
        output.assert_refused("out has records and no checkpoint");
    }
    assert_eq!(ids(&shop.dir.read("out")).len(), 5);
}

#[test]
fn the_input_may_change_between_nights_and_each_night_has_its_own_exit_code() {
    let shop = Shop::with(&[(1, 1)]);
    let night = |names: &[&str]| {
        let command = shop.asking("/list/${data}", "${@since}").lines(names);
        command.args(&["-o", "out", "--resume"]).run()
    };
    shop.reject(Some("/list/b"));
    night(&["a", "b"]).assert_code(1);
    shop.reject(None);
    shop.add(&[(2, 2)]);
    night(&["b", "a", "c"]).assert_code(0).assert_stderr_empty();
    assert_eq!(ids(&shop.dir.read("out")), [1, 2, 1, 2, 2, 1]);
}

#[test]
fn a_stopped_night_goes_on_though_the_list_has_shifted() {
    for stop in [["--max-requests", "1"], ["--limit", "2"], ["--limit", "4"]] {
        let shop = Shop::with(&FIVE);
        shop.export_to("out").args(&stop).run();
        shop.add(&[(6, 12), (7, 13)]);
        for _ in 0..2 {
            printed(shop.export_to("out"));
        }
        let mut written = ids(&shop.dir.read("out"));
        written.sort();
        assert_eq!(written, [1, 2, 3, 4, 5, 6, 7], "{stop:?}");
    }
}

#[test]
fn a_page_that_can_no_longer_be_had_does_not_block_the_job() {
    let shop = Shop::with(&FIVE);
    shop.reject(Some("from=3"));
    shop.export_to("out").run().assert_code(3);
    shop.export_to("out").run().assert_code(1);
    shop.reject(None);
    printed(shop.export_to("out"));
    assert_eq!(ids(&shop.dir.read("out")), [5, 4, 3, 2, 1]);
}

#[test]
fn a_stopped_night_whose_mark_another_job_has_moved_starts_its_list_again() {
    let shop = Shop::with(&FIVE);
    let stopped = shop.export_to("out").args(&["--max-requests", "1"]).run();
    stopped.assert_code(3);
    assert_eq!(printed(shop.export()).len(), 5);
    shop.add(&[(6, 12)]);
    let resumed = shop.export_to("out").run();
    resumed.assert_code(1).assert_stderr_has("start again");
    assert_eq!(ids(&shop.dir.read("out")), [5, 4, 3, 6]);
}

#[test]
fn each_night_sends_its_own_writes_with_their_own_ids() {
    let shop = Shop::with(&[]);
    let url = shop.server.url("/post/${@uuid}");
    let later = [json!({"set_key": "r", "options": {"url": url, "method": "POST"}})];
    for at in 1..=2 {
        shop.add(&[(1, at)]);
        printed(shop.export_and(&later).args(&["-o", "out", "--resume"]));
    }
    let targets = shop.server.targets();
    assert_eq!(targets.len(), 4);
    assert_ne!(targets[1], targets[3]);
}

#[test]
fn polling_prints_each_item_once() {
    for format in ["jsonl", "csv"] {
        let shop = Shop::with(&[(1, 1)]);
        let polling = shop.export().args(&["--poll", "10ms", "--to", format]);
        let running = polling.spawn();
        for id in 2..=3 {
            shop.server.wait_for_requests(shop.server.count() + 3);
            shop.add(&[(id, id)]);
        }
        shop.server.wait_for_requests(shop.server.count() + 3);
        running.interrupt();
        let output = running.wait();
        let lines = output.lines().into_iter();
        assert_eq!(lines.filter(|line| !line.starts_with("id")).count(), 3);
        assert_eq!(printed(shop.export()), NOTHING);
    }
}

#[test]
fn polling_adds_to_a_file_across_restarts() {
    let shop = Shop::with(&[]);
    shop.dir.write("names", "a\nb\n");
    for id in 1..=3 {
        let running = shop
            .asking("/list/${data}", "${@since}")
            .args(&["names", "--poll", "5ms", "-o", "out", "--resume"])
            .spawn();
        shop.server.wait_for_requests(shop.server.count() + 5);
        shop.add(&[(id, id)]);
        wait_until("the item is written", || {
            shop.dir.read("out").matches('\n').count() as u64 >= 2 * id
        });
        let second = shop.export_to("out").run();
        second.assert_refused("in use by another enrich");
        shop.server.wait_for_requests(shop.server.count() + 5);
        running.kill().assert_stderr_empty();
    }
    assert_eq!(ids(&shop.dir.read("out")), [1, 1, 2, 2, 3, 3]);
}

/// `testdata/since` has a job whose first night got the items up to 5, and whose second night was
/// stopped after one page. The service was its proxy, so that the URL has no port.
#[test]
fn a_stored_mark_and_mark_log_are_still_read() {
    let shop = Shop::with(&FIVE);
    shop.add(&[(6, 12), (7, 13), (8, 14), (9, 15), (10, 16)]);
    for name in ["c.db", "out", "out.checkpoint", "out.checkpoint.marks"] {
        let fixture = project_file("testdata/since").join(name);
        shop.dir.write(name, std::fs::read(fixture).unwrap());
    }
    for _ in 0..2 {
        printed(
            shop.dir
                .enrich(&[
                    "-n",
                    "http://shop.example/list",
                    "--query",
                    "since=${@since}",
                ])
                .args(&["--query", "from=${@cursor}", "--next", ".next"])
                .args(&["--split", ".items", "--since", ".at", "--cache", "c.db"])
                .args(&["-o", "out", "--resume", "--proxy", &shop.server.origin()]),
        );
    }
    assert_eq!(ids(&shop.dir.read("out")), [5, 4, 3, 2, 1, 9, 8, 7, 10, 6]);
}

#[test]
fn an_output_may_be_moved_away_between_nights_and_the_cache_file_may_not() {
    let shop = Shop::with(&FIVE);
    let rename = |old, new| std::fs::rename(shop.dir.path(old), shop.dir.path(new)).unwrap();
    printed(shop.export_to("out"));
    rename("out", "monday");
    shop.add(&[(6, 12)]);
    printed(shop.export_to("out"));
    assert_eq!(ids(&shop.dir.read("out")), [6]);

    rename("c.db", "elsewhere");
    let output = shop.export_to("out").run();
    output.assert_refused("every item would be added to out again");
    rename("elsewhere", "c.db");
    printed(shop.export_to("out"));
    assert_eq!(ids(&shop.dir.read("out")), [6]);
}

#[test]
fn an_item_that_a_deletion_has_shifted_out_of_sight_comes_the_next_night() {
    let shop = Shop::with(&Vec::from_iter((1..=9).map(|id| (id, id))));
    let stopped = shop.export_to("out").args(&["--max-requests", "2"]).run();
    stopped.assert_code(3);
    shop.state.lock().unwrap().items.drain(..4);
    for _ in 0..2 {
        printed(shop.export_to("out"));
    }
    assert_eq!(ids(&shop.dir.read("out")), [9, 8, 7, 6, 5, 4, 2, 1, 3]);
}

#[test]
fn a_failed_item_is_in_the_file_only_once_it_has_succeeded() {
    let shop = Shop::with(&FIVE);
    let later = [json!({"set_key": "r", "options": {"url": shop.server.url("/get/${.id}")}})];
    let command = || shop.export_and(&later).args(&["-o", "out", "--resume"]);
    shop.reject(Some("/get/2"));
    for _ in 0..2 {
        command().run().assert_code(1);
    }
    shop.reject(None);
    printed(command());
    assert_eq!(ids(&shop.dir.read("out")), [5, 4, 3, 1, 2]);
}

#[test]
fn an_overlap_under_changed_only_adds_each_item_once() {
    let shop = Shop::with(&FIVE);
    for new in [&[][..], &[(6, 10)], &[]] {
        shop.add(new);
        let command = shop.asking("/list", "${@since | values | . - 2}");
        printed(command.args(&["-n", "--changed-only", "-o", "out", "--resume"]));
    }
    assert_eq!(ids(&shop.dir.read("out")), [5, 4, 3, 2, 1, 6]);
}

#[test]
fn a_job_file_with_no_input_has_a_mark_for_each_item_of_a_split_and_takes_its_failures_back() {
    let shop = Shop::with(&FIVE[3..]);
    let url = |path| shop.server.url(path);
    let job = json!({
        "null_input": true, "cache": "c.db", "output": "out", "failed": "failed", "resume": true,
        "steps": [
            {"url": url("/names/a"), "split": ".", "set_key": "name"},
            {"url": url("/list/${.name}"), "query": "since=${@since}", "split": ".items", "since": ".at", "merge": "{id}"},
            {"url": url("/get/${.id}"), "set_key": "r"},
        ],
    });
    shop.dir.write("job.json", job.to_string());
    let command = || shop.dir.enrich(&["--config", "job.json"]);
    shop.reject(Some("/get/4"));
    command().run().assert_code(1);
    shop.reject(None);
    shop.add(&[(6, 12)]);
    printed(command());
    assert_eq!(ids(&shop.dir.read("out")), [5, 6]);
    printed(command().args(&["failed", "-o", "mended", "--failed", "again"]));
    assert_eq!(ids(&shop.dir.read("mended")), [4]);
}

#[test]
fn a_stop_among_the_children_of_an_item_repeats_and_loses_none_though_the_list_has_shifted() {
    let shop = Shop::with(&FIVE);
    let children = json!({"url": shop.server.url("/children/${.id}"), "split": "(. + .)"});
    let later = [json!({"set_key": "child", "options": children})];
    let command = || shop.export_and(&later).args(&["-o", "out", "--resume"]);
    command().args(&["--limit", "3"]).run().assert_code(0);
    assert_eq!(ids(&shop.dir.read("out")), [5, 5, 4]);
    shop.add(&[(6, 12)]);
    for _ in 0..2 {
        printed(command());
    }
    let mut written = ids(&shop.dir.read("out"));
    written.sort();
    assert_eq!(written, [1, 1, 2, 2, 3, 3, 4, 4, 5, 5, 6, 6]);
}

#[test]
fn polling_does_not_start_a_new_budget_when_it_is_restarted() {
    let shop = Shop::with(&[(1, 1)]);
    let polling = |budget| {
        let command = shop.export_to("out").args(&["--poll", "1ms"]);
        let command = command.args(&["--cost", ".items | length", "--budget", budget]);
        command.run().assert_code(3);
        shop.server.count()
    };
    assert_eq!(["3", "3", "5"].map(polling), [3, 3, 5]);
}
