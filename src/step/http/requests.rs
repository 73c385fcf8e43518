//! The requests that one record makes at one step, and their outcomes as they arrive.

use std::sync::Arc;

use smallvec::SmallVec;

use crate::failure::Failure;
use crate::step::endpoint::{RequestId, RequestKey};
use crate::step::response::{Extraction, Outcome};
use crate::step::shared::{AnswerOffset, AnswerTable};

#[derive(Default)]
pub struct StepRequests {
    pub slots: SmallVec<[RequestSlot; 1]>,
    /// Under `--each`, the slots make an array.
    pub is_list: bool,
    /// Of the values that have arrived for it.
    pub answer_bytes: u32,
}

pub enum RequestSlot {
    /// An element that needs no request.
    Skipped,
    /// Answered by the thread's `AnswerTable`.
    Shared(AnswerOffset),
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

    /// For a shared answer: all but its values, or `None` if it has only values.
    #[inline]
    pub fn outcome<'a>(&'a self, shared: &'a AnswerTable) -> Option<&'a Outcome> {
        match self {
            Self::Answered { outcome, .. } => Some(outcome),
            Self::Shared(place) => shared.rest(*place),
            Self::Skipped | Self::Unanswered(..) => None,
        }
    }

    pub fn extraction<'a>(&'a self, shared: &'a AnswerTable) -> Option<&'a Extraction> {
        self.outcome(shared)?.as_ref().ok()
    }

    #[inline]
    pub fn value<'a>(&'a self, shared: &'a AnswerTable, source: usize) -> Option<&'a [u8]> {
        match self {
            Self::Shared(place) => shared.values(*place).nth(source),
            _ => Some(self.extraction(shared)?.values.get(source)?),
        }
    }

    pub fn value_bytes(&self, shared: &AnswerTable) -> usize {
        match self {
            Self::Shared(place) => shared.values(*place).map(<[u8]>::len).sum(),
            _ => self.extraction(shared).map_or(0, Extraction::value_bytes),
        }
    }

    pub fn is_unanswered(&self) -> bool {
        matches!(self, Self::Unanswered(..))
    }
}

impl StepRequests {
    pub fn clear(&mut self) {
        self.slots.clear();
        (self.is_list, self.answer_bytes) = (false, 0);
    }

    /// Makes it independent of this thread's table, before it waits.
    pub fn own_answers(&mut self, shared: &AnswerTable) {
        for slot in &mut self.slots {
            if let RequestSlot::Shared(place) = *slot {
                *slot = RequestSlot::answered(shared.copy(place).into());
            }
        }
    }

    /// Whether every answer matched. One failed element fails the record.
    pub fn all_matched(&self, shared: &AnswerTable) -> Result<bool, Failure> {
        let mut outcomes = self.slots.iter().filter_map(|slot| slot.outcome(shared));
        outcomes.try_fold(true, |all, outcome| match outcome {
            Ok(extraction) => Ok(all && !extraction.unmatched),
            Err(failure) => Err(failure.clone()),
        })
    }

    pub fn extractions<'a>(
        &'a self,
        shared: &'a AnswerTable,
    ) -> impl Iterator<Item = &'a Extraction> {
        self.slots.iter().filter_map(|slot| slot.extraction(shared))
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
