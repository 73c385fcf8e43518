//! The forms that a config file and its options may take.

use serde_json::{Value, json};

use super::{configured, lookup, step};
use crate::support::{Reply, Server, enrich};

#[test]
fn every_layout_gives_the_same_steps() {
    let one = step("copy", json!({"key": "a", "set_key": "b"}));
    let application = |kind| json!({"sink": {"type": "stdout"}, "transform": {"type": kind, "settings": {"processors": [one]}}});
    for config in [
        one.clone(),
        json!([one]),
        json!({"$schema": "enrich.schema.json", "processors": [one]}),
        application("batch"),
        application("stream"),
    ] {
        configured(config)
            .lines(&[r#"{"a":1}"#])
            .run()
            .assert_code(0)
            .assert_lines(&[r#"{"a":1,"b":1}"#]);
    }
}

#[test]
fn a_file_as_editors_save_it_gives_the_same_result() {
    let json = "{\n\t\"type\": \"insert\",\n\t\"settings\": {\"set_key\": \"é\", \"options\": {\"value\": [\"a\\nb\\n\", 1.10]}}\n}\n";
    let yaml = "# é\n---\ntype: insert\nsettings:\n  set_key: é\n  options:\n    value:\n    - |\n      a\n      b\n    - 1.10\n";
    for (name, text) in [
        ("c.json", json),
        ("c.yaml", yaml),
        ("C.YML", yaml),
        ("json", json),
        ("yaml", yaml),
    ] {
        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let forms: [Vec<u8>; 5] = [
            text.into(),
            text.trim_end().into(),
            windows.clone().into(),
            windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            windows.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        ];
        for form in forms {
            let output = enrich(&["--config", name, "-n"]).file(name, form).run();
            output
                .assert_code(0)
                .assert_lines(&[r#"{"é":["a\nb\n",1.10]}"#]);
        }
    }
}

#[test]
fn yaml_keeps_values_as_written_and_may_share_them() {
    let config = "
- type: insert
  settings:
    set_key: a
    options: &shared
      value: {z: [1.10, 12345678901234567890123456789012345678901234, -1e3], 7: [007, +15550100, 0x1F, no, true, ~, '']}
- type: insert
  settings: {set_key: b, options: {<<: *shared}}
";
    let value = r#"{"z":[1.10,12345678901234567890123456789012345678901234,-1e3],"7":["007","+15550100","0x1F","no",true,null,""]}"#;
    let output = enrich(&["--config", "c.yaml", "-n"])
        .file("c.yaml", config)
        .run();
    output
        .assert_code(0)
        .assert_lines(&[format!(r#"{{"a":{value},"b":{value}}}"#)]);
}

fn http(server: &Server, mut options: Value) -> Value {
    options["url"] = server.url("/").into();
    step("http", json!({"options": options}))
}

#[test]
fn names_and_values_may_be_a_map_a_list_or_substations_pairs() {
    for (headers, query) in [
        (
            json!({"X-A": "${.a}", "X-N": 2, "X-Off": null}),
            json!({"t": ["${.a}", 2], "e": ""}),
        ),
        (
            json!(["X-A: ${.a}", "X-N: 2"]),
            json!(["t=${.a}", "t=2", "e="]),
        ),
        (
            json!([{"key": "X-A", "value": "${.a}"}, {"key": "X-N", "value": 2}]),
            json!([{"key": "t", "value": "${.a}"}, {"key": "t", "value": 2}, {"key": "e", "value": ""}]),
        ),
    ] {
        let server = Server::always(Reply::json(r#"{"n":1}"#));
        configured(http(
            &server,
            json!({"headers": headers, "query": query, "set": {"n": "n", "s": "@status"}}),
        ))
        .lines(&[r#"{"a":"x&y"}"#])
        .run()
        .assert_code(0)
        .assert_lines(&[r#"{"a":"x&y","n":1,"s":200}"#]);
        let request = server.only_request();
        assert_eq!(request.target, "/?t=x%26y&t=2&e=");
        assert_eq!(
            ["X-A", "X-N", "X-Off"].map(|name| request.header(name)),
            [Some("x&y"), Some("2"), None]
        );
    }
}

#[test]
fn statuses_may_be_a_number_a_list_or_the_flags_text() {
    for accept in [
        json!(410),
        json!([404, 410]),
        json!("404,410"),
        json!(["4xx"]),
    ] {
        let server = Server::always(Reply::json("1").with_status(410));
        let options = json!({"accept": accept, "jobs": 2, "rate": ["100/s"], "public_ips": false, "body_key": "", "headers": []});
        configured(http(&server, options))
            .lines(&["{}"])
            .run()
            .assert_code(0)
            .assert_lines(&["1"]);
    }
}

#[test]
fn a_value_that_looks_like_a_flag_stays_a_value() {
    let server = Server::always(Reply::json("1"));
    configured(http(&server, json!({"user_agent": "--dry-run"})))
        .lines(&["{}"])
        .run()
        .assert_code(0);
    assert_eq!(
        server.only_request().header("User-Agent"),
        Some("--dry-run")
    );
}

#[test]
fn a_body_may_be_written_as_json() {
    let server = Server::always(Reply::status(204));
    let body = json!({"text": "\"${.\"a.b\"}\" costs $${x}", "off": null, "n": [1]});
    configured(http(&server, json!({"body": body})))
        .lines(&[r#"{"a.b":"q\"\n"}"#])
        .run()
        .assert_code(0);
    assert_eq!(
        server.only_request().json(),
        json!({"text": "\"q\"\n\" costs ${x}", "off": null, "n": [1]})
    );
}

#[test]
fn a_flag_overrides_that_option_in_every_step() {
    let server = Server::always(Reply::json("1").with_status(404));
    let first = http(
        &server,
        json!({"user_agent": "config", "accept": 410, "set": {"a": "@body"}}),
    );
    configured(json!([first, lookup(server.url("/b"), "b")]))
        .args(&["-A", "flag", "--accept", "404"])
        .lines(&["{}"])
        .run()
        .assert_code(0)
        .assert_lines(&[r#"{"a":1,"b":1}"#]);
    let requests = server.requests();
    assert_eq!(
        requests
            .iter()
            .map(|request| request.header("User-Agent"))
            .collect::<Vec<_>>(),
        [Some("flag"); 2]
    );
}

#[test]
fn credentials_on_the_command_line_are_refused_for_two_hosts() {
    let (one, other) = (Server::never_called(), Server::never_called());
    let config = json!([
        lookup(one.url("/"), "a"),
        lookup(other.url("/").replace("127.0.0.1", "localhost"), "b")
    ]);
    for flag in [
        ["--bearer", "t"],
        ["--user", "a:b"],
        ["--header", "X-Key: k"],
        ["--base-url", &one.origin()],
    ] {
        configured(&config)
            .args(&flag)
            .lines(&["{}"])
            .run()
            .assert_refused(flag[0]);
    }
}
