//! A record is judged by how its targets end, whichever step has filled them.

use serde_json::{Value, json};

use super::{configured, http, http_when, lines_of, records};
use crate::support::{Reply, Scratch, Server};

/// `/N/K` knows the keys up to N.
fn provider() -> Server {
    Server::start(|request| {
        let (most, key) = request.path()[1..].split_once('/').unwrap();
        if key <= most {
            Reply::json(json!({"vat": format!("{most}-{key}")}))
        } else {
            Reply::status(404)
        }
    })
}

fn lookup(server: &Server, most: usize) -> Value {
    let url = server.url(&format!("/{most}/${{.k}}"));
    json!({"url": url, "set": {"vat": ".vat"}, "miss": 404})
}

#[test]
fn a_record_is_enriched_if_a_later_step_finds_what_the_first_missed() {
    let (server, dir) = (provider(), Scratch::new());
    let steps = [
        http(lookup(&server, 1)),
        http_when(".vat == null", lookup(&server, 2)),
    ];
    let command = || configured(&dir, &steps).args(&["--unmatched", "u", "--stats", "s"]);
    let found = [r#"{"k":1,"vat":"1-1"}"#, r#"{"k":2,"vat":"2-2"}"#];
    // Enough repeats for the scanners to finish some of the records themselves.
    command()
        .lines(&vec![records(1..=2); 20_000].concat())
        .run()
        .assert_code(0)
        .assert_stderr_empty()
        .assert_lines(&found.repeat(20_000));
    assert_eq!(dir.read("u"), "");

    command()
        .lines(&records(1..=3))
        .run()
        .assert_code(0)
        .assert_stderr_has("2 enriched, 1 unmatched")
        .assert_lines(&found);
    assert_eq!(lines_of(&dir, "u"), [r#"{"k":3,"vat":null}"#]);
    let stats: Value = serde_json::from_str(&dir.read("s")).unwrap();
    assert_eq!(stats["steps"][0]["unmatched"], 2);
}

#[test]
fn the_second_step_fills_an_empty_cell_too() {
    let (server, dir) = (provider(), Scratch::new());
    let mut second = lookup(&server, 2);
    second["skip_existing"] = json!(true);
    configured(&dir, &[http(lookup(&server, 1)), http(second)])
        .args(&["in.csv", "--unmatched", "u.csv"])
        .file("in.csv", "k,vat\n1,\n2,\n3,\n")
        .run()
        .assert_code(0)
        .assert_stdout("k,vat\n1,1-1\n2,2-2\n");
    assert_eq!(dir.read("u.csv"), "k,vat\n3,\n");
}

#[test]
fn a_miss_is_expected_only_by_a_write_that_is_conditional_on_it() {
    let (server, sink) = (provider(), Server::echo());
    let post = json!({"url": sink.url("/${.k}"), "method": "POST"});
    let run = |write: Value| {
        configured(&Scratch::new(), &[http(lookup(&server, 1)), write])
            .lines(&records(1..=3))
            .run()
    };
    let conditional = run(http_when(".vat == null", post.clone()));
    conditional.assert_code(0).assert_stderr_empty();
    assert_eq!(conditional.lines().len(), 3);
    assert_eq!(sink.targets(), ["/2", "/3"]);
    run(http_when(".k > 0", post))
        .assert_code(0)
        .assert_stderr_has("2 unmatched");
}

#[test]
fn the_null_of_a_miss_stays_when_a_later_step_fails() {
    let (server, failing) = (provider(), Server::always(Reply::status(400)));
    let second = json!({"url": failing.url("/${.k}"), "set": {"r": ".r"}});
    configured(&Scratch::new(), &[http(lookup(&server, 1)), http(second)])
        .lines(&records([2]))
        .run()
        .assert_code(1)
        .assert_lines(&[r#"{"k":2,"vat":null}"#]);
}
