//! Real logs, and documents that every JSON parser must accept.

use std::collections::HashSet;
use std::fs;
use std::io::read_to_string;

use serde_json::{Value, json};

use crate::support::{Reply, Server, enrich, public_data};

fn gunzip(name: &str) -> String {
    read_to_string(flate2::read::MultiGzDecoder::new(
        fs::File::open(public_data(name)).unwrap(),
    ))
    .unwrap()
}

fn json_documents() -> Vec<String> {
    let mut paths: Vec<_> = fs::read_dir(public_data("json-accept"))
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect();
    paths.sort();
    assert_eq!(paths.len(), 95);
    paths
        .iter()
        .map(|path| fs::read_to_string(path).unwrap())
        .collect()
}

#[test]
#[ignore = "needs the public test data"]
fn public_data_access_log_costs_one_request_an_address() {
    let server = Server::echo();
    let log = gunzip("apache-access.log.gz");
    let address = |line: &str| line.split(' ').next().unwrap().to_owned();
    let expected: Vec<String> = log
        .lines()
        .map(|line| {
            json!({"data": line, "ip": address(line), "geo": {"key": address(line)}}).to_string()
        })
        .collect();
    enrich(&[
        &server.url("/${.ip}"),
        "--match",
        r"^(?<ip>\S+)",
        "--set-key",
        "geo",
        "-j",
        "64",
    ])
    .arg(public_data("apache-access.log.gz"))
    .run()
    .assert_code(0)
    .assert_lines(&expected);
    assert_eq!((expected.len(), server.count()), (10_000, 1_753));
}

#[test]
#[ignore = "needs the public test data"]
fn public_data_nested_records_keep_their_bytes() {
    let server = Server::echo();
    let log = gunzip("nginx-status.jsonl.gz");
    let key = |line| {
        serde_json::from_str::<Value>(line).unwrap()["server_zones"]["hg.nginx.org"]["responses"]["2xx"].to_string()
    };
    let expected: Vec<String> = log
        .lines()
        .map(|line| {
            line.replacen(
                r#"},"ssl":"#,
                &format!(r#","seen":"{}"}},"ssl":"#, key(line)),
                1,
            )
        })
        .collect();
    for path in [
        r"server_zones.hg\.nginx\.org.responses.2xx",
        r#".server_zones."hg.nginx.org".responses."2xx""#,
        "$.server_zones['hg.nginx.org'].responses['2xx']",
    ] {
        enrich(&[
            &server.url("/${data}"),
            "--key",
            path,
            "--set",
            "connections.seen=key",
        ])
        .arg(public_data("nginx-status.jsonl.gz"))
        .run()
        .assert_code(0)
        .assert_lines(&expected);
    }
    assert_eq!(
        server.count(),
        3 * log.lines().map(key).collect::<HashSet<_>>().len()
    );
}

#[test]
#[ignore = "needs the public test data"]
fn public_data_valid_json_in_a_record_is_read_and_kept() {
    let server = Server::always(Reply::json("1"));
    let members = |document: &String| format!(r#"{{"v":[{}]"#, document.replace('\n', " "));
    let each = |end: &str| {
        json_documents()
            .iter()
            .map(|document| members(document) + end)
            .collect::<Vec<_>>()
    };
    enrich(&[&server.url("/"), "--body", r#"{"v":${.v}}"#, "-s", "r"])
        .lines(&each("}"))
        .run()
        .assert_code(0)
        .assert_lines(&each(r#","r":1}"#));
    let parse = |document: &String| serde_json::from_str::<Value>(document).unwrap();
    let sent: Vec<Value> = server
        .requests()
        .iter()
        .map(|request| request.json()["v"][0].clone())
        .collect();
    assert_eq!(sent, json_documents().iter().map(parse).collect::<Vec<_>>());
}

#[test]
#[ignore = "needs the public test data"]
fn public_data_valid_json_in_a_response_is_an_answer() {
    let documents = json_documents();
    let expected: Vec<Value> = documents
        .iter()
        .map(|document| serde_json::from_str(document).unwrap())
        .collect();
    let server = Server::start(move |request| {
        Reply::json(&documents[request.last_segment().parse::<usize>().unwrap()])
    });
    let output = enrich(&[&server.url("/${.k}")])
        .lines(&super::records(0..expected.len()))
        .run();
    assert_eq!(output.assert_code(0).records(), expected);
}
