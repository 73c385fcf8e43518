//! Runs the manual's `sh` blocks against stand-ins on loopback.
//!
//! ```ignore
//! let page = Page::open("docs/some-page.md").stand_in("https://ipinfo.io", &server);
//! let example = page.example("--batch 100");
//! example.command().file("access.jsonl", records).run().assert_code(0).assert_stdout(example.shown());
//! ```

use std::cell::Cell;

use regex::Regex;

use super::{ClosedPort, Command, Server, project_file};

/// One test owns a page: when the page is dropped, it fails that test if an example was left out.
pub struct Page {
    path: String,
    blocks: Vec<Block>,
    stand_ins: Vec<(String, String)>,
    dead_proxy: ClosedPort,
}

/// A fenced block of a Markdown page.
pub struct Block {
    pub language: String,
    pub text: String,
    pub line: usize,
    taken: Cell<bool>,
}

/// An `sh` block.
#[derive(Clone, Copy)]
pub struct Example<'a> {
    page: &'a Page,
    index: usize,
}

impl Page {
    /// Give the path as a literal: a test searches for these calls, to find pages that nothing runs.
    pub fn open(path: &str) -> Self {
        let markdown = std::fs::read_to_string(project_file(path))
            .unwrap_or_else(|error| panic!("{path}: {error}"));
        Self {
            path: path.to_owned(),
            blocks: blocks(&markdown),
            stand_ins: Vec::new(),
            dead_proxy: ClosedPort::new(),
        }
    }

    /// Rewrites an origin, such as `https://ipinfo.io`, to the server's.
    pub fn stand_in(self, origin: &str, server: &Server) -> Self {
        self.replace(origin, &server.origin())
    }

    /// Rewrites any text in the page's blocks.
    pub fn replace(mut self, text: &str, replacement: &str) -> Self {
        self.stand_ins
            .push((text.to_owned(), replacement.to_owned()));
        self
    }

    pub fn examples(&self) -> Vec<Example<'_>> {
        let indexes = (0..self.blocks.len()).filter(|index| self.blocks[*index].language == "sh");
        indexes.map(|index| Example { page: self, index }).collect()
    }

    #[track_caller]
    pub fn assert_examples_print_what_is_shown(&self) {
        for example in self.examples() {
            example
                .command()
                .run()
                .assert_code(0)
                .assert_stdout(example.shown());
        }
    }

    /// The one example that holds this text.
    #[track_caller]
    pub fn example(&self, text: &str) -> Example<'_> {
        let mut examples = self.examples();
        examples.retain(|example| example.script().contains(text));
        assert_eq!(
            examples.len(),
            1,
            "{}: examples that hold {text:?}",
            self.path
        );
        examples[0]
    }

    /// The one block in this language that holds this text, such as a config file, rewritten like a script.
    #[track_caller]
    pub fn listing(&self, language: &str, text: &str) -> String {
        let wanted = |block: &&Block| block.language == language && block.text.contains(text);
        let found: Vec<&Block> = self.blocks.iter().filter(wanted).collect();
        assert_eq!(
            found.len(),
            1,
            "{}: {language} blocks that hold {text:?}",
            self.path
        );
        self.on_loopback(found[0])
    }

    fn rewrite(&self, text: &str) -> String {
        self.stand_ins
            .iter()
            .fold(text.to_owned(), |text, (from, to)| text.replace(from, to))
    }

    #[track_caller]
    fn on_loopback(&self, block: &Block) -> String {
        let text = self.rewrite(&block.text);
        if let Some(host) = foreign_host(&text) {
            panic!(
                "{}:{}: {host} has no stand-in, so this block is not run",
                self.path, block.line
            );
        }
        text
    }
}

impl Drop for Page {
    fn drop(&mut self) {
        let left_out = self
            .blocks
            .iter()
            .filter(|block| block.language == "sh" && !block.taken.get());
        let lines: Vec<usize> = left_out.map(|block| block.line).collect();
        assert!(
            lines.is_empty() || std::thread::panicking(),
            "{}: the examples at lines {lines:?} were not run",
            self.path
        );
    }
}

impl<'a> Example<'a> {
    /// As the page has it.
    pub fn script(&self) -> &'a str {
        &self.page.blocks[self.index].text
    }

    /// The example under bash. It fails the test instead if it still names a host other than loopback.
    #[track_caller]
    pub fn command(&self) -> Command {
        let block = &self.page.blocks[self.index];
        block.taken.set(true);
        // A host that the check cannot see, as in a file or without a scheme, meets a proxy that is not there.
        let proxy = self.page.dead_proxy.url("");
        Command::bash(&self.page.on_loopback(block))
            .env("http_proxy", &proxy)
            .env("https_proxy", &proxy)
            .env("no_proxy", "127.0.0.1,localhost,::1")
    }

    /// The output that the page shows: the next block, unless that is another example.
    pub fn shown_output(&self) -> Option<String> {
        let next = self
            .page
            .blocks
            .get(self.index + 1)
            .filter(|block| block.language != "sh")?;
        Some(self.page.rewrite(&next.text))
    }

    #[track_caller]
    pub fn shown(&self) -> String {
        self.shown_output()
            .expect("a block of output follows the example")
    }
}

pub fn blocks(markdown: &str) -> Vec<Block> {
    let mut blocks = Vec::new();
    let mut lines = markdown.lines().zip(1..);
    while let Some((opening, line)) = lines.next() {
        let Some((indent, language)) = opening
            .split_once("```")
            .filter(|(indent, _)| indent.trim().is_empty())
        else {
            continue;
        };
        let inside = lines
            .by_ref()
            .map(|(text, _)| text)
            .take_while(|text| text.trim() != "```");
        let text = inside
            .flat_map(|text| [text.strip_prefix(indent).unwrap_or(text), "\n"])
            .collect();
        blocks.push(Block {
            language: language.trim().to_owned(),
            text,
            line,
            taken: Cell::new(false),
        });
    }
    blocks
}

/// The first host in a URL that is not loopback. A placeholder counts, since it could be any host.
fn foreign_host(text: &str) -> Option<&str> {
    let authorities = Regex::new(r#"://(?:[^/\s'"]*@)?([^/?#\s'"]*)"#).unwrap();
    let loopback = Regex::new(r"^(127\.0\.0\.1|localhost|\[::1\])(:\d+)?$").unwrap();
    let mut hosts = authorities
        .captures_iter(text)
        .map(|found| found.get(1).unwrap().as_str());
    hosts.find(|host| !loopback.is_match(host))
}

#[test]
fn only_loopback_hosts_may_be_named() {
    assert_eq!(
        foreign_host("enrich 'http://u:p@127.0.0.1:80/${.a}' --proxy socks5://localhost:1"),
        None
    );
    assert_eq!(
        foreign_host("enrich http://127.0.0.1:80/ https://a.example/x"),
        Some("a.example")
    );
    assert_eq!(
        foreign_host("enrich http://127.0.0.1.example/"),
        Some("127.0.0.1.example")
    );
    assert_eq!(
        foreign_host("enrich http://localhost@a.example/"),
        Some("a.example")
    );
    assert_eq!(foreign_host("enrich 'https://${.host}/'"), Some("${.host}"));
}
