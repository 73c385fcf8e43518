//! `--batch-match all`

use serde_json::{Value, json};

use super::{CACHE, RESUME, batches, lines_of, records, values};
use crate::support::{Command, Reply, Scratch, Server};

/// Names each batch, and has a square for each of its values.
fn service() -> Server {
    Server::start(|request| {
        let square = |key: usize| (key.to_string(), json!(key * key));
        let squares = Value::from_iter(values(request).into_iter().map(square));
        Reply::json(json!({"job": {"id": values(request)[0]}, "squares": squares}))
    })
}

fn bulk(dir: &Scratch, server: &Server) -> Command {
    dir.enrich(&[&server.url("/"), "-k", "k", "--body", "${batch}"])
        .args(&["--batch", "2", "--batch-match", "all"])
}

const JOBS: [&str; 3] = [r#"{"k":1,"j":1}"#, r#"{"k":2,"j":1}"#, r#"{"k":3,"j":3}"#];

#[test]
fn each_record_gets_the_whole_answer_or_all_of_the_results() {
    for flags in [
        &["--set", "j=.job.id"][..],
        &["--set", "j=.id", "--batch-results", ".job"],
    ] {
        let server = service();
        bulk(&Scratch::new(), &server)
            .args(flags)
            .lines(&records(1..=3))
            .run()
            .assert_code(0)
            .assert_lines(&JOBS);
        assert_eq!(batches(&server), [&[1, 2][..], &[3]]);
    }
}

#[test]
fn the_answer_need_not_be_json() {
    let server = Server::always(Reply::text("ok"));
    bulk(&Scratch::new(), &server)
        .args(&["-s", "r"])
        .lines(&records(1..=2))
        .run()
        .assert_code(0)
        .assert_lines(&[r#"{"k":1,"r":"ok"}"#, r#"{"k":2,"r":"ok"}"#]);
}

#[test]
fn a_record_picks_its_own_part_from_a_fresh_or_a_cached_answer() {
    let (server, dir) = (service(), Scratch::new());
    for keys in [[2, 3, 2], [3, 4, 2]] {
        bulk(&dir, &server)
            .args(&["--lookup", "--set", "v=.squares[$record.k | tostring]"])
            .args(&CACHE)
            .lines(&records(keys))
            .run()
            .assert_code(0)
            .assert_lines(&keys.map(|key| json!({"k": key, "v": key * key}).to_string()));
    }
    assert_eq!(batches(&server), [&[2, 3][..], &[4]]);
}

#[test]
fn a_condition_on_the_answer_fails_the_whole_batch() {
    let (server, dir) = (service(), Scratch::new());
    bulk(&dir, &server)
        .args(&["--fail-when", ".job.id == 1", "--set", "j=.job.id"])
        .args(&["--failed", "f"])
        .lines(&records(1..=3))
        .run()
        .assert_code(1)
        .assert_lines(&JOBS[2..]);
    assert_eq!(lines_of(&dir, "f").len(), 2);
}

#[test]
fn a_resumed_run_sends_no_batch_twice() {
    let (server, dir) = (service(), Scratch::new());
    let job = || {
        bulk(&dir, &server)
            .args(&["--set", "j=.job.id"])
            .args(&RESUME)
            .lines(&records(1..=3))
    };
    job().args(&["--max-requests", "1"]).run().assert_code(3);
    job().run().assert_code(0);
    assert_eq!(lines_of(&dir, "out"), JOBS);
    assert_eq!(server.count(), 2);
}
