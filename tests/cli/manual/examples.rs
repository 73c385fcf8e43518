//! The examples of the guides and the reference print what their pages show.

use regex::Regex;
use serde_json::Value;

use super::service;
use crate::support::docs::Page;
use crate::support::{Scratch, Server, project_file};

/// Runs a page's examples in order and in one folder, as a reader would. An example must print the
/// output that follows it, or nothing if the page shows none.
#[track_caller]
pub fn run_examples(page: &Page) -> Scratch {
    let dir = Scratch::new();
    for (name, text) in page.job_files() {
        dir.write(name, text);
    }
    let duration = Regex::new(r" in \d+\.\ds").unwrap();
    for example in page.examples() {
        let command = example.command().in_dir(&dir);
        let shown = example.shown_output().unwrap_or_default();
        // A job that polls never ends, so only its first round is read.
        if example.script().contains("--poll") {
            let mut running = command.spawn();
            for line in example.shown().lines() {
                assert_eq!(running.read_line(), line);
            }
            continue;
        }
        let output = command.run();
        output.assert_code(0).assert_stdout(shown);
        if let Some(stderr) = example.shown_stderr() {
            assert_eq!(
                duration.replace_all(&output.stderr, ""),
                duration.replace_all(&stderr, "")
            );
        }
    }
    dir
}

#[track_caller]
fn check(page: Page) -> Scratch {
    let server = Server::start(service::answer).may_be_idle();
    run_examples(&page.stand_in("https://api.example.com", &server))
}

#[test]
fn guide_look_up() {
    check(Page::open("docs/look-up.md"));
}

#[test]
fn guide_spreadsheets() {
    check(Page::open("docs/spreadsheets.md"));
}

#[test]
fn guide_export() {
    check(Page::open("docs/export.md"));
}

#[test]
fn guide_write() {
    check(Page::open("docs/write.md"));
}

#[test]
fn guide_watch() {
    check(Page::open("docs/watch.md"));
}

#[test]
fn guide_models() {
    check(Page::open("docs/models.md"));
}

#[test]
fn guide_long_jobs() {
    check(Page::open("docs/long-jobs.md"));
}

#[test]
fn guide_job_files() {
    check(Page::open("docs/job-files.md"));
}

#[test]
fn guide_scaling() {
    check(Page::open("docs/scaling.md"));
}

#[test]
fn reference_formats() {
    check(Page::open("docs/reference/formats.md"));
}

#[test]
fn reference_requests() {
    check(Page::open("docs/reference/requests.md"));
}

#[test]
fn reference_answers() {
    check(Page::open("docs/reference/answers.md"));
}

#[test]
fn reference_expressions() {
    check(Page::open("docs/reference/expressions.md"));
}

#[test]
fn reference_batches_and_pages() {
    check(Page::open("docs/reference/batches-and-pages.md"));
}

#[test]
fn reference_once() {
    check(Page::open("docs/reference/once.md"));
}

#[test]
fn reference_pace() {
    check(Page::open("docs/reference/pace.md"));
}

#[test]
fn reference_bill() {
    check(Page::open("docs/reference/bill.md"));
}

#[test]
fn reference_cache() {
    check(Page::open("docs/reference/cache.md"));
}

#[test]
fn reference_resuming() {
    check(Page::open("docs/reference/resuming.md"));
}

#[test]
fn reference_second_run() {
    check(Page::open("docs/reference/second-run.md"));
}

#[test]
fn reference_job_files() {
    check(Page::open("docs/reference/job-files.md"));
}

#[test]
fn reference_secrets() {
    check(Page::open("docs/reference/secrets.md"));
}

#[test]
fn reference_other_spellings() {
    check(Page::open("docs/reference/other-spellings.md"));
}

#[test]
fn reference_outcomes_also_names_every_member_of_the_stats_and_the_log() {
    let dir = check(Page::open("docs/reference/outcomes.md"));
    let page = std::fs::read_to_string(project_file("docs/reference/outcomes.md")).unwrap();
    let lines = dir.read("stats.json") + &dir.read("log.jsonl");
    for line in lines.lines() {
        let value: Value = serde_json::from_str(line).unwrap();
        for name in value.as_object().unwrap().keys() {
            assert!(
                page.contains(&format!("`{name}`")),
                "{name} is not described"
            );
        }
    }
}
