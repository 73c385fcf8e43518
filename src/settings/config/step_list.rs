//! The steps of a job, read and not yet compiled.

use std::path::PathBuf;

use super::flags::{ConfigOption, STEP_OPTIONS};
use super::node::Member;
use crate::expr::Condition;
use crate::settings::flags::Flags;

#[derive(Default)]
pub struct WrittenStep {
    /// Where the step is written, for messages, such as `job.yaml: step 2`. It is `None` for the
    /// command line.
    pub location: Option<String>,
    pub action: Action,
    pub key: Option<String>,
    pub set_key: Option<String>,
    pub condition: Option<Condition>,
    /// The step's `when` conditions, except those that are in `flags` as `--when`.
    pub when: Vec<String>,
    /// The step's own options, laid over those at the top of the file.
    pub flags: Flags,
    /// For a group, the number of steps inside it. They follow the group in the list.
    pub encloses: usize,
    /// Whether the step, or a group around it, has `ignore_errors`.
    pub ignores_errors: bool,
    /// The text that stands for the step in the fingerprint, the hash by which `--resume` notices a
    /// changed job. It leaves out a request's options, which may hold secrets. The fingerprint
    /// takes those from the compiled step.
    pub source: String,
}

#[derive(Default)]
pub enum Action {
    /// The field is the URL's template.
    Http(String),
    Copy,
    /// The field is the value, as JSON.
    Insert(String),
    Delete,
    Split,
    Route(PathBuf),
    Drop,
    Jq(String),
    #[default]
    Group,
}

impl Action {
    /// The step's type, as messages and `--stats` name it.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Http(_) => "http",
            Self::Copy => "copy",
            Self::Insert(_) => "insert",
            Self::Delete => "delete",
            Self::Split => "split",
            Self::Route(_) => "route",
            Self::Drop => "drop",
            Self::Jq(_) => "jq",
            Self::Group => "pipeline",
        }
    }
}

/// A flat list of steps, in which the steps of a group follow the group.
#[derive(Default)]
pub struct StepList {
    /// The options at the top of the file, which each step starts from.
    pub defaults: WrittenStep,
    pub steps: Vec<WrittenStep>,
}

impl StepList {
    /// Lays the step over the options at the top of the file, adds it to the list, and returns its
    /// index. `written` are the step's options as they stand in the file.
    pub fn add(&mut self, mut step: WrittenStep, written: &[Member]) -> usize {
        step.flags = self.defaults.flags.overridden_by(&step.flags);
        // `false` and `[]` give no flag that could override the option at the top.
        for (name, value) in written {
            if let Some(option) = ConfigOption::find(&STEP_OPTIONS, name)
                && option.is_turned_off_by(value)
            {
                step.flags.0.retain(|(flag, _)| *flag != option.flag);
            }
        }
        if matches!(step.action, Action::Http(_)) {
            step.key = step.key.or(self.defaults.key.clone());
            step.set_key = step.set_key.or(self.defaults.set_key.clone());
        }
        self.steps.push(step);
        self.steps.len() - 1
    }

    /// Makes the group at `index` enclose every step that has been read since.
    pub fn end_group(&mut self, index: usize) {
        self.steps[index].encloses = self.steps.len() - index - 1;
    }
}
