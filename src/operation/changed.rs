//! `--changed-only`: gives a record a mark that holds a digest of each of its answers. If the mark
//! equals the one stored when the record was last written, the record is not written, its files are
//! not saved, and its side effects (requests that may not be repeated) are not sent.

use std::collections::HashSet;

use super::access::Access;
use super::answers::Slot;
use super::kind::{Fate, Flow, Operation};
use super::record::Record;
use super::step::Step;
use super::workspace::Workspace;
use crate::cache::Mark;
use crate::digest;
use crate::failure::Failure;
use crate::response::{Items, id_of};

/// Gives the record's mark its key, which decides the earlier record that this record is compared
/// with.
pub enum Identify {
    /// Compare with the record that was read with the same text.
    Record,
    /// Compare with the item of the same parent that has the same id. An item without an id is
    /// matched by its content.
    Item,
}

/// Adds to the mark what must be the same for the record to be unchanged.
pub enum Digest {
    /// The answers of a lookup.
    Answers,
    /// The whole record that a split has made of a list's item, since that record may hold earlier
    /// answers beside that item.
    Record,
}

/// Ends an unchanged record before its side effects.
pub struct Changed;

/// Cancels the saving of the record's downloads if none of its answers has changed so far, so that
/// the existing files stay untouched.
pub struct KeepFilesIfUnchanged;

impl Operation for Identify {
    fn run(&'static self, record: &mut Record, workspace: &mut Workspace) -> Result<Flow, Failure> {
        let capsule = &record.capsule;
        let key = match (self, &record.mark, record.answers.slots.first()) {
            (Self::Record, None, _) => {
                digest::of([&workspace.fingerprint[..], capsule.data.original()])
            }
            (Self::Item, Some(parent), Some(slot)) => match own_id(slot) {
                Some(id) => digest::of([&parent.key[..], b"id", id]),
                None if slot.item().is_some() => {
                    record.mark = Some(Mark::by_content(parent.key, capsule.location.number));
                    return Ok(Flow::Next);
                }
                // A record whose list has no items keeps its own mark.
                None => return Ok(Flow::Next),
            },
            _ => return Ok(Flow::Next),
        };
        record.mark = Some(Mark::new(digest::short(&key), capsule.location.number));
        Ok(Flow::Next)
    }
}

/// The id of the slot's item. `None` if it has none, or if an earlier item of the list has the same
/// id. Two items that shared a mark would each replace the other's digests, and so both would be
/// written in every run.
fn own_id(slot: &Slot) -> Option<&[u8]> {
    let Slot::Item(list, index) = slot else {
        return None;
    };
    let items = Items::of(list)?;
    let repeats_id = items.repeats_id.get_or_init(|| {
        let mut seen = HashSet::new();
        Vec::from_iter((0..items.count()).map(|index| !seen.insert(id_of(items.get(index)))))
    });
    if repeats_id[*index as usize] {
        return None;
    }
    id_of(slot.item()?)
}

impl Operation for Digest {
    fn run(&'static self, record: &mut Record, workspace: &mut Workspace) -> Result<Flow, Failure> {
        let step = record.step;
        let Some(mark) = &mut record.mark else {
            return Ok(Flow::Next);
        };
        match self {
            Self::Answers => {
                let slots = record.answers.slots.iter();
                mark.set_digests(
                    step.index,
                    slots.filter_map(|slot| digest_of(slot, workspace)),
                );
            }
            Self::Record => {
                let digest = digest::short(&digest::of([record.capsule.data.text()]));
                mark.set_digests(step.index, std::iter::once(digest));
            }
        }
        Ok(Flow::Next)
    }
}

fn digest_of(slot: &Slot, workspace: &Workspace) -> Option<[u8; 16]> {
    let hasher = match slot {
        Slot::Shared(offset) => digest::of(workspace.answers.values(*offset)),
        _ => match slot.details().and_then(|details| details.download.as_ref()) {
            Some(download) => return download.digest,
            None => digest::of(&slot.selected()?.values),
        },
    };
    Some(digest::short(&hasher))
}

impl Operation for Changed {
    fn access<'a>(&'a self, _: &'a Step) -> Access<'a> {
        Access {
            judges_answers: true,
            ..Access::default()
        }
    }

    fn run(&'static self, record: &mut Record, workspace: &mut Workspace) -> Result<Flow, Failure> {
        let is_wanted = record
            .mark
            .as_ref()
            .is_none_or(|mark| workspace.marks.begin_change(mark));
        Ok(if is_wanted {
            Flow::Next
        } else {
            Flow::End(Fate::Unchanged)
        })
    }
}

impl Operation for KeepFilesIfUnchanged {
    fn run(&'static self, record: &mut Record, workspace: &mut Workspace) -> Result<Flow, Failure> {
        if record
            .mark
            .as_ref()
            .is_some_and(|mark| workspace.marks.is_unchanged_so_far(mark))
        {
            record.answers.files = None;
        }
        Ok(Flow::Next)
    }
}
