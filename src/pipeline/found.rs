//! What a record found at the lookup of an upsert, whose answer decides what a later step writes. A
//! later run cannot ask again, since the record's own write has changed the answer.
//!
//! [`Found`] is stored in the journal of `--resume` and in the `_enrich` member of a failed record,
//! so its JSON is a stored format.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3;

use super::snapshot::{concealed, revealed};
use crate::capsule::json;
use crate::failure::{Failure, Kind};
use crate::operation::{Record, Slot};
use crate::plan::Plan;
use crate::resolve::KeptBytes;
use crate::response::{Details, Selected};

#[derive(Clone, Serialize, Deserialize)]
pub struct Found {
    pub step: usize,
    /// See [`hash_of_requests`].
    #[serde(with = "hex")]
    requests: [u8; 8],
    /// One answer for each request that the record made at the step.
    answers: Vec<KeptAnswer>,
}

#[derive(Clone, Serialize, Deserialize)]
struct KeptAnswer {
    values: Vec<KeptBytes>,
    is_binary: bool,
    is_miss: bool,
    is_unmatched: bool,
}

/// A hash of the requests that the record is about to make, less their credentials.
pub fn hash_of_requests(record: &Record, scratch: &mut Vec<u8>) -> [u8; 8] {
    let mut hash = Xxh3::new();
    for slot in &record.answers.slots {
        if let Slot::Unanswered(request) = slot {
            hash.update(&record.step.question().receipt_key(&request.values, scratch));
        }
    }
    hash.digest().to_le_bytes()
}

impl Found {
    /// What the record's current step has taken from its answers. `None` if that includes a download.
    pub fn of(plan: &Plan, record: &Record, requests: [u8; 8]) -> Option<Self> {
        let mut answers = Vec::new();
        for selected in record.answers.slots.iter().filter_map(Slot::selected) {
            let details = selected.details.as_deref().cloned().unwrap_or_default();
            if details.download.is_some() {
                return None;
            }
            let values = selected.values.iter();
            answers.push(KeptAnswer {
                values: values.map(|value| concealed(plan, record, value)).collect(),
                is_binary: details.is_binary,
                is_miss: details.is_miss,
                is_unmatched: details.is_unmatched,
            });
        }
        Some(Self {
            step: record.step.index,
            requests,
            answers,
        })
    }

    /// Puts the answers where the record waits for them, unless the record now makes other requests.
    pub fn replay(&self, plan: &Plan, record: &mut Record, requests: [u8; 8]) {
        if requests != self.requests {
            return;
        }
        let selection = &record.step.question().selection;
        // A body that replaces the record may be anything, and a member that `--merge` lacks is empty.
        let is_usable = |value: &[u8]| {
            selection.sources().is_empty()
                || selection.merged.is_some() && value.is_empty()
                || json::validate(value).is_ok()
        };
        let slots = record.answers.slots.iter_mut();
        let unanswered = slots.filter(|slot| matches!(slot, Slot::Unanswered(_)));
        for (slot, answer) in unanswered.zip(&self.answers) {
            let values = answer.values.iter();
            let selected = Selected {
                values: values.map(|value| revealed(plan, value).into()).collect(),
                details: Some(Box::new(Details {
                    is_binary: answer.is_binary,
                    is_miss: answer.is_miss,
                    is_unmatched: answer.is_unmatched,
                    // Any secret that was stored as a hash is in the values again, and must be
                    // masked in the output.
                    has_credential: true,
                    ..Details::default()
                })),
            };
            // The member may have been edited by hand, and these values go into the record unchecked.
            *slot = if selected.values.iter().all(|value| is_usable(value)) {
                Slot::Answered(selected.into())
            } else {
                let cause = "the stored answer of its lookup is not JSON";
                Slot::Answered(Err(Failure::new(Kind::Input, cause)).into())
            };
        }
    }
}
