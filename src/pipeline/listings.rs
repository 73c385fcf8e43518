//! Follows listings from reading to writing: gives each its mark, and makes the new mark once its
//! last item has been committed (handed on to be written). A listing is one reading of a list under
//! `--since`, and its mark says how far earlier readings came.

use std::collections::HashMap;

use super::execution::{Execution, State};
use crate::cache::FileKey;
use crate::capsule::Location;
use crate::expr::{Values, push_bytes};
use crate::failure::{Failure, Kind};
use crate::operation::{Record, Slot, Workspace};
use crate::plan::Plan;
use crate::since::{ListingPart, ListingRole, LogLine, UnfinishedListings};

/// The record's link to its listing, if the record is at the step that asks for the list. The pipeline
/// then starts the pages from the mark, and not from a checkpoint's position.
pub fn asked_by(record: &Record) -> Option<&ListingPart> {
    let question = record.step.question.as_ref()?;
    let part = record.listing.as_deref()?;
    question.endpoint.is_incremental.then_some(part)
}

/// What the listings of a round (one pass over the input) begin with.
#[derive(Default)]
pub struct ListingStarts {
    /// Each mark as this round first read it. Two records with the same request must get the same
    /// items, however far the first has come when the second asks.
    marks: HashMap<FileKey, Option<Vec<u8>>>,
    unfinished: UnfinishedListings,
}

impl ListingStarts {
    pub fn new(unfinished: UnfinishedListings) -> Self {
        Self {
            marks: HashMap::new(),
            unfinished,
        }
    }

    /// Forgets the marks of a round that has ended.
    pub fn end_round(&mut self) {
        self.marks.clear();
    }

    /// Gives the record's listing its mark, and the record's request the value of `${@since}`.
    pub fn begin(
        &mut self,
        execution: &mut Execution,
        stored: Option<Vec<u8>>,
        workspace: &mut Workspace,
    ) {
        let part = execution.record.listing.as_ref();
        let mut listing = part.expect("the record waits for its mark").listing();
        let stored = self.marks.entry(listing.key).or_insert(stored);
        if let Err(error) = listing.begin(stored.as_deref()) {
            let cause = format!("its mark in the cache file is damaged ({error})");
            let failure =
                Failure::new(Kind::Input, cause).with_hint("another --cache-scope starts afresh");
            drop(listing);
            return execution.proceed_with_failure(failure, workspace);
        }
        if let Some(lines) = self.unfinished.remove(&listing.id) {
            listing.replay(lines);
        }
        if let Some(Slot::Unanswered(request)) = execution.record.answers.slots.first_mut() {
            let mut filled = request.values.bytes().to_vec();
            push_bytes(&mut filled, listing.value().as_bytes());
            request.values = Values::new(&filled);
        }
        execution.state = State::CanProceed;
    }
}

/// What has been committed of the listings. A listing's records are committed together: the
/// descendants of each item (the records that later splits make of it) before that item, and the
/// parent last.
#[derive(Default)]
pub struct ListingCommits {
    /// Under `--resume`, the next lines for the mark log, the file that keeps new marks until the
    /// round ends.
    pub log: Vec<u8>,
    pub warnings: Vec<String>,
    /// Descendants of an item have been committed, and the item itself has not.
    pub is_inside_item: bool,
    /// One of those descendants is lost: it has failed, and no output shows that.
    has_lost_descendant: bool,
    /// The log has the line that names the current listing, which must come before its items.
    has_heading: bool,
    /// In a job with side effects and no mark log: the current listing, and the digests of its items
    /// that are not lost.
    unfinished: Option<(Box<ListingPart>, Vec<u128>)>,
    /// `unfinished` has grown since a mark was last made from it.
    has_grown: bool,
}

impl ListingCommits {
    /// `is_lost` says that the record has failed, and that no output shows that. Returns the
    /// listing's new mark, if the record is its last.
    pub fn commit(
        &mut self,
        part: &ListingPart,
        location: &Location,
        is_lost: bool,
        plan: &Plan,
    ) -> Option<(FileKey, Vec<u8>)> {
        let mut listing = part.listing();
        let is_lost = is_lost || self.has_lost_descendant;
        self.is_inside_item = matches!(part.role, ListingRole::Descendant);
        self.has_lost_descendant = self.is_inside_item && is_lost;
        // Under `--resume` the mark goes into the log, and moves when the round is finished.
        let moves_marks = !plan.dry_run && (plan.limit.is_none() || plan.resume);
        match &part.role {
            ListingRole::Descendant => None,
            ListingRole::Item { digest, value } => {
                if is_lost {
                    listing.lose(*digest);
                }
                if plan.resume {
                    if !std::mem::replace(&mut self.has_heading, true) {
                        let heading = listing.heading(location.number);
                        heading.append_to(&mut self.log);
                    }
                    LogLine::Item(*digest, value.clone()).append_to(&mut self.log);
                    if is_lost {
                        LogLine::Lost(*digest).append_to(&mut self.log);
                    }
                } else if plan.program.has_side_effects && !is_lost && moves_marks {
                    let begin = || (part.for_item(), Vec::new());
                    self.unfinished.get_or_insert_with(begin).1.push(*digest);
                    self.has_grown = true;
                }
                None
            }
            ListingRole::Parent => {
                self.has_heading = false;
                self.unfinished = None;
                if let Some(reason) = listing.obstacle(plan.secrets) {
                    self.warnings
                        .push(format!("{location}: its mark stays, {reason}"));
                }
                if !moves_marks {
                    return None;
                }
                Some((listing.key, listing.new_mark(plan.secrets)?))
            }
        }
    }

    /// The mark for a listing that a stop leaves unfinished. It keeps the next run from repeating the
    /// side effects of the items that are written. A job without side effects gets none, since a
    /// signal may also end the program that has yet to read those items.
    pub fn mark_at_stop(&mut self) -> Option<(FileKey, Vec<u8>)> {
        let has_grown = std::mem::take(&mut self.has_grown);
        let (part, written) = self.unfinished.as_ref().filter(|_| has_grown)?;
        let listing = part.listing();
        Some((listing.key, listing.mark_leaving_out(written)?))
    }
}
