//! Runs the step's expressions, such as those of `--set`, on an answer for one record, where that
//! could not be done as the answer arrived: from the record's own item, or with expressions that
//! read `$record`.

use super::access::{Access, Need};
use super::answers::Slot;
use super::kind::{Flow, Operation};
use super::record::Record;
use super::step::Step;
use super::workspace::Workspace;
use crate::expr::Path;
use crate::failure::Failure;
use crate::response::{Extraction, Items};

pub struct Select {
    pub reads_record: bool,
}

impl Operation for Select {
    fn access<'a>(&'a self, _: &'a Step) -> Access<'a> {
        if self.reads_record {
            Access::default().reads_path(Path::whole(), Need::Optional)
        } else {
            Access::default()
        }
    }

    fn run(&'static self, record: &mut Record, _: &mut Workspace) -> Result<Flow, Failure> {
        let step = record.step;
        let question = step.question();
        let selection = &question.selection;
        let rules = &question.endpoint.rules;
        let json = self.reads_record.then(|| record.capsule.data.as_json());
        for slot in &mut record.answers.slots {
            let selected = match (&*slot, slot.outcome()) {
                (Slot::Item(list, index), _) => {
                    let items = Items::of(list).expect("an item is of a list");
                    selection.of_item(items, *index as usize, rules, json.as_deref())
                }
                (_, Some(Ok(Extraction::Whole(answer)))) => {
                    selection.of_answer(answer, rules, json.as_deref())
                }
                _ => continue,
            };
            let outcome = selected.map_err(|failure| rules.concealed(failure));
            *slot = Slot::Answered(outcome.map(Extraction::Selected).into());
        }
        Ok(Flow::Next)
    }
}
