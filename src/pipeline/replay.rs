//! The receipts of one record's side effects, and the `_enrich` member in which a failed record
//! carries them.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::capsule::{Outline, Place, Shape, json};
use crate::resolve::{KeptBytes, RECEIPTS_MEMBER, Receipt, SideEffectId};

/// `is_same_record` says that the receipt was made for a record with the same text as this one.
pub fn is_receipt_of(receipt: &Receipt, id: &SideEffectId, is_same_record: bool) -> bool {
    receipt.request == id.request || is_same_record && receipt.place == id.place
}

/// One record's side effects.
#[derive(Default)]
pub struct SideEffectLog {
    pub has_started: bool,
    pub receipts: Vec<Receipt>,
    /// The record as it was read, if it carried receipts, and those that have not been used yet.
    pub as_read: Option<Bytes>,
    pub carried: Vec<Receipt>,
    /// The record is as it was when they were attached.
    is_unedited: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Carried {
    answered: Vec<Receipt>,
    /// Of the rest of the record, compacted.
    #[serde(default, with = "hex")]
    hash: [u8; 8],
    /// A record with no room for the member stands inside it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    record: Option<KeptBytes>,
}

fn hash_of(text: &[u8]) -> [u8; 8] {
    xxhash_rust::xxh3::xxh3_64(&json::compact(text)).to_le_bytes()
}

/// Empty cells do not count, since a file that is fed back in may gain columns.
fn hash_of_cells(cells: Vec<Vec<u8>>) -> [u8; 8] {
    hash_of(&json::array(
        cells
            .iter()
            .filter(|cell| !cell.is_empty())
            .map(json::quote),
    ))
}

fn member() -> Place {
    let mut place = Place::default();
    place.push(Some(RECEIPTS_MEMBER), None);
    place
}

impl SideEffectLog {
    /// Takes the member off a record that has one, and gives what remains.
    pub fn detach(text: &[u8]) -> Option<(Box<Self>, Bytes)> {
        memchr::memmem::find(text, RECEIPTS_MEMBER.as_bytes())?;
        let (place, outline) = (member(), Outline::of(text).ok()?);
        let Carried {
            answered,
            hash,
            record,
        } = serde_json::from_slice(place.read(text, &outline)?).ok()?;
        let rest: Bytes = match record {
            Some(record) => record.bytes(),
            None => place.remove(text, &outline)?.into(),
        };
        let log = Self {
            as_read: Some(Bytes::copy_from_slice(text)),
            carried: answered,
            is_unedited: hash == hash_of(&rest),
            ..Self::default()
        };
        Some((log.into(), rest))
    }

    /// The same for a row of a table, in which they have this column.
    pub fn from_row(row: &[u8], mut cells: Vec<Vec<u8>>, column: usize) -> Option<Box<Self>> {
        let Carried { answered, hash, .. } =
            serde_json::from_slice(&std::mem::take(cells.get_mut(column)?)).ok()?;
        Some(Box::new(Self {
            as_read: Some(Bytes::copy_from_slice(row)),
            carried: answered,
            is_unedited: hash == hash_of_cells(cells),
            ..Self::default()
        }))
    }

    /// The cell for a row that has these others, unless no side effect of it has been done.
    pub fn for_row(&self, cells: Vec<Vec<u8>>) -> Option<Vec<u8>> {
        serde_json::to_vec(&Carried {
            answered: self.answered()?,
            hash: hash_of_cells(cells),
            record: None,
        })
        .ok()
    }

    fn answered(&self) -> Option<Vec<Receipt>> {
        let answered = self
            .receipts
            .iter()
            .chain(&self.carried)
            .filter(|receipt| receipt.acted);
        Some(Vec::from_iter(answered.cloned())).filter(|answered| !answered.is_empty())
    }

    pub fn take_carried(&mut self, id: &SideEffectId) -> Option<Receipt> {
        let index = self
            .carried
            .iter()
            .position(|receipt| is_receipt_of(receipt, id, self.is_unedited))?;
        Some(self.carried.remove(index))
    }

    /// The record with the member, unless no side effect of it has been done.
    pub fn attach(&self, text: &[u8]) -> Option<Vec<u8>> {
        let answered = self.answered()?;
        let has_room = |outline: &Outline| {
            outline.shape == Shape::Object && member().read(text, outline).is_none()
        };
        let outline = Outline::of(text).ok().filter(has_room);
        let record = outline.is_none().then(|| KeptBytes::of(text));
        let value = serde_json::to_vec(&Carried {
            answered,
            hash: hash_of(text),
            record,
        })
        .ok()?;
        let (before, separator, after): (&[u8], &[u8], &[u8]) = match &outline {
            None => (b"{", b"", b"}"),
            Some(outline) => match outline.members.last() {
                Some(last) => (&text[..last.span().end], b",", &text[last.span().end..]),
                None => (
                    &text[..=outline.span.start],
                    b"",
                    &text[outline.span.start + 1..],
                ),
            },
        };
        Some(
            [
                before,
                separator,
                &json::quote(RECEIPTS_MEMBER),
                b":",
                &value,
                after,
            ]
            .concat(),
        )
    }
}
