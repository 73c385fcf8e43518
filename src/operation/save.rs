//! `--save`: names a file for each download, and waits until the files are in place.

use super::access::Access;
use super::answers::Slot;
use super::ask::lacks_value;
use super::kind::{Flow, Operation, Wait};
use super::record::Record;
use super::step::Step;
use super::workspace::Workspace;
use crate::capsule::json;
use crate::expr::{FillError, Scope, Source, Template};
use crate::failure::{Failure, Kind};

/// Checks that the record has every value that its file names need, before any download is paid
/// for.
pub struct CheckFileNames(pub &'static Template);

/// Gives each download its file's name, which is also the value of `@path`.
pub struct NameFiles(pub &'static Template);

pub struct Save {
    pub overwrite: bool,
}

impl Operation for CheckFileNames {
    fn access<'a>(&'a self, step: &'a Step) -> Access<'a> {
        Access::default().fills(self.0.placeholders(), step.key.as_ref())
    }

    fn run(&'static self, record: &mut Record, workspace: &mut Workspace) -> Result<Flow, Failure> {
        let step = record.step;
        let skips_gaps = record.answers.skips_gaps(step.question());
        let mut missing = None;
        record.for_each_scope(workspace.uuid_seed, |slots, index, scope| {
            let slot = &mut slots[index];
            if matches!(slot, Slot::Skipped) {
                return Ok(());
            }
            match self.0.render(&scope) {
                Ok(_) => {}
                Err(FillError::Missing(Source::DATA)) if skips_gaps => *slot = Slot::Skipped,
                Err(FillError::Missing(path)) => missing = missing.or(Some(path)),
                Err(FillError::Failed(failure)) => return Err(failure),
            }
            Ok(())
        })?;
        missing.map_or(Ok(Flow::Next), |path| lacks_value(record, path))
    }
}

impl Operation for NameFiles {
    fn run(&'static self, record: &mut Record, workspace: &mut Workspace) -> Result<Flow, Failure> {
        let step = record.step;
        let sources = step.question().selection.sources();
        let mut files = Vec::new();
        record.for_each_scope(workspace.uuid_seed, |slots, index, scope| {
            let slot = &mut slots[index];
            let (Some(selected), Some(details)) = (slot.selected(), slot.details()) else {
                return Ok(());
            };
            let Some(download) = &details.download else {
                return Ok(());
            };
            let scope = Scope {
                filename: download.name.as_deref().unwrap_or(scope.filename),
                matched: !details.is_unmatched,
                ..scope
            };
            let path = self.0.render(&scope).map_err(|error| match error {
                FillError::Failed(failure) => failure,
                FillError::Missing(name) => Failure::new(Kind::Save, format!("{name} is empty")),
            })?;
            let path = String::from_utf8_lossy(&path).into_owned();
            // The selected values are copied before `@path` is filled in. Other records may share
            // the answer, and each has a path of its own.
            let mut own = selected.clone();
            for (value, source) in own.values.iter_mut().zip(sources) {
                if source.is_saved_path() {
                    *value = json::quote(&path).into();
                }
            }
            files.push((download.content.clone(), path));
            *slot = Slot::Answered(own.into());
            Ok::<_, Failure>(())
        })?;
        if !files.is_empty() {
            record.answers.files = Some(Box::new(files));
        }
        Ok(Flow::Next)
    }
}

impl Operation for Save {
    fn access<'a>(&'a self, _: &'a Step) -> Access<'a> {
        Access::waiting()
    }

    fn run(&'static self, record: &mut Record, _: &mut Workspace) -> Result<Flow, Failure> {
        Ok(match record.answers.files {
            Some(_) => Flow::Wait(Wait::Files {
                overwrite: self.overwrite,
            }),
            None => Flow::Next,
        })
    }
}
