//! The records whose downloads the saver thread is putting in their places.

use super::execution::{Execution, State};
use super::message::Command;
use crate::operation::Workspace;
use crate::output::{SaveError, SaveJob};

#[derive(Default)]
pub struct Saves {
    /// The jobs that have yet to go to the saver.
    unsent: Vec<SaveJob>,
    /// How many records have files that are being saved.
    pub under_way: usize,
}

impl Saves {
    pub fn begin(
        &mut self,
        execution: &mut Execution,
        position: u64,
        overwrite: bool,
        uuid_seed: u128,
    ) {
        let step = execution.step();
        let staging = step.question().endpoint.staging.as_ref();
        let owner = || format!("{}/{}", execution.location().uuid(uuid_seed), step.index);
        self.unsent.push(SaveJob {
            record: position,
            owner: execution.plan.resume.then(owner),
            files: *execution.record.answers.files.take().unwrap_or_default(),
            staging: staging.expect("a step with files has a staging directory"),
            overwrite,
        });
        execution.state = State::Saving;
        self.under_way += 1;
    }

    pub fn take_command(&mut self) -> Option<Command> {
        if self.unsent.is_empty() {
            return None;
        }
        Some(Command::Save(std::mem::take(&mut self.unsent)))
    }

    pub fn end(
        &mut self,
        execution: &mut Execution,
        result: Result<(), SaveError>,
        workspace: &mut Workspace,
    ) {
        self.under_way -= 1;
        match result {
            Ok(()) => execution.state = State::CanProceed,
            Err(SaveError::Failed(failure)) => execution.proceed_with_failure(failure, workspace),
            // A download can be lost only if it was shared with another record, and only requests
            // that may be repeated are shared. So it is safe to run the step again and repeat the
            // request.
            Err(SaveError::Lost) => execution.restart_step(workspace),
        }
    }
}
