//! The recipes that look up IP addresses.

use serde_json::{Value, json};

use super::{SECRET, assert_bearer, column, json_lines};
use crate::support::{Output, Recipe, Reply, Server};

const KNOWN: &str = "8.8.8.8";
const PRIVATE: &str = "10.0.0.1";
const UNKNOWN: &str = "9.9.9.9";

fn run_on_events(recipe: &Recipe) -> Output {
    let events = [KNOWN, PRIVATE, UNKNOWN, KNOWN].map(|ip| json!({"src_ip": ip}));
    let output = recipe
        .command("")
        .env("GREYNOISE_KEY", SECRET)
        .env("IPINFO_TOKEN", SECRET)
        .file("events.jsonl", json_lines(events))
        .run();
    output.assert_code(0).assert_nowhere(SECRET);
    output
}

#[test]
fn greynoise_is_asked_once_for_each_address_over_two_runs() {
    let server = Server::start(|request| {
        assert_eq!(request.header("key"), Some(SECRET));
        let ip = request.path().strip_prefix("/v3/community/").unwrap();
        let status = if ip == KNOWN { 200 } else { 404 };
        Reply::json(json!({"riot": ip == KNOWN})).with_status(status)
    });
    let recipe = Recipe::open("greynoise.yaml").stand_in("https://api.greynoise.io", &server);
    for _ in 0..2 {
        assert_eq!(
            column(&run_on_events(&recipe), "greynoise"),
            json!([{"riot": true}, "absent", {"riot": false}, {"riot": true}])
        );
    }
    assert_eq!(server.count(), 2);
}

#[test]
fn greynoise_in_bulk_gives_null_for_an_address_that_is_left_out() {
    let found = json!({"ip": KNOWN, "business_service_intelligence": {"found": true}});
    let result = found.clone();
    let server = Server::start(move |request| {
        assert_eq!(request.header("key"), Some(SECRET));
        assert_eq!(request.target, "/v3/ip?quick=true");
        let mut data = Vec::new();
        if request.json()["ips"][0] == KNOWN {
            data.push(&result);
        }
        let metadata = json!({"ips_not_found": [UNKNOWN]});
        Reply::json(json!({"data": data, "request_metadata": metadata})).with_status(206)
    });
    let recipe = Recipe::open("greynoise-bulk.yaml").stand_in("https://api.greynoise.io", &server);
    assert_eq!(
        column(&run_on_events(&recipe), "greynoise"),
        json!([found, "absent", null, found])
    );
    assert_eq!(
        server.requests()[0].json(),
        json!({"ips": [KNOWN, UNKNOWN]})
    );
}

#[test]
fn ipinfo_answers_with_an_object_keyed_by_address() {
    let server = Server::start(|request| {
        assert_bearer(request);
        assert_eq!(request.target, "/batch/lite");
        Reply::json(json!({
            KNOWN: {"asn": "AS15169", "country_code": "US"},
            UNKNOWN: {"asn": "AS19281", "country_code": "CH"},
        }))
    });
    let recipe = Recipe::open("ipinfo.yaml").stand_in("https://api.ipinfo.io", &server);
    let output = run_on_events(&recipe);
    assert_eq!(
        column(&output, "country"),
        json!(["US", "absent", "CH", "US"])
    );
    assert_eq!(column(&output, "asn")[0], "AS15169");
    assert_eq!(server.only_request().json(), json!([KNOWN, UNKNOWN]));
}

#[test]
fn ip_api_s_failures_are_misses() {
    let server = Server::start(|request| {
        assert!(request.path() == "/batch" && request.query("fields").unwrap().contains("query"));
        let result = |ip: &Value| match ip == KNOWN {
            true => json!({"status": "success", "country": "United States", "query": ip}),
            false => json!({"status": "fail", "query": ip}),
        };
        let asked = request.json();
        let results: Value = asked.as_array().unwrap().iter().map(result).collect();
        Reply::json(results).header("X-Rl", 14).header("X-Ttl", 60)
    });
    let recipe = Recipe::open("ip-api.yaml").stand_in("http://ip-api.com", &server);
    let placed = json!({"status": "success", "country": "United States", "query": KNOWN});
    assert_eq!(
        column(&run_on_events(&recipe), "geo"),
        json!([placed, null, null, placed])
    );
    assert_eq!(server.count(), 1);
}

#[test]
fn the_second_provider_is_asked_only_about_what_the_first_missed() {
    let free = Server::start(|request| match request.last_segment().as_str() {
        KNOWN => Reply::json(r#"{"country":"US"}"#),
        _ => Reply::status(404),
    });
    let paid = Server::always(Reply::json(r#"{"country":"CH"}"#));
    let recipe = Recipe::open("second-provider.yaml")
        .stand_in("https://free.example.com", &free)
        .stand_in("https://paid.example.com", &paid);
    let visitors = json_lines([KNOWN, UNKNOWN].map(|ip| json!({"ip": ip})));
    let output = recipe.command("").file("visitors.jsonl", visitors).run();
    output.assert_code(0).assert_stderr_empty();
    assert_eq!(column(&output, "country"), json!(["US", "CH"]));
    assert_eq!(paid.targets(), ["/ip/9.9.9.9"]);
}

#[test]
fn a_daily_quota_holds_over_two_runs() {
    let server = Server::always(Reply::json(1));
    let recipe = Recipe::open("daily-quota.yaml").stand_in("https://api.example.com", &server);
    let addresses = json_lines((0..600).map(|ip| json!({"ip": ip})));
    recipe.dir.write("addresses.jsonl", addresses);
    for _ in 0..2 {
        let output = recipe.command("").run();
        output.assert_code(3).assert_stderr_has("come back in");
        assert_eq!(recipe.dir.read("rated.jsonl").lines().count(), 500);
    }
    assert_eq!(server.count(), 500);
}
