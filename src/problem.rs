//! Why a step did less for a record than was asked, as the summary counts it.

use std::sync::Arc;

use crate::failure::Kind;

#[derive(Clone, PartialEq)]
pub enum Problem {
    /// With the status, if there was one.
    Failed(Kind, Option<u16>),
    /// The record has no value at this path.
    Missing(&'static str),
    /// Under `--public-ips`.
    NotAnAddress,
    /// Under `--public-ips`. It is what the user expects, so the summary does not list it.
    PrivateAddress,
    Miss,
    /// The list of `--split` is empty.
    NoItems,
    /// The source of this index matched nothing.
    Unmatched(u32),
    /// The whole body was taken, and it has a member that reports an error.
    ErrorInBody,
    /// `--merge` had another value for this member of the record.
    Clash(Arc<str>),
    /// The run sends nothing, and the step needs an earlier answer.
    NeedsAnswer,
    /// The run sends nothing, so the items that the step would make are not known.
    UnknownItems,
}

/// A problem, and what shows it.
#[derive(Clone)]
pub struct Remark {
    pub problem: Problem,
    /// Already masked.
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
