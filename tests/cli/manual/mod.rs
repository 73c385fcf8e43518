//! The manual says what the binary does: its examples run, its links lead somewhere, and it names every flag.

mod examples;
mod first_steps;
mod service;

use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

use crate::support::docs::blocks;
use crate::support::{enrich, project_file};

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
    let link = Regex::new(r"\]\(([^):#]*)(?:#([^)]+))?\)").unwrap();
    let anchor = |heading: &str| {
        let kept = heading
            .chars()
            .filter(|c| c.is_alphanumeric() || " -_".contains(*c));
        kept.collect::<String>()
            .trim()
            .to_lowercase()
            .replace(' ', "-")
    };
    let changelog = fs::read_to_string(project_file("CHANGELOG.md")).unwrap();
    for (name, text) in pages()
        .into_iter()
        .chain([("CHANGELOG.md".into(), changelog)])
    {
        for found in link.captures_iter(&text) {
            let path = match &found[1] {
                "" => project_file(&name),
                other => project_file(&name).with_file_name(other),
            };
            assert!(path.exists(), "{name} has the link {}", &found[0]);
            if let Some(section) = found.get(2) {
                let page = fs::read_to_string(path).unwrap();
                let mut headings = page.lines().filter(|line| line.starts_with('#'));
                assert!(
                    headings.any(|heading| anchor(heading) == section.as_str()),
                    "{name} has the link {}",
                    &found[0]
                );
            }
        }
    }
}
