//! Flat job files: their steps, the top of the file, and what the command line overrides.

use serde_json::{Value, json};

use crate::support::{Command, Reply, Scratch, Server, enrich, project_file};

fn job(text: &str) -> Command {
    enrich(&["--config", "job.yaml"]).file("job.yaml", text)
}

/// Answers with the request's path.
fn paths() -> Server {
    Server::start(|request| Reply::json(json!({"path": request.path()})))
}

#[test]
fn a_job_names_its_input_cache_and_output() {
    let server = paths();
    let text = format!(
        "args: {{base: {}}}
input: [access.log]
match: '^(?<ip>\\S+)'
cache: answers.db
cache_ttl: 1d
output: out.jsonl
steps:
  - url: ${{$base}}/ip/${{.ip}}
    set: {{path: .path}}
  - url: ${{SECRETS_ENV:WEBHOOK}}
    when: .ip == \"b\"
    json: {{text: \"${{.ip}}\"}}
",
        server.origin()
    );
    let dir = Scratch::new();
    dir.write("job.yaml", text)
        .write("access.log", "a 1\nb 2\n");
    for _ in 0..2 {
        let command = dir.enrich(&["--config", "job.yaml"]);
        let output = command.env("WEBHOOK", server.url("/hook")).run();
        output
            .assert_code(0)
            .assert_stdout("")
            .assert_stderr_empty();
        assert_eq!(
            dir.read("out.jsonl"),
            "{\"data\":\"a 1\",\"ip\":\"a\",\"path\":\"/ip/a\"}\n{\"data\":\"b 2\",\"ip\":\"b\",\"path\":\"/ip/b\"}\n"
        );
    }
    let mut targets = server.targets();
    targets.sort();
    assert_eq!(targets, ["/hook", "/hook", "/ip/a", "/ip/b"]);
}

#[test]
fn every_kind_of_step_has_a_short_form() {
    let text = "
- {copy: ., set_key: was}
- {copy: .n + 1, set_key: next}
- {insert: '${.n}!', set_key: text}
- {insert: null, set_key: nothing}
- {delete: was.list}
- {route: routed.jsonl, when: .n == 2}
- {drop: true, when: [.n > 2, .n < 4]}
- when: .n == 1
  steps:
    - {insert: 5, set_key: n}
    - {split: list, set_key: item}
- {type: delete, settings: {key: list}}
- {jq: '.n |= tonumber', ignore_errors: true}
";
    let output = job(text)
        .lines(&[
            r#"{"n":1,"list":[7,8]}"#,
            r#"{"n":2}"#,
            r#"{"n":3}"#,
            r#"{"n":4}"#,
        ])
        .run();
    output.assert_code(0).assert_lines(&[
        r#"{"n":5,"was":{"n":1},"next":2,"text":"1!","nothing":null,"item":7}"#,
        r#"{"n":5,"was":{"n":1},"next":2,"text":"1!","nothing":null,"item":8}"#,
        r#"{"n":4,"was":{"n":4},"next":5,"text":"4!","nothing":null}"#,
    ]);
    assert!(output.dir.read("routed.jsonl").starts_with(r#"{"n":2,"#));
}

#[test]
fn a_step_overrides_the_top_and_the_command_line_overrides_both() {
    let server = Server::always(Reply::json("1"));
    let text = format!(
        "user_agent: top
headers: {{A: top, B: top}}
lookup: true
method: POST
set_key: r
steps:
  - {{url: '{0}/1'}}
  - {{url: '{0}/2', user_agent: step, headers: {{B: step}}, lookup: false}}
",
        server.origin()
    );
    let sent = |from: usize| {
        let requests = server.requests().into_iter().skip(from);
        Vec::from_iter(requests.map(|request| {
            let [agent, a, b] = ["User-Agent", "A", "B"].map(|name| request.header(name).unwrap());
            format!("{} {agent} {a} {b}", request.path())
        }))
    };
    job(&text).lines(&["{}", "{}"]).run().assert_code(0);
    assert_eq!(
        sent(0),
        ["/1 top top top", "/2 step top step", "/2 step top step"]
    );
    let typed = ["-A", "typed", "-H", "B: typed"];
    job(&text).args(&typed).lines(&["{}"]).run().assert_code(0);
    assert_eq!(sent(3), ["/1 typed top typed", "/2 typed top typed"]);
}

#[test]
fn the_command_line_overrides_and_completes_the_runs_flags() {
    let text =
        "input: a\noutput: out\ncolumns: [x, y]\nquiet: true\nsteps: [{copy: x, set_key: y}]";
    let output = job(text)
        .file("b", r#"{"x":1}"#)
        .args(&["b", "-o", "t.csv", "--columns", "y", "-v"])
        .run();
    assert_eq!(output.assert_code(0).dir.read("t.csv"), "y\n1\n");
    assert!(!output.dir.exists("out"));

    let output = job("output: out\nsteps: [{delete: x}]")
        .args(&["-n", "--resume"])
        .run();
    assert!(output.assert_code(0).dir.exists("out.checkpoint"));
    job("steps: [{delete: x}]")
        .args(&["-n", "--resume"])
        .run()
        .assert_refused("--output");
}

#[test]
fn a_dry_run_leaves_the_jobs_output_alone_and_does_not_poll() {
    let server = Server::never_called();
    let text = format!(
        "url: {}\nnull_input: true\npoll: 1h\noutput: out",
        server.url("/x")
    );
    for flag in ["--dry-run", "--estimate"] {
        let output = job(&text).file("out", "kept").arg(flag).run();
        assert_eq!(output.assert_code(0).dir.read("out"), "kept");
    }
}

#[test]
fn an_argument_keeps_the_type_of_its_default() {
    let text = "args: {n: 1, text: '1', needed: null}
rawfile: {file: f.txt}
steps: [{jq: '[$n, $text, $needed, $file]'}]";
    let run = |args: &[&str]| job(text).file("f.txt", "f").arg("-n").args(args).run();
    run(&["--arg", "needed", "x"]).assert_lines(&[r#"[1,"1","x","f"]"#]);
    let all = ["n", "text", "needed", "file"].map(|name| ["--arg", name, "2"]);
    run(&all.concat()).assert_lines(&[r#"[2,"2","2","2"]"#]);
    run(&[]).assert_refused("give --arg needed VALUE");
    run(&["--arg", "n", "two"]).assert_refused("--arg n must be JSON");
    run(&["--arg", "txet", "2"]).assert_refused("nothing uses $txet; the job's args are n, text");
}

#[test]
fn a_job_file_cannot_name_a_command() {
    let url = "'http://127.0.0.1:1/${SECRET:T}'";
    let command = "secret_command: ['T=touch ran; echo t']";
    for (text, cause) in [
        (format!("{{url: {url}, {command}}}"), "names a command"),
        (format!("[{{url: {url}, {command}}}]"), "names a command"),
        (
            format!("[{{type: http, settings: {{options: {{url: {url}, {command}}}}}}}]"),
            "names a command",
        ),
        (
            format!("{{url: {url}, config: other.yaml}}"),
            "only on the command line",
        ),
        (
            format!("{{url: {url}, input: '--secret-command=T=touch ran'}}"),
            "needs --secret-command",
        ),
    ] {
        let output = job(&text).run();
        assert!(!output.assert_refused(cause).dir.exists("ran"));
    }
}

#[test]
fn a_mistake_is_named_with_its_place() {
    for (text, message) in [
        ("cache-ttl: 1d\nurl: u", "did you mean `cache_ttl`?"),
        ("step: []", "did you mean `steps`?"),
        ("output: o", "`steps` is missing"),
        ("steps: []", "steps: there are no steps"),
        ("url: u\nsteps: [{drop: true}]", "url: this belongs in one"),
        ("url: u\narg: {a: b}", "`arg` is `args`"),
        ("url: u\nlimit: many", "job.yaml: invalid value 'many'"),
        ("url: u\nresume: yes", "resume: expected true or false"),
        ("url: u\noutput: ${$day}.csv", "output: a file's name is no"),
        ("url: u\nset: {city}", "as in `city: .city`"),
        ("url: u\nset: {ids: [.id]}", "set.ids: expected one value"),
        ("url: u\nwhen: .a == \"b: c\"", "holds a colon"),
        ("url: u\nmerge: {a, b}", "in quotes"),
        ("[{url: u, cache: c}]", "step 1: cache: `cache` applies to"),
        ("[{steps: [{drop: true}]}, {}]", "step 3: `url` is missing"),
        ("[{ulr: u}]", "did you mean `url`?"),
        ("[{url: u, delete: a}]", "delete: this needs a step of its"),
        ("[{delete: a, set_key: b}]", "`delete` takes only"),
        ("[{drop: .a == 1}]", "a condition goes in `when`"),
        ("[{drop: true, condition: .a}]", "jq goes in `when`"),
        ("[{insert: 1}]", "step 1: `set_key` is missing"),
        (
            "bearer: t\nsteps: [{url: 'http://127.0.0.1:1'}, {url: 'http://localhost:1'}]",
            "different hosts",
        ),
    ] {
        job(text).run().assert_refused(message);
    }
}

#[test]
fn a_checkpoint_follows_what_the_job_does_and_not_how_it_is_written() {
    let server = paths();
    let url = server.url("/${.k}");
    let dir = Scratch::new();
    let run = |args: &[&str], text: &str| {
        dir.write("job.yaml", text);
        let command = dir.enrich(args).args(&["--resume", "-o", "out"]);
        command.lines(&[r#"{"k":1}"#]).run()
    };
    let config = ["--config", "job.yaml"];
    run(&[&url, "--set", "p=.path"], "").assert_code(0);
    run(&config, &format!("set: {{p: .path}}\nurl: {url}")).assert_code(0);
    run(&config, &format!("set: {{q: .path}}\nurl: {url}")).assert_refused("has changed");
    assert_eq!(server.count(), 1);

    std::fs::remove_file(dir.path("out.checkpoint")).unwrap();
    run(&config, "[{copy: k, set_key: a}]").assert_code(0);
    run(&config, "[{set_key: a, copy: k}]").assert_code(0);
    run(&config, "[{copy: k, set_key: b}]").assert_refused("has changed");
}

/// `testdata/every-processor` is what the first release left of `steps.json`, given one record.
#[test]
fn a_config_in_substations_shape_still_resumes() {
    let dir = Scratch::new();
    for name in ["steps.json", "out", "out.checkpoint", "routed"] {
        let fixture = project_file("testdata/every-processor").join(name);
        dir.write(name, std::fs::read(fixture).unwrap());
    }
    dir.enrich(&["--config", "steps.json", "-o", "out", "--resume"])
        .lines(&[r#"{"id":1}"#, r#"{"id":2}"#])
        .run()
        .assert_code(0);
    assert_eq!(
        dir.read("out"),
        "{\"id\":1,\"n\":1,\"l\":[1.10,\"\"]}\n{\"id\":2,\"l\":[1.10,\"\"],\"j\":1}\n"
    );
}

#[test]
fn the_schema_has_every_flag_that_a_job_file_takes() {
    let output = enrich(&["--print-schema"]).run();
    let schema: Value = serde_json::from_str(output.assert_code(0).text()).unwrap();
    let forms = schema["definitions"]["step"]["anyOf"].as_array().unwrap();
    let kinds = Vec::from_iter(forms.iter().map(|form| form["required"][0].clone()));
    let expected = "url copy insert delete route drop jq steps split";
    assert_eq!(kinds, Vec::from_iter(expected.split(' ')));
    assert_eq!(
        forms[0]["properties"]["auth"]["enum"],
        json!(["basic", "digest", "ntlm", null])
    );

    let top = schema["definitions"]["job"]["properties"]
        .as_object()
        .unwrap();
    for (name, member) in top {
        assert_ne!(member["description"].as_str().unwrap(), "", "{name}");
    }
    let help = enrich(&["--help"]).run();
    let flags = regex::Regex::new(r"(?m)^ +(?:-\w, )?--([a-z0-9-]+)").unwrap();
    let mut left_out = Vec::new();
    for flag in flags.captures_iter(help.text()) {
        if !top.contains_key(&flag[1].replace('-', "_")) {
            left_out.push(flag[1].to_owned());
        }
    }
    left_out.sort();
    assert_eq!(
        left_out.join(" "),
        "arg argjson completions config help man print-schema secret-command version"
    );
}

#[test]
fn a_job_that_is_run_from_another_folder_does_not_forget_what_it_has_sent() {
    for memory in ["cache: state.db\nonce: .k", "output: out\nresume: true"] {
        let (server, dir) = (paths(), Scratch::new());
        let text = format!("url: {}\njson: ${{.k}}\n{memory}", server.url("/"));
        dir.write("job.yaml", text).write("elsewhere/note", "");
        let run = |script| {
            Command::bash(script)
                .in_dir(&dir)
                .stdin("{\"k\":1}\n")
                .run()
        };
        run("enrich --config job.yaml").assert_code(0);
        run("cd elsewhere && enrich --config ../job.yaml")
            .assert_refused("run the job from its folder");
        assert_eq!(server.count(), 1);
    }
}

#[test]
fn a_name_with_a_space_gets_a_hint() {
    let output = job("url: http://127.0.0.1:1/${.Postal Code}").run();
    output.assert_refused(r#"as in ."Postal Code""#);
}
