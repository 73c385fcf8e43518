//! The README and the reference say what the binary does, and no page's examples go untested.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use regex::Regex;

use crate::support::docs::{Page, blocks};
use crate::support::{Reply, Scratch, Server, enrich, gzip, project_file};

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
    page.assert_examples_print_what_is_shown();
}

#[test]
fn the_readme_s_examples_work() {
    let server = Server::always(Reply::json(r#"{"ip": "8.8.8.8", "country": "US"}"#));
    let shop =
        Server::sequence([r#"{"data":[{"id":1},{"id":2}]}"#, r#"{"data":[]}"#].map(Reply::json));
    let page = Page::open("README.md")
        .stand_in("https://ipinfo.io", &server)
        .stand_in("https://api.example.com", &shop);
    let log = page.example("access.log.gz");
    log.command()
        .file(
            "access.log.gz",
            gzip("8.8.8.8 - - \"GET / HTTP/1.1\" 200\n"),
        )
        .run()
        .assert_code(0)
        .assert_stdout(log.shown());
    let table = page
        .example("visits.csv")
        .command()
        .file("visits.csv", "ip\n8.8.8.8\n")
        .run();
    assert_eq!(
        table.assert_code(0).dir.read("located.csv"),
        "ip,country,city\n8.8.8.8,US,\n"
    );
    let export = page.example("--split").command().run();
    assert_eq!(
        export.assert_code(0).dir.read("orders.jsonl"),
        "{\"id\":1}\n{\"id\":2}\n"
    );
    let long_job = page
        .example("--bearer")
        .command()
        .env("IPINFO_TOKEN", "t0ken-value");
    let output = long_job.file("access.jsonl", r#"{"ip":"8.8.8.8"}"#).run();
    output.assert_code(0).assert_nowhere("t0ken-value");
    assert_eq!(
        output.dir.read("enriched.jsonl"),
        "{\"ip\":\"8.8.8.8\",\"geo\":{\"ip\":\"8.8.8.8\",\"country\":\"US\"}}\n"
    );
    assert_eq!(
        server.requests().pop().unwrap().header("Authorization"),
        Some("Bearer t0ken-value")
    );
    assert!(
        server
            .targets()
            .iter()
            .all(|target| target == "/8.8.8.8/json")
    );
}

fn demo() -> std::process::Command {
    let mut cargo = std::process::Command::new(env!("CARGO"));
    // Build scripts watch the variables that Cargo sets for a test, and would all run again.
    for (name, _) in std::env::vars_os() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_"]
            .iter()
            .any(|prefix| name.to_string_lossy().starts_with(prefix))
        {
            cargo.env_remove(name);
        }
    }
    cargo
        .args(["run", "--quiet", "--offline", "--example", "demo"])
        .current_dir(project_file(""));
    cargo
}

#[test]
fn the_tour_works_against_the_demo_s_service() {
    struct Service(std::process::Child);
    impl Drop for Service {
        fn drop(&mut self) {
            self.0.kill().and_then(|()| self.0.wait()).ok();
        }
    }
    let mut service = Service(
        demo()
            .args(["serve", "0"])
            .stdout(std::process::Stdio::piped())
            .spawn()
            .unwrap(),
    );
    let announced = BufReader::new(service.0.stdout.take().unwrap())
        .lines()
        .next()
        .unwrap()
        .unwrap();
    let page = Page::open("docs/tour.md").replace(
        "http://127.0.0.1:8037",
        announced.strip_prefix("Serving on ").unwrap(),
    );
    let dir = Scratch::new();
    for example in page.examples() {
        example
            .command()
            .in_dir(&dir)
            .run()
            .assert_code(0)
            .assert_stdout(example.shown_output().unwrap_or_default());
    }
}

#[test]
fn the_demo_shows_its_command_and_enriches_its_sample() {
    let output = demo().output().unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(
        output.status.success() && stderr.contains("$ enrich 'http://127.0.0.1:"),
        "{stderr}"
    );

    let sample = fs::read_to_string(project_file("testdata/demo.jsonl")).unwrap();
    let known = r#","geo":{"country":"NZ","scanner":false}}"#;
    let scanner = r#","geo":{"country":"NL","scanner":true}}"#;
    let endings = [known, scanner, known, r#","geo":null}"#, scanner, "}"];
    let expected: Vec<String> = sample
        .lines()
        .zip(endings)
        .map(|(line, ending)| line.replace('}', ending))
        .collect();
    assert_eq!(stdout.lines().collect::<Vec<_>>(), expected);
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
    for (name, text) in pages() {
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
