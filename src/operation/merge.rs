//! The members of `--merge` that its expression does not name. They fill only what the record lacks.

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

/// Fails a record that cannot be merged into, before the record is paid for.
pub struct RequireObject;

pub struct Merge {
    /// The index of the value that is an object of the members which the expression does not name.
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

/// Returns the names of the members that the record has another value for.
fn fill(capsule: &mut Capsule, object: &[u8]) -> Result<Vec<Arc<str>>, Failure> {
    let (text, outline) = (capsule.data.text(), capsule.data.outline()?);
    let name_of = |quoted| json::text_of(quoted).unwrap_or_default();
    let own: HashMap<_, _> = outline
        .members
        .iter()
        .map(|member| (name_of(&text[member.name()]), member.value()))
        .collect();
    let (mut filled, mut added, mut clashes) = (Vec::new(), Vec::new(), Vec::new());
    for member in &Outline::of_valid(object).members {
        let (name, value) = (name_of(&object[member.name()]), &object[member.value()]);
        match own.get(&name) {
            None => added.push(&object[member.span()]),
            Some(range) if text[range.clone()] == *json::NULL => {
                filled.push((range.clone(), value))
            }
            Some(range) if text[range.clone()] == *value || value == json::NULL => {}
            Some(_) => clashes.push(Arc::from(name)),
        }
    }
    // All in one pass, since an answer may have thousands of members.
    filled.sort_by_key(|(range, _)| range.start);
    filled.dedup_by_key(|(range, _)| range.start);
    let (mut out, mut from) = (Vec::with_capacity(text.len() + object.len()), 0);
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
        out.extend((index > 0 || !own.is_empty()).then_some(b','));
        out.extend_from_slice(member);
    }
    out.extend_from_slice(&text[end..]);
    capsule.data.replace(&out);
    Ok(clashes)
}
