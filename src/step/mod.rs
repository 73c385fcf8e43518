//! What a plan does to each record. Steps know nothing of threads or sockets.

mod batching;
mod condition;
mod copy;
pub mod dependence;
mod endpoint;
mod http;
mod insert;
mod jq;
mod paging;
mod receipt;
mod request;
pub mod response;
mod shared;
mod workspace;

pub use self::batching::{Batching, Correlation, Rejection};
pub use self::condition::When;
pub use self::copy::CopyStep;
pub use self::dependence::Dependence;
pub use self::endpoint::{Endpoint, MemoryKey, RequestId, RequestKey, Reuse, SideEffectId};
pub use self::http::{Effect, Http, Merge, RequestSlot, Save, Start, StepRequests, Subject};
pub use self::insert::{InsertStep, Inserted};
pub use self::jq::apply_jq;
pub use self::paging::Paging;
pub use self::receipt::{JournalEntry, KeptBytes, RECEIPTS_MEMBER, Receipt};
pub use self::request::{Request, RequestTemplate, json_template, origin_of, take_login};
#[cfg(feature = "fuzzing")]
pub use self::response::next_link;
pub use self::response::{
    Answer, Content, ExpectedShape, Extraction, Format, Items, Meaning, Outcome, Output,
    PageRequest, Response, ResponseHandler, ResponseSource, RetryCause, StatusRules, Statuses,
    StreamedPage, excerpt, reports_error, shows_good_answer, status_failure,
};
pub use self::shared::{AnswerTable, SharedAnswer};
pub use self::workspace::Workspace;

use crate::capsule::Capsule;
use crate::expr::{Expr, Jq, Path, Placeholder};
use crate::failure::Failure;

pub struct Step {
    pub condition: Option<Expr>,
    pub when: Option<When>,
    /// A line that is not a JSON object becomes one first, to have room for what is set.
    pub wraps_lines: bool,
    pub error_key: Option<Path>,
    pub ignore_errors: bool,
    /// It reads what an earlier request set, so it may lack a value through no fault of the record.
    pub reads_answers: bool,
    pub dependence: Dependence,
    /// How many of the steps before it have `--split`.
    pub stage: usize,
    /// `--raw`
    pub is_raw: bool,
    pub action: Action,
}

pub enum Action {
    Http(Box<Http>),
    Copy(CopyStep),
    Insert(InsertStep),
    Delete(Path),
    Jq(Box<Jq>),
    /// To this output.
    Route(usize),
    Drop,
    /// Where it does not apply, neither do this many steps after it.
    Pipeline(usize),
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
            Action::Copy(_) => "copy",
            Action::Insert(_) => "insert",
            Action::Delete(_) => "delete",
            Action::Route(_) => "route",
            Action::Jq(_) => "jq",
            Action::Drop => "drop",
            Action::Pipeline(_) => "pipeline",
        }
    }

    pub fn splits(&self) -> bool {
        self.http()
            .is_some_and(|http| http.endpoint.handler.split.is_some())
    }

    pub fn applies_to(&self, capsule: &Capsule) -> Result<bool, Failure> {
        if let Some(condition) = &self.condition
            && !condition.holds_for(capsule)?
        {
            return Ok(false);
        }
        self.when
            .as_ref()
            .map_or(Ok(true), |when| when.holds(capsule))
    }

    /// For an edit that found nothing to work on, the path that it reads.
    pub fn path_read(&self) -> Option<&str> {
        match &self.action {
            Action::Copy(copy) => copy.key.as_ref().map(Expr::as_str),
            Action::Insert(InsertStep {
                value: Inserted::Template(template),
                ..
            }) => template
                .placeholders()
                .find(|used| used.source.is_record_value())
                .map(Placeholder::name),
            _ => None,
        }
    }

    pub fn replaces_record(&self) -> bool {
        self.http()
            .is_some_and(|http| matches!(http.effect, Effect::Replace { .. }))
    }

    /// Among responses, a failed record could be taken for one, so it is left out unless it shows
    /// its error. Never under `ignore_errors`, since the exit code would not tell of the loss.
    pub fn leaves_out_failures(&self) -> bool {
        self.replaces_record() && !self.ignore_errors && self.error_key.is_none()
    }
}
