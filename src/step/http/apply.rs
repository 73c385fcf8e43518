//! Puts a step's outcomes into the record.

use std::sync::Arc;

use bytes::Bytes;

use super::{Effect, Http, RequestSlot, StepRequests};
use crate::capsule::{Capsule, json};
use crate::expr::{FillError, Scope};
use crate::failure::{Failure, Kind};
use crate::output::Staged;
use crate::step::edit::bare;
use crate::step::passage::StepResult;
use crate::step::response::ResponseSource;

impl StepRequests {
    /// One failed element fails the record.
    pub fn result(&self) -> Result<StepResult, Failure> {
        let mut result = StepResult::Enriched;
        for cell in &self.cells {
            match cell {
                RequestSlot::Answered { outcome, .. } => match &**outcome {
                    Ok(extraction) if extraction.unmatched => result = StepResult::Unmatched,
                    Ok(_) => {}
                    Err(failure) => return Err(failure.clone()),
                },
                RequestSlot::Skipped | RequestSlot::Asking(_) => {}
            }
        }
        Ok(result)
    }
}

impl Http {
    pub fn apply(&self, capsule: &mut Capsule, need: &StepRequests) -> Result<(), Failure> {
        match &self.effect {
            Effect::Keep => {}
            Effect::Set(targets) => {
                for (index, target) in targets.iter().enumerate() {
                    capsule.set(target, &self.value(need, index))?;
                }
            }
            Effect::Replace { raw } => {
                let binary = !need.is_list
                    && need.cells[0]
                        .extraction()
                        .is_some_and(|extraction| extraction.binary);
                let value = self.value(need, 0);
                capsule.replace(if *raw { bare(value)? } else { value }, binary);
            }
        }
        Ok(())
    }

    /// The usual last step, one answer at one target, goes straight to the output with no copy
    /// between. Returns false, having written nothing, for any other.
    pub fn write_applied(&self, capsule: &Capsule, need: &StepRequests, out: &mut Vec<u8>) -> bool {
        let ([target], [cell], Some(splice)) = (self.targets(), need.cells.as_slice(), need.splice)
        else {
            return false;
        };
        let Some(extraction) = cell
            .extraction()
            .filter(|_| !need.is_list && target.is_field())
        else {
            return false;
        };
        splice.write(target, capsule.data(), &extraction.values[0], out);
        if out.last() != Some(&b'\n') {
            out.push(b'\n');
        }
        true
    }

    fn value(&self, need: &StepRequests, source: usize) -> Bytes {
        let is_path = self
            .endpoint
            .handler
            .sources()
            .get(source)
            .is_some_and(ResponseSource::is_saved_path);
        let of_cell = |cell: &RequestSlot| match cell {
            RequestSlot::Answered {
                saved_as: Some(path),
                ..
            } if is_path => json::quote(&**path).into(),
            _ => cell
                .extraction()
                .map_or(Bytes::from_static(json::NULL), |extraction| {
                    extraction.values[source].clone()
                }),
        };
        if need.is_list {
            json::array(need.cells.iter().map(of_cell)).into()
        } else {
            of_cell(&need.cells[0])
        }
    }

    /// Names each download's file, and returns what must be put where.
    pub fn name_files(
        &self,
        capsule: &Capsule,
        need: &mut StepRequests,
        uuid_seed: u128,
    ) -> Result<Vec<(Arc<Staged>, String)>, Failure> {
        let Some(save) = &self.save else {
            return Ok(Vec::new());
        };
        let view = capsule.view();
        let data = Scope::data(&view, self.key.as_ref())?;
        let values: Vec<_> = self
            .elements(data.as_ref())
            .map_or_else(|| vec![data.clone()], Iterator::collect);
        let mut files = Vec::new();
        for (cell, value) in need.cells.iter_mut().zip(values) {
            let RequestSlot::Answered { outcome, saved_as } = cell else {
                continue;
            };
            let Ok(extraction) = &**outcome else { continue };
            let Some(download) = &extraction.download else {
                continue;
            };
            let mut scope = Scope::new(&view, value, uuid_seed);
            scope.filename = download.name.as_deref().unwrap_or(scope.filename);
            scope.matched = !extraction.unmatched;
            let path = save.template.render(&scope).map_err(|halt| match halt {
                FillError::Failed(failure) => failure,
                FillError::Missing(name) => Failure::new(Kind::Save, format!("{name} is empty")),
            })?;
            let path = String::from_utf8_lossy(&path).into_owned();
            *saved_as = Some(path.as_str().into());
            files.push((download.file.clone(), path));
        }
        Ok(files)
    }
}
