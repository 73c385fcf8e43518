//! What a plan does to each record. Steps are pure: they know nothing of threads or sockets.

mod condition;
mod edit;
mod endpoint;
mod http;
mod passage;
mod request;
pub mod response;

pub use self::condition::{Condition, When};
pub use self::edit::{Edit, Inserted};
pub use self::endpoint::{
    DEFAULT_TTL, Endpoint, MemoryKey, RequestKey, Reuse, Ttl, forbids_storing,
};
pub use self::http::{Effect, Http, RequestSlot, Save, Subject};
pub use self::passage::{Passage, Stage, StepResult, Workspace};
pub use self::request::{Request, RequestTemplate, json_template, origin_of, take_login};
#[cfg(feature = "fuzzing")]
pub use self::response::next_link;
pub use self::response::{
    Answer, Content, Extraction, Format, Meaning, Outcome, Output, Response, ResponseHandler,
    ResponseSource, RetryCause, StatusRules, Statuses, excerpt, status_failure,
};

use crate::capsule::{Path, View};
use crate::failure::Failure;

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
