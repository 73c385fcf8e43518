//! Cookies along a redirect chain.

use super::numbers;
use crate::support::{Reply, Server, enrich};

/// The cookies that reach `next`, after `/dir/start` on `a.site.localhost` has set these.
fn carried(set: &'static [&'static str], next: &'static str, args: &[&str]) -> Vec<String> {
    let server = Server::start(move |request| {
        if request.path() != "/dir/start" {
            return Reply::text("done");
        }
        let port = request.header("host").unwrap().rsplit(':').next().unwrap();
        let redirect = Reply::redirect(302, next.replace("PORT", port));
        set.iter()
            .fold(redirect, |reply, cookie| reply.header("Set-Cookie", cookie))
    });
    enrich(&[
        &server
            .url("/dir/start")
            .replace("127.0.0.1", "a.site.localhost"),
        "-n",
    ])
    .args(args)
    .run()
    .assert_code(0);
    let last = &server.requests()[1];
    assert!(last.header_values("cookie").len() <= 1);
    let mut cookies: Vec<_> = last
        .header("cookie")
        .iter()
        .flat_map(|header| header.split("; "))
        .map(str::to_owned)
        .collect();
    cookies.sort();
    cookies
}

#[test]
fn path_and_expiry_are_obeyed() {
    let set = &[
        "a=old",
        "a=1",
        "b=2; Path=/",
        "c=3; Path=/other",
        "d=4; Max-Age=0",
        "e=5; Expires=Wed, 01 Jan 2020 00:00:00 GMT",
        "junk",
    ];
    assert_eq!(carried(set, "/dir/next", &[]), ["a=1", "b=2"]);
    assert_eq!(carried(set, "/directory", &[]), ["b=2"]);
}

#[test]
fn only_a_domain_cookie_reaches_another_host() {
    let set = &[
        "host=1; Path=/",
        "site=2; Path=/; Domain=site.localhost",
        "foreign=3; Path=/; Domain=other.localhost",
    ];
    assert_eq!(
        carried(set, "http://b.site.localhost:PORT/", &[]),
        ["site=2"]
    );
    assert_eq!(carried(set, "http://other.localhost:PORT/", &[]), [""; 0]);
}

#[test]
fn a_value_goes_back_as_it_came() {
    assert_eq!(
        carried(&["a=x%20y==", r#"b="q""#], "next", &[]),
        ["a=x%20y==", r#"b="q""#]
    );
}

#[test]
fn they_join_the_cookies_that_the_user_sends() {
    assert_eq!(
        carried(&["a=1"], "next", &["-H", "Cookie: mine=given"]),
        ["a=1", "mine=given"]
    );
}

#[test]
fn they_can_be_ignored() {
    assert_eq!(
        carried(&["a=1"], "next", &["--redirect-cookies", "ignore"]),
        [""; 0]
    );
}

#[test]
fn none_is_carried_to_the_next_record() {
    let server = Server::start(|request| match request.path() {
        "/end" => Reply::text(request.header("cookie").unwrap()).header("Set-Cookie", "late=1"),
        _ => {
            assert_eq!(request.header("cookie"), None);
            Reply::redirect(302, "/end")
                .header("Set-Cookie", format!("c{}=v", request.last_segment()))
        }
    });
    enrich(&[&server.url("/${data}"), "-j", "1"])
        .lines(&numbers(3))
        .run()
        .assert_code(0)
        .assert_lines(&["c0=v", "c1=v", "c2=v"]);
}
