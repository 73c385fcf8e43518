//! `--estimate`, and what `--dry-run` shares with it.

use serde_json::{Value, json};

use super::{CACHE, RESUME, answer, enriched, estimate, http_step, lookup, records, with_input};
use crate::support::{Reply, Scratch, Server};

fn contents(dir: &Scratch) -> Vec<(String, Vec<u8>)> {
    dir.files()
        .into_iter()
        .map(|name| (name.clone(), dir.bytes(&name)))
        .collect()
}

fn of_steps(figures: &Value, name: &str) -> Value {
    figures["steps"]
        .as_array()
        .unwrap()
        .iter()
        .map(|step| step[name].clone())
        .collect()
}

#[test]
fn it_sends_nothing_and_changes_no_file() {
    let (server, dir) = (Server::start(answer), with_input([1, 2]));
    let flags = [
        &CACHE[..],
        &[
            "-o", "out", "--failed", "failed", "--stats", "stats", "--log", "log",
        ],
    ]
    .concat();
    assert_eq!(estimate(lookup(&dir, &server, &flags))["requests"], 2);
    assert_eq!(dir.files(), ["in"]);
    lookup(&dir, &server, &flags).run().assert_code(0);
    dir.write("in", records([1, 2, 3, 3, 1, 4]) + "{}\n");
    let before = contents(&dir);
    let mut figures = estimate(lookup(&dir, &server, &flags));
    let expected = json!({"records": 7, "skipped": 1, "failed": 0, "distinct": 4, "cached": 2, "requests": 2, "bound": "exact"});
    assert_eq!(
        figures["steps"][0].as_object_mut().unwrap().remove("type"),
        Some(json!("http"))
    );
    assert_eq!(
        figures.as_object_mut().unwrap().remove("steps"),
        Some(json!([expected]))
    );
    assert_eq!(figures, expected);
    let shown = lookup(&dir, &server, &flags)
        .arg("--dry-run")
        .run()
        .records();
    assert_eq!(
        Vec::from_iter(shown.iter().map(|request| &request["url"])),
        [&server.url("/3"), &server.url("/4")]
    );
    assert!(contents(&dir) == before && server.count() == 2);
}

#[test]
fn a_rate_gives_the_time() {
    let (server, dir) = (Server::never_called(), with_input(0..1001));
    let seconds = |rate| {
        estimate(lookup(&dir, &server, &["--rate", rate]))["seconds"]
            .as_f64()
            .unwrap()
            .floor()
    };
    // Each window is stretched by 2.5%, or by 5 s at most.
    assert_eq!(
        [seconds("10/s"), seconds("500/d"), seconds("5000/d")],
        [102.0, 172_810.0, 0.0]
    );
    assert_eq!(estimate(lookup(&dir, &server, &[])).get("seconds"), None);
}

#[test]
fn a_step_that_needs_an_answer_uses_the_cache_or_gives_an_upper_bound() {
    let (server, dir) = (Server::start(answer), with_input((0..9).chain(0..9)));
    let first = http_step(
        server.url("/${.k}"),
        json!({}),
        json!({"set": ["g=.group"]}),
    );
    let second = http_step(
        server.url("/groups/${.g}"),
        json!({"set_key": "about"}),
        json!({}),
    );
    dir.write("two.json", json!([first, second]).to_string())
        .write("one.json", json!([first]).to_string());
    let job = |config| dir.enrich(&["--config", config, "in"]).args(&CACHE);
    let figures = estimate(job("two.json"));
    assert_eq!(
        (of_steps(&figures, "requests"), of_steps(&figures, "bound")),
        (json!([9, 18]), json!(["exact", "upper"]))
    );
    assert_eq!(
        (&figures["requests"], &figures["bound"]),
        (&json!(27), &json!("upper"))
    );
    job("one.json").run().assert_code(0);
    let figures = estimate(job("two.json"));
    assert_eq!(
        (of_steps(&figures, "requests"), &figures["bound"]),
        (json!([0, 3]), &json!("exact"))
    );
    job("two.json").run().assert_code(0);
    assert_eq!(server.count(), 12);
}

#[test]
fn a_condition_on_an_unknown_answer_is_taken_to_hold() {
    let (server, dir) = (Server::never_called(), with_input([1, 2, 3, 1]));
    let steps = json!([
        http_step(server.url("/${.k}"), json!({"set_key": "a"}), json!({})),
        {"type": "drop", "settings": {"when": ".a == null"}},
        http_step(server.url("/alerts/${.k}"), json!({"when": ".a.bad"}), json!({"method": "POST"})),
    ]);
    let figures = estimate(
        dir.write("c.json", steps.to_string())
            .enrich(&["--config", "c.json", "in"]),
    );
    assert_eq!(
        (of_steps(&figures, "requests"), &figures["bound"]),
        (json!([3, 0, 4]), &json!("upper"))
    );
}

#[test]
fn pages_and_items_make_it_a_lower_bound() {
    let (server, dir) = (Server::never_called(), with_input([1, 2]));
    let figures = estimate(lookup(&dir, &server, &["--next", "@link"]));
    assert_eq!(
        (&figures["requests"], &figures["bound"]),
        (&json!(2), &json!("lower"))
    );
    let steps = json!([
        http_step(server.url("/${.k}"), json!({}), json!({"split": ".items"})),
        http_step(
            server.url("/items/${.id}"),
            json!({"set_key": "more"}),
            json!({})
        ),
    ]);
    let figures = estimate(
        dir.write("c.json", steps.to_string())
            .enrich(&["--config", "c.json", "in"]),
    );
    assert_eq!(
        (of_steps(&figures, "requests"), of_steps(&figures, "bound")),
        (json!([2, 0]), json!(["exact", "lower"]))
    );
}

#[test]
fn a_limit_pays_for_no_other_record_and_a_resumed_job_is_estimated_from_where_it_is() {
    let (server, dir) = (Server::start(answer), with_input(0..100));
    assert_eq!(
        estimate(lookup(&dir, &server, &["--limit", "7"]))["requests"],
        7
    );
    lookup(&dir, &server, &RESUME)
        .args(&["--limit", "7"])
        .run()
        .assert_code(0);
    assert_eq!((dir.read("out"), server.count()), (enriched(0..7), 7));
    let before = contents(&dir);
    let figures = estimate(lookup(&dir, &server, &RESUME));
    assert!(figures["records"] == 93 && figures["requests"] == 93 && contents(&dir) == before);
    lookup(&dir, &server, &RESUME).run().assert_code(0);
    assert_eq!((dir.read("out"), server.count()), (enriched(0..100), 100));
}

#[test]
fn a_limit_does_not_wait_for_the_end_of_a_pipe() {
    let server = Server::start(answer);
    let mut running = Scratch::new()
        .enrich(&[&server.url("/${.k}"), "--set", "v=.v", "--limit", "2"])
        .spawn();
    running.send(records(0..5));
    running.wait().assert_code(0).assert_stdout(enriched(0..2));
}

#[test]
fn a_limit_takes_the_first_items_of_a_split_and_no_page_more() {
    let server = Server::start(|request| {
        let first =
            100 * super::key(request) + request.query("offset").unwrap().parse::<usize>().unwrap();
        Reply::json(Value::from_iter(first..first + 3))
    });
    let dir = with_input(0..50);
    let run = |limit| {
        dir.enrich(&[
            &server.url("/${.k}?offset=${@offset}"),
            "in",
            "--split",
            ".",
            "--while",
            "$page < 3",
            "--limit",
            limit,
        ])
        .args(&RESUME)
        .run()
    };
    run("6").assert_code(0).assert_stderr_empty();
    assert_eq!(
        (&*dir.read("out"), server.count()),
        ("0\n1\n2\n3\n4\n5\n", 2)
    );
    // The second page is asked for again, to see whether the list has shifted.
    run("10").assert_code(0).assert_stderr_empty();
    assert_eq!(
        (&*dir.read("out"), server.count()),
        ("0\n1\n2\n3\n4\n5\n6\n7\n8\n100\n", 5)
    );
}
