//! The model: what the manual says that a job must write and send. It takes one record at a time
//! through the steps, and knows nothing of stops.
//!
//! A record that fails goes on from the same request in the next round. So a fault only puts off a
//! record, and those that come of it, to a later round. It changes nothing else.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::job::{Action, ELEMENTS, Field, Form, Job, Step};
use super::world::{World, page_key};

/// The number of a step, and the key that it writes.
pub type WriteId = (usize, String);

#[derive(Default)]
pub struct Expected {
    /// The records of the main output in their order, each with the round that writes it.
    pub output: Vec<(usize, Value)>,
    pub routed: Vec<(usize, Value)>,
    pub unmatched: Vec<(usize, Value)>,
    pub writes: BTreeMap<WriteId, ExpectedWrite>,
    pub last_round: usize,
}

pub struct ExpectedWrite {
    pub value: Value,
    /// The key of the record that makes the write.
    pub record: String,
    /// How many requests of its step may be in flight.
    pub jobs: usize,
}

#[derive(Clone)]
struct Record {
    data: Value,
    note: Value,
    /// The targets of the misses that no later step has made up for.
    misses: Vec<Field>,
    /// The round in which the record gets as far as it is now.
    round: usize,
    /// The round in which the last of its ignored failures is made good.
    whole_in_round: usize,
}

struct Model<'a> {
    job: &'a Job,
    world: World,
    lost_batches: &'a BTreeMap<WriteId, usize>,
    expected: Expected,
}

/// When the answer to a whole batch is lost, all of its values fail. Which values share a batch
/// depends on timing, so `lost_batches` says, for each value, the last round that failed it so.
pub fn expected(job: &Job, world: World, lost_batches: &BTreeMap<WriteId, usize>) -> Expected {
    let mut model = Model {
        job,
        world,
        lost_batches,
        expected: Expected::default(),
    };
    for data in &job.records {
        let record = Record {
            data: data.clone(),
            note: Value::Null,
            misses: Vec::new(),
            round: 0,
            whole_in_round: 0,
        };
        model.run(record, &Vec::from_iter(&job.steps));
    }
    model.expected
}

impl Model<'_> {
    fn run(&mut self, mut record: Record, steps: &[&Step]) {
        let Some((step, rest)) = steps.split_first() else {
            if self.job.takes_out_unmatched && !record.misses.is_empty() {
                self.expected.unmatched.push(record.written());
            } else {
                self.expected.output.push(record.written());
            }
            return;
        };
        if let Some(condition) = &step.when
            && (*record.field(&condition.field) == condition.digit) != condition.is_equal
        {
            return self.run(record, rest);
        }
        let (number, key) = (step.number, record.key(step));
        match &step.action {
            Action::Lookup {
                form,
                is_shared,
                target,
            } => {
                let key = if *is_shared {
                    record.text("group")
                } else {
                    key
                };
                let answer =
                    for_each_key(*form, &key, |key| self.look_up(&mut record, number, key));
                record.set(target, answer);
            }
            Action::Join(paging) => {
                let mut ids = Vec::new();
                for (index, items) in (0..).zip(self.world.pages(number, &key, *paging)) {
                    self.wait_out(&mut record, number, &page_key(&key, index));
                    ids.extend(items.iter().map(|item| item["id"].clone()));
                }
                record.data[format!("a{number}")] = json!(ids);
            }
            Action::Write {
                form,
                jobs,
                target,
                ignores_errors,
            } => {
                let reached_in = record.round;
                let answer =
                    for_each_key(*form, &key, |key| self.write(&mut record, step, key, *jobs));
                if *ignores_errors {
                    record.whole_in_round = record.whole_in_round.max(record.round);
                    record.round = reached_in;
                }
                record.make_up_for_tested_misses(step);
                if let Some(target) = target {
                    record.set(target, answer);
                }
            }
            Action::Upsert => {
                // One PATCH and one POST may be in flight.
                self.write(&mut record, step, &key, 2);
                record.make_up_for_tested_misses(step);
            }
            Action::SplitAnswer {
                paging,
                replaces_record,
            } => {
                for (index, items) in (0..).zip(self.world.pages(number, &key, *paging)) {
                    self.wait_out(&mut record, number, &page_key(&key, index));
                    for data in items {
                        let mut item = record.for_item();
                        if *replaces_record {
                            item.data = data;
                            item.make_up_for_tested_misses(step);
                        } else {
                            item.data[format!("i{number}")] = data["id"].clone();
                        }
                        self.run(item, rest);
                    }
                }
                // A parent with no items is a miss, which goes on if there is something to set.
                if !self.world.list(number, &key).is_empty() {
                    return;
                }
                if *replaces_record {
                    if self.job.takes_out_unmatched {
                        self.expected.unmatched.push(record.written());
                    }
                    return;
                }
                record.set(&Field::Member(format!("i{number}")), Value::Null);
            }
            Action::SplitRecord => {
                let count: usize = record.text("state").parse().unwrap();
                for index in 0..count {
                    let mut item = record.for_item();
                    item.data[format!("i{number}")] = json!(format!("{key}-{number}-{index}"));
                    self.run(item, rest);
                }
                if count > 0 {
                    return;
                }
                record.set(&Field::Member(format!("i{number}")), Value::Null);
            }
            Action::Append => {
                record.data["trail"] = json!(format!("{}{number}", record.text("trail")))
            }
            Action::Route => return self.expected.routed.push(record.written()),
            Action::Drop => return,
            Action::Group(inner) => {
                let steps = Vec::from_iter(inner.iter().chain(rest.iter().copied()));
                return self.run(record, &steps);
            }
        }
        self.run(record, rest);
    }

    /// Puts the record off until the first round in which this request has no fault.
    fn wait_out(&mut self, record: &mut Record, step: usize, key: &str) {
        self.put_off(record, self.world.faults(step, key).len());
    }

    fn put_off(&mut self, record: &mut Record, round: usize) {
        record.round = record.round.max(round);
        self.expected.last_round = self.expected.last_round.max(round);
    }

    fn look_up(&mut self, record: &mut Record, step: usize, key: &str) -> Value {
        self.wait_out(record, step, key);
        if self.world.is_unknown(step, key) {
            return Value::Null;
        }
        json!(self.world.digit(step, key))
    }

    fn write(&mut self, record: &mut Record, step: &Step, key: &str, jobs: usize) -> Value {
        let id = (step.number, key.to_owned());
        self.wait_out(record, step.number, key);
        if let Some(round) = self.lost_batches.get(&id) {
            self.put_off(record, round + 1);
        }
        let write = ExpectedWrite {
            value: json!({"key": key, "record": record.data, "note": record.note}),
            record: record.key(step),
            jobs,
        };
        let earlier = self.expected.writes.insert(id, write);
        assert!(earlier.is_none(), "two records have the key {key}");
        json!(self.world.digit(step.number, key))
    }
}

/// The answer for the key, or under `--each` an array of those for its elements.
fn for_each_key(form: Form, key: &str, mut ask: impl FnMut(&str) -> Value) -> Value {
    match form {
        Form::Each => json!(ELEMENTS.map(|element| ask(&format!("{key}-{element}")))),
        Form::Single | Form::Batch(_) => ask(key),
    }
}

impl Record {
    /// A failure that was ignored is the parent's, and holds back none of its items.
    fn for_item(&self) -> Self {
        Self {
            whole_in_round: 0,
            ..self.clone()
        }
    }

    /// A miss was expected if it has led to a write, or to a request that replaces the record.
    fn make_up_for_tested_misses(&mut self, step: &Step) {
        self.misses.retain(|miss| !step.tested.contains(miss));
    }

    fn written(self) -> (usize, Value) {
        (self.round.max(self.whole_in_round), self.data)
    }

    fn key(&self, step: &Step) -> String {
        for split in step.splits.iter().rev() {
            if let Some(item) = self.data[format!("i{split}")].as_str() {
                return item.to_owned();
            }
        }
        self.text("id")
    }

    fn text(&self, name: &str) -> String {
        self.data[name].as_str().unwrap().to_owned()
    }

    fn field(&self, field: &Field) -> &Value {
        match field {
            Field::Member(name) => &self.data[name],
            Field::Note => &self.note,
        }
    }

    fn set(&mut self, field: &Field, value: Value) {
        let elements = value.as_array().map_or(&[][..], Vec::as_slice);
        if value.is_null() || elements.contains(&Value::Null) {
            self.misses.push(field.clone());
        } else {
            self.misses.retain(|miss| miss != field);
        }
        match field {
            Field::Member(name) => self.data[name] = value,
            Field::Note => self.note = value,
        }
    }
}
