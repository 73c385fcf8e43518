//! The `_enrich` member, in which a failed record carries what it needs when it is fed back in, as
//! the input of a later run.
//!
//! The member's JSON is a stored format.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::restart::Restart;
use super::side_effect_log::InDoubt;
use crate::capsule::{Outline, Place, Shape, json};
use crate::resolve::{KeptBytes, RECEIPTS_MEMBER, Receipt};

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Carried {
    pub answered: Vec<Receipt>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub in_doubt: Vec<InDoubt>,
    /// The record's `${@uuid}`, if some step uses it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uuid: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restart: Option<Restart>,
    /// A hash of the rest of the record, compacted. It shows whether the record has been edited
    /// since.
    #[serde(default, with = "hex")]
    hash: [u8; 8],
    /// The record itself, if the member could not be added to it: it is no object, or already has a
    /// member of that name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    record: Option<KeptBytes>,
    /// The record does not fit `hash`. If this member is attached to the record again, it keeps that
    /// hash, so that the edit is still known.
    #[serde(skip)]
    pub is_edited: bool,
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
    Place::of(Some(RECEIPTS_MEMBER), None)
}

impl Carried {
    pub fn is_empty(&self) -> bool {
        self.answered.is_empty() && self.in_doubt.is_empty() && self.restart.is_none()
    }

    /// Whether the member comes from a job whose requests may not be repeated. Without the member,
    /// that job would send them again.
    pub fn guards_side_effects(&self) -> bool {
        let restart = self.restart.as_ref();
        restart.is_none_or(|restart| restart.has_side_effects)
    }

    /// If a record has an `_enrich` member, returns it and the record without it.
    pub fn detach(text: &[u8]) -> Option<(Self, Bytes)> {
        memchr::memmem::find(text, RECEIPTS_MEMBER.as_bytes())?;
        let place = member();
        let outline = Outline::of(text).ok()?;
        let mut carried: Self = serde_json::from_slice(place.read(text, &outline)?).ok()?;
        let rest: Bytes = match carried.record.take() {
            Some(record) => record.bytes(),
            None => place.remove(text, &outline)?.into(),
        };
        carried.is_edited = carried.hash != hash_of(&rest);
        Some((carried, rest))
    }

    /// Reads the member from the cell at `column` of a row.
    pub fn from_row(mut cells: Vec<Vec<u8>>, column: usize) -> Option<Self> {
        let cell = std::mem::take(cells.get_mut(column)?);
        let mut carried: Self = serde_json::from_slice(&cell).ok()?;
        carried.is_edited = carried.hash != hash_of_cells(cells);
        Some(carried)
    }

    fn into_json(mut self, hash: [u8; 8]) -> Vec<u8> {
        if !self.is_edited {
            self.hash = hash;
        }
        serde_json::to_vec(&self).expect("every map in the member has text for keys")
    }

    /// The text of the `_enrich` cell for a row whose other cells are `cells`.
    pub fn into_cell(self, cells: Vec<Vec<u8>>) -> Vec<u8> {
        self.into_json(hash_of_cells(cells))
    }

    /// The record with this member added.
    pub fn attach(mut self, text: &[u8]) -> Vec<u8> {
        let has_room = |outline: &Outline| {
            outline.shape == Shape::Object && member().read(text, outline).is_none()
        };
        let outline = Outline::of(text).ok().filter(has_room);
        if outline.is_none() {
            self.record = Some(KeptBytes::of(text));
        }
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
        let name = json::quote(RECEIPTS_MEMBER);
        let value = self.into_json(hash_of(text));
        [before, separator, &name, b":", &value, after].concat()
    }
}
