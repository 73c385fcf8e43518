//! From a response to the values that a record gets.

mod answer;
mod content;
mod extraction;
mod facts;
mod handler;
mod items;
mod lists;
mod merge;
mod shape;
mod source;
mod status;
mod values;

pub use self::answer::{Answer, PageRequest, Response, StreamedPage};
pub use self::content::{Content, Format};
pub use self::extraction::{Extraction, Items, Outcome, shows_good_answer};
#[cfg(feature = "fuzzing")]
pub use self::facts::next_link;
pub use self::facts::{excerpt, status_failure};
pub use self::handler::{Output, ResponseHandler};
pub use self::shape::{ExpectedShape, reports_error};
pub use self::source::ResponseSource;
pub use self::status::{Meaning, RetryCause, StatusRules, Statuses};
