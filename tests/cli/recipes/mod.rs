//! The job files of `examples/jobs`, each against a stand-in with its service's shapes.

mod addresses;
mod lists;
mod lookups;
mod models;
mod nightly;
mod storing;
mod writes;

use serde_json::{Value, json};

use crate::support::docs::Page;
use crate::support::{Output, Request, project_file};

const SECRET: &str = "s3cret-of-the-test";

fn assert_bearer(request: &Request) {
    let expected = format!("Bearer {SECRET}");
    assert_eq!(request.header("authorization"), Some(expected.as_str()));
}

fn json_lines(records: impl IntoIterator<Item = Value>) -> String {
    let lines = records.into_iter().map(|record| format!("{record}\n"));
    lines.collect()
}

/// Each record's member of that name; `"absent"` where it has none.
fn column(output: &Output, name: &str) -> Value {
    let member = |record: &Value| record.get(name).cloned().unwrap_or(json!("absent"));
    output.records().iter().map(member).collect()
}

#[test]
fn every_recipe_is_tested_and_listed_and_says_what_it_was_tried_against() {
    let read = |path| std::fs::read_to_string(path).unwrap();
    let files = |folder| {
        let entries = std::fs::read_dir(project_file(folder)).unwrap();
        entries.map(|entry| entry.unwrap().path())
    };
    let tests: String = files("tests/cli/recipes").map(read).collect();
    let list = read(project_file("docs/recipes.md"));
    for path in files("examples/jobs") {
        let name = path.file_name().unwrap().to_str().unwrap().to_owned();
        assert!(
            tests.contains(&format!("Recipe::open({name:?})")),
            "no test runs {name}"
        );
        assert!(
            list.contains(&format!("](../examples/jobs/{name})")),
            "docs/recipes.md does not list {name}"
        );
        assert!(
            read(path).contains("\n# Tried against: "),
            "{name} does not say what it was tried against"
        );
    }
}

#[test]
fn the_list_of_recipes_shows_a_true_dry_run() {
    let page = Page::open("docs/recipes.md");
    let example = page.example("--dry-run");
    let name = "examples/jobs/ipinfo.yaml";
    let recipe = std::fs::read(project_file(name)).unwrap();
    let output = example.command().file(name, recipe).run();
    output.assert_code(0).assert_stdout(example.shown());
}
