//! Turns the text that was read into the JSON that the steps see, and back again.

use crate::capsule::Capsule;
use crate::failure::{Failure, Kind};
use crate::input::Decoder;
use crate::operation::Workspace;
use crate::plan::Plan;

/// Turns the line that was read into a JSON object, if the input format has a decoder.
#[inline]
pub fn decode(
    plan: &Plan,
    capsule: &mut Capsule,
    workspace: &mut Workspace,
) -> Result<(), Failure> {
    match &mut workspace.decoder {
        Some(decoder) => decoder.decode(capsule),
        None => {
            // A record that would be JSON but for `NaN` or `Infinity` gets `null` in their place.
            // The check costs nothing, since the steps reuse its scan.
            if plan.program.reads_json && !capsule.data.is_json() {
                capsule.read_non_finite();
            }
            Ok(())
        }
    }
}

/// The failure of a record that its format cannot take. A row gets it at `--error-key` too.
#[cold]
pub fn reject(plan: &Plan, capsule: &mut Capsule, cause: &str, workspace: &Workspace) -> Failure {
    let Some(Decoder::Table(rows)) = &workspace.decoder else {
        return Failure::new(Kind::Input, cause);
    };
    let failure = rows.reject(capsule, cause);
    let mut steps = plan.program.steps.iter();
    if let Some(key) = steps.find_map(|step| step.error_key.as_ref()) {
        key.set(capsule, failure.to_json().to_string().as_bytes())
            .ok();
    }
    failure
}

/// Takes the edits of the steps out of a record.
pub fn revert(plan: &Plan, capsule: &mut Capsule, workspace: &mut Workspace) {
    if !capsule.revert() {
        return;
    }
    if workspace.decoder.is_some() {
        decode(plan, capsule, workspace).ok();
    } else {
        capsule.wrap([]);
    }
}
