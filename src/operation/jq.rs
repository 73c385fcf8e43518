//! The `jq` step: its output replaces the record. As in Substation, several outputs make an array.

use super::access::{Access, Change, Need};
use super::kind::{Flow, Operation};
use super::record::Record;
use super::step::Step;
use super::workspace::Workspace;
use crate::capsule::json;
use crate::expr::{Jq, Path};
use crate::failure::Failure;

pub struct RunJq(pub Jq);

impl Operation for RunJq {
    fn access<'a>(&'a self, _: &'a Step) -> Access<'a> {
        let access = Access {
            reads_fields: true,
            ..Access::default()
        };
        let paths = self.0.places().into_iter().chain([Path::whole()]);
        let access = paths.fold(access, |access, path| {
            access.reads_path(path, Need::Optional)
        });
        access.writes(Path::whole(), Change::SetAnywhere("a `jq` step"))
    }

    fn run(&'static self, record: &mut Record, _: &mut Workspace) -> Result<Flow, Failure> {
        let capsule = &mut record.capsule;
        let mut outputs = self.0.all(capsule)?;
        let output = match outputs.len() {
            0 => {
                let failure = self.0.failure("it has no output");
                return Err(failure.with_hint("a `drop` step with `when` leaves records out"));
            }
            1 => outputs.remove(0),
            _ => json::array(outputs),
        };
        capsule.replace(&output, false);
        Ok(Flow::Next)
    }
}
