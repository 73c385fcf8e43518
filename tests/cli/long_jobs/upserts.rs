//! A write whose condition reads a lookup at the same origin sees the writes before it.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::support::{Command, Latch, Reply, Request, Scratch, Server, wait_until};

const UPSERT: &str = r#"
steps:
  - url: API/contacts?email=${.email}
    set: {id: '.[0].id'}
  - url: API/contacts/${.id}
    when: .id != null
    method: PATCH
    json: {n: "${.n}"}
    jobs: JOBS
  - url: API/contacts
    when: .id == null
    json: {email: "${.email}", n: "${.n}"}
    set: {created: .id}
    jobs: JOBS
"#;

const CREATE_IF_NEW: &str = r#"
steps:
  - url: API/contacts?email=${.email}
    set: {id: '.[0].id'}
  - drop: true
    when: .id != null
  - url: API/contacts
    json: {email: "${.email}", n: "${.n}"}
    set: {created: .id}
    jobs: JOBS
"#;

const CREATE_ITEMS: &str = r#"
steps:
  - url: API/contacts?email=${.email}
    set: {id: '.[0].id'}
  - jq: '.copies = [1, 2]'
  - split: .copies
    set_key: copy
  - url: API/contacts
    when: .id == null
    json: {email: "${.email}", n: "${.n}"}
    jobs: 4
"#;

/// A table of contacts that has no unique index, as in many services.
struct Contacts {
    server: Server,
    rows: Arc<Mutex<Vec<Value>>>,
    dir: Scratch,
}

impl Contacts {
    fn new(job: &str, jobs: usize) -> Self {
        Self::with(job, jobs, |_, act| act())
    }

    /// `script` gets each request, with a function that carries it out and gives the usual reply.
    fn with(
        job: &str,
        jobs: usize,
        script: impl Fn(&Request, &dyn Fn() -> Reply) -> Reply + Send + Sync + 'static,
    ) -> Self {
        let rows = Arc::<Mutex<Vec<Value>>>::default();
        let table = rows.clone();
        let server = Server::start(move |request| {
            script(request, &|| act(request, &mut table.lock().unwrap()))
        });
        let dir = Scratch::new();
        let job = job.replace("API", &server.origin());
        dir.write("job.yaml", job.replace("JOBS", &jobs.to_string()));
        Self { server, rows, dir }
    }

    /// Writes the input, in which each record has its place as `n`.
    fn input(&self, emails: impl IntoIterator<Item = impl ToString>) -> &Self {
        let line = |(n, email)| {
            format!(
                "{}\n",
                json!({"email": ToString::to_string(&email), "n": n})
            )
        };
        let lines: String = (0..).zip(emails).map(line).collect();
        self.dir.write("in", lines);
        self
    }

    fn command(&self, args: &[&str]) -> Command {
        self.dir.enrich(&["--config", "job.yaml"]).args(args)
    }

    /// Each row as its email and `n`, sorted.
    fn rows(&self) -> Vec<String> {
        let rows = self.rows.lock().unwrap();
        let text = |row: &Value| format!("{} {}", row["email"], row["n"]).replace('"', "");
        let mut rows = Vec::from_iter(rows.iter().map(text));
        rows.sort();
        rows
    }

    fn count(&self, method: &str) -> usize {
        let requests = self.server.requests();
        requests.iter().filter(|one| one.method == method).count()
    }
}

fn act(request: &Request, rows: &mut Vec<Value>) -> Reply {
    let mut create = |mut row: Value| {
        row["id"] = json!(rows.len());
        rows.push(row.clone());
        row
    };
    match request.method.as_str() {
        "POST" => Reply::json(match request.json() {
            Value::Array(all) => all.into_iter().map(create).collect(),
            one => create(one),
        }),
        "PATCH" => {
            rows[request.last_segment().parse::<usize>().unwrap()]["n"] =
                request.json()["n"].take();
            Reply::json("{}")
        }
        _ => {
            let email = request.query("email").unwrap();
            let found = rows.iter().filter(|row| row["email"] == email);
            Reply::json(Value::from_iter(found.cloned()))
        }
    }
}

fn sorted(rows: impl Iterator<Item = String>) -> Vec<String> {
    let mut rows = Vec::from_iter(rows);
    rows.sort();
    rows
}

#[test]
fn each_new_email_makes_one_row_that_has_its_last_value() {
    for jobs in [1, 8] {
        let contacts = Contacts::new(UPSERT, jobs);
        contacts.input((0..200).map(|n| n % 20));
        for _ in 0..2 {
            let args = ["in", "--cache", "c.db", "--cache-ttl", "1d"];
            contacts.command(&args).run().assert_code(0);
            let wanted = sorted((0..20).map(|email| format!("{email} {}", email + 180)));
            assert_eq!(contacts.rows(), wanted);
        }
        assert_eq!((contacts.count("POST"), contacts.count("PATCH")), (20, 380));
    }
}

#[test]
fn records_take_turns_though_each_login_gives_another_token() {
    let login = r#"steps:
  - {url: API/login, method: POST, set_key: "!metadata login"}
  - url: API/contacts?email=${.email}
    bearer: ${$metadata.login.token}"#;
    for (job, first_value) in [(UPSERT, 8), (CREATE_IF_NEW, 0)] {
        let job = job.replace("steps:\n  - url: API/contacts?email=${.email}", login);
        let logins = AtomicUsize::new(0);
        let contacts = Contacts::with(&job, 1, move |request, act| {
            match &*request.last_segment() {
                // Each token comes again, when the answer that it got is no longer true.
                "login" => {
                    let number = logins.fetch_add(1, SeqCst) % 3;
                    Reply::json(json!({"token": format!("long-token-{number}")}))
                }
                _ => act().after_ms(10),
            }
        });
        contacts.input((0..10).map(|n| n % 2));
        contacts.command(&["in"]).run().assert_code(0);
        let wanted = [0, 1].map(|email| format!("{email} {}", email + first_value));
        assert_eq!(contacts.rows(), wanted);
    }
}

#[test]
fn nothing_is_created_for_want_of_an_answer_though_errors_are_ignored() {
    for (job, lines) in [(UPSERT, 2), (CREATE_IF_NEW, 2), (CREATE_ITEMS, 4)] {
        let contacts = Contacts::with(job, 1, |request, act| match &*request.method {
            "GET" => Reply::status(400),
            _ => act(),
        });
        contacts.input(["a", "a"]);
        let output = contacts.command(&["in", "--ignore-errors"]).run();
        assert_eq!(output.assert_code(0).lines().len(), lines);
        assert_eq!(contacts.count("POST"), 0);
    }
}

#[test]
fn an_ignored_404_is_forgotten_once_it_has_led_to_a_write() {
    let is_first = AtomicBool::new(true);
    let contacts = Contacts::with(UPSERT, 1, move |_, act| {
        if is_first.swap(false, SeqCst) {
            Reply::status(404)
        } else {
            act()
        }
    });
    contacts.input(["a", "a"]);
    let output = contacts.command(&["in", "--ignore-errors"]).run();
    output.assert_code(0);
    assert_eq!(contacts.rows(), ["a 1"]);
}

#[test]
fn a_step_that_drops_known_records_is_a_condition_too() {
    let contacts = Contacts::new(CREATE_IF_NEW, 4);
    contacts.input(["a", "a", "b", "a", "b", "a"]);
    let output = contacts.command(&["in"]).run();
    assert_eq!(output.assert_code(0).lines().len(), 2);
    assert_eq!(contacts.rows(), ["a 0", "b 2"]);
    // An answer that led to no write is still true, and is reused.
    assert_eq!(contacts.count("GET"), 4);
}

#[test]
fn other_records_go_on_while_one_waits_for_its_key() {
    let latch = Latch::new();
    let held = latch.clone();
    let contacts = Contacts::with(UPSERT, 4, move |request, act| {
        if request.text().contains("slow") {
            return act().held(&held);
        }
        act()
    });
    contacts.input(["slow", "slow", "b", "b", "c"]);
    let running = contacts.command(&["in"]).spawn();
    wait_until("the later records are written", || {
        contacts.rows() == ["b 3", "c 4", "slow 0"]
    });
    latch.release();
    running.finish().assert_code(0);
    assert_eq!(contacts.rows(), ["b 3", "c 4", "slow 1"]);
}

#[test]
fn a_batch_never_creates_one_email_twice() {
    let job = CREATE_IF_NEW.replace(
        r#"json: {email: "${.email}", n: "${.n}"}"#,
        r#"json: "${batch}"
    batch: 10
    batch_match: position
    batch_item: '{"email": "${.email}", "n": ${.n}}'"#,
    );
    let contacts = Contacts::new(&job, 1);
    contacts.input((0..60).map(|n| n / 3));
    contacts.command(&["in"]).run().assert_code(0);
    let wanted = sorted((0..20).map(|email| format!("{email} {}", email * 3)));
    assert_eq!(contacts.rows(), wanted);
}

#[test]
fn items_write_before_an_equal_parent_looks() {
    for order in [&["in"][..], &["in", "--unordered"]] {
        let contacts = Contacts::with(CREATE_ITEMS, 4, |_, act| act().after_ms(5));
        contacts.input(["a", "a", "b", "a"]);
        let output = contacts.command(order).run();
        assert_eq!(output.assert_code(0).lines().len(), 8);
        assert_eq!(contacts.rows(), ["a 0", "a 0", "b 2", "b 2"]);
    }
}

#[test]
fn a_record_whose_write_failed_looks_again_when_it_is_fed_back() {
    let is_first = Mutex::new(true);
    let contacts = Contacts::with(UPSERT, 1, move |request, act| {
        if request.method == "POST" && std::mem::take(&mut *is_first.lock().unwrap()) {
            return Reply::status(400);
        }
        act()
    });
    contacts.input(["a", "a"]);
    let args = ["in", "--failed", "failed"];
    contacts.command(&args).run().assert_code(1);
    assert_eq!(contacts.rows(), ["a 1"]);
    contacts.command(&["failed"]).run().assert_code(0);
    assert_eq!(contacts.rows(), ["a 0"]);
}

#[test]
fn lookups_that_fail_do_not_hold_up_their_keys() {
    let contacts = Contacts::with(UPSERT, 1, |request, act| {
        if request.target.ends_with("bad") {
            return Reply::status(400);
        }
        act()
    });
    contacts.input(["bad", "a", "bad", "a", "bad"]);
    contacts.command(&["in"]).run().assert_code(1);
    assert_eq!(contacts.rows(), ["a 3"]);
}

/// Kills a run while the answer to the first record's write is held back, so that nothing is
/// written, and then resumes it. The later records have been answered by then.
fn kill_and_resume(job: &str, receipts: usize) -> (Contacts, Vec<Value>) {
    let contacts = Contacts::with(job, 4, |request, act| {
        if request.method == "POST" && request.text().contains("slow") {
            return act().held(&Latch::new());
        }
        act()
    });
    contacts.input(["slow", "a", "a", "last"]);
    let args = ["in", "-o", "out", "--resume"];
    let running = contacts.command(&args).spawn();
    wait_until("the later records have their receipts", || {
        let journal = contacts
            .dir
            .exists("out.journal")
            .then(|| contacts.dir.read("out.journal"));
        journal.is_some_and(|text| text.matches("acted").count() == receipts)
            && contacts.rows().len() == 3
    });
    running.kill();
    let resumed = contacts.command(&args).run();
    resumed
        .assert_code(0)
        .assert_stderr_has("in:1: its write may have been sent");
    let output = contacts.dir.read("out");
    let records = output
        .lines()
        .map(|line| serde_json::from_str(line).unwrap());
    (contacts, records.collect())
}

#[test]
fn a_resumed_run_does_not_see_its_own_writes() {
    let (contacts, records) = kill_and_resume(CREATE_IF_NEW, 2);
    // The write that was in flight has no receipt, so its record looks again, and finds it done.
    assert_eq!(contacts.rows(), ["a 1", "last 3", "slow 0"]);
    let written = Vec::from_iter(records.iter().map(|record| &record["n"]));
    assert_eq!(written, [1, 3]);

    let (contacts, records) = kill_and_resume(UPSERT, 3);
    assert_eq!(contacts.rows(), ["a 2", "last 3", "slow 0"]);
    let was_created = Vec::from_iter(records.iter().map(|record| record["created"].is_number()));
    assert_eq!(was_created, [false, true, false, true]);
    assert_eq!((contacts.count("POST"), contacts.count("PATCH")), (3, 2));
}

/// The job with a first step whose failure is ignored, and which the service rejects until it is mended.
fn with_ignored_failure(job: &str) -> (Contacts, Arc<AtomicBool>) {
    let step = "steps:\n  - {url: API/notify, method: POST, ignore_errors: true}";
    let is_mended = Arc::new(AtomicBool::new(false));
    let is_up = is_mended.clone();
    let job = job.replace("steps:", step);
    let contacts = Contacts::with(&job, 1, move |request, act| match request.path() {
        "/notify" if is_up.load(SeqCst) => Reply::json("{}"),
        "/notify" => Reply::status(400),
        _ => act(),
    });
    contacts.input(["a"]);
    (contacts, is_mended)
}

#[test]
fn a_record_with_an_ignored_failure_does_not_see_its_own_write_when_it_is_fed_back() {
    for job in [UPSERT, CREATE_IF_NEW] {
        let (contacts, is_mended) = with_ignored_failure(job);
        for args in [["in", "--failed", "first"], ["first", "--failed", "second"]] {
            contacts.command(&args).run().assert_code(0);
        }
        is_mended.store(true, SeqCst);
        let output = contacts.command(&["second"]).run();
        output.assert_lines(&[r#"{"email":"a","n":0,"id":null,"created":0}"#]);
        assert_eq!((contacts.count("GET"), contacts.count("PATCH")), (1, 0));
    }
}

#[test]
fn a_stored_lookup_that_is_edited_into_invalid_json_fails_its_record() {
    let (contacts, is_mended) = with_ignored_failure(UPSERT);
    contacts.command(&["in", "--failed", "failed"]).run();
    let failed = contacts.dir.read("failed");
    let edited = failed.replace(
        r#""values":[{"text":"null"}]"#,
        r#""values":[{"text":"{"}]"#,
    );
    contacts.dir.write("failed", edited);
    is_mended.store(true, SeqCst);
    let output = contacts.command(&["failed"]).run();
    output
        .assert_code(1)
        .assert_stderr_has("the stored answer of its lookup is not JSON");
    assert_eq!((contacts.count("GET"), contacts.count("PATCH")), (1, 0));
}

#[test]
fn a_record_with_an_ignored_failure_does_not_see_its_own_write_when_it_is_resumed() {
    let (contacts, is_mended) = with_ignored_failure(CREATE_IF_NEW);
    let command = || contacts.command(&["in", "-o", "out", "--resume"]);
    let stopped = command().args(&["--max-failures", "1"]).run();
    stopped.assert_code(3);
    assert_eq!(contacts.rows(), ["a 0"]);
    is_mended.store(true, SeqCst);
    command().run().assert_code(0);
    assert!(contacts.dir.read("out").contains(r#""created":0"#));
}

#[test]
fn an_update_after_a_crash_has_another_idempotency_key_than_the_creation() {
    let job = UPSERT.replace("steps:", "headers: {key: '${@uuid}'}\nsteps:");
    let (contacts, _) = kill_and_resume(&job, 3);
    let mut writes = contacts.server.requests();
    writes.retain(|request| request.method != "GET");
    let keys = HashSet::<_>::from_iter(writes.iter().map(|write| write.header("key")));
    assert_eq!((writes.len(), keys.len()), (5, 5));
}

#[test]
fn a_lookup_at_another_origin_is_cached_as_before() {
    let other = Server::always(Reply::json("[]"));
    let job = UPSERT.replacen("API", &other.origin(), 1);
    let contacts = Contacts::new(&job, 1);
    contacts.input(["a", "a"]);
    for _ in 0..2 {
        let args = ["in", "--cache", "c.db", "--cache-ttl", "1d"];
        contacts.command(&args).run().assert_code(0);
    }
    assert_eq!((other.count(), contacts.count("POST")), (1, 4));
}
