//! Why a step did less for a record than was asked, as the summary counts it.

use std::sync::Arc;

use crate::failure::Kind;

#[derive(Clone, Copy, PartialEq)]
pub enum Problem {
    /// With the status, if there was one.
    Failed(Kind, Option<u16>),
    /// The record has no value at this path.
    Missing(&'static str),
    /// Under `--public-ips`.
    NotAnAddress,
    Miss,
    /// The list of `--split` is empty.
    NoItems,
    /// The source of this index matched nothing.
    Unmatched(u32),
    /// The whole body was taken, and it has a member that reports an error.
    ErrorInBody,
    /// `--merge` had another value for this member of the record.
    Clash(&'static str),
}

/// A problem, and what shows it.
#[derive(Clone)]
pub struct Remark {
    pub problem: Problem,
    /// Already masked.
    pub example: Option<Arc<str>>,
}

impl From<Problem> for Remark {
    fn from(problem: Problem) -> Self {
        Self {
            problem,
            example: None,
        }
    }
}
