//! A failed record that is fed back in goes on from where it failed.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::support::{Output, Reply, Request, Scratch, Server};

/// A service with lists of six items in three pages, lookups, logins and writes. It answers with the
/// given status to each request whose target or body has one of the texts that are set as faults.
struct Service {
    server: Server,
    faults: Arc<Mutex<Vec<(&'static str, u16)>>>,
    dir: Scratch,
}

impl Service {
    fn new() -> Self {
        let faults = Arc::<Mutex<Vec<(&str, u16)>>>::default();
        let current = faults.clone();
        let logins = Mutex::new(0);
        let server = Server::start(move |request| {
            let text = format!("{} {}", request.target, request.text());
            let faults = current.lock().unwrap();
            if let Some((_, status)) = faults.iter().find(|(part, _)| text.contains(part)) {
                return Reply::status(*status);
            }
            let name = request.last_segment();
            if request.path().starts_with("/list") {
                let page: u64 = request
                    .query("page")
                    .map_or(0, |page| page.parse().unwrap());
                let next = (page < 2).then(|| format!("/list/{name}?page={}", page + 1));
                let items = [1, 2].map(|n| json!({"id": format!("{name}{}", 2 * page + n)}));
                Reply::json(json!({"items": items, "next": next}))
            } else if request.path().starts_with("/login") {
                let mut count = logins.lock().unwrap();
                *count += 1;
                let token = format!("token-{name}-number-{count}");
                Reply::json(json!({"token": token, "refresh": "the-refresh-secret"}))
            } else {
                Reply::json(json!({"of": name}))
            }
        });
        Self {
            server,
            faults,
            dir: Scratch::new(),
        }
    }

    fn fail(&self, faults: &[(&'static str, u16)]) {
        *self.faults.lock().unwrap() = faults.to_vec();
    }

    fn configure(&self, steps: Value) {
        let text = steps.to_string().replace("API", &self.server.origin());
        self.dir.write("c.json", text);
    }

    /// Runs the config, and returns its output and the targets of the requests that it made.
    fn run(&self, input: &str, failed: &str) -> (Output, Vec<String>) {
        let before = self.server.count();
        let args = ["--config", "c.json", input, "--failed", failed];
        let output = self.dir.enrich(&args).run();
        (output, self.server.targets().split_off(before))
    }

    fn writes(&self) -> Vec<Request> {
        let requests = self.server.requests().into_iter();
        requests
            .filter(|one| one.path().starts_with("/write"))
            .collect()
    }
}

fn http(set_key: &str, options: Value) -> Value {
    json!({"type": "http", "settings": {"set_key": set_key, "options": options}})
}

fn list() -> Value {
    http(
        "item",
        json!({"url": "API/list/${.k}", "split": ".items", "next": ".next"}),
    )
}

fn post_item() -> Value {
    http(
        "sent",
        json!({"url": "API/write/${.item.id}", "body_key": ".", "error_key": "err"}),
    )
}

#[test]
fn a_record_goes_on_at_the_step_that_failed() {
    let service = Service::new();
    service.configure(json!([
        http("!metadata first", json!({"url": "API/one/${.k}"})),
        {"type": "jq", "settings": {"options": {"query": ".n += 1"}}},
        http("second", json!({"url": "API/two/${$metadata.first.of}"})),
    ]));
    service.dir.write("in", "{\"k\":\"a\",\"n\":1}\n");
    service.fail(&[("/two", 404)]);
    service.run("in", "failed").0.assert_code(1);
    let mut failed: Value = serde_json::from_str(&service.dir.read("failed")).unwrap();
    failed.as_object_mut().unwrap().remove("_enrich").unwrap();
    assert_eq!(failed, json!({"k": "a", "n": 1}));

    let (output, targets) = service.run("failed", "again");
    output
        .assert_code(1)
        .assert_stderr_has("step 1 (http): 1 not sent again");
    assert_eq!(targets, ["/two/a"]);

    service.fail(&[]);
    let (output, targets) = service.run("again", "none");
    output.assert_code(0).assert_stderr_empty();
    output.assert_lines(&[r#"{"k":"a","n":2,"second":{"of":"a"}}"#]);
    assert_eq!(targets, ["/two/a"]);

    // An edited record starts at the first step.
    let edited = service.dir.read("again").replacen("\"a\"", "\"b\"", 1);
    service.dir.write("edited", edited);
    let (output, targets) = service.run("edited", "none");
    output.assert_lines(&[r#"{"k":"b","n":2,"second":{"of":"b"}}"#]);
    assert_eq!(targets, ["/one/b", "/two/b"]);
}

#[test]
fn a_record_that_failed_at_its_first_request_is_written_as_it_was_read() {
    let service = Service::new();
    service.configure(json!([
        {"type": "jq", "settings": {"options": {"query": ".n += 1"}}},
        http("first", json!({"url": "API/write/${.k}", "method": "POST"})),
        http("second", json!({"url": "API/two/${.k}"})),
    ]));
    let record = "{ \"k\": \"a\", \"n\": 1.0 }\n";
    service.dir.write("in", record);
    service.fail(&[("/write", 422)]);
    service.run("in", "failed").0.assert_code(1);
    assert_eq!(service.dir.read("failed"), record);
}

#[test]
fn lines_and_rows_go_on_too() {
    for (name, input, key, wanted) in [
        (
            "in.txt",
            "a\n",
            "${data}",
            "{\"data\":\"a\",\"x\":\"a\",\"y\":\"a\"}\n",
        ),
        (
            "in.csv",
            "k,note\na,\"x, y\"\n",
            "${.k}",
            "k,note,_enrich,x,y\na,\"x, y\",,a,a\n",
        ),
    ] {
        let service = Service::new();
        service.configure(json!([
            http(
                "x",
                json!({"url": format!("API/one/{key}"), "select": ".of"})
            ),
            http(
                "y",
                json!({"url": format!("API/two/{key}"), "select": ".of"})
            ),
        ]));
        service.dir.write(name, input);
        let failed = name.replace("in", "failed");
        service.fail(&[("/two", 404)]);
        service.run(name, &failed).0.assert_code(1);
        service.fail(&[]);
        let (output, targets) = service.run(&failed, "none");
        output.assert_code(0).assert_stdout(wanted);
        assert_eq!(targets, ["/two/a"]);
    }
}

#[test]
fn a_row_is_fed_back_without_the_columns_that_the_failed_file_has_added() {
    for note in ["old", "edited"] {
        let service = Service::new();
        let write = http("first", json!({"url": "API/write/row", "body_key": "."}));
        service.configure(json!([write, list(), post_item()]));
        service.dir.write("in.csv", "k,note,empty\na,old,\n");
        service.fail(&[("/write/row", 422)]);
        service.run("in.csv", "failed.csv").0.assert_code(1);
        service.run("failed.csv", "again.csv").0.assert_code(1);
        let again = service.dir.read("again.csv");
        service.dir.write("again.csv", again.replace("old", note));
        service.fail(&[]);
        service.run("again.csv", "none").0.assert_code(0);
        let bodies = Vec::from_iter(service.writes()[..3].iter().map(Request::json));
        let row = |note| json!({"k": "a", "note": note, "empty": ""});
        assert_eq!(bodies, [row("old"), row("old"), row(note)]);
    }
}

#[test]
fn a_row_whose_failure_was_ignored_is_fed_back_without_the_edits_of_later_steps() {
    let service = Service::new();
    service.configure(json!({"steps": [
        {"url": "API/write/row", "body_key": ".", "ignore_errors": true, "error_key": "err"},
        {"copy": ".note + \"!\"", "set_key": "note"},
        {"url": "API/one/${.k}", "set": {"found": ".of"}},
        {"url": "API/list/${.k}", "split": ".items", "set": {"item": ".id"}},
    ]}));
    service.dir.write("in.csv", "k,note\na,old\n");
    service.fail(&[("/write/row", 422)]);
    service.run("in.csv", "failed.csv").0.assert_code(0);
    assert!(service.dir.read("failed.csv").contains("422"));
    service.fail(&[]);
    service.run("failed.csv", "none").0.assert_code(0);
    let bodies = Vec::from_iter(service.writes().iter().map(Request::json));
    assert_eq!(bodies, vec![json!({"k": "a", "note": "old"}); 2]);
}

#[test]
fn a_miss_counts_the_same_whether_or_not_its_record_was_fed_back() {
    // The first step misses. Only where that leaves `x` empty can the second step make up for it.
    for (key, is_unmatched) in [("[\"unknown\", \"a\"]", true), (".k + \"-unknown\"", false)] {
        let service = Service::new();
        service.configure(json!({"unmatched": "unmatched", "steps": [
            {"url": "API/one/${data}", "key": key, "each": is_unmatched, "miss": 404, "set": {"x": ".of"}},
            {"insert": "default", "set_key": "x", "when": ".x == null"},
            {"url": "API/two/${.k}", "set": {"y": ".of"}},
        ]}));
        service.dir.write("in", "{\"k\":\"a\"}\n");
        service.fail(&[("unknown", 404), ("/two", 422)]);
        service.run("in", "failed").0.assert_code(1);
        service.fail(&[("unknown", 404)]);
        for input in ["in", "failed"] {
            let (output, _) = service.run(input, "none");
            let unmatched = service.dir.read("unmatched");
            assert_eq!(output.assert_code(0).text().is_empty(), is_unmatched);
            assert_eq!(unmatched.is_empty(), !is_unmatched, "{input} with {key}");
        }
    }
}

#[test]
fn no_request_holds_the_error_of_an_earlier_run() {
    for (name, input, error_key, body) in [
        ("in.jsonl", "{\"k\":1}\n", "err", json!({"k": 1})),
        ("in.jsonl", "{\"k\":1}\n", "meta.why.err", json!({"k": 1})),
        (
            "in.jsonl",
            "{\"k\":1,\"meta\":{}}\n",
            "meta.err",
            json!({"k": 1, "meta": {}}),
        ),
        (
            "in.jsonl",
            "{\"k\":1,\"err\":\"own\"}\n",
            "err",
            json!({"k": 1, "err": "own"}),
        ),
        ("in.csv", "k,v\n1,2\n", "err", json!({"k": "1", "v": "2"})),
    ] {
        let service = Service::new();
        service.configure(json!([
            {"type": "copy", "settings": {"set_key": "!metadata doc"}},
            http("a", json!({"url": "API/write/1", "body_key": "!metadata doc", "error_key": error_key})),
            http("b", json!({"url": "API/two/${.k}", "error_key": "other"})),
        ]));
        service.dir.write(name, input);
        let failed = name.replace("in", "failed");
        service.fail(&[("/write", 422)]);
        service.run(name, &failed).0.assert_code(1);
        assert!(service.dir.read(&failed).contains("422"));
        service.fail(&[]);
        let (output, _) = service.run(&failed, "none");
        assert!(!output.assert_code(0).text().contains("422"));
        let bodies = Vec::from_iter(service.writes().iter().map(Request::json));
        assert_eq!(bodies, [body.clone(), body], "{input} with {error_key}");
    }
}

#[test]
fn an_item_goes_on_alone() {
    let service = Service::new();
    service.configure(json!([list(), post_item()]));
    service.dir.write("in", "{\"k\":\"a\"}\n");
    service.fail(&[("/write/a3", 422)]);
    service.run("in", "failed").0.assert_code(1);
    assert_eq!(service.run("failed", "again").1, ["/write/a3"]);
    service.fail(&[]);
    let (output, targets) = service.run("again", "none");
    output.assert_code(0);
    output.assert_lines(&[r#"{"k":"a","item":{"id":"a3"},"sent":{"of":"a3"}}"#]);
    assert_eq!(targets, ["/write/a3"]);
    let body = service.writes().pop().unwrap().json();
    assert_eq!(body, json!({"k": "a", "item": {"id": "a3"}}));
}

#[test]
fn a_parent_goes_on_at_the_page_that_failed() {
    for (name, input) in [("in.jsonl", "{\"k\":\"a\"}\n"), ("in.csv", "k\na\n")] {
        let service = Service::new();
        service.configure(json!([list(), post_item()]));
        service.dir.write(name, input);
        let [first, second] = ["first", "second"].map(|stem| name.replace("in", stem));
        service.fail(&[("page=1", 400)]);
        service.run(name, &first).0.assert_code(1);
        service.fail(&[("page=2", 400), ("/write/a4", 422)]);
        service.run(&first, &second).0.assert_code(1);
        service.fail(&[]);
        let (output, mut targets) = service.run(&second, "none");
        output.assert_code(0);
        targets.sort();
        assert_eq!(
            targets,
            ["/list/a?page=2", "/write/a4", "/write/a5", "/write/a6"]
        );
        let ids = Vec::from_iter(service.writes().iter().map(Request::last_segment));
        assert_eq!(ids, ["a1", "a2", "a3", "a4", "a4", "a5", "a6"]);
    }
}

#[test]
fn a_parent_with_an_ignored_failure_tries_that_step_and_gives_no_item_again() {
    let service = Service::new();
    let notify = json!({"url": "API/notify/${.k}", "method": "POST", "ignore_errors": true});
    service.configure(json!([http("n", notify), list(), post_item()]));
    service.dir.write("in", "{\"k\":\"a\"}\n");
    service.fail(&[("/notify", 422)]);
    assert_eq!(service.run("in", "failed").0.lines().len(), 6);
    assert_eq!(service.run("failed", "again").1, ["/notify/a"]);
    service.fail(&[]);
    let (output, targets) = service.run("again", "none");
    output.assert_code(0).assert_stdout("");
    assert_eq!(targets, ["/notify/a"]);
}

#[test]
fn a_record_that_would_repeat_the_writes_of_other_items_is_refused() {
    let service = Service::new();
    service.configure(json!([list(), post_item()]));
    service.dir.write("in", "{\"k\":\"a\"}\n");
    service.fail(&[("/write/a1", 422), ("page=1", 400)]);
    service.run("in", "failed").0.assert_code(1);
    service.fail(&[]);
    let failed = service.dir.read("failed");
    let edited = failed.replace("{\"k\":\"a\",", "{\"k\":\"a\",\"more\":1,");
    service.dir.write("edited", &edited);
    let (output, targets) = service.run("edited", "refused");
    output
        .assert_code(1)
        .assert_stderr_has("not fed back, since it was edited");
    assert!(targets.is_empty(), "{targets:?}");
    assert_eq!(service.dir.read("refused"), edited);

    service.configure(json!([
        list(),
        post_item(),
        http("x", json!({"url": "API/x/${.k}"}))
    ]));
    let (output, targets) = service.run("failed", "refused-too");
    output.assert_code(1).assert_stderr_has("another config");
    assert!(targets.is_empty(), "{targets:?}");
    assert_eq!(service.dir.read("refused-too"), failed);

    // The message's advice works: the item goes to the steps after the split.
    service.configure(json!([post_item()]));
    service.dir.write("item", edited.lines().next().unwrap());
    service.run("item", "none").0.assert_code(0);
    let body = service.writes().pop().unwrap().json();
    assert_eq!(body, json!({"k": "a", "more": 1, "item": {"id": "a1"}}));
}

#[test]
fn logins_run_again_and_their_answers_are_not_stored() {
    for place in ["!metadata login", "login"] {
        let service = Service::new();
        let token = match place {
            "login" => "${.login.token}",
            _ => "${$metadata.login.token}",
        };
        let header = [format!("Authorization: Bearer {token}")];
        let mut steps = vec![
            http(
                place,
                json!({"url": "API/login/${.k}", "method": "POST", "lookup": true}),
            ),
            http(
                "item",
                json!({"url": "API/list/${.k}", "split": ".items", "header": header}),
            ),
            // The login's own input is gone by the time that the item fails.
            json!({"type": "delete", "settings": {"key": "k"}}),
            http(
                "sent",
                json!({"url": "API/write/${.item.id}", "method": "POST", "header": header}),
            ),
        ];
        steps.push(json!({"type": "delete", "settings": {"key": place}}));
        service.configure(steps.into());
        service.dir.write("in", "{\"k\":\"a\"}\n");
        service.fail(&[("/write/a2", 422)]);
        service.run("in", "failed").0.assert_code(1);
        let failed: Value = serde_json::from_str(&service.dir.read("failed")).unwrap();
        assert!(!failed.to_string().contains("token-a"), "{failed}");
        assert!(
            !failed["_enrich"].to_string().contains("refresh-secret"),
            "{failed}"
        );

        service.fail(&[("/login", 422)]);
        service.run("failed", "again").0.assert_code(1);
        assert_eq!(service.dir.read("again"), service.dir.read("failed"));

        service.fail(&[]);
        let (output, targets) = service.run("again", "none");
        output
            .assert_code(0)
            .assert_lines(&[r#"{"item":{"id":"a2"},"sent":{"of":"a2"}}"#]);
        assert_eq!(targets, ["/login/a", "/write/a2"]);
        let write = service.writes().pop().unwrap();
        assert_eq!(
            write.header("authorization"),
            Some("Bearer token-a-number-2")
        );
    }
}

#[test]
fn only_a_request_that_was_left_in_doubt_keeps_its_ids() {
    for (statuses, edit, different_keys) in [
        (&[504][..], None, 1),
        (&[504, 409], None, 1),
        (&[504], Some(("\"other\":1", "\"other\":2")), 1),
        (&[504], Some(("\"k\":\"a\"", "\"k\":\"b\"")), 2),
        (&[422], None, 2),
    ] {
        let service = Service::new();
        let options = json!({
            "url": "API/write/${.k}",
            "header": ["Idempotency-Key: ${@uuid}"],
            "json": "{\"id\":\"${@uuid}\"}",
        });
        service.configure(json!([http("sent", options)]));
        service.dir.write("0", "{\"k\":\"a\",\"other\":1}\n");
        for (round, status) in statuses.iter().enumerate() {
            service.fail(&[("/write", *status)]);
            let (output, _) = service.run(&round.to_string(), &(round + 1).to_string());
            output.assert_code(1);
        }
        let failed = service.dir.read(&statuses.len().to_string());
        let (old, new) = edit.unwrap_or_default();
        service.dir.write("last", failed.replacen(old, new, 1));
        service.fail(&[]);
        service.run("last", "none").0.assert_code(0);
        let writes = service.writes();
        let keys = HashSet::<_>::from_iter(writes.iter().map(|one| one.header("idempotency-key")));
        let bodies = HashSet::<_>::from_iter(writes.iter().map(Request::text));
        assert_eq!(keys.len(), different_keys, "{statuses:?} {edit:?}");
        assert_eq!(bodies.len(), different_keys, "{statuses:?} {edit:?}");
    }
}

#[test]
fn the_summary_names_the_writes_that_were_not_sent_again() {
    let service = Service::new();
    service.configure(json!([
        http("job", json!({"url": "API/write/${.k}", "method": "POST"})),
        http("result", json!({"url": "API/poll/${.job.of}"})),
    ]));
    service.dir.write("in", "{\"k\":\"a\"}\n");
    service.fail(&[("/poll", 410)]);
    service
        .run("in", "failed")
        .0
        .assert_stderr_lacks("not sent again");
    let edited = service.dir.read("failed").replacen("{", "{\"n\":1,", 1);
    service.dir.write("edited", edited);
    for input in ["failed", "edited"] {
        let (output, targets) = service.run(input, "again");
        output
            .assert_stderr_has("step 1 (http): 1 not sent again")
            .assert_stderr_has("delete _enrich");
        assert_eq!(targets, ["/poll/a"]);
    }
}

#[test]
fn a_job_that_only_reads_leaves_the_receipts_of_another() {
    let service = Service::new();
    let writes = json!([list(), post_item()]);
    service.configure(writes.clone());
    service.dir.write("in", "{\"k\":\"a\"}\n");
    service.fail(&[("/write/a1", 422)]);
    service.run("in", "failed").0.assert_code(1);
    service.fail(&[]);
    service.configure(json!([http("x", json!({"url": "API/x/${.k}"}))]));
    service
        .dir
        .write("repaired", service.run("failed", "none").0.text());
    service.configure(writes);
    let (output, targets) = service.run("repaired", "refused");
    output.assert_code(1);
    assert!(targets.is_empty(), "{targets:?}");
}
