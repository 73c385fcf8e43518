//! Replaces the record with the value that the step has taken from an answer, or from an item of a
//! list.

use super::access::{Access, Change};
use super::answers::Slot;
use super::copy::unquoted;
use super::kind::{Fate, Flow, Operation};
use super::record::Record;
use super::step::Step;
use super::workspace::Workspace;
use crate::expr::Path;
use crate::failure::Failure;
use crate::response::Items;

pub struct Replace {
    /// `--raw`: a string is written without its quotes.
    pub raw: bool,
}

impl Operation for Replace {
    fn access<'a>(&'a self, step: &'a Step) -> Access<'a> {
        let change = match step.question {
            Some(_) => Change::ReplaceByAnswer,
            None => Change::SetAnywhere("a step that replaces the record"),
        };
        Access::default().writes(Path::whole(), change)
    }

    fn run(&'static self, record: &mut Record, workspace: &mut Workspace) -> Result<Flow, Failure> {
        let answers = &record.answers;
        let mut is_binary = false;
        if !answers.is_list() {
            if matches!(&answers.slots[0], Slot::Answered(outcome) if Items::of(outcome).is_some())
            {
                return Ok(Flow::End(Fate::Empty));
            }
            is_binary = answers.slots[0]
                .details()
                .is_some_and(|details| details.is_binary);
        }
        let value = answers.value(0, &workspace.answers, &mut workspace.scratch);
        if self.raw {
            record.capsule.replace(&unquoted(value)?, is_binary);
        } else {
            record.capsule.replace(value, is_binary);
        }
        Ok(Flow::Next)
    }
}
