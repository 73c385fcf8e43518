//! A worker's stack is small, and the system may refuse to give one.

use rustix::process::{Pid, Resource, Rlimit, prlimit};

use crate::support::{Command, Reply, Running, Server, enrich};

fn address_space_kib(running: &Running) -> u64 {
    let sizes = std::fs::read_to_string(format!("/proc/{}/status", running.id())).unwrap();
    let mut words = sizes.split_once("VmSize:").unwrap().1.split_whitespace();
    words.next().unwrap().parse().unwrap()
}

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
    let used = address_space_kib(&running);
    assert!(used < 890_000, "the stacks left no memory: {used} KiB used");
    running
        .finish()
        .assert_code(0)
        .assert_lines(&keys)
        .assert_stderr_has("running fewer jobs than --jobs asks for");
    assert_eq!(server.count(), keys.len());
}

#[test]
fn jq_has_its_whole_budget_when_no_thread_can_be_started() {
    let server = Server::start(|request| Reply::json(request.last_segment()));
    let mut running = enrich(&[&server.url("/${.n}"), "-j", "1"])
        .args(&["--set", "s=[range(.)] | length"])
        .spawn();
    running.send_line(r#"{"n":1}"#);
    running.read_line();
    // The blocking pool starts no thread with less than 32 MiB of address space free.
    let limit = Some((address_space_kib(&running) + (24 << 10)) << 10);
    let limits = Rlimit {
        current: limit,
        maximum: limit,
    };
    prlimit(Pid::from_raw(running.id() as i32), Resource::As, limits).unwrap();
    running.send_line(r#"{"n":20000}"#);
    assert_eq!(running.read_line(), r#"{"n":20000,"s":20000}"#);
    let threads = std::fs::read_dir(format!("/proc/{}/task", running.id())).unwrap();
    for thread in threads {
        let name = std::fs::read_to_string(thread.unwrap().path().join("comm")).unwrap();
        assert_ne!(name.trim(), "blocking");
    }
    running.finish().assert_code(0);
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
