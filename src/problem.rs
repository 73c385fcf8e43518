//! Why a step did less for a record than was asked, as the summary counts it.

use std::sync::Arc;

use crate::failure::Kind;

#[derive(Clone, PartialEq)]
pub enum Problem {
    /// The step failed, with this kind of failure, and with the response's status if there was one.
    Failed(Kind, Option<u16>),
    /// The record has no value at this path.
    Missing(&'static str),
    /// The value that `--public-ips` tests is not an IP address.
    NotAnAddress,
    /// `--public-ips` skipped an address that is not public. The user asked for that, so the
    /// summary does not list it.
    PrivateAddress,
    /// A row left out its last cells, which were taken as empty.
    ShortRow,
    Miss,
    /// A batch had no result for the record's value, and had one for a value that was not asked for.
    StrayResult,
    /// The list of `--split` is empty.
    NoItems,
    /// The service sent an item from before the point from which `--since` had asked.
    BeforeMark,
    /// The step's source (what selects a value from the answer) with this index matched nothing.
    Unmatched(u32),
    /// The answer was used, though it has a member that reports an error.
    ErrorInBody,
    /// The whole body was taken, and it is a web page with a field for a password.
    LoginForm,
    /// A body that is written byte for byte repeats a credential.
    CredentialInBytes,
    /// Under `--merge`, the answer and the record have different values for the member with this
    /// name, and the record has kept its own.
    Clash(Arc<str>),
    /// A failed record of an earlier run was given as input, and has failed again. This step's
    /// request was not sent, since that run had its answer.
    NotSentAgain {
        is_item: bool,
    },
    /// A failed record of an earlier run was given as input. It could not go on from where it
    /// failed, so it was split again.
    SplitAgain,
    /// The run sends nothing, and the step needs an earlier answer.
    NeedsAnswer,
    /// The run sends nothing, so the items that the step would make are not known.
    UnknownItems,
}

/// A problem, with an example for the summary to show.
#[derive(Clone)]
pub struct Remark {
    pub problem: Problem,
    /// A text that shows the problem, with its secrets already masked.
    pub example: Option<Arc<str>>,
}

impl Remark {
    pub fn weight(&self) -> usize {
        self.example.as_deref().map_or(0, str::len)
    }
}

impl From<Problem> for Remark {
    fn from(problem: Problem) -> Self {
        Self {
            problem,
            example: None,
        }
    }
}
