//! The requests that one record makes at one step, and their outcomes as they arrive.

use std::sync::Arc;

use crate::capsule::json;
use crate::failure::Failure;
use crate::output::DownloadContent;
use crate::resolve::{AnswerOffset, AnswerTable, Question, RecordRequest};
use crate::response::{Details, Extraction, Items, Outcome, Selected};

#[derive(Default)]
pub struct Answers {
    pub slots: Vec<Slot>,
    /// Under `--each`, the JSON array whose elements each get a request, and a slot for its outcome.
    /// Otherwise it is empty.
    pub array: Vec<u8>,
    /// The downloads to save, each with its file's name.
    pub files: Option<Box<Files>>,
}

pub type Files = Vec<(DownloadContent, String)>;

pub enum Slot {
    /// An element that needs no request.
    Skipped,
    Unanswered(Box<RecordRequest>),
    Answered(Arc<Outcome>),
    /// The answer is at this offset in the `AnswerTable` of the thread that is running the record.
    Shared(AnswerOffset),
    /// The item of this index in a list, for a record that a split has made of that item.
    Item(Arc<Outcome>, u32),
}

impl Slot {
    pub fn outcome(&self) -> Option<&Outcome> {
        match self {
            Self::Answered(outcome) | Self::Item(outcome, _) => Some(outcome),
            Self::Skipped | Self::Unanswered(_) | Self::Shared(_) => None,
        }
    }

    pub fn selected(&self) -> Option<&Selected> {
        self.outcome()?.as_ref().ok().and_then(Extraction::selected)
    }

    pub fn details(&self) -> Option<&Details> {
        self.selected()?.details.as_deref()
    }

    /// The text of an item.
    pub fn item(&self) -> Option<&[u8]> {
        match self {
            Self::Item(list, index) => Some(Items::of(list)?.get(*index as usize)),
            _ => None,
        }
    }

    /// The value that the step's expression number `source`, such as one `--set`, took from the
    /// answer. Where a step only splits a list, the value is the list's item itself.
    #[inline]
    pub fn value<'a>(&'a self, shared: &'a AnswerTable, source: usize) -> Option<&'a [u8]> {
        match self {
            Self::Shared(offset) => shared.values(*offset).nth(source),
            Self::Item(..) => self.item(),
            _ => Some(self.selected()?.values.get(source)?),
        }
    }

    pub fn value_bytes(&self, shared: &AnswerTable) -> usize {
        match self {
            Self::Shared(offset) => shared.values(*offset).map(<[u8]>::len).sum(),
            _ => self.selected().map_or(0, Selected::value_bytes),
        }
    }

    fn is_unanswered(&self) -> bool {
        matches!(self, Self::Unanswered(_))
    }
}

impl Answers {
    #[inline(always)]
    pub fn clear(&mut self) {
        self.slots.clear();
        self.array.clear();
        self.files = None;
    }

    pub fn is_list(&self) -> bool {
        !self.array.is_empty()
    }

    /// Whether an element of the `--each` array that has no value is merely skipped. Otherwise the
    /// whole record counts as lacking the value.
    pub fn skips_gaps(&self, question: &Question) -> bool {
        self.is_list() && !question.has_side_effects()
    }

    pub fn has_unanswered(&self) -> bool {
        self.slots.iter().any(Slot::is_unanswered)
    }

    /// The failure of the first request that has one.
    pub fn failure(&self) -> Option<&Failure> {
        self.slots
            .iter()
            .find_map(|slot| slot.outcome()?.as_ref().err())
    }

    /// Copies the answers of `Shared` slots out of this thread's table. This must be done before
    /// the record waits, since the table may change, and another thread may run the record next.
    pub fn own(&mut self, shared: &AnswerTable) {
        for slot in &mut self.slots {
            if let Slot::Shared(offset) = *slot {
                *slot = Slot::Answered(shared.copy(offset).into());
            }
        }
    }

    /// The JSON that the step's expression number `source` gives the record. Under `--each` it is
    /// an array, which is built in `scratch`.
    #[inline(always)]
    pub fn value<'a>(
        &'a self,
        source: usize,
        shared: &'a AnswerTable,
        scratch: &'a mut Vec<u8>,
    ) -> &'a [u8] {
        let of_slot = |slot: &'a Slot| slot.value(shared, source).unwrap_or(json::NULL);
        if !self.is_list() {
            return of_slot(&self.slots[0]);
        }
        scratch.clear();
        json::write_array(self.slots.iter().map(of_slot), scratch);
        scratch
    }

    /// Roughly how many bytes the slots hold, not counting answers. A request's values count twice,
    /// since its job has a copy.
    pub fn weight(&self) -> usize {
        let weight = |slot: &Slot| match slot {
            Slot::Unanswered(request) => {
                size_of::<RecordRequest>() + 2 * request.values.bytes().len()
            }
            _ => 0,
        };
        let requests: usize = self.slots.iter().map(weight).sum();
        self.array.capacity() + self.slots.capacity() * size_of::<Slot>() + requests
    }
}
