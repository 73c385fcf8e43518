//! Where a failed record goes on when it is fed back in, as the input of a later run: at a step, at
//! an item or at a page.
//!
//! [`Restart`] is stored in the record's `_enrich` member, so its JSON is a stored format.

use serde::{Deserialize, Serialize};

use super::found::Found;
use super::snapshot::Snapshot;
use crate::failure::{Failure, Kind};
use crate::output::ItemPosition;
use crate::plan::Program;
use crate::secret::Secrets;

#[derive(Clone, Serialize, Deserialize)]
pub struct Restart {
    /// A hash of the config under which the record failed: its [`Program::fingerprint`].
    #[serde(with = "hex")]
    config: [u8; 8],
    pub has_side_effects: bool,
    /// The snapshots, which are copies of the record before a step, hold only those columns of a
    /// row that the steps use.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    lacks_columns: bool,
    /// For a row, how many columns its table had before the file of failed rows added more.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub own_columns: Option<u32>,
    /// The record before each login (a step that fetches a credential) that must run again, and
    /// then before the step at which it goes on. This is empty if the record loses nothing by
    /// starting at the first step.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub snapshots: Vec<Snapshot>,
    /// How many of the record's receipts (the stored answers of its writes) belong to the steps
    /// before the last snapshot.
    #[serde(default)]
    pub earlier_receipts: usize,
    /// For an item, how many splits the config has after the one that made the item.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub later_splits: Option<usize>,
    /// The splits at which the record has given items already.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub splits: Vec<SplitProgress>,
    /// What the record found at each upsert (a lookup, and the writes that depend on it) that it
    /// has carried out after its first failure.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub found: Vec<Found>,
    /// Why the item could not be taken from its list. The same config would fail in the same way.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<Failure>,
}

/// How far a record has come through the items of one split.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SplitProgress {
    /// All the items have become records.
    Done { step: usize },
    /// A page failed at this point of the list, in whose address the secrets are replaced by
    /// hashes.
    CutShort(ItemPosition),
    /// A page failed, and its address holds a secret that could not be concealed.
    Lost { step: usize },
}

impl SplitProgress {
    pub fn cut_short(at: &ItemPosition, secrets: &Secrets) -> Self {
        let mut at = at.clone();
        at.page.conceal(secrets, &at.request);
        if at.page.can_be_stored(secrets) {
            Self::CutShort(at)
        } else {
            Self::Lost { step: at.step }
        }
    }

    pub fn step(&self) -> usize {
        match self {
            Self::Done { step } | Self::Lost { step } => *step,
            Self::CutShort(at) => at.step,
        }
    }
}

/// What is done with a record that is fed back in.
pub enum Decision {
    GoOn,
    /// The record starts at the first step. That may make again items that are written already.
    StartOver {
        repeats_items: bool,
    },
    Fail(Failure),
}

impl Restart {
    pub fn new(program: &Program) -> Self {
        Self {
            config: program.fingerprint,
            has_side_effects: program.has_side_effects,
            lacks_columns: program.lacks_columns,
            own_columns: None,
            snapshots: Vec::new(),
            earlier_receipts: 0,
            later_splits: None,
            splits: Vec::new(),
            found: Vec::new(),
            failure: None,
        }
    }

    pub fn is_item(&self) -> bool {
        self.later_splits.is_some()
    }

    pub fn is_needed(&self) -> bool {
        !self.snapshots.is_empty()
            || !self.splits.is_empty()
            || !self.found.is_empty()
            || self.is_item()
    }

    /// `writes_all_columns` says that some output needs every column of a row.
    pub fn decide(&self, program: &Program, is_edited: bool, writes_all_columns: bool) -> Decision {
        // The member may have been edited by hand, and a step that does not exist must not be used.
        let has_valid_steps = self
            .snapshots
            .is_sorted_by(|one, next| one.step < next.step)
            && self
                .snapshots
                .iter()
                .all(|one| one.step < program.steps.len());
        let is_lost = |split: &SplitProgress| matches!(split, SplitProgress::Lost { .. });
        let reason = if is_edited || !has_valid_steps {
            "it was edited"
        } else if self.config != program.fingerprint || self.lacks_columns && writes_all_columns {
            "it failed under another config"
        } else if !self.has_possible_counts(program) {
            "it was edited"
        } else if self.splits.iter().any(is_lost) {
            "the address of its next page holds a secret, and was not stored"
        } else if let Some(failure) = &self.failure {
            return Decision::Fail(failure.clone());
        } else {
            return Decision::GoOn;
        };
        let repeats_writes = if self.is_item() {
            program.has_side_effects
        } else {
            program.has_side_effects_after_split()
        };
        let repeats_items = self.repeats_items(program);
        if repeats_items && repeats_writes {
            return Decision::Fail(refusal(reason, self.is_item()));
        }
        Decision::StartOver { repeats_items }
    }

    /// Whether a run of `program` could have written these counts. Others would overflow when they
    /// are added to or taken from.
    fn has_possible_counts(&self, program: &Program) -> bool {
        let is_possible = |split: &SplitProgress| match split {
            SplitProgress::CutShort(at) => {
                let counts = [at.first, at.done, at.page.count.before, at.page.count.items];
                counts.iter().all(|count| *count < u64::MAX / 4)
            }
            _ => true,
        };
        self.later_splits.is_none_or(|later| later < program.splits)
            && self.splits.iter().all(is_possible)
    }

    /// Whether starting at the first step of `program` would make again the items that the earlier
    /// run has made. It would not for an item that is given to only the steps after its split.
    fn repeats_items(&self, program: &Program) -> bool {
        if self.splits.is_empty() {
            self.later_splits
                .is_some_and(|later| self.config == program.fingerprint || program.splits > later)
        } else {
            program.splits > 0
        }
    }
}

/// The failure of a record that cannot go on for `reason`, and must not start over.
pub fn refusal(reason: &str, is_item: bool) -> Failure {
    let cause = format!(
        "not fed back, since {reason}, and starting at the first step would repeat the writes of other items"
    );
    Failure::new(Kind::Input, cause).with_hint(if is_item {
        "feed it to a config that has only the steps after its split"
    } else {
        "feed it back unedited to the config that it failed under, or delete its _enrich to send every item again"
    })
}
