//! Every command of docs/recipes.md, against a stand-in with that service's shapes.

use std::time::Duration;

use serde_json::{Map, Value, json};

use super::bulk::values;
use super::column;
use crate::support::docs::Page;
use crate::support::{Output, Reply, Request, Scratch, Server};

const SECRET: &str = "s3cret-of-the-test";
const KNOWN: &str = "8.8.8.8";

fn greynoise(request: &Request) -> Reply {
    assert_eq!(request.header("key"), Some(SECRET));
    if request.method == "POST" {
        assert_eq!(request.target, "/v3/ip?quick=true");
        let ips = request.json()["ips"].as_array().unwrap().clone();
        assert!(ips == [KNOWN, "9.9.9.9"] || ips == ["9.9.9.9"]);
        let known = ips.iter().filter(|ip| *ip == KNOWN);
        let data = Value::from_iter(
            known.map(|ip| json!({"ip": ip, "business_service_intelligence": {"found": true}})),
        );
        let metadata = json!({"ips_not_found": ["9.9.9.9"]});
        return Reply::json(json!({"data": data, "request_metadata": metadata})).with_status(206);
    }
    let ip = request.path().strip_prefix("/v3/community/").unwrap();
    let status = if ip == KNOWN { 200 } else { 404 };
    Reply::json(json!({"ip": ip, "noise": false, "riot": ip == KNOWN})).with_status(status)
}

fn ipinfo(request: &Request) -> Reply {
    assert_eq!(
        (request.path(), request.query("token").as_deref()),
        ("/batch/lite", Some(SECRET))
    );
    let known = values(request).into_iter().filter(|ip| ip == KNOWN);
    let result = |ip| {
        (
            KNOWN.to_owned(),
            json!({"ip": ip, "asn": "AS15169", "country_code": "US"}),
        )
    };
    Reply::json(Value::from(known.map(result).collect::<Map<_, _>>()))
}

fn ip_api(request: &Request) -> Reply {
    assert!(request.path() == "/batch" && request.query("fields").unwrap().contains("query"));
    let result = |ip| match ip == KNOWN {
        true => json!({"status": "success", "country": "United States", "query": ip}),
        false => json!({"status": "fail", "query": ip}),
    };
    let results: Value = values(request).into_iter().map(result).collect();
    Reply::json(results).header("X-Rl", 14).header("X-Ttl", 60)
}

fn github(request: &Request) -> Reply {
    assert_eq!(
        request.header("authorization").unwrap(),
        format!("Bearer {SECRET}")
    );
    if request.path() == "/graphql" {
        return graphql(&request.json());
    }
    let next = format!(
        "http://{}/repositories/1/releases?page=2",
        request.header("host").unwrap()
    );
    let reply = match request.path() {
        "/repos/acme/tool/releases" => Reply::json(r#"[{"tag_name":"v3"},{"tag_name":"v2"}]"#)
            .header(
                "Link",
                format!(r#"<{next}>; rel="next", <{next}>; rel="last""#),
            ),
        "/repositories/1/releases" => Reply::json(r#"[{"tag_name":"v1"}]"#),
        _ => Reply::json(r#"{"message":"Not Found"}"#).with_status(404),
    };
    reply
        .header("Date", "Sun, 13 Sep 2020 12:26:40 GMT")
        .header("x-ratelimit-remaining", 4999 - request.number)
        .header("x-ratelimit-reset", 1_600_003_600)
}

fn graphql(body: &Value) -> Reply {
    assert!(body["query"].as_str().unwrap().contains("after: $after"));
    if body["variables"]["repo"] == "gone" {
        return Reply::json(
            json!({"data": {"repository": null}, "errors": [{"type": "NOT_FOUND"}]}),
        );
    }
    let number = match &body["variables"]["after"] {
        Value::Null => 1,
        cursor if cursor == "Y3Vy1==" => 2,
        other => panic!("cursor {other}"),
    };
    let info = json!({"endCursor": format!("Y3Vy{number}=="), "hasNextPage": number < 2});
    let page = json!({"nodes": [{"number": number, "title": "Fix"}], "pageInfo": info});
    Reply::json(json!({"data": {"repository": {"pullRequests": page}}}))
}

fn stripe(request: &Request) -> Reply {
    assert_eq!(
        request.header("authorization").unwrap(),
        format!("Bearer {SECRET}")
    );
    let (data, has_more) = match request.query("starting_after").as_deref() {
        None => (json!([{"id": "cus_c"}, {"id": "cus_b"}]), true),
        Some("cus_b") => (json!([{"id": "cus_a"}]), false),
        Some(_) => return Reply::status(400),
    };
    Reply::json(json!({"object": "list", "data": data, "has_more": has_more}))
}

fn osv(request: &Request) -> Reply {
    let result = |query: &Value| {
        assert_eq!(
            (&query["package"]["ecosystem"], &query["version"]),
            (&json!("PyPI"), &json!("1.0"))
        );
        match query["package"]["name"].as_str().unwrap() {
            "old" => json!({"vulns": [{"id": "PYSEC-1"}, {"id": "PYSEC-2"}]}),
            "huge" => json!({"vulns": [{"id": "PYSEC-3"}], "next_page_token": "more"}),
            _ => json!({}),
        }
    };
    let results: Value = request.json()["queries"]
        .as_array()
        .unwrap()
        .iter()
        .map(result)
        .collect();
    Reply::json(json!({"results": results}))
}

fn nominatim(request: &Request) -> Reply {
    assert!(
        request
            .header("user-agent")
            .unwrap()
            .starts_with("shop-map/")
    );
    Reply::json(
        match request
            .query("q")
            .or(request.query("street"))
            .unwrap()
            .as_str()
        {
            "Unter den Linden 1, Berlin" | "Unter den Linden 1" => {
                json!([{"lat": "52.517", "lon": "13.397"}])
            }
            _ => json!([]),
        },
    )
}

fn chat(request: &Request) -> Reply {
    assert_eq!(
        request.header("authorization").unwrap(),
        format!("Bearer {SECRET}")
    );
    let prompt = request.json()["messages"][0]["content"].clone();
    let is_kind = prompt.as_str().unwrap().ends_with(": \"Great\"\nvalue");
    let message =
        json!({"role": "assistant", "content": if is_kind { "positive" } else { "negative" }});
    Reply::json(
        json!({"choices": [{"index": 0, "message": message}], "usage": {"total_tokens": 400_000}}),
    )
    .header("x-ratelimit-remaining-requests", 59)
    .header("x-ratelimit-reset-requests", "1s")
    .header("x-ratelimit-remaining-tokens", 149_984)
    .header("x-ratelimit-reset-tokens", "6m0s")
}

fn any_service(request: &Request) -> Reply {
    Reply::json(match request.path() {
        "/free/9.9.9.9" => return Reply::status(404),
        "/free/8.8.8.8" => json!({"country": "US"}),
        "/paid/9.9.9.9" => json!({"country": "CH"}),
        "/feed.json" => json!({"items": [{"id": 1, "title": "First"}]}),
        "/jobs" => json!({"id": request.json()["text"]}),
        "/jobs/Tag" if request.repeat == 0 => json!({"state": "running"}),
        "/jobs/Tag" => json!({"state": "done", "result": "day"}),
        _ => json!(1),
    })
}

fn jobs_with_a_bill(page: &Page) {
    let table = "id,review\n1,\"\"\"Great\"\"\nvalue\"\n2,Broke\n3,Late\n";
    let classify = || {
        page.example("--budget")
            .command()
            .env("OPENAI_API_KEY", SECRET)
    };
    let dir = classify()
        .file("reviews.csv", table)
        .run()
        .assert_code(3)
        .assert_stderr_has("800000 is spent")
        .dir
        .clone();
    classify().in_dir(&dir).run().assert_code(3);
    let raised = classify().env("BUDGET", "2000000");
    raised.in_dir(&dir).run().assert_code(0);
    assert_eq!(
        dir.read("classified.csv"),
        "id,review,sentiment\n1,\"\"\"Great\"\"\nvalue\",positive\n2,Broke,negative\n3,Late,negative\n"
    );

    let dir = run(page, "500/d", (0..600).map(|ip| json!({"ip": ip})))
        .assert_code(3)
        .dir
        .clone();
    page.example("500/d")
        .command()
        .in_dir(&dir)
        .run()
        .assert_code(3)
        .assert_stderr_has("come back in");
    assert_eq!(dir.read("rated.jsonl").lines().count(), 500);

    let located = page
        .example("/paid/")
        .command()
        .file(
            "visitors.jsonl",
            "{\"ip\":\"8.8.8.8\"}\n{\"ip\":\"9.9.9.9\"}\n",
        )
        .run();
    assert_eq!(
        column(located.assert_code(0), "country"),
        json!(["US", "CH"])
    );

    let translated = run(page, "translate.yaml", [json!({"text": "Tag"})])
        .assert_code(0)
        .dir
        .read("translated.jsonl");
    assert_eq!(
        translated,
        "{\"text\":\"Tag\",\"job\":\"Tag\",\"translation\":\"day\"}\n"
    );
}

/// Runs the recipe that holds `text`, with these records in the file that it ends by naming.
fn run(page: &Page, text: &str, records: impl IntoIterator<Item = Value>) -> Output {
    let example = page.example(text);
    let file = example.script().split_whitespace().last().unwrap();
    let lines: String = records
        .into_iter()
        .map(|record| format!("{record}\n"))
        .collect();
    let variables = [
        "GREYNOISE_KEY",
        "IPINFO_TOKEN",
        "GITHUB_TOKEN",
        "OPENAI_API_KEY",
        "STRIPE_KEY",
    ];
    let command = variables
        .iter()
        .fold(example.command(), |command, name| command.env(name, SECRET));
    let output = command.file(file, lines).run();
    output.assert_nowhere(SECRET);
    output
}

#[test]
fn every_recipe_works_against_its_stand_in() {
    let services = [
        ("https://api.greynoise.io", Server::start(greynoise), 4),
        ("https://api.ipinfo.io", Server::start(ipinfo), 2),
        ("http://ip-api.com", Server::start(ip_api), 1),
        ("https://api.github.com", Server::start(github), 6),
        ("https://api.stripe.com", Server::start(stripe), 2),
        ("https://api.osv.dev", Server::start(osv), 1),
        (
            "https://nominatim.openstreetmap.org",
            Server::start(nominatim),
            4,
        ),
        ("https://api.openai.com", Server::start(chat), 5),
        ("https://api.example.com", Server::start(any_service), 509),
    ];
    let page = Page::open("docs/recipes.md");
    let page = services.iter().fold(page, |page, (origin, server, _)| {
        page.stand_in(origin, server)
    });

    let by_address = |text, target| {
        let events = [KNOWN, "10.0.0.1", "9.9.9.9", KNOWN].map(|ip| json!({"src_ip": ip}));
        column(run(&page, text, events).assert_code(0), target)
    };
    let single = by_address("/v3/community", "greynoise");
    assert_eq!(
        [&single[0]["riot"], &single[1], &single[2]["riot"]],
        [&json!(true), &json!("absent"), &json!(false)]
    );
    let found = json!({"ip": KNOWN, "business_service_intelligence": {"found": true}});
    assert_eq!(
        by_address("/v3/ip", "greynoise"),
        json!([found, "absent", null, found])
    );
    assert_eq!(
        by_address("/batch/lite", "country"),
        json!(["US", "absent", null, "US"])
    );
    let placed = json!({"status": "success", "country": "United States", "query": KNOWN});
    assert_eq!(
        by_address("ip-api.com", "geo"),
        json!([placed, null, null, placed])
    );

    let repos = ["tool", "gone"].map(|repo| json!({"owner": "acme", "repo": repo}));
    let tags = column(
        run(&page, "/releases", repos.clone()).assert_code(0),
        "tags",
    );
    assert_eq!(tags, json!([["v3", "v2", "v1"], null]));

    let pulls = run(&page, "/graphql", repos);
    assert_eq!(
        column(pulls.assert_code(1), "number"),
        json!([1, 2, "absent"])
    );

    let customers = run(&page, "api.stripe.com", [])
        .assert_code(0)
        .dir
        .read("customers.jsonl");
    assert_eq!(
        customers,
        "{\"id\":\"cus_c\"}\n{\"id\":\"cus_b\"}\n{\"id\":\"cus_a\"}\n"
    );

    let packages = ["old", "new", "huge"]
        .map(|name| json!({"name": name, "ecosystem": "PyPI", "version": "1.0"}));
    let vulns = column(run(&page, "api.osv.dev", packages).assert_code(1), "vulns");
    assert_eq!(vulns, json!([["PYSEC-1", "PYSEC-2"], [], "absent"]));

    let shops =
        ["Unter den Linden 1, Berlin", "Nowhere & Co"].map(|address| json!({"address": address}));
    let places = run(&page, "shops.jsonl", shops);
    assert_eq!(
        column(places.assert_code(0), "lat"),
        json!(["52.517", null])
    );
    assert!(places.elapsed >= Duration::from_secs(1));

    let sheet = "Street;Postal code;City\nUnter den Linden 1;10117;Berlin\nNowhere;;Ulm\n";
    let placed = page
        .example("shops.csv")
        .command()
        .file("shops.csv", sheet)
        .run();
    assert_eq!(
        placed.assert_code(0).dir.read("placed.csv"),
        "Street;Postal code;City;lat;lon\nUnter den Linden 1;10117;Berlin;52.517;13.397\nNowhere;;Ulm;;\n"
    );

    let reviews = ["\"Great\"\nvalue", "Broke", "Broke"].map(|review| json!({"review": review}));
    let sentiments = column(
        run(&page, "reviews.jsonl", reviews).assert_code(0),
        "sentiment",
    );
    assert_eq!(sentiments, json!(["positive", "negative", "negative"]));

    jobs_with_a_bill(&page);

    let (forward, dir) = (page.example("forward.yaml"), Scratch::new());
    for written in [1, 0] {
        let output = forward.command().in_dir(&dir).run();
        assert_eq!(output.assert_code(0).lines().len(), written);
    }

    for (origin, server, requests) in &services {
        assert_eq!(server.count(), *requests, "{origin}");
    }
}
