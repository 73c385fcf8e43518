//! Runs the manual's `sh` blocks against stand-ins on loopback.
//!
//! ```ignore
//! let page = Page::open("docs/some-page.md").stand_in("https://ipinfo.io", &server);
//! let example = page.example("--batch 100");
//! example.command().file("access.jsonl", records).run().assert_code(0).assert_stdout(example.shown());
//! ```

use std::cell::Cell;

use super::stand_ins::StandIns;
use super::{Command, Server, project_file};

/// One test owns a page: when the page is dropped, it fails that test if an example was left out.
pub struct Page {
    path: String,
    blocks: Vec<Block>,
    stand_ins: StandIns,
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
            stand_ins: StandIns::new(),
        }
    }

    /// Rewrites an origin, such as `https://ipinfo.io`, to the server's.
    pub fn stand_in(self, origin: &str, server: &Server) -> Self {
        self.replace(origin, &server.origin())
    }

    /// Rewrites any text in the page's blocks.
    pub fn replace(mut self, text: &str, replacement: &str) -> Self {
        self.stand_ins.add(text, replacement);
        self
    }

    pub fn examples(&self) -> Vec<Example<'_>> {
        let indexes = (0..self.blocks.len()).filter(|index| self.blocks[*index].language == "sh");
        indexes.map(|index| Example { page: self, index }).collect()
    }

    /// The name and text of each `yaml` block whose first line is a comment such as `# teams.yaml`.
    pub fn job_files(&self) -> Vec<(&str, String)> {
        let mut files = Vec::new();
        for block in self.blocks.iter().filter(|block| block.language == "yaml") {
            let first_line = block.text.lines().next().unwrap_or_default();
            if let Some(name) = first_line.strip_prefix("# ") {
                files.push((name, self.on_loopback(block)));
            }
        }
        files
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

    #[track_caller]
    fn on_loopback(&self, block: &Block) -> String {
        let place = format!("{}:{}", self.path, block.line);
        self.stand_ins.on_loopback(&block.text, &place)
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
        self.page.stand_ins.bash(&self.page.on_loopback(block))
    }

    /// The output that the page shows: the next block, if that is in the language of an output.
    pub fn shown_output(&self) -> Option<String> {
        let next = self.page.blocks.get(self.index + 1)?;
        if !["json", "csv", "text"].contains(&next.language.as_str()) {
            return None;
        }
        Some(self.page.stand_ins.rewrite(&next.text))
    }

    /// The `stderr` block that stands between this example and the next.
    pub fn shown_stderr(&self) -> Option<String> {
        let following = self.page.blocks[self.index + 1..].iter();
        let block = following
            .take_while(|block| block.language != "sh")
            .find(|block| block.language == "stderr")?;
        Some(self.page.stand_ins.rewrite(&block.text))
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
