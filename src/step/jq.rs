//! The `jq` step: its output replaces the record. As in Substation, several outputs make an array.

use crate::capsule::{Capsule, json};
use crate::expr::Jq;
use crate::failure::Failure;

pub fn apply_jq(query: &Jq, capsule: &mut Capsule) -> Result<bool, Failure> {
    let mut outputs = query.all(capsule)?;
    let record = match outputs.len() {
        0 => {
            return Err(query
                .failure("it has no output")
                .with_hint("a `drop` step with `when` leaves records out"));
        }
        1 => outputs.remove(0),
        _ => json::array(outputs),
    };
    capsule.replace(&record, false);
    Ok(true)
}
