//! From a response to the values that a record gets.

mod answer;
mod content;
mod facts;
mod handler;
mod merge;
mod shape;
mod source;
mod status;

pub use self::answer::{Answer, Response};
pub use self::content::{Content, Format};
#[cfg(feature = "fuzzing")]
pub use self::facts::next_link;
pub use self::facts::{excerpt, status_failure};
pub use self::handler::{Extraction, Outcome, Output, ResponseHandler, shows_good_answer};
pub use self::shape::{ExpectedShape, reports_error};
pub use self::source::ResponseSource;
pub use self::status::{Meaning, RetryCause, StatusRules, Statuses};
