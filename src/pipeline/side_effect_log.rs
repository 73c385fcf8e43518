//! What became of one record's side effects: their receipts, and the ids of those left in doubt. A
//! side effect is a request that may not be repeated, and its receipt is what it got. It is in doubt
//! if it failed though the server may have acted on it.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::expr::Uuids;
use crate::failure::{Failure, Kind};
use crate::operation::Slot;
use crate::resolve::{Receipt, SideEffectId};

/// Whether `receipt` is for the side effect `id`. It is if the requests are equal, or if the same
/// template made them for the same record. `is_same_record` says that the receipt was made for a
/// record with the same text as this one.
pub fn is_receipt_of(receipt: &Receipt, id: &SideEffectId, is_same_record: bool) -> bool {
    receipt.request == id.request || is_same_record && receipt.template_hash == id.template_hash
}

/// One record's side effects.
#[derive(Default)]
pub struct SideEffectLog {
    /// The record's own `${@uuid}` may have been sent as an idempotency key already.
    pub has_started: bool,
    pub receipts: Vec<Receipt>,
    /// The receipts that came with the record, or from the journal of `--resume`, and have not been
    /// used yet.
    pub carried: Vec<Receipt>,
    /// The record has not been edited since the receipts were attached to it.
    pub is_unedited: bool,
    /// The requests that the server may have acted on, in this run or in an earlier one.
    pub in_doubt: Vec<InDoubt>,
    /// A run that was stopped may have sent the record's requests already.
    pub may_be_repeat: bool,
    /// The steps at which a receipt that came with the record has stood in for a request.
    pub replayed_steps: Vec<usize>,
    /// The last step that has asked for side effects, and how many receipts the record had before it.
    last_step: Option<(usize, usize)>,
    /// The requests of the current step, which are left in doubt if they fail in certain ways.
    asked: Vec<Asked>,
}

/// A request that failed, though the server may have acted on it. If it is sent again it must have
/// the same ids, so that the server can tell that it is a repeat. This is stored in the
/// member `_enrich` of the failed record, from which a later run reads it.
#[derive(Clone, Serialize, Deserialize)]
pub struct InDoubt {
    /// A hash of the request, less its credentials and its ids, which are the values of `${@uuid}`
    /// in the next two fields.
    #[serde(with = "hex")]
    request: [u8; 16],
    #[serde(with = "hex")]
    in_header: [u8; 16],
    #[serde(with = "hex")]
    elsewhere: [u8; 16],
}

struct Asked {
    slot: usize,
    ids: InDoubt,
    was_in_doubt: bool,
}

impl SideEffectLog {
    /// The receipts of the side effects that the server has carried out.
    pub fn answered(&self) -> impl Iterator<Item = &Receipt> {
        let all = self.receipts.iter().chain(&self.carried);
        all.filter(|receipt| receipt.acted)
    }

    pub fn begin_step(&mut self, step: usize) {
        self.last_step = Some((step, self.receipts.len()));
        self.asked.clear();
    }

    /// How many side effects have been carried out.
    pub fn acted(&self) -> usize {
        self.receipts.iter().filter(|receipt| receipt.acted).count()
    }

    /// How many side effects were carried out before `step`, which is the record's current step.
    pub fn acted_before(&self, step: usize) -> usize {
        let earlier = match self.last_step {
            Some((last, count)) if last == step => &self.receipts[..count],
            _ => &self.receipts,
        };
        earlier.iter().filter(|receipt| receipt.acted).count()
    }

    pub fn take_carried(&mut self, step: usize, id: &SideEffectId) -> Option<Receipt> {
        let index = self
            .carried
            .iter()
            .position(|receipt| is_receipt_of(receipt, id, self.is_unedited))?;
        if self.replayed_steps.last() != Some(&step) {
            self.replayed_steps.push(step);
        }
        Some(self.carried.remove(index))
    }

    /// Notes that a request is about to be sent. If an earlier run left an equal request in doubt,
    /// `uuids` become the ids which that request had. `was_in_doubt` says that the journal has the
    /// request as left in doubt.
    pub fn note_asked(
        &mut self,
        slot: usize,
        request: [u8; 16],
        uuids: &mut Uuids,
        was_in_doubt: bool,
    ) {
        let earlier = self.in_doubt.iter().position(|one| one.request == request);
        if let Some(index) = earlier {
            let ids = self.in_doubt.remove(index);
            uuids.in_header = Uuid::from_bytes(ids.in_header);
            uuids.elsewhere = Uuid::from_bytes(ids.elsewhere);
        }
        self.asked.push(Asked {
            slot,
            ids: InDoubt {
                request,
                in_header: uuids.in_header.into_bytes(),
                elsewhere: uuids.elsewhere.into_bytes(),
            },
            was_in_doubt: was_in_doubt || earlier.is_some(),
        });
    }

    /// Notes which requests of a step that has failed are left in doubt. A request that was in doubt
    /// before stays so until it succeeds, since a later refusal says nothing of the first attempt.
    pub fn note_failures(&mut self, step: usize, slots: &[Slot]) {
        if self.last_step.is_none_or(|(last, _)| last != step) {
            return;
        }
        for asked in self.asked.drain(..) {
            let Some(Err(failure)) = slots.get(asked.slot).and_then(Slot::outcome) else {
                continue;
            };
            // A service answers 409 to an idempotency key whose first request it is still working on.
            let is_key_in_use = self.may_be_repeat && failure.status == Some(409);
            if asked.was_in_doubt || is_key_in_use || leaves_in_doubt(failure) {
                self.in_doubt.push(asked.ids);
            }
        }
    }
}

/// Whether the server may have acted on a request that failed in this way. A request that was plainly
/// rejected needs new ids, or a service that remembers idempotency keys would repeat its rejection.
pub fn leaves_in_doubt(failure: &Failure) -> bool {
    matches!(
        failure.kind,
        Kind::Timeout | Kind::Connection | Kind::Redirect
    ) || matches!(failure.status, Some(408 | 500..))
        || failure.attempts > 1
}
