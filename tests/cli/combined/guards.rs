//! A condition that guards a side effect is never passed by accident.

use serde_json::{Value, json};

use super::{CACHE, configured, http, http_when, step};
use crate::support::{Reply, Scratch, Server, enrich};

const OLD: &str = "(.age | tonumber) > 365";
const AGES: [&str; 3] = [
    r#"{"id":1,"age":"n/a"}"#,
    r#"{"id":2,"age":"400"}"#,
    r#"{"id":3,"age":"7"}"#,
];

fn delete(server: &Server) -> Value {
    json!({"url": server.url("/${.id}"), "method": "DELETE"})
}

fn pipeline(condition: &str, steps: &[Value]) -> Value {
    let settings = json!({"when": condition, "options": {"processors": steps}});
    step("pipeline", settings)
}

#[test]
fn a_guard_that_fails_skips_all_that_it_guards_and_nothing_else() {
    let layouts: [fn(Value) -> Value; 4] = [
        |delete| http_when(OLD, delete),
        |delete| pipeline(OLD, &[http(delete)]),
        |delete| pipeline(OLD, &[pipeline(".id > 0", &[http(delete)])]),
        |delete| pipeline(".id > 0", &[pipeline(OLD, &[http(delete)])]),
    ];
    for layout in layouts {
        let server = Server::echo();
        let after = step("insert", json!({"set_key": "z", "options": {"value": 0}}));
        configured(&Scratch::new(), &[layout(delete(&server)), after])
            .arg("--ignore-errors")
            .lines(&AGES)
            .run()
            .assert_code(0)
            .assert_stderr_has("stdin:1")
            .assert_lines(&AGES.map(|record| record.replace('}', r#","z":0}"#)));
        assert_eq!(server.targets(), ["/2"]);
    }
}

#[test]
fn an_ignored_failure_inside_a_pipeline_skips_no_later_step() {
    let server = Server::echo();
    let failing = step("copy", json!({"key": ".age | tonumber", "set_key": "n"}));
    let steps = [pipeline(".id == 1", &[failing, http(delete(&server))])];
    configured(&Scratch::new(), &steps)
        .arg("--ignore-errors")
        .lines(&AGES)
        .run()
        .assert_code(0);
    assert_eq!(server.targets(), ["/1"]);
}

#[test]
fn every_condition_of_the_config_and_of_the_command_line_must_hold() {
    let layouts: [fn(Value) -> Value; 2] = [
        |delete| http_when(".id > 1", delete),
        |mut delete| {
            delete["when"] = json!(".id > 1");
            http(delete)
        },
    ];
    for layout in layouts {
        let server = Server::echo();
        configured(&Scratch::new(), &[layout(delete(&server))])
            .args(&["--when", ".id < 5", "--when", ".id != 3"])
            .lines(&[1, 2, 3, 4, 5].map(|id| json!({"id": id}).to_string()))
            .run()
            .assert_code(0);
        assert_eq!(server.targets(), ["/2", "/4"]);
    }
}

#[test]
fn a_second_config_is_refused() {
    let server = Server::never_called();
    let config = http(delete(&server)).to_string();
    enrich(&["--config", "a.json", "--config", "b.json"])
        .file("a.json", &config)
        .file("b.json", &config)
        .lines(&AGES)
        .run()
        .assert_refused("--config is given more than once");
}

#[test]
fn a_condition_on_metadata_guards_a_side_effect() {
    let server = Server::start(|request| Reply::json(json!({"stale": request.path() == "/2"})));
    let look = json!({"set_key": "!metadata m", "options": {"url": server.url("/${.id}")}});
    let steps = [
        step("http", look),
        http_when("$metadata.m.stale and .id > 0", delete(&server)),
    ];
    configured(&Scratch::new(), &steps)
        .lines(&AGES)
        .run()
        .assert_code(0)
        .assert_lines(&AGES);
    let mut deletes = server.requests();
    deletes.retain(|request| request.method == "DELETE");
    assert_eq!(deletes.len(), 1);
    assert_eq!(deletes[0].target, "/2");
}

#[test]
fn a_dry_run_leaves_out_a_step_whose_condition_needs_an_unknown_answer() {
    for (target, read) in [("id", ".id"), ("!metadata id", "$metadata.id")] {
        let (server, dir) = (Server::always(Reply::json(r#"{"id":7}"#)), Scratch::new());
        // The writes go to another origin, since the lookup of an upsert is never cached.
        let url = "http://writes.invalid/users/${.email}";
        let steps = [
            http(json!({"url": server.url("/users/${.email}"), "set": {target: ".id"}})),
            http_when(
                &format!("{read} != null"),
                json!({"url": url, "method": "PATCH"}),
            ),
            pipeline(
                &format!("{read} == null"),
                &[http(json!({"url": url, "method": "POST"}))],
            ),
        ];
        let run = |steps: &[Value], flags: &[&str]| {
            let command = configured(&dir, steps).args(&CACHE).args(flags);
            command.lines(&[r#"{"email":"a"}"#]).run()
        };
        let unknown = run(&steps, &["--dry-run"]);
        unknown
            .assert_code(0)
            .assert_stderr_has("step 2 (http): left out for 1 record(s)")
            .assert_stderr_has("step 4 (http): left out for 1 record(s)");
        assert_eq!(unknown.records().len(), 1, "{unknown}");
        assert_eq!(unknown.records()[0]["method"], "GET");

        run(&steps[..1], &[]).assert_code(0);
        let known = run(&steps, &["--dry-run"]);
        known.assert_code(0).assert_stderr_lacks("left out");
        assert_eq!(known.records().len(), 1, "{known}");
        assert_eq!(known.records()[0]["method"], "PATCH");
        assert_eq!(server.count(), 1);
    }
}
