//! Makes a record of each item in a list. The list comes from an answer, or is an array in the
//! record.

use bytes::Bytes;

use super::access::{Access, Need};
use super::answers::Slot;
use super::kind::{Flow, Operation, Wait};
use super::record::Record;
use super::step::Step;
use super::workspace::Workspace;
use crate::capsule::{Outline, json};
use crate::expr::Expr;
use crate::failure::{Failure, Kind};
use crate::problem::Problem;
use crate::response::{Extraction, Items};

/// Reads the array at the step's key, as the list to split.
pub struct ReadArray(pub Expr);

/// Waits until the list has been fetched, if it needs a request, and all its items have become
/// records.
pub struct Split;

impl Operation for ReadArray {
    fn access<'a>(&'a self, _: &'a Step) -> Access<'a> {
        Access {
            reads_fields: true,
            ..Access::default().reads(&self.0, Need::Required)
        }
    }

    fn run(&'static self, record: &mut Record, _: &mut Workspace) -> Result<Flow, Failure> {
        let found = self.0.get(&record.capsule)?;
        let Some(array) = found.filter(|found| **found != *json::NULL) else {
            record.lacks(self.0.as_str());
            return Ok(Flow::Skip);
        };
        let list = Bytes::from(json::compact(&array).into_owned());
        if !list.starts_with(b"[") {
            return Err(Failure::new(
                Kind::Input,
                format!("cannot split: {} is not an array", self.0),
            ));
        }
        let mut items = Items {
            outline: Outline::of_valid(&list),
            list,
            ..Items::default()
        };
        if items.count() == 0 {
            items.shared.values.push(Bytes::from_static(json::NULL));
            let details = items.shared.details_mut();
            details.is_unmatched = true;
            details.remark = Some(Problem::NoItems.into());
        }
        record
            .answers
            .slots
            .push(Slot::Answered(Ok(Extraction::List(items.into())).into()));
        Ok(Flow::Next)
    }
}

impl Operation for Split {
    fn access<'a>(&'a self, _: &'a Step) -> Access<'a> {
        Access {
            asks: true,
            splits: true,
            ..Access::waiting()
        }
    }

    fn run(&'static self, _: &mut Record, _: &mut Workspace) -> Result<Flow, Failure> {
        Ok(Flow::Wait(Wait::Items))
    }
}
