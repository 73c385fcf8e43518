//! The receipts of one record's side effects, and the `_enrich` member in which a failed record
//! carries them.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::capsule::{Outline, Place, Shape, json};
use crate::resolve::{KeptBytes, RECEIPTS_MEMBER, Receipt, SideEffectId};

/// Whether `receipt` is for the side effect `id`. It is if the requests are equal, or if the same
/// template made them for the same record. `is_same_record` says that the receipt was made for a
/// record with the same text as this one.
pub fn is_receipt_of(receipt: &Receipt, id: &SideEffectId, is_same_record: bool) -> bool {
    receipt.request == id.request || is_same_record && receipt.template_hash == id.template_hash
}

/// One record's side effects.
#[derive(Default)]
pub struct SideEffectLog {
    pub has_started: bool,
    pub receipts: Vec<Receipt>,
    /// The record as it was read, if it came with receipts.
    pub as_read: Option<Bytes>,
    /// The receipts that came with the record, or from the journal, and have not been used yet.
    pub carried: Vec<Receipt>,
    /// The record has not been edited since the receipts were attached to it.
    is_unedited: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Carried {
    answered: Vec<Receipt>,
    /// A hash of the rest of the record, compacted. It shows whether the record has been edited
    /// since.
    #[serde(default, with = "hex")]
    hash: [u8; 8],
    /// The record itself, if the member could not be added to it: it is no object, or already has a
    /// member of that name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    record: Option<KeptBytes>,
}

fn hash_of(text: &[u8]) -> [u8; 8] {
    xxhash_rust::xxh3::xxh3_64(&json::compact(text)).to_le_bytes()
}

/// Hashes the cells of a row. Empty cells are left out, since a file that is fed back in may have
/// gained columns.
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
    /// If a record has an `_enrich` member, returns its receipts and the record without that
    /// member.
    pub fn detach(text: &[u8]) -> Option<(Box<Self>, Bytes)> {
        memchr::memmem::find(text, RECEIPTS_MEMBER.as_bytes())?;
        let place = member();
        let outline = Outline::of(text).ok()?;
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

    /// Reads the receipts that a row of a table carries in the cell at `column`.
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

    /// The text of the `_enrich` cell for a row whose other cells are `cells`. `None` if none of
    /// the row's side effects has been carried out.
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

    /// The record with its receipts in an `_enrich` member. `None` if none of its side effects has
    /// been carried out.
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
