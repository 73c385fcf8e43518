//! The recipes that forward a feed and submit documents.

use serde_json::json;

use crate::support::{Recipe, Reply, Server};

#[test]
fn only_the_new_entries_of_a_feed_are_forwarded() {
    let feed = Server::start(|request| {
        let entries = [
            json!({"id": 1, "title": "First"}),
            json!({"id": 2, "title": "Second"}),
        ];
        Reply::json(json!({"items": entries[..=request.repeat]}))
    });
    let hook = Server::always(Reply::text("ok"));
    let recipe = Recipe::open("forward-feed.yaml").stand_in("https://news.example.com", &feed);
    for _ in 0..2 {
        let command = recipe.command("").env("WEBHOOK_URL", hook.url("/hook"));
        command.run().assert_code(0).assert_stderr_empty();
    }
    let posted = Vec::from_iter(hook.requests().iter().map(|request| request.json()));
    assert_eq!(
        posted,
        [json!({"text": "First"}), json!({"text": "Second"})]
    );
}

#[test]
fn a_document_is_submitted_once_though_the_run_stops_before_its_result() {
    let server = Server::start(|request| {
        Reply::json(match request.path() {
            "/translations" => json!({"id": "t1"}),
            _ if request.repeat == 0 => json!({"state": "running"}),
            _ => json!({"state": "done", "result": "day"}),
        })
    });
    let recipe = Recipe::open("submit-and-poll.yaml").stand_in("https://api.example.com", &server);
    recipe.dir.write("documents.jsonl", "{\"text\":\"Tag\"}\n");
    recipe.command("--max-requests 2").run().assert_code(3);
    recipe.command("").run().assert_code(0);
    assert_eq!(
        recipe.dir.read("translated.jsonl"),
        "{\"text\":\"Tag\",\"ticket\":\"t1\",\"translation\":\"day\"}\n"
    );
    assert_eq!(
        server.targets(),
        ["/translations", "/translations/t1", "/translations/t1"]
    );
}

#[test]
fn a_followed_log_alerts_once_for_each_address_through_a_restart_and_a_rotation() {
    let hook = Server::always(Reply::text("ok"));
    let recipe = Recipe::open("alert-once.yaml");
    let log = |hosts: &[u8]| {
        let line = |host| {
            format!(
                "2027-01-02T03:04:05 sshd[7]: Failed password for root from 192.0.2.{host} port 22\n"
            )
        };
        String::from_iter(hosts.iter().map(line)) + "2027-01-02T03:04:06 cron[8]: done\n"
    };
    let follow_until = |alerts| {
        // The job is started in the background, so that the script can end it and tail by their ids.
        let stop = "& read -r; kill $! $(jobs -p); wait";
        let mut running = recipe
            .command(stop)
            .env("WEBHOOK_URL", hook.url("/hook"))
            .spawn();
        hook.wait_for_requests(alerts);
        running.send_line("");
        running.finish();
    };
    recipe.dir.write("auth.log", log(&[1, 1, 2]));
    follow_until(2);
    recipe
        .dir
        .write("auth.log.1", log(&[1, 1, 2, 3]))
        .write("auth.log", log(&[2, 3, 4]));
    follow_until(4);
    let alerts = Vec::from_iter(hook.requests().iter().map(|request| request.json()));
    let wanted = [1, 2, 3, 4]
        .map(|host| json!({"text": format!("A login from 192.0.2.{host} failed on 2027-01-02")}));
    assert_eq!(alerts, wanted);
}
