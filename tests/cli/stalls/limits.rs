//! A worker's stack is small, and the system may refuse to give one.

use crate::support::{Command, Reply, Server, enrich};

#[test]
fn a_stack_that_cannot_be_had_means_fewer_jobs() {
    let server = Server::start(|request| Reply::json(request.last_segment()).after_ms(300));
    let keys = Vec::from_iter((1..=900).map(|key| key.to_string()));
    let url = server.url("/${data}");
    // This much address space does not hold 900 stacks of 1 MiB.
    let mut running =
        Command::bash(&format!("ulimit -v 900000; exec enrich '{url}' -j 900")).spawn();
    running.send_line(&keys.join("\n"));
    for _ in &keys {
        running.read_line();
    }
    let sizes = std::fs::read_to_string(format!("/proc/{}/status", running.id())).unwrap();
    let mut words = sizes.split_once("VmSize:").unwrap().1.split_whitespace();
    let used: u64 = words.next().unwrap().parse().unwrap();
    assert!(used < 890_000, "the stacks left no memory: {used} KiB used");
    running
        .finish()
        .assert_code(0)
        .assert_lines(&keys)
        .assert_stderr_has("running fewer jobs than --jobs asks for");
    assert_eq!(server.count(), keys.len());
}

#[test]
fn jq_on_an_answer_recurses_as_deep_as_jq_on_a_record_and_then_fails() {
    let server = Server::start(|request| Reply::json(request.last_segment()));
    let depth = "depth=def f: if . == 0 then 0 else 1 + (. - 1 | f) end; f";
    enrich(&[&server.url("/${.n}"), "--set", depth])
        .lines(&[r#"{"n":1}"#, r#"{"n":20}"#, r#"{"n":9999999}"#])
        .run()
        .assert_code(1)
        .assert_lines(&[
            r#"{"n":1,"depth":1}"#,
            r#"{"n":20,"depth":20}"#,
            r#"{"n":9999999}"#,
        ])
        .assert_stderr_has("it loops, nests or builds too much");
}
