//! The README and the reference say what the binary does, and no page's examples go untested.

use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

use crate::support::docs::{Page, blocks};
use crate::support::{Reply, Server, enrich, project_file};

fn files_under(directory: &Path, extension: &str) -> Vec<PathBuf> {
    let paths = fs::read_dir(directory)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let expand = |path: PathBuf| {
        if path.is_dir() {
            files_under(&path, extension)
        } else {
            vec![path]
        }
    };
    paths
        .flat_map(expand)
        .filter(|path| path.extension().is_some_and(|found| found == extension))
        .collect()
}

/// Each page of the manual: its path in the repository, and its text.
fn pages() -> Vec<(String, String)> {
    let paths = files_under(&project_file("docs"), "md")
        .into_iter()
        .chain([project_file("README.md")]);
    let name = |path: &Path| {
        path.strip_prefix(project_file(""))
            .unwrap()
            .display()
            .to_string()
    };
    paths
        .map(|path| (name(&path), fs::read_to_string(path).unwrap()))
        .collect()
}

pub fn flags_in_help() -> Vec<String> {
    let output = enrich(&["--help"]).run();
    let definition = Regex::new(r"(?m)^ {2}(?:-\w,| {3}) (--[\w-]+)").unwrap();
    let flags: Vec<String> = definition
        .captures_iter(output.text())
        .map(|found| found[1].to_owned())
        .collect();
    assert!(flags.len() > 50, "{output}");
    flags
}

#[test]
fn the_reference_s_examples_print_what_it_shows() {
    let server = Server::start(|request| match request.path() {
        "/ip/192.0.2.10" => Reply::json(r#"{"country": "NZ", "scanner": false}"#),
        "/ip/203.0.113.99" => Reply::status(404),
        "/quota" => Reply::json("1000"),
        _ => Reply::status(400),
    });
    let page = Page::open("docs/reference.md").stand_in("https://api.example.com", &server);
    for example in page.examples() {
        example
            .command()
            .run()
            .assert_code(0)
            .assert_stdout(example.shown());
    }
}

#[test]
fn every_page_with_examples_is_opened_by_a_test() {
    let sources = files_under(&project_file("tests/cli"), "rs");
    let tests: String = sources
        .iter()
        .flat_map(|path| {
            fs::read_to_string(path)
                .unwrap()
                .split_whitespace()
                .map(String::from)
                .collect::<Vec<_>>()
        })
        .collect();
    let has_examples = |text: &str| blocks(text).iter().any(|block| block.language == "sh");
    let is_opened = |name: &str| tests.contains(&format!("Page::open({name:?}"));
    let untested: Vec<String> = pages()
        .into_iter()
        .filter(|(name, text)| has_examples(text) && !is_opened(name))
        .map(|(name, _)| name)
        .collect();
    assert!(
        untested.is_empty(),
        "no test runs the examples of {untested:?}"
    );
}

#[test]
fn every_flag_is_in_the_manual() {
    let manual: String = pages().into_iter().map(|(_, text)| text).collect();
    let named: Vec<&str> = Regex::new(r"--[\w-]+")
        .unwrap()
        .find_iter(&manual)
        .map(|found| found.as_str())
        .collect();
    let mut missing = flags_in_help();
    missing.retain(|flag| !named.contains(&flag.as_str()));
    assert!(missing.is_empty(), "the manual never names {missing:?}");
}

#[test]
fn every_link_between_pages_leads_somewhere() {
    let link = Regex::new(r"\]\(([^):#]+)(?:#[^)]*)?\)").unwrap();
    for (name, text) in pages() {
        for found in link.captures_iter(&text) {
            assert!(
                project_file(&name).with_file_name(&found[1]).exists(),
                "{name} links to {}",
                &found[1]
            );
        }
    }
}
