//! Judges a response, and takes values from it.

mod answer;
mod content;
mod errors;
mod extraction;
mod facts;
mod items;
mod lists;
mod merge;
mod rules;
mod selection;
mod source;
mod status;
mod table;
mod verdict;

pub use self::answer::{Answer, Cursors, PageRequest, Response, StreamedPage};
pub use self::content::{Content, Format, NODE_TYPE};
pub use self::errors::{RequestText, error_member};
pub use self::extraction::{
    Details, Download, Extraction, Items, Outcome, Selected, shows_good_answer,
};
pub use self::facts::media_type;
#[cfg(feature = "fuzzing")]
pub use self::facts::next_link;
pub use self::items::{id_of, read_list};
pub use self::lists::PageList;
pub use self::rules::{ResponseRules, reports_error};
pub use self::selection::{Output, Selection};
pub use self::source::ResponseSource;
pub use self::status::{Meaning, RetryCause, StatusRules, Statuses};
#[cfg(feature = "fuzzing")]
pub use self::table::rows;
pub use self::verdict::{Asked, Part, Verdict};
