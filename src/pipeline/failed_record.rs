//! Prepares a record that has failed to be written, so that it can be fed back in as the input of a
//! later run.

use super::carried::Carried;
use super::decoding::revert;
use super::execution::{Execution, State};
use crate::operation::{Fate, Workspace};

/// Takes the edits of the steps out of a row that goes to the failed file though its failures
/// were ignored. When the row is fed back, those edits would pass for its own values.
pub fn revert_row_with_ignored_failures(execution: &mut Execution, workspace: &mut Workspace) {
    let is_reverted = matches!(execution.state, State::Ended(Fate::Failed { .. }));
    let is_input_row = execution.record.capsule.is_row && !execution.is_item();
    if is_reverted || !is_input_row || execution.plan.failed_output.is_none() {
        return;
    }
    revert(execution.plan, &mut execution.record.capsule, workspace);
    for failed in &execution.failures {
        let step = &execution.plan.program.steps[failed.step];
        step.set_error(&mut execution.record.capsule, &failed.failure);
    }
}

/// The `_enrich` member for a record that has failed, which says where a later run goes on with it,
/// and which requests it must not repeat. `None` if the record needs none.
pub fn to_carry(execution: &Execution, uuid_seed: u128) -> Option<Carried> {
    let fed_back = execution.fed_back.as_deref();
    let mut carried = Carried::default();
    if let Some(untouched) = fed_back.filter(|fed_back| fed_back.is_untouched) {
        carried = untouched.carried.clone();
    } else {
        if let Some(trail) = &execution.trail {
            carried.restart = trail.restart(&execution.plan.program, &execution.results, fed_back);
        }
        if execution.plan.program.uses_uuid {
            carried.uuid = Some(execution.location().uuid(uuid_seed).to_string());
        }
    }
    if let Some(log) = &execution.side_effects {
        carried.answered = log.answered().cloned().collect();
        carried.in_doubt.clone_from(&log.in_doubt);
    }
    (!carried.is_empty()).then_some(carried)
}
