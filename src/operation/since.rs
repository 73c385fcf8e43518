//! `--since`: gives a record the mark of its request (how far earlier runs have read) before it
//! asks for its list, and ends the items that have been written before.

use super::access::Access;
use super::answers::Slot;
use super::kind::{Fate, Flow, Operation, Wait};
use super::record::Record;
use super::step::Step;
use super::workspace::Workspace;
use crate::digest;
use crate::expr::Path;
use crate::failure::{Failure, Kind};
use crate::problem::Problem;
use crate::response::{Items, ResponseRules, ResponseSource};
use crate::since::{Listing, ListingPart, ListingRole, SinceRule, SinceValue};

/// Begins a listing (one reading of the request's list), and waits until the cache file has given
/// its mark, which says how far earlier runs came.
pub struct FindMark(pub &'static SinceRule);

/// Counts an item toward the new mark, and ends it if it has been written before.
pub struct KeepIfNew(pub &'static SinceRule);

impl Operation for FindMark {
    fn access<'a>(&'a self, _: &'a Step) -> Access<'a> {
        Access::waiting()
    }

    fn run(&'static self, record: &mut Record, workspace: &mut Workspace) -> Result<Flow, Failure> {
        let question = record.step.question();
        let Some(Slot::Unanswered(request)) = record.answers.slots.first() else {
            return Ok(Flow::Next);
        };
        let rule = match self.0 {
            SinceRule::Greatest { source, .. } => &source.written,
            SinceRule::Cursor => "@cursor",
        };
        // The mark is stored under this key, so a change to these parts would lose every stored
        // mark.
        let key = digest::short(&digest::of([
            b"since",
            rule.as_bytes(),
            question.reuse.scope.as_bytes(),
            &question.receipt_key(&request.values, &mut workspace.scratch),
        ]));
        record.listing = Some(ListingPart::parent_of(Listing::new(key)));
        Ok(Flow::Wait(Wait::Mark))
    }
}

impl Operation for KeepIfNew {
    fn run(&'static self, record: &mut Record, workspace: &mut Workspace) -> Result<Flow, Failure> {
        let slot = &record.answers.slots[0];
        let (Some(part), Some(items)) = (&mut record.listing, slot.outcome().and_then(Items::of))
        else {
            return Ok(Flow::Next);
        };
        let Slot::Item(_, index) = *slot else {
            // The list has no items. The record is not written in their place, or the output would
            // gain it again in every run.
            record.mark = None;
            let remark = slot.details().and_then(|details| details.remark.clone());
            let Some(miss) = remark.filter(|remark| remark.problem == Problem::Miss) else {
                return Ok(Flow::End(Fate::Split));
            };
            record.remark(miss);
            record.is_unmatched = true;
            return Ok(Flow::End(Fate::Empty));
        };
        let index = index as usize;
        let rules = &record.step.question().endpoint.rules;
        let mut value = Ok(None);
        if let SinceRule::Greatest { source, .. } = self.0 {
            value = value_of(source, items, index, rules);
            workspace.note_unmatched(if matches!(value, Ok(None)) { &[0] } else { &[] });
        }
        let found = value.as_ref().ok().and_then(Option::as_ref);
        let digest = Listing::digests(items, rules.secrets)[index];
        part.role = ListingRole::Item {
            digest,
            value: found.map(|value| value.json.clone()),
        };
        if !part.listing().take(digest, found.cloned()) {
            record.mark = None;
            return Ok(Flow::End(Fate::Unchanged));
        }
        if let SinceRule::Greatest {
            may_overlap: false, ..
        } = self.0
            && found.is_some_and(|value| part.listing().is_before_mark(value))
        {
            record.remark(Problem::BeforeMark);
        }
        value.map(|_| Flow::Next)
    }

    fn advice(&self, _: &Step, _: u32) -> Option<String> {
        let SinceRule::Greatest { source, .. } = self.0 else {
            return None;
        };
        Some(format!(
            "--since {} never matched in an item, so the mark has not moved{}",
            source.written,
            Path::hint_for_nothing_at(&source.written)
        ))
    }
}

/// The item's value. `null` and an empty string count as none.
fn value_of(
    source: &ResponseSource,
    items: &Items,
    index: usize,
    rules: &ResponseRules,
) -> Result<Option<SinceValue>, Failure> {
    let found = source.read(&items.content_of(index));
    let found = found.map_err(|failure| rules.concealed(failure))?;
    let Some(json) = found.filter(|json| !matches!(&**json, b"null" | b"\"\"")) else {
        return Ok(None);
    };
    let failure = |cause| {
        let cause = format!("--since {} {cause}", source.written);
        Failure::new(Kind::Expression, cause)
    };
    if rules.secrets.found_in(&json) {
        return Err(failure("holds a secret, which cannot be stored"));
    }
    match SinceValue::parse(&json) {
        Some(value) => Ok(Some(value)),
        None => Err(failure("is neither a number nor a string")),
    }
}
