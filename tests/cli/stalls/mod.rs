//! Requests share threads, so one that stalls must hold up no other.
//!
//! Most tests begin the same way: a request for the key `slow` and one for each of the other keys are
//! all in flight. There are enough of them that some share a thread with the slow one. The slow one
//! is answered, and stalls. Only then are the others answered, and all of them must get to the end.

mod limits;

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use crate::support::{
    Command, Latch, Reply, Running, Scratch, Server, enrich, gzip, project_file, wait_until,
};

const OTHERS: usize = 16;

/// Holds the answer for `slow`, and those for the other keys, until each is released.
struct Service {
    server: Server,
    slow: Latch,
    others: Latch,
}

impl Service {
    fn start(slow_reply: Reply) -> Self {
        Self::answering(slow_reply, Reply::json(r#"{"n":1}"#))
    }

    fn answering(slow_reply: Reply, other_reply: Reply) -> Self {
        let (slow, others) = (Latch::new(), Latch::new());
        let latches = (slow.clone(), others.clone());
        let server = Server::start(move |request| match request.last_segment().as_str() {
            "slow" => slow_reply.clone().held(&latches.0),
            _ => other_reply.clone().held(&latches.1),
        });
        Self {
            server,
            slow,
            others,
        }
    }

    /// Returns once the slow request has been answered, with stdin still open. Any timeout would fail its record.
    fn run(&self, command: Command) -> Running {
        let keys = std::iter::once("slow".to_owned()).chain((0..OTHERS).map(|key| key.to_string()));
        let mut running = command
            .arg(self.server.url("/${.k}"))
            .args(&["-j", "32", "--retries", "0", "--unordered"])
            .spawn();
        for key in keys {
            running.send_line(&format!(r#"{{"k":"{key}"}}"#));
        }
        self.server.wait_for_requests(OTHERS + 1);
        self.slow.release();
        running
    }

    fn assert_others_finish(&self, running: &mut Running) {
        self.others.release();
        for _ in 0..OTHERS {
            let record = running.read_line();
            assert!(
                !record.contains("slow"),
                "a request waited for the slow one"
            );
        }
    }
}

/// The order of the records cannot show that no part of a long computation ran on a shared thread.
/// The processor time that Linux has counted for each thread can.
fn assert_plain_threads_did_the_work(running: &Running) {
    let ticks_of = |name: &str| -> u64 {
        let threads = std::fs::read_dir(format!("/proc/{}/task", running.id())).unwrap();
        let stats = threads.flat_map(|thread| std::fs::read_to_string(thread?.path().join("stat")));
        let user_time = |stat: String| stat.split(' ').nth(13).unwrap().parse::<u64>().unwrap();
        stats
            .filter(|stat| stat.contains(name))
            .map(user_time)
            .sum()
    };
    let (shared, plain) = (ticks_of("(executor)"), ticks_of("(blocking)"));
    assert!(shared * 10 < plain, "{shared} ticks against {plain}");
}

/// The binary, on a disk that stalls at the first write to a path that contains `part`.
fn on_stalling_disk(dir: &Scratch, part: &str) -> Command {
    Command::new("cc")
        .args(&["-shared", "-fPIC", "-o", "stalled_disk.so"])
        .arg(project_file("tests/cli/stalls/stalled_disk.c"))
        .in_dir(dir)
        .run()
        .assert_code(0);
    dir.enrich(&[])
        .env("LD_PRELOAD", dir.path("stalled_disk.so"))
        .env("STALL_AT", part)
}

#[test]
fn others_finish_while_a_download_waits_for_the_disk() {
    let (dir, service) = (Scratch::new(), Service::start(Reply::text("content")));
    let command = on_stalling_disk(&dir, ".enrich-downloads-");
    let mut running = service.run(command.args(&["--save", "files/${.k}", "-s", "file"]));
    wait_until("the disk stalls", || dir.exists("stalled"));
    service.assert_others_finish(&mut running);
    dir.write("recovered", "");
    running.finish().assert_code(0);
    assert_eq!(dir.read("files/slow"), "content");
}

#[test]
fn signals_work_while_the_journal_entry_of_a_last_failure_waits_for_the_disk() {
    let (dir, server) = (Scratch::new(), Server::never_called());
    // The record carries a receipt, and fails before it asks. So the journal's first entry is the
    // one that the pipeline itself makes, when `--max-failures` stops the run.
    let running = on_stalling_disk(&dir, "journal")
        .args(&[&server.url("/${.absent}"), "-X", "POST"])
        .args(&["-o", "out", "--resume", "--max-failures", "1"])
        .arg(project_file("testdata/side-effects/failed"))
        .spawn();
    wait_until("the disk stalls", || dir.exists("stalled"));
    running.terminate();
    running.wait().assert_stderr_has("no value at .absent");
}

#[test]
fn lookups_go_on_while_a_receipt_waits_for_the_disk() {
    let (dir, first_wave, second_wave) = (Scratch::new(), Latch::new(), Latch::new());
    let latches = (first_wave.clone(), second_wave.clone());
    let lookups = Server::start(
        move |request| match request.last_segment().parse().unwrap() {
            0 => Reply::json(1),
            1..=OTHERS => Reply::json(1).held(&latches.0),
            _ => Reply::json(1).held(&latches.1),
        },
    );
    let writes = Server::always(Reply::json(2));
    let step = |options| serde_json::json!({"type": "http", "settings": {"set_key": "a", "options": options}});
    let config = serde_json::json!([
        step(serde_json::json!({"url": lookups.url("/${.k}"), "jobs": OTHERS})),
        step(serde_json::json!({"url": writes.url("/${.k}"), "method": "POST", "jobs": 1})),
    ]);
    let records = Vec::from_iter((0..=2 * OTHERS).map(|key| format!(r#"{{"k":{key}}}"#)));
    let running = on_stalling_disk(&dir, "journal")
        .file("job.json", config.to_string())
        .args(&[
            "--config",
            "job.json",
            "-o",
            "out",
            "--resume",
            "--retries",
            "0",
        ])
        .lines(&records)
        .spawn();
    wait_until("the disk stalls", || dir.exists("stalled"));
    lookups.wait_for_requests(OTHERS + 1);
    first_wave.release();
    // The whole second wave can be in flight only once the whole first wave has finished.
    lookups.wait_for_requests(2 * OTHERS + 1);
    second_wave.release();
    dir.write("recovered", "");
    running.finish().assert_code(0);
    assert_eq!(dir.read("out").lines().count(), records.len());
    assert_eq!(lookups.most_in_flight(), OTHERS);
}

#[test]
fn others_finish_while_jq_works_on_one_answer() {
    // The budget for jq grows with the answer, and this one is just short of counting as large.
    let answer = serde_json::json!({"n": 1_000_000, "padding": " ".repeat(200_000)});
    let service = Service::start(Reply::json(answer));
    let mut running = service.run(enrich(&[
        "--set",
        "sum=reduce range(.n) as $i (0; . + $i % 2)",
    ]));
    service.assert_others_finish(&mut running);
    assert_eq!(running.read_line(), r#"{"k":"slow","sum":500000}"#);
    assert_plain_threads_did_the_work(&running);
    running.finish().assert_code(0);
}

#[test]
fn others_finish_while_jsonpath_searches_a_small_answer() {
    let nested = format!("{}1{}", r#"{"a":"#.repeat(50), "}".repeat(50));
    for options in [
        ["--set", "b=$[?count(@..*..*..*..*) > 1].b"],
        ["--fail-when", "count(@..*..*..*..*) == 1"],
    ] {
        let service = Service::start(Reply::json(&nested));
        let mut running = service.run(enrich(&options).args(&["--set", "n=.n"]));
        service.assert_others_finish(&mut running);
        assert!(running.read_line().contains("slow"));
        assert_plain_threads_did_the_work(&running);
        running.finish().assert_code(0);
    }
}

#[test]
fn others_finish_while_xpath_searches_a_small_answer() {
    let xml = |elements| Reply::bytes("text/xml", format!("<r>{}</r>", "<a/>".repeat(elements)));
    let service = Service::answering(xml(24), xml(1));
    let count = "n=xpath:count(//a[count(//a[count(//a[count(//a) > 0]) > 0]) > 0])";
    let mut running = service.run(enrich(&["--set", count]));
    service.assert_others_finish(&mut running);
    assert_eq!(running.read_line(), r#"{"k":"slow","n":24}"#);
    assert_plain_threads_did_the_work(&running);
    running.finish().assert_code(0);
}

#[test]
fn others_finish_while_one_answer_inflates_to_60_megabytes() {
    let megabyte = gzip("0,".repeat(500_000));
    let parts = [gzip(r#"{"a":["#), megabyte.repeat(60), gzip(r#"0],"n":2}"#)];
    let reply = Reply::bytes("application/json", parts.concat()).header("Content-Encoding", "gzip");
    let service = Service::start(reply);
    let mut running = service.run(enrich(&["--set", "n=.n"]));
    service.assert_others_finish(&mut running);
    assert_eq!(running.read_line(), r#"{"k":"slow","n":2}"#);
    assert_plain_threads_did_the_work(&running);
    running.finish().assert_code(0);
}

#[test]
fn others_finish_while_a_secret_is_renewed() {
    let (dir, service) = (Scratch::new(), Service::start(Reply::status(401)));
    // The second run of this command blocks on the FIFO.
    let script =
        "T=if [ -e fifo ]; then touch stalled; cat fifo; else mkfifo fifo; echo old-token; fi";
    let options = [
        "-s",
        "a",
        "--bearer",
        "${SECRET:T}",
        "--secret-command",
        script,
    ];
    let mut running = service.run(dir.enrich(&options));
    wait_until("the renewal stalls", || dir.exists("stalled"));
    service.assert_others_finish(&mut running);
    dir.write("fifo", "new-token");
    running.finish().assert_code(1);
    let has_new = |request: &crate::support::Request| {
        request.header("authorization") == Some("Bearer new-token")
    };
    assert!(service.server.requests().iter().any(has_new));
}

#[test]
fn no_request_times_out_while_the_log_is_a_fifo_that_nobody_reads() {
    let (dir, server) = (Scratch::new(), Server::echo());
    Command::bash("mkfifo log")
        .in_dir(&dir)
        .run()
        .assert_code(0);
    let keys = Vec::from_iter((0..2000).map(|key| key.to_string()));
    let running = dir
        .enrich(&[&server.url("/${data}"), "--log", "log", "-j", "32"])
        .args(&["--timeout", "2s", "--retries", "0"])
        .lines(&keys)
        .spawn();
    let mut log = std::fs::File::open(dir.path("log")).unwrap();
    server.wait_for_requests(100);
    std::thread::sleep(std::time::Duration::from_secs(3));
    assert!(server.count() < keys.len(), "the log has not stalled");
    log.read_to_end(&mut Vec::new()).unwrap();
    assert_eq!(running.finish().assert_code(0).lines().len(), keys.len());
    assert_eq!(server.count(), keys.len());
}

#[test]
fn requests_through_a_socks_proxy_are_in_flight_together() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let proxy = format!("socks4://{}", listener.local_addr().unwrap());
    let keys = Vec::from_iter((0..OTHERS).map(|key| key.to_string()));
    let running = enrich(&["http://127.0.0.1:9/${data}", "--proxy", &proxy, "-j", "32"])
        .lines(&keys)
        .spawn();
    listener.set_nonblocking(true).unwrap();
    let mut clients: Vec<TcpStream> = Vec::new();
    wait_until("every request has connected", || {
        clients.extend(listener.accept().map(|(client, _)| client));
        clients.len() == OTHERS
    });
    for client in &mut clients {
        client.read_exact(&mut [0; 9]).unwrap();
        client.write_all(&[0, 90, 0, 0, 0, 0, 0, 0]).unwrap();
        assert_ne!(client.read(&mut [0; 1024]).unwrap(), 0);
        client
            .write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok")
            .unwrap();
    }
    running
        .finish()
        .assert_code(0)
        .assert_lines(&["ok"; OTHERS]);
}
