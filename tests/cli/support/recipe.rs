//! Runs a job file of `examples/jobs` against stand-ins on loopback, by the command in its opening comment.
//!
//! ```ignore
//! let recipe = Recipe::open("osv.yaml").stand_in("https://api.osv.dev", &server);
//! recipe.command("").file("packages.jsonl", records).run().assert_code(0);
//! ```

use super::stand_ins::StandIns;
use super::{Command, Scratch, Server, project_file};

pub struct Recipe {
    name: String,
    text: String,
    stand_ins: StandIns,
    /// Every command of the recipe runs here, so a second run finds the files of the first.
    pub dir: Scratch,
}

impl Recipe {
    /// Give the name as a literal: a test searches for these calls, to find recipes that nothing runs.
    pub fn open(name: &str) -> Self {
        let text = std::fs::read_to_string(project_file("examples/jobs").join(name))
            .unwrap_or_else(|error| panic!("{name}: {error}"));
        Self {
            name: name.to_owned(),
            text,
            stand_ins: StandIns::new(),
            dir: Scratch::new(),
        }
    }

    /// Rewrites an origin, such as `https://api.osv.dev`, to the server's.
    pub fn stand_in(self, origin: &str, server: &Server) -> Self {
        self.replace(origin, &server.origin())
    }

    /// Rewrites any text in the job file and in its command.
    pub fn replace(mut self, text: &str, replacement: &str) -> Self {
        self.stand_ins.add(text, replacement);
        self
    }

    /// The comment lines that are indented by three spaces, as a bash script with `more_flags` at its end.
    #[track_caller]
    pub fn command(&self, more_flags: &str) -> Command {
        let text = self.stand_ins.on_loopback(&self.text, &self.name);
        let lines: Vec<&str> = text
            .lines()
            .filter_map(|line| line.strip_prefix("#   "))
            .collect();
        let script = lines.join("\n");
        assert!(
            script.contains(&format!("enrich --config {}", self.name)),
            "{} does not show its command",
            self.name
        );
        self.stand_ins
            .bash(&format!("{script} {more_flags}"))
            .in_dir(&self.dir)
            .file(&self.name, &text)
    }
}
