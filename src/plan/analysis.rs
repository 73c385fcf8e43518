//! Follows answers through the steps, by what each operation declares that it reads and writes.
//!
//! The analysis finds the operations that depend on an earlier answer, the steps that are logins
//! (their answer is sent as a credential), the upserts (a lookup, and the writes that depend on its
//! answer), and the steps that can make up for an earlier one that found nothing.

use std::collections::BTreeSet;

use super::path_index::PathIndex;
use crate::expr::{Path, Placeholder};
use crate::operation::{Access, Change, LockLookups, Operation, Step, StepSet, TakeTurn};
use crate::resolve::{Question, Reading};
use crate::secret::CredentialName;

/// A step as the settings compile it, before the analysis has seen the other steps.
pub struct CompiledStep {
    pub step: Step,
    pub operations: Vec<Box<dyn Operation>>,
}

impl CompiledStep {
    pub fn accesses(&self) -> impl Iterator<Item = Access<'_>> {
        self.operations
            .iter()
            .map(|operation| operation.access(&self.step))
    }
}

#[derive(Default)]
pub struct Analysis {
    /// For each operation of each step, in order: the steps through which it depends on an answer.
    pub depends_on: Vec<StepSet>,
    pub credential_paths: Vec<Path>,
}

/// What the analysis knows of the steps so far.
#[derive(Default)]
struct Dataflow {
    /// The paths whose values depend on an answer, each with the step that writes it.
    answers: PathIndex<usize>,
    /// For each step, the paths from earlier answers that it reads to make its values. `None` for a
    /// step whose values come from its own request.
    sources: Vec<Option<Vec<Path>>>,
    /// For each step, the `http` steps whose answers decide what it writes, or whether it does.
    deciders: Vec<BTreeSet<usize>>,
}

impl Dataflow {
    /// The `http` steps whose answers decide the values at these paths.
    fn deciders_of<'a>(&self, paths: impl IntoIterator<Item = &'a Path>) -> BTreeSet<usize> {
        let writers = paths
            .into_iter()
            .flat_map(|path| self.answers.overlapping(path));
        writers
            .flat_map(|&writer| &self.deciders[writer])
            .copied()
            .collect()
    }

    /// The `http` steps whose answers can reach these paths.
    fn origins<'a>(&self, paths: impl IntoIterator<Item = &'a Path>) -> Vec<usize> {
        let writers = self.writers(paths).into_iter();
        writers
            .filter(|&step| self.sources[step].is_none())
            .collect()
    }

    /// The `http` steps whose answers can reach these paths, and the steps that pass them on.
    fn writers<'a>(&self, paths: impl IntoIterator<Item = &'a Path>) -> BTreeSet<usize> {
        let mut seen = BTreeSet::new();
        let mut unfollowed =
            Vec::from_iter(paths.into_iter().map(|path| (path, self.sources.len())));
        while let Some((path, reader)) = unfollowed.pop() {
            for &writer in self.answers.overlapping(path) {
                if writer >= reader || !seen.insert(writer) {
                    continue;
                }
                let sources = self.sources[writer].iter().flatten();
                unfollowed.extend(sources.map(|source| (source, writer)));
            }
        }
        seen
    }
}

/// The condition of a step, which guards that step and any steps inside it, up to the step at index
/// `last`. `tested_answers` are the paths from earlier answers that the condition reads.
struct Enclosure {
    step: usize,
    last: usize,
    tested_answers: Vec<Path>,
}

/// Analyses the steps, and fills in the fields of each step that depend on the other steps.
pub fn analyse(steps: &mut [CompiledStep]) -> Analysis {
    let mut analysis = Analysis::default();
    let mut flow = Dataflow::default();
    let mut enclosures = Vec::<Enclosure>::new();
    // The `http` steps whose answers decide which records are dropped or routed. Every later step is
    // in effect conditional on them.
    let mut filters = BTreeSet::new();
    let mut depends_on_by_step = Vec::new();
    for index in 0..steps.len() {
        let (earlier, [own, ..]) = steps.split_at_mut(index) else {
            unreachable!("the index is that of a step");
        };
        let mut read_answers = Vec::new();
        let mut tested_answers = Vec::new();
        let mut writes = Vec::new();
        enclosures.retain(|enclosure| enclosure.last >= index);
        let mut guarded_by = StepSet::default();
        for enclosure in &enclosures {
            if !enclosure.tested_answers.is_empty() {
                guarded_by.insert(enclosure.step);
            }
        }
        let mut has_asked = false;
        let mut reads_record = false;
        let mut ends_record = false;
        let mut of_operations = Vec::new();
        for access in own.accesses() {
            ends_record |= access.ends_record;
            reads_record |= !access.reads.is_empty();
            let mut depends_on = if access.judges_answers {
                StepSet::ALL
            } else {
                guarded_by
            };
            for read in access
                .reads
                .into_iter()
                .filter(|read| flow.answers.has_overlap(&read.path))
            {
                if !has_asked {
                    for &writer in flow.answers.overlapping(&read.path) {
                        depends_on.insert(writer);
                    }
                }
                if own.step.question.is_some()
                    && let Some(placeholder) = read.placeholder
                    && note_logins(placeholder, &read.path, &flow, earlier)
                {
                    analysis.credential_paths.push(read.path.clone());
                }
                if access.is_condition {
                    tested_answers.push(read.path);
                } else {
                    read_answers.push(read.path);
                }
            }
            of_operations.push(depends_on);
            has_asked |= access.asks;
            writes.extend(access.writes.into_iter().map(|(path, _)| path));
        }
        depends_on_by_step.push(of_operations);
        enclosures.push(Enclosure {
            step: index,
            last: index + own.step.encloses,
            tested_answers,
        });
        let guards = || {
            enclosures
                .iter()
                .flat_map(|enclosure| &enclosure.tested_answers)
        };
        let step = &mut own.step;
        step.reads_record = reads_record;
        step.reads_answers = !read_answers.is_empty();
        let writes_anywhere = writes
            .iter()
            .any(|path| path.is_whole() && !path.in_metadata());
        if step
            .question
            .as_ref()
            .is_some_and(|question| question.has_side_effects() || writes_anywhere)
        {
            step.conditional_on = flow.origins(guards());
        }
        let mut deciders = flow.deciders_of(guards());
        if ends_record {
            filters.extend(&deciders);
        }
        if let Some(question) = &step.question {
            if question.has_side_effects() {
                for &lookup in deciders.union(&filters) {
                    note_upsert(&mut earlier[lookup], question);
                }
            }
            deciders = [index].into();
        } else {
            deciders.extend(flow.deciders_of(&read_answers));
        }
        flow.deciders.push(deciders);
        if step.question.is_some() || step.reads_answers || guards().next().is_some() {
            for path in &writes {
                flow.answers.insert(path, index);
            }
        }
        flow.sources
            .push(step.question.is_none().then_some(read_answers));
    }
    let mut follows_noted = false;
    for (own, mut depends_on) in steps.iter_mut().zip(depends_on_by_step) {
        let is_login = !own.step.login_paths.is_empty();
        if is_login {
            own.step.last_upsert_write = None;
        }
        if let Some(last_write) = own.step.last_upsert_write {
            add_lock(own, last_write, &mut depends_on);
        }
        analysis.depends_on.extend(depends_on);
        let is_special = is_login || own.step.last_upsert_write.is_some();
        own.step.is_noted = is_special || follows_noted;
        follows_noted = is_special;
    }
    find_rewritten_targets(steps);
    analysis
}

/// Notes that `write` is conditional on the answer of `earlier`. That makes an upsert if `earlier` is
/// a lookup at the same origin, since the write may then change what the lookup finds.
fn note_upsert(earlier: &mut CompiledStep, write: &Question) {
    let lookup = earlier.step.question();
    let is_list = matches!(lookup.reading, Reading::List(_));
    if !lookup.has_side_effects() && !is_list && lookup.endpoint.origin == write.endpoint.origin {
        earlier.step.last_upsert_write = Some(write.step());
    }
}

/// Makes the lookup of an upsert wait for earlier records with an equal lookup before it asks.
fn add_lock(own: &mut CompiledStep, last_write: usize, depends_on: &mut Vec<StepSet>) {
    let ask = own.accesses().position(|access| access.asks);
    let ask = ask.expect("an http step has an operation that asks");
    let added: [Box<dyn Operation>; 2] = [
        Box::new(TakeTurn { is_strict: true }),
        Box::new(LockLookups { last_write }),
    ];
    own.operations.splice(ask..ask, added);
    depends_on.splice(ask..ask, [depends_on[ask]; 2]);
    if let Some(question) = &mut own.step.question {
        question.become_upsert_lookup();
    }
}

/// If this placeholder sends the value at `path` as a credential, notes as logins the steps whose
/// answers that value comes from. Says whether there is any such step. The name that the value is sent
/// under may only suggest a credential. In that case a step counts as a login only if its request
/// is the same for every record.
fn note_logins(
    placeholder: &Placeholder,
    path: &Path,
    flow: &Dataflow,
    earlier: &mut [CompiledStep],
) -> bool {
    let is_sure = match placeholder.credential_name {
        CredentialName::Surely => true,
        CredentialName::Perhaps => false,
        _ => return false,
    };
    let mut logins = Vec::new();
    for origin in flow.origins([path]) {
        let question = earlier[origin]
            .step
            .question
            .as_mut()
            .expect("an origin makes requests");
        if is_sure || question.endpoint.template.is_constant() {
            question.become_login();
            placeholder.note_from_login();
            logins.push(origin);
        }
    }
    let Some(&first) = logins.first() else {
        return false;
    };
    for writer in flow.writers([path]) {
        let own = &mut earlier[writer];
        if logins.contains(&writer) || own.step.question.is_none() && writer > first {
            let writes = own.accesses().flat_map(|access| access.writes);
            let mut paths = Vec::from_iter(writes.map(|(target, _)| target));
            // The credential's own path is noted too, so that it is still kept out of what is
            // stored if a later step edits the value around it.
            if paths.iter().any(|target| target.overlaps(path)) {
                paths.push(path.clone());
            }
            own.step.login_paths.extend(paths);
        }
    }
    true
}

fn find_rewritten_targets(steps: &mut [CompiledStep]) {
    let mut written_later = PathIndex::default();
    for own in steps.iter_mut().rev() {
        let writes = own.accesses().flat_map(|access| access.writes);
        let targets = Vec::from_iter(
            writes
                .filter(|(_, change)| *change != Change::Delete)
                .map(|(path, _)| path),
        );
        if targets
            .iter()
            .any(|target| written_later.has_overlap(target))
        {
            own.step.rewritten_targets = targets.clone();
        }
        for target in &targets {
            written_later.insert(target, ());
        }
    }
}
