//! Puts a step's outcomes into the record.

use std::borrow::Cow;

use super::requests::{RequestSlot, StepRequests};
use super::{Effect, Http};
use crate::capsule::{Capsule, json};
use crate::expr::{FillError, Scope, Template};
use crate::failure::{Failure, Kind};
use crate::output::DownloadContent;
use crate::step::copy::unquoted;
use crate::step::workspace::Workspace;

impl Http {
    /// Reads the answers that could not be read without their record.
    #[inline(never)]
    pub fn read_answers(
        &self,
        capsule: &Capsule,
        requests: &mut StepRequests,
        workspace: &Workspace,
    ) {
        let record = capsule.data.as_json();
        for slot in &mut requests.slots {
            if let Some(answer) = slot
                .extraction(&workspace.answers)
                .and_then(|extraction| extraction.unread.as_ref())
            {
                *slot = RequestSlot::answered(
                    self.endpoint
                        .handler
                        .handle_for(answer, Some(&record))
                        .into(),
                );
            }
        }
    }

    /// Sets what `--merge` has beyond its targets, and returns the members that clashed.
    pub fn merge_rest(
        &self,
        capsule: &mut Capsule,
        requests: &StepRequests,
        workspace: &Workspace,
    ) -> Result<Vec<&'static str>, Failure> {
        let rest = || {
            requests
                .slots
                .first()?
                .value(&workspace.answers, self.targets().len())
                .filter(|rest| !rest.is_empty())
        };
        self.merge
            .as_ref()
            .and_then(|merge| Some(merge.fill(capsule, rest()?)))
            .unwrap_or(Ok(Vec::new()))
    }

    /// Every request has succeeded.
    pub fn apply(
        &self,
        capsule: &mut Capsule,
        requests: &StepRequests,
        workspace: &mut Workspace,
    ) -> Result<(), Failure> {
        if requests.is_list {
            self.check_size(
                requests
                    .slots
                    .iter()
                    .map(|slot| slot.value_bytes(&workspace.answers))
                    .sum(),
            )?;
        }
        match &self.effect {
            Effect::Keep => {}
            Effect::Set(targets) => {
                for (source, target) in targets.iter().enumerate() {
                    let value = self.value(requests, source, workspace);
                    // The object of `--merge` may lack a member that its expression names.
                    if !value.is_empty() {
                        target.set(capsule, &value)?;
                    }
                }
            }
            Effect::Replace { raw } => {
                let is_binary = !requests.is_list
                    && requests.slots[0]
                        .extraction(&workspace.answers)
                        .is_some_and(|extraction| extraction.binary);
                let value = self.value(requests, 0, workspace);
                capsule.replace(
                    &if *raw {
                        unquoted(&value)?
                    } else {
                        Cow::Borrowed(&*value)
                    },
                    is_binary,
                );
            }
        }
        Ok(())
    }

    /// Under `--each`, all of a record's answers together are bounded like one.
    pub fn check_size(&self, bytes: usize) -> Result<(), Failure> {
        let most = self.endpoint.max_response;
        match bytes as u64 > most {
            true => Err(Failure::new(
                Kind::TooLarge,
                format!("the answers together are over {most} bytes (--max-response)"),
            )),
            false => Ok(()),
        }
    }

    #[inline(always)]
    fn value<'a>(
        &self,
        requests: &'a StepRequests,
        source: usize,
        workspace: &'a mut Workspace,
    ) -> Cow<'a, [u8]> {
        let (shared, list) = (&workspace.answers, &mut workspace.scratch);
        let sources = self.endpoint.handler.sources();
        let of_slot = |slot: &'a RequestSlot| match slot {
            RequestSlot::Answered {
                saved_as: Some(path),
                ..
            } if sources
                .get(source)
                .is_some_and(|source| source.is_saved_path()) =>
            {
                json::quote(&**path).into()
            }
            _ => Cow::Borrowed(slot.value(shared, source).unwrap_or(json::NULL)),
        };
        if !requests.is_list {
            return of_slot(&requests.slots[0]);
        }
        list.clear();
        json::write_array(requests.slots.iter().map(of_slot), list);
        Cow::Borrowed(list)
    }

    /// Names each download's file, and returns what must be put where.
    pub fn name_files(
        &self,
        template: &Template,
        capsule: &Capsule,
        requests: &mut StepRequests,
        uuid_seed: u128,
    ) -> Result<Vec<(DownloadContent, String)>, Failure> {
        let data = Scope::data(capsule, self.key.as_ref())?;
        let values: Vec<_> = self
            .elements(data.as_ref())
            .map_or_else(|| vec![data.clone()], Iterator::collect);
        let mut files = Vec::new();
        for (slot, value) in requests.slots.iter_mut().zip(values) {
            let RequestSlot::Answered { outcome, saved_as } = slot else {
                continue;
            };
            let Ok(extraction) = &**outcome else { continue };
            let Some(download) = &extraction.download else {
                continue;
            };
            let mut scope = Scope::new(capsule, value, uuid_seed);
            scope.filename = download.name.as_deref().unwrap_or(scope.filename);
            scope.matched = !extraction.unmatched;
            let path = template.render(&scope).map_err(|error| match error {
                FillError::Failed(failure) => failure,
                FillError::Missing(name) => Failure::new(Kind::Save, format!("{name} is empty")),
            })?;
            let path = String::from_utf8_lossy(&path).into_owned();
            *saved_as = Some(path.as_str().into());
            files.push((download.content.clone(), path));
        }
        Ok(files)
    }
}
