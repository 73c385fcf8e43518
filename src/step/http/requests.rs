//! The requests that one record makes at one step, and their outcomes as they arrive.

use std::sync::Arc;

use smallvec::SmallVec;

use crate::failure::Failure;
use crate::step::endpoint::{RequestId, RequestKey};
use crate::step::response::{Extraction, Outcome};

#[derive(Default)]
pub struct StepRequests {
    pub slots: SmallVec<[RequestSlot; 1]>,
    /// Under `--each`, the slots make an array.
    pub is_list: bool,
}

pub enum RequestSlot {
    /// An element that needs no request.
    Skipped,
    /// With its id, once it has been asked for and must be waited for.
    Unanswered(RequestKey, Option<RequestId>),
    Answered {
        outcome: Arc<Outcome>,
        saved_as: Option<Box<str>>,
    },
}

impl RequestSlot {
    pub fn answered(outcome: Arc<Outcome>) -> Self {
        Self::Answered {
            outcome,
            saved_as: None,
        }
    }

    pub fn outcome(&self) -> Option<&Outcome> {
        match self {
            Self::Answered { outcome, .. } => Some(outcome),
            Self::Skipped | Self::Unanswered(..) => None,
        }
    }

    pub fn extraction(&self) -> Option<&Extraction> {
        self.outcome()?.as_ref().ok()
    }

    pub fn is_unanswered(&self) -> bool {
        matches!(self, Self::Unanswered(..))
    }
}

impl StepRequests {
    pub fn clear(&mut self) {
        self.slots.clear();
        self.is_list = false;
    }

    /// Whether every answer matched. One failed element fails the record.
    pub fn all_matched(&self) -> Result<bool, Failure> {
        let mut outcomes = self.slots.iter().filter_map(RequestSlot::outcome);
        outcomes.try_fold(true, |all, outcome| match outcome {
            Ok(extraction) => Ok(all && !extraction.unmatched),
            Err(failure) => Err(failure.clone()),
        })
    }

    /// The bytes held here and by the jobs, answers aside.
    pub fn weight(&self) -> usize {
        let weight = |slot: &RequestSlot| match slot {
            RequestSlot::Unanswered(request, _) => {
                size_of::<RequestSlot>() + 2 * request.values.bytes().len()
            }
            _ => size_of::<RequestSlot>(),
        };
        self.slots.iter().map(weight).sum()
    }
}
