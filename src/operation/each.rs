//! `--each`: if the key is an array, the step asks once for each element, and sets an array.

use super::access::{Access, Need};
use super::kind::{Flow, Operation};
use super::record::Record;
use super::step::Step;
use super::workspace::Workspace;
use crate::capsule::json;
use crate::expr::{Expr, Path};
use crate::failure::Failure;

pub struct Each;

impl Operation for Each {
    fn access<'a>(&'a self, step: &'a Step) -> Access<'a> {
        Access {
            asks_for_each: true,
            ..Access::default()
        }
        .reads(key_of(step), Need::Optional)
    }

    fn run(&'static self, record: &mut Record, _: &mut Workspace) -> Result<Flow, Failure> {
        let step = record.step;
        let key = key_of(step);
        let Some(array) = key.get(&record.capsule)? else {
            return Ok(Flow::Next);
        };
        let [b'[', inside @ ..] = array.trim_ascii_start() else {
            return Ok(Flow::Next);
        };
        let is_empty = inside.trim_ascii_start().starts_with(b"]");
        record.answers.array.extend_from_slice(&array);
        if is_empty && is_gap(key, record) {
            if step.question().has_side_effects() {
                return super::ask::lacks_value(record, key.as_str());
            }
            record.lacks(key.as_str());
        }
        Ok(Flow::Next)
    }
}

fn key_of(step: &Step) -> &Expr {
    step.key.as_ref().expect("--each needs a key")
}

/// Whether a JSONPath key matched nothing because the record lacks the values. That is not so if
/// the list is there and empty, or if the path has a filter, which may rightly select nothing.
fn is_gap(key: &Expr, record: &Record) -> bool {
    let Some(path) = key.as_path() else {
        return false;
    };
    if !path.is_plural() || path.in_metadata() || path.as_str().contains('?') {
        return false;
    }
    let list = Path::at(path.place().clone())
        .get(&record.capsule)
        .ok()
        .flatten();
    list.is_none_or(|list| *json::compact(&list) != *b"[]")
}
