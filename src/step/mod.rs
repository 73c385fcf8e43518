//! What a plan does to each record. Steps are pure: they know nothing of threads or sockets.

pub mod condition;
mod edit;
mod http;
mod passage;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

pub use self::edit::{Edit, Inserted};
pub use self::http::{Cell, Effect, Http, Need, Save, Subject};
pub use self::passage::{Passage, Stage, StepResult, Workspace};

use self::condition::Condition;
use crate::capsule::{Path, View};
use crate::failure::Failure;
use crate::jsonpath::Filter;

pub struct Step {
    pub condition: Option<Condition>,
    pub when: Option<When>,
    /// A line that is not a JSON object becomes one first, to have room for what is set.
    pub wraps_lines: bool,
    pub error_key: Option<Path>,
    pub ignore_errors: bool,
    pub action: Action,
}

pub enum Action {
    Http(Box<Http>),
    Edit(Edit),
    /// To this output.
    Route(usize),
}

pub struct When {
    pub written: String,
    filter: Filter,
    tried: AtomicBool,
    matched: AtomicBool,
}

impl When {
    pub fn parse(text: &str) -> anyhow::Result<Self> {
        Ok(Self {
            written: text.to_owned(),
            filter: Filter::parse(text)?,
            tried: false.into(),
            matched: false.into(),
        })
    }

    fn holds(&self, view: &View) -> Result<bool, Failure> {
        let holds = self.filter.matches(view.json()?);
        if !self.matched.load(Relaxed) {
            self.tried.store(true, Relaxed);
            self.matched.fetch_or(holds, Relaxed);
        }
        Ok(holds)
    }

    pub fn never_matched(&self) -> bool {
        self.tried.load(Relaxed) && !self.matched.load(Relaxed)
    }
}

impl Step {
    pub fn http(&self) -> Option<&Http> {
        match &self.action {
            Action::Http(http) => Some(http),
            _ => None,
        }
    }

    pub fn kind(&self) -> &'static str {
        match &self.action {
            Action::Http(_) => "http",
            Action::Edit(Edit::Copy { .. }) => "copy",
            Action::Edit(Edit::Insert { .. }) => "insert",
            Action::Edit(Edit::Delete(_)) => "delete",
            Action::Route(_) => "route",
        }
    }

    fn applies_to(&self, view: &View) -> Result<bool, Failure> {
        Ok(self
            .condition
            .as_ref()
            .map_or(Ok(true), |condition| condition.holds(view))?
            && self
                .when
                .as_ref()
                .map_or(Ok(true), |when| when.holds(view))?)
    }
}
