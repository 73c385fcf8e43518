//! The recipes that look up packages and places.

use std::time::Duration;

use serde_json::{Value, json};

use super::{column, json_lines};
use crate::support::{Recipe, Reply, Request, Server};

/// The package "crowded" has three vulnerabilities. A batch gives only the first, and a query for
/// it alone has a page with nothing but a token in the middle, as OSV's may.
fn osv(request: &Request) -> Reply {
    let body = request.json();
    if request.path() == "/v1/query" {
        assert_eq!(body["package"]["name"], "crowded");
        return Reply::json(match body["page_token"].as_str() {
            None => json!({"vulns": [{"id": "C-1"}, {"id": "C-2"}], "next_page_token": "second"}),
            Some("second") => json!({"next_page_token": "third"}),
            Some(_) => json!({"vulns": [{"id": "C-3"}]}),
        });
    }
    let result = |query: &Value| {
        assert_eq!(query["package"]["ecosystem"], "PyPI");
        assert_eq!(query["version"], "1.0");
        match query["package"]["name"].as_str().unwrap() {
            "old" => json!({"vulns": [{"id": "O-1"}, {"id": "O-2"}]}),
            "crowded" => json!({"vulns": [{"id": "C-1"}], "next_page_token": "more"}),
            _ => json!({}),
        }
    };
    let queries = body["queries"].as_array().unwrap();
    Reply::json(json!({"results": Value::from_iter(queries.iter().map(result))}))
}

#[test]
fn osv_is_asked_again_only_about_a_package_whose_result_was_cut_short() {
    let server = Server::start(osv);
    let recipe = Recipe::open("osv.yaml").stand_in("https://api.osv.dev", &server);
    let vulnerabilities = |names: &[&str]| {
        let package = |name| json!({"name": name, "ecosystem": "PyPI", "version": "1.0"});
        let packages = json_lines(names.iter().map(package));
        let output = recipe.command("").file("packages.jsonl", packages).run();
        column(output.assert_code(0).assert_stderr_empty(), "vulns")
    };
    assert_eq!(
        vulnerabilities(&["old", "new"]),
        json!([["O-1", "O-2"], []])
    );
    assert_eq!(server.count(), 1);
    assert_eq!(
        vulnerabilities(&["new", "crowded"]),
        json!([[], ["C-1", "C-2", "C-3"]])
    );
}

#[test]
fn nominatim_fills_a_table_at_one_request_a_second() {
    let server = Server::start(|request| {
        let agent = request.header("user-agent").unwrap();
        assert!(agent.starts_with("shop-map/"));
        match request.query("street").unwrap().as_str() {
            "Unter den Linden 1" => Reply::json(r#"[{"lat":"52.517","lon":"13.397"}]"#),
            _ => Reply::json("[]"),
        }
    });
    let recipe =
        Recipe::open("nominatim.yaml").stand_in("https://nominatim.openstreetmap.org", &server);
    let sheet = "Street;Postal code;City\nUnter den Linden 1;10117;Berlin\nNowhere & Co;;Ulm\n";
    let output = recipe.command("").file("shops.csv", sheet).run();
    assert_eq!(
        output.assert_code(0).dir.read("placed.csv"),
        "Street;Postal code;City;lat;lon\nUnter den Linden 1;10117;Berlin;52.517;13.397\nNowhere & Co;;Ulm;;\n"
    );
    assert!(output.elapsed >= Duration::from_secs(1));
    assert_eq!(server.requests()[1].query("postalcode"), None);
}
