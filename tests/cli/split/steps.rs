//! Later steps of a config run for each item.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::{listing, with_steps};
use crate::support::{Latch, Reply, Request, Server, enrich};

fn service(request: &Request) -> Reply {
    match request.path() {
        "/names" => Reply::json(Value::from_iter(
            request
                .query("ids")
                .unwrap()
                .split(',')
                .map(|id| format!("n{id}")),
        )),
        "/detail/2" => Reply::status(404),
        path if path.starts_with("/detail") => Reply::json(json!(path)),
        _ => listing(request),
    }
}

fn list(server: &Server, total: &str, target: &str) -> Value {
    json!({"url": server.url(&format!("/{total}?page=${{@page}}")), "split": ".data", "set": {target: ".id"}})
}

#[test]
fn a_batch_gathers_items_over_pages_and_parents() {
    let server = Server::start(service);
    let names = json!({"url": server.url("/names?ids=${batch}"), "batch": 8, "batch_wait": "1h",
        "batch_item": "${.id}", "batch_match": "position", "set": {"name": "."}});
    let output = with_steps(enrich(&[]), &[list(&server, "${.n}", "id"), names])
        .lines(&[r#"{"n":5}"#, r#"{"n":10}"#])
        .run();
    let item = |n| move |id| format!(r#"{{"n":{n},"id":{id},"name":"n{id}"}}"#);
    output.assert_code(0).assert_lines(&Vec::from_iter(
        (0..5).map(item(5)).chain((0..10).map(item(10))),
    ));
    let mut batches = server.sorted_targets();
    batches.retain(|target| target.starts_with("/names"));
    assert_eq!(batches, ["/names?ids=0,1,2,3,4,5,6,7", "/names?ids=8,9"]);
}

#[test]
fn a_split_works_inside_a_split_and_each_item_has_its_own_uuid() {
    let server = Server::start(service);
    let post = json!({"url": server.url("/detail"), "body": "\"${@uuid}\""});
    let steps = [
        list(&server, "${.n}", "a"),
        list(&server, "${.a}", "b"),
        post,
    ];
    let output = with_steps(enrich(&[]), &steps)
        .lines(&[r#"{"n":6}"#; 2])
        .run();
    let mut expected = vec![r#"{"n":6,"a":0,"b":null}"#.to_owned()];
    expected
        .extend((0..6).flat_map(|a| (0..a).map(move |b| format!(r#"{{"n":6,"a":{a},"b":{b}}}"#))));
    output
        .assert_code(0)
        .assert_lines(&[&expected[..], &expected].concat());
    let posts = server
        .requests()
        .into_iter()
        .filter(|request| request.method == "POST");
    assert_eq!(
        HashSet::<Vec<u8>>::from_iter(posts.map(|post| post.body)).len(),
        32
    );
}

#[test]
fn an_item_that_fails_at_a_later_step_is_written_with_its_edits() {
    let server = Server::start(service);
    let steps = [
        list(&server, "4", "id"),
        json!({"url": server.url("/detail/${.id}"), "set": {"at": "."}}),
    ];
    let output = with_steps(enrich(&["--failed", "f"]), &steps)
        .lines(&["{}"])
        .run();
    output
        .assert_code(1)
        .assert_lines(&[0, 1, 3].map(|id| format!(r#"{{"id":{id},"at":"/detail/{id}"}}"#)));
    assert_eq!(output.dir.read_without_enrich("f"), "{\"id\":2}\n");
}

#[test]
fn unordered_items_pass_a_slow_one() {
    let latch = Latch::new();
    let held = latch.clone();
    let server = Server::start(move |request| match request.path() {
        "/detail/0" => service(request).held(&held),
        _ => service(request),
    });
    let steps = [
        list(&server, "2", "id"),
        json!({"url": server.url("/detail/${.id}")}),
    ];
    let mut running = with_steps(enrich(&["-n", "--unordered"]), &steps).spawn();
    assert_eq!(running.read_line(), "\"/detail/1\"");
    latch.release();
    running
        .finish()
        .assert_code(0)
        .assert_lines(&["\"/detail/1\"", "\"/detail/0\""]);
}

#[test]
fn without_input_a_side_effect_still_leaves_its_item_as_it_is() {
    let server = Server::start(service);
    let steps = [
        list(&server, "2", "id"),
        json!({"url": server.url("/detail/${.id}"), "method": "DELETE"}),
    ];
    with_steps(enrich(&["-n"]), &steps)
        .run()
        .assert_code(0)
        .assert_lines(&super::items(0..2));
}

#[test]
fn a_dry_run_shows_the_first_page() {
    let server = Server::never_called();
    let steps = [
        list(&server, "4", "id"),
        json!({"url": server.url("/detail/${.id}")}),
    ];
    let output = with_steps(enrich(&["-n", "--dry-run"]), &steps).run();
    assert_eq!(output.assert_code(0).records().len(), 1);
    assert_eq!(output.records()[0]["url"], server.url("/4?page=1"));
}
