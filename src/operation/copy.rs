//! The `copy` step.

use std::borrow::Cow;

use super::access::{Access, Change, Need};
use super::kind::{Flow, Operation};
use super::record::Record;
use super::step::Step;
use super::workspace::Workspace;
use crate::capsule::json;
use crate::expr::Path;
use crate::failure::{Failure, Kind};

/// Copies the value at the step's key, or else the whole record.
pub struct CopyValue {
    /// Where the value is set. If this is `None`, the value replaces the record.
    pub target: Option<Path>,
}

impl Operation for CopyValue {
    fn access<'a>(&'a self, step: &'a Step) -> Access<'a> {
        let access = match &step.key {
            Some(key) => Access::default().reads(key, Need::Required),
            None => Access::default().reads_path(Path::whole(), Need::Optional),
        };
        access.writes(self.target.clone().unwrap_or_else(Path::whole), Change::Set)
    }

    fn run(&'static self, record: &mut Record, workspace: &mut Workspace) -> Result<Flow, Failure> {
        let step = record.step;
        let value = &mut workspace.scratch;
        value.clear();
        match &step.key {
            None => value.extend_from_slice(&json::compact(&record.capsule.data.as_json())),
            Some(key) => {
                let Some(found) = key.get(&record.capsule)? else {
                    record.lacks(key.as_str());
                    return Ok(Flow::Skip);
                };
                value.extend_from_slice(&found);
            }
        }
        let capsule = &mut record.capsule;
        let Some(target) = &self.target else {
            capsule.replace(&unquoted(value)?, false);
            return Ok(Flow::Next);
        };
        // The record is not an object, and is being copied whole into a field. It can be replaced
        // by an empty object first, since the copy keeps its text.
        if step.key.is_none() && target.is_field() && !capsule.data.is_object() {
            capsule.replace(b"{}", false);
        }
        target.set(capsule, value).map(|()| Flow::Next)
    }
}

/// A string without its quotes; any other value as it is.
pub fn unquoted(value: &[u8]) -> Result<Cow<'_, [u8]>, Failure> {
    if !value.starts_with(b"\"") {
        return Ok(value.into());
    }
    let text = json::text_of(value)
        .ok_or_else(|| Failure::new(Kind::Input, "the string is not valid UTF-8"))?;
    Ok(text.into_owned().into_bytes().into())
}
