//! Sets the members of a `--merge` object that its expression does not name. Such a member is set
//! only if the record lacks it, or has `null` there.

use std::collections::HashMap;
use std::sync::Arc;

use super::access::{Access, Change};
use super::kind::{Flow, Operation};
use super::record::Record;
use super::step::Step;
use super::workspace::Workspace;
use crate::capsule::{Capsule, Outline, json};
use crate::expr::Path;
use crate::failure::{Failure, Kind};
use crate::problem::Problem;

/// Fails a record that is not an object, before any request is paid for.
pub struct RequireObject;

pub struct Merge {
    /// The index, among the values that the step takes from its answer, of the object that holds
    /// the members which the expression does not name.
    pub source: usize,
}

impl Operation for RequireObject {
    fn run(&'static self, record: &mut Record, _: &mut Workspace) -> Result<Flow, Failure> {
        record.capsule.data.outline()?;
        if !record.capsule.data.is_object() {
            return Err(Failure::new(
                Kind::Input,
                "cannot merge: the record is not an object",
            ));
        }
        Ok(Flow::Next)
    }
}

impl Operation for Merge {
    fn access<'a>(&'a self, _: &'a Step) -> Access<'a> {
        let name = "a --merge that does not name each member, as '{country, city}' does,";
        Access::default().writes(Path::whole(), Change::SetAnywhere(name))
    }

    fn run(&'static self, record: &mut Record, workspace: &mut Workspace) -> Result<Flow, Failure> {
        let step = record.step;
        let object = record
            .answers
            .value(self.source, &workspace.answers, &mut workspace.scratch);
        if !object.is_empty() {
            for name in fill(&mut record.capsule, object)? {
                record
                    .remarks
                    .push((step.index, Problem::Clash(name).into()));
            }
        }
        Ok(Flow::Next)
    }
}

/// Adds the members of `object` that the record lacks or has as `null`. Returns the names of the
/// members for which the record keeps a different value of its own.
fn fill(capsule: &mut Capsule, object: &[u8]) -> Result<Vec<Arc<str>>, Failure> {
    let text = capsule.data.text();
    let outline = capsule.data.outline()?;
    let name_of = |quoted| json::text_of(quoted).unwrap_or_default();
    let own: HashMap<_, _> = outline
        .members
        .iter()
        .map(|member| (name_of(&text[member.name()]), member.value()))
        .collect();
    let mut filled = Vec::new();
    let mut added = Vec::new();
    let mut clashes = Vec::new();
    for member in &Outline::of_valid(object).members {
        let name = name_of(&object[member.name()]);
        let value = &object[member.value()];
        match own.get(&name) {
            None => added.push(&object[member.span()]),
            Some(range) if text[range.clone()] == *json::NULL => {
                filled.push((range.clone(), value))
            }
            Some(range) if text[range.clone()] == *value || value == json::NULL => {}
            Some(_) => clashes.push(Arc::from(name)),
        }
    }
    // The new text is built in one pass. An answer may have thousands of members, and setting each
    // in turn would take quadratic time.
    filled.sort_by_key(|(range, _)| range.start);
    filled.dedup_by_key(|(range, _)| range.start);
    let mut out = Vec::with_capacity(text.len() + object.len());
    let mut from = 0;
    for (range, value) in filled {
        out.extend_from_slice(&text[from..range.start]);
        out.extend_from_slice(value);
        from = range.end;
    }
    let end = outline
        .members
        .last()
        .map_or(outline.span.start + 1, |last| last.span().end);
    out.extend_from_slice(&text[from..end]);
    for (index, member) in added.into_iter().enumerate() {
        if index > 0 || !own.is_empty() {
            out.push(b',');
        }
        out.extend_from_slice(member);
    }
    out.extend_from_slice(&text[end..]);
    capsule.data.replace(&out);
    Ok(clashes)
}
