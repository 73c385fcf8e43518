//! A record as it was at the start of a step, in a form that a later run can go on from.
//!
//! A snapshot is stored in the `_enrich` member of a failed record, so its JSON is a stored format.
//! It never holds what a login (a step that fetches a credential) has brought: the later run logs
//! in again, and puts those values back.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::masking::masked;
use crate::cache::{FileKey, Mark};
use crate::capsule::{Capsule, json};
use crate::expr::Path;
use crate::operation::{Record, Step};
use crate::plan::Plan;
use crate::report::StepResult;
use crate::resolve::KeptBytes;

#[derive(Clone, Serialize, Deserialize)]
pub struct Snapshot {
    /// The index of the step that comes next.
    pub step: usize,
    /// `None` in the snapshot for a login that reads nothing of the record.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    data: Option<KeptBytes>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    metadata: Option<KeptBytes>,
    /// The line of text, if the data is an object that was built around one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    line: Option<KeptBytes>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_binary: bool,
    /// The values that were left out, since logins had brought them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    left_out: Vec<LoginPath>,
    /// The earlier steps that were not enriched. A step whose failure was ignored counts as skipped.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    skipped: Vec<usize>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    unmatched: Vec<usize>,
    /// The targets that earlier steps left empty, and that a later step may yet fill; see
    /// [`Record::gaps`].
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    gaps: Vec<(usize, usize)>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    mark: Option<KeptMark>,
}

#[derive(Clone, Serialize, Deserialize)]
struct KeptMark {
    #[serde(with = "hex")]
    key: FileKey,
    #[serde(with = "hex")]
    digests: Vec<u8>,
}

/// Names one of the [`Step::login_paths`] of one step.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct LoginPath {
    step: usize,
    index: usize,
}

/// A value that a login has set in a record.
#[derive(Clone)]
pub struct LoginValue {
    name: LoginPath,
    path: &'static Path,
    value: Arc<[u8]>,
}

impl LoginValue {
    /// The values that `step`, which has just ended, has set.
    pub fn all_of(step: &'static Step, capsule: &Capsule) -> impl Iterator<Item = Self> {
        let paths = step.login_paths.iter().enumerate();
        paths.filter_map(move |(index, path)| {
            Some(Self {
                name: LoginPath {
                    step: step.index,
                    index,
                },
                path,
                value: path.get(capsule).ok()??.into(),
            })
        })
    }
}

impl Snapshot {
    /// Takes a snapshot of a record whose steps so far have had these `results`.
    pub fn take(
        plan: &Plan,
        record: &Record,
        results: &[StepResult],
        logins: &[LoginValue],
    ) -> Self {
        let mut capsule = Capsule::new(record.capsule.location.clone(), Default::default());
        capsule.copy_from(&record.capsule);
        let mut left_out = Vec::new();
        for login in logins {
            // If a later step has put another value there, that value is the record's own.
            let value = login.path.get(&capsule).ok().flatten();
            if value.as_deref() == Some(&login.value)
                && login.path.set(&mut capsule, json::NULL).is_ok()
            {
                left_out.push(login.name);
            }
        }
        let keep = |text: &[u8]| concealed(plan, record, text);
        let mut snapshot = Self::of_results(results);
        snapshot.data = Some(keep(capsule.data.text()));
        if capsule.metadata_text() != b"{}" {
            snapshot.metadata = Some(keep(capsule.metadata_text()));
        }
        snapshot.line = capsule.wrapped_line().map(keep);
        snapshot.is_binary = capsule.is_binary;
        snapshot.left_out = left_out;
        snapshot.gaps.clone_from(&record.gaps);
        snapshot.mark = record.mark.as_ref().map(|mark| KeptMark {
            key: mark.key,
            digests: mark.digests().to_vec(),
        });
        snapshot
    }

    /// The snapshot for a step that reads nothing of the record.
    pub fn of_results(results: &[StepResult]) -> Self {
        let mut snapshot = Self {
            step: results.len(),
            data: None,
            metadata: None,
            line: None,
            is_binary: false,
            left_out: Vec::new(),
            skipped: Vec::new(),
            unmatched: Vec::new(),
            gaps: Vec::new(),
            mark: None,
        };
        for (step, result) in results.iter().enumerate() {
            match result {
                StepResult::Skipped | StepResult::Failed => snapshot.skipped.push(step),
                StepResult::Unmatched => snapshot.unmatched.push(step),
                StepResult::Enriched | StepResult::MadeUpFor => {}
            }
        }
        snapshot
    }

    /// The result that one of the earlier steps had.
    fn result_of(&self, step: usize) -> StepResult {
        if self.skipped.binary_search(&step).is_ok() {
            StepResult::Skipped
        } else if self.unmatched.binary_search(&step).is_ok() {
            StepResult::Unmatched
        } else {
            StepResult::Enriched
        }
    }

    /// Puts a record at the snapshot's step, as if it had been through the steps before that.
    pub fn restore(
        &self,
        plan: &Plan,
        record: &mut Record,
        results: &mut Vec<StepResult>,
        logins: &[LoginValue],
    ) {
        let steps = plan.program.steps;
        self.restore_data(plan, record, logins);
        results.truncate(self.step);
        for step in &steps[results.len()..self.step] {
            let result = self.result_of(step.index);
            results.push(result);
            if result != StepResult::Enriched {
                record.lacks_answer |= step.question.is_some();
            }
        }
        record.step = &steps[self.step];
        // This keeps the steps from clearing an error at `--error-key` as an earlier run's. An
        // error in a snapshot is that of an item's parent, and must stay in the item.
        record.has_failed = true;
    }

    /// Makes `record` what it was, with the values of this run's logins.
    fn restore_data(&self, plan: &Plan, record: &mut Record, logins: &[LoginValue]) {
        let revealed = |kept: &KeptBytes| revealed(plan, kept);
        let capsule = &mut record.capsule;
        let Some(data) = &self.data else {
            // The record may be a line of text, which has no room for what the login sets.
            return capsule.restore(b"{}", b"{}", None, false);
        };
        capsule.restore(
            &revealed(data),
            &self.metadata.as_ref().map_or(b"{}".to_vec(), revealed),
            self.line.as_ref().map(revealed),
            self.is_binary,
        );
        for login in logins {
            if self.left_out.contains(&login.name) {
                // A value that has no room is missing, and the step that needs it says so.
                login.path.set(capsule, &login.value).ok();
            }
        }
        record.has_credential = true;
        // The snapshot may have been edited by hand, and a target that does not exist must not be used.
        record.gaps.clone_from(&self.gaps);
        record.gaps.retain(|&(step, index)| {
            step < self.step && index < plan.program.steps[step].rewritten_targets.len()
        });
        if let Some(mark) = &self.mark {
            let number = capsule.location.number;
            let mut restored = Mark::with_digests(mark.key, number, mark.digests.clone());
            if let Some(own) = record.mark.take().filter(|own| own.key == mark.key) {
                restored.stored = own.stored;
            }
            record.mark = Some(restored);
        }
    }
}

const SALT: &[u8] = b"snapshot";

/// Text of a record in a form that can be stored: with a hash in place of each secret, and with its
/// other credentials masked.
pub fn concealed(plan: &Plan, record: &Record, text: &[u8]) -> KeptBytes {
    let text = plan.secrets.conceal(text, SALT);
    KeptBytes::of(&masked(plan, record, &text).unwrap_or(text))
}

pub fn revealed(plan: &Plan, kept: &KeptBytes) -> Vec<u8> {
    plan.secrets.reveal(&kept.bytes(), SALT)
}
