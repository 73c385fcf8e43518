//! The recipes that read lists in pages.

use serde_json::{Value, json};

use super::{SECRET, assert_bearer, column, json_lines};
use crate::support::{Output, Recipe, Reply, Request, Server};

/// Adds a `Link` header that leads to this target on the same server.
fn with_next_link(reply: Reply, request: &Request, target: &str) -> Reply {
    let host = request.header("host").unwrap();
    reply.header("Link", format!(r#"<http://{host}{target}>; rel="next""#))
}

fn run_on_repositories(recipe: &Recipe, names: &[&str]) -> Output {
    let repositories = names
        .iter()
        .map(|name| json!({"owner": "acme", "repo": name}));
    recipe
        .command("")
        .env("GITHUB_TOKEN", SECRET)
        .file("repos.jsonl", json_lines(repositories))
        .run()
}

#[test]
fn github_s_releases_are_joined_over_their_pages() {
    let server = Server::start(|request| {
        assert_bearer(request);
        let reply = match request.path() {
            "/repos/acme/tool/releases" => with_next_link(
                Reply::json(r#"[{"tag_name":"v3"},{"tag_name":"v2"}]"#),
                request,
                "/repositories/1/releases?page=2",
            ),
            "/repositories/1/releases" => Reply::json(r#"[{"tag_name":"v1"}]"#),
            _ => Reply::json(r#"{"message":"Not Found"}"#).with_status(404),
        };
        reply
            .header("Date", "Sun, 13 Sep 2020 12:26:40 GMT")
            .header("x-ratelimit-remaining", 4999 - request.number)
            .header("x-ratelimit-reset", 1_600_003_600)
    });
    let recipe = Recipe::open("github-releases.yaml").stand_in("https://api.github.com", &server);
    let output = run_on_repositories(&recipe, &["tool", "gone"]);
    assert_eq!(
        column(output.assert_code(0), "tags"),
        json!([["v3", "v2", "v1"], null])
    );
    assert_eq!(server.count(), 3);
}

fn graphql(request: &Request) -> Reply {
    assert_bearer(request);
    let body = request.json();
    assert!(body["query"].as_str().unwrap().contains("after: $after"));
    let pages = match body["variables"]["repo"].as_str().unwrap() {
        "tool" => 2,
        "small" => 1,
        _ => {
            let errors = json!([{"type": "NOT_FOUND"}]);
            return Reply::json(json!({"data": {"repository": null}, "errors": errors}));
        }
    };
    let number = match &body["variables"]["after"] {
        Value::Null => 1,
        cursor if cursor == "Y3Vy1==" => 2,
        other => panic!("cursor {other}"),
    };
    let info = json!({"endCursor": format!("Y3Vy{number}=="), "hasNextPage": number < pages});
    let page = json!({"nodes": [{"number": number, "title": "Fix"}], "pageInfo": info});
    Reply::json(json!({"data": {"repository": {"pullRequests": page}}}))
}

#[test]
fn a_graphql_cursor_is_followed_and_a_clean_run_is_silent() {
    let server = Server::start(graphql);
    let recipe =
        Recipe::open("github-pull-requests.yaml").stand_in("https://api.github.com", &server);
    for (name, numbers) in [("tool", json!([1, 2])), ("small", json!([1]))] {
        let output = run_on_repositories(&recipe, &[name]);
        output.assert_code(0).assert_stderr_empty();
        assert_eq!(column(&output, "number"), numbers);
    }
    let output = run_on_repositories(&recipe, &["gone"]);
    assert_eq!(column(output.assert_code(1), "number"), json!(["absent"]));
}

#[test]
fn stripe_s_cursor_is_the_last_id() {
    let server = Server::start(|request| {
        assert_bearer(request);
        let (data, has_more) = match request.query("starting_after").as_deref() {
            None => (json!([{"id": "cus_c"}, {"id": "cus_b"}]), true),
            Some("cus_b") => (json!([{"id": "cus_a"}]), false),
            Some(_) => return Reply::status(400),
        };
        Reply::json(json!({"object": "list", "data": data, "has_more": has_more}))
    });
    let recipe = Recipe::open("stripe-customers.yaml").stand_in("https://api.stripe.com", &server);
    let output = recipe.command("").env("STRIPE_KEY", SECRET).run();
    output.assert_code(0).assert_stderr_empty();
    assert_eq!(
        recipe.dir.read("customers.jsonl"),
        json_lines(["cus_c", "cus_b", "cus_a"].map(|id| json!({"id": id})))
    );
}

#[test]
fn a_datasette_table_becomes_a_csv_file() {
    let server = Server::start(|request| match request.query("_next") {
        None => with_next_link(
            Reply::json(r#"[{"id":1,"name":"tea"}]"#),
            request,
            "/sales/orders.json?_shape=array&_next=1",
        ),
        Some(_) => Reply::json(r#"[{"id":2,"name":"jam"}]"#),
    });
    let recipe = Recipe::open("datasette.yaml").stand_in("https://data.example.com", &server);
    let output = recipe.command("--columns id,name").run();
    output.assert_code(0).assert_stderr_empty();
    assert_eq!(recipe.dir.read("table.csv"), "id,name\n1,tea\n2,jam\n");
    assert_eq!(server.requests()[0].path(), "/sales/orders.json");
}

#[test]
fn numbered_pages_start_at_zero_and_end_at_a_404() {
    let server = Server::start(|request| match request.query("page").unwrap().as_str() {
        page @ ("0" | "1") => Reply::json(json!({"data": [{"page": page}]})),
        _ => Reply::status(404),
    });
    let recipe = Recipe::open("numbered-pages.yaml").stand_in("https://api.example.com", &server);
    let output = recipe.command("").run();
    output.assert_code(0).assert_stderr_empty();
    assert_eq!(
        recipe.dir.read("orders.jsonl"),
        json_lines([json!({"page": "0"}), json!({"page": "1"})])
    );
}
