//! `--resume` of a list that has changed since the stop, and of lists inside lists.

use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use super::{listing, number, with_steps};
use crate::support::{Command, Reply, Scratch, Server};

const CHANGED: &str = "list has changed";

/// A service with a list that a test can change. It has three items to a page, and takes POSTs.
struct Shop {
    server: Server,
    ids: Arc<Mutex<Vec<usize>>>,
    dir: Scratch,
}

impl Shop {
    fn with_items(count: usize) -> Self {
        let ids = Arc::new(Mutex::new(Vec::from_iter(0..count)));
        let listed = ids.clone();
        let server = Server::start(move |request| {
            if request.method == "POST" {
                return Reply::json(1);
            }
            let ids = listed.lock().unwrap();
            let by_page = number(request, "page").map(|page| 3 * (page - 1));
            let first = by_page.or(number(request, "offset")).unwrap_or(0);
            let data = Vec::from_iter(ids.iter().skip(first).take(3));
            if first + 3 >= ids.len() {
                return Reply::json(json!({"data": data}));
            }
            let link = format!("/list?page={}", first / 3 + 2);
            Reply::json(json!({"data": data, "link": link, "offset": first + 3}))
        });
        let dir = Scratch::new();
        Self { server, ids, dir }
    }

    /// The options of a step that splits the list, for each way to ask for its pages by number.
    fn lists(&self) -> [Value; 4] {
        let url = |query| self.server.url(&format!("/list{query}"));
        [
            json!({"url": url("?page=${@page}"), "split": ".data"}),
            json!({"url": url("?offset=${@offset}"), "split": ".data"}),
            json!({"url": url(""), "split": ".data", "next": ".link"}),
            json!({"url": url(""), "split": ".data", "next": ".offset", "query": {"offset": "${@cursor}"}}),
        ]
    }

    fn post(&self) -> Value {
        json!({"url": self.server.url("/"), "body": "${.}", "headers": {"Idempotency-Key": "${@uuid}"}})
    }

    fn job(&self, steps: &[Value]) -> Command {
        with_steps(self.dir.enrich(&["-n", "-o", "out", "--resume"]), steps)
    }

    fn insert_at_start(&self, count: usize) {
        self.ids.lock().unwrap().splice(..0, 100..100 + count);
    }

    fn written(&self) -> Vec<usize> {
        let text = self.dir.read("out");
        Vec::from_iter(text.lines().map(|line| line.parse().unwrap()))
    }

    fn posted(&self) -> Vec<usize> {
        let mut posts = self.server.requests();
        posts.retain(|request| request.method == "POST");
        Vec::from_iter(posts.iter().map(|post| post.text().parse().unwrap()))
    }
}

#[test]
fn an_export_that_stopped_inside_or_between_numbered_pages_knows_that_they_have_shifted() {
    for paging in 0..4 {
        for limit in ["5", "6"] {
            for shift in [-3, -1, 0, 1, 3_isize] {
                let shop = Shop::with_items(12);
                let steps = [shop.lists()[paging].clone()];
                let first = shop.job(&steps).args(&["--limit", limit]).run();
                first.assert_code(0);
                if shift < 0 {
                    shop.ids.lock().unwrap().drain(..shift.unsigned_abs());
                } else {
                    shop.insert_at_start(shift.unsigned_abs());
                }
                let resumed = shop.job(&steps).run();
                if shift == 0 {
                    resumed.assert_code(0);
                    assert_eq!(shop.written(), Vec::from_iter(0..12));
                } else {
                    resumed.assert_code(1).assert_stderr_has(CHANGED);
                    assert_eq!(shop.written().last(), Some(&11));
                }
            }
        }
    }
}

#[test]
fn items_that_are_inserted_make_no_write_repeat_however_often_the_job_stops() {
    for (limit, inserted) in [(5, 1), (6, 1), (6, 3), (8, 7)] {
        for stops_again in [false, true] {
            let shop = Shop::with_items(12);
            let steps = [shop.lists()[0].clone(), shop.post()];
            let until = |limit: usize| shop.job(&steps).args(&["--limit", &limit.to_string()]);
            until(limit).run().assert_code(0);
            shop.insert_at_start(inserted);
            if stops_again {
                until(limit + 1).run().assert_stderr_has(CHANGED);
            }
            let last = shop.job(&steps).run();
            last.assert_code(1).assert_stderr_has(CHANGED);
            assert_eq!(shop.posted(), Vec::from_iter(0..12));
        }
    }
}

#[test]
fn a_job_whose_list_had_shifted_ends_with_exit_0_only_once_it_has_started_over() {
    let shop = Shop::with_items(6);
    let steps = [shop.lists()[0].clone()];
    shop.job(&steps).args(&["--limit", "2"]).run();
    shop.insert_at_start(1);
    for limit in ["3", "100"] {
        let output = shop.job(&steps).args(&["--limit", limit]).run();
        output.assert_code(1).assert_stderr_has(CHANGED);
    }
    // The job has finished, so this run starts it over, and its output is exact.
    shop.job(&steps).run().assert_code(0);
    let mut written = shop.written();
    written.sort();
    written.dedup();
    assert_eq!((written.len(), shop.written().len()), (7, 7));
}

#[test]
fn equal_items_of_a_list_that_has_not_changed_are_each_sent() {
    let shop = Shop::with_items(0);
    *shop.ids.lock().unwrap() = vec![7, 7, 7, 8, 7];
    let steps = [shop.lists()[0].clone(), shop.post()];
    shop.job(&steps)
        .args(&["--limit", "2"])
        .run()
        .assert_code(0);
    shop.job(&steps).run().assert_code(0);
    assert_eq!(shop.posted(), [7, 7, 7, 8, 7]);
}

#[test]
fn two_stops_inside_a_second_split_double_nothing_after_an_empty_page_of_the_first() {
    // The outer list's pages, by cursor. The empty one comes first, in the middle, or last.
    for pages in [json!([[], [5]]), json!([[2], [], [3]]), json!([[5], []])] {
        let expected = String::from_iter(pages.as_array().unwrap().iter().flat_map(|page| {
            let count = page[0].as_u64().unwrap_or(0);
            (0..count).map(move |id| format!("{{\"n\":{count},\"id\":{id}}}\n"))
        }));
        for stops in (1..5).flat_map(|first| (first + 1..5).map(move |second| [first, second])) {
            let pages = pages.clone();
            let server = Server::start(move |request| match request.path() {
                "/post" => Reply::json(1),
                "/outer" => {
                    let at = number(request, "at").unwrap_or(0);
                    let next = pages.get(at + 1).map(|_| at + 1);
                    Reply::json(json!({"data": pages[at], "next": next}))
                }
                _ => listing(request),
            });
            let steps = [
                json!({"url": server.url("/outer"), "query": {"at": "${@cursor}"}, "next": ".next",
                    "split": ".data", "set": {"n": "."}}),
                json!({"url": server.url("/${.n}?page=${@page}"), "split": ".data", "set": {"id": ".id"}}),
                json!({"url": server.url("/post"), "body_key": "."}),
            ];
            let dir = Scratch::new();
            let job = || with_steps(dir.enrich(&["-n", "-o", "out", "--resume"]), &steps);
            for limit in stops {
                job()
                    .args(&["--limit", &limit.to_string()])
                    .run()
                    .assert_code(0);
            }
            job().run().assert_code(0);
            assert_eq!(dir.read("out"), expected, "{stops:?}");
            let mut posts = server.requests();
            posts.retain(|request| request.method == "POST");
            let posted = String::from_iter(posts.iter().map(|post| format!("{}\n", post.text())));
            assert_eq!(posted, expected, "{stops:?}");
        }
    }
}

#[test]
fn a_first_split_with_no_items_does_not_undo_the_progress_of_the_second() {
    let shop = Shop::with_items(5);
    let empty = Server::always(Reply::json(r#"{"data":[]}"#));
    let steps = [
        json!({"url": empty.url("/?page=${@page}"), "split": ".data", "set": {"n": "."}}),
        shop.lists()[0].clone(),
        shop.post(),
    ];
    let first = shop.job(&steps).args(&["--limit", "2"]).run();
    first.assert_code(0);
    // The second run stops after the empty page, and before it has written another item.
    let second = shop.job(&steps).args(&["--max-requests", "1"]).run();
    second.assert_code(3);
    shop.job(&steps).run().assert_code(0);
    assert_eq!(shop.written(), Vec::from_iter(0..5));
    assert_eq!(shop.posted(), Vec::from_iter(0..5));
}
