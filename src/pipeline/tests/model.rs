//! Random steps, and what they must make of a record, worked out one record at a time.

use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::{Value, json};

use super::service::{answer_to, is_bad, is_lost, pages_of};

pub struct StepModel {
    index: usize,
    key: &'static str,
    action: Action,
    guard: Option<Guard>,
    /// The guard is that of a `pipeline` step around this one.
    is_enclosed: bool,
    ignore_errors: bool,
    is_post: bool,
    /// The step is sent once for each remainder of the record's number.
    pub is_once: bool,
    batch: Option<usize>,
    jobs: u8,
    timeout: u8,
}

#[derive(Clone, Copy, PartialEq)]
enum Action {
    Set,
    Save,
    /// `--split` of one answer.
    SplitAnswer,
    /// `--split` of pages that stream.
    SplitPages,
    /// A `split` step.
    SplitArray,
}

#[derive(Clone, Copy)]
enum Guard {
    OnNumber,
    OnFirstAnswer,
    SometimesFailing,
}

/// Whether saving the file for this value fails in the simulation.
pub fn is_unsavable(value: u64) -> bool {
    value % 17 == 3
}

impl Guard {
    fn text(self) -> &'static str {
        match self {
            Self::OnNumber => ".n % 3 != 0",
            Self::OnFirstAnswer => ".r0 != null",
            Self::SometimesFailing => "if .n % 7 == 0 then error(\"no\") else .n % 2 == 0 end",
        }
    }

    /// Whether the guard holds for a record. `None` if its expression fails.
    fn holds(self, record: &Value) -> Option<bool> {
        let number = record["n"].as_u64().unwrap();
        match self {
            Self::OnNumber => Some(!number.is_multiple_of(3)),
            Self::OnFirstAnswer => Some(!record["r0"].is_null()),
            Self::SometimesFailing if number.is_multiple_of(7) => None,
            Self::SometimesFailing => Some(number.is_multiple_of(2)),
        }
    }
}

impl StepModel {
    pub fn random(index: usize, rng: &mut Rng) -> Self {
        use Action::*;
        let key = ["a", "b", "list"][rng.usize(..3)];
        let actions = match key {
            // The first step is always a lookup, since `--cache` needs one.
            "list" if index > 0 => &[Set, Set, Save, SplitArray][..],
            "list" => &[Set, Set, Save],
            _ => &[Set, Set, Set, Save, SplitAnswer, SplitPages],
        };
        let action = actions[rng.usize(..actions.len())];
        let guards = [
            Guard::OnNumber,
            Guard::OnFirstAnswer,
            Guard::SometimesFailing,
        ];
        Self {
            index,
            key,
            action,
            guard: guards.get(rng.usize(..8)).copied(),
            is_enclosed: rng.bool(),
            ignore_errors: rng.bool(),
            is_post: index > 0 && matches!(action, Set | SplitAnswer) && rng.u8(..3) == 0,
            is_once: false,
            batch: match (action, [2, 7, 100].get(rng.usize(..6))) {
                (Set | SplitAnswer, Some(&size)) => Some(size),
                _ => None,
            },
            jobs: rng.u8(1..4),
            timeout: rng.u8(1..3),
        }
    }

    pub fn can_be_once(&self) -> bool {
        self.is_post && self.key == "a"
    }

    pub fn processor(&self) -> Value {
        let mut settings = json!({"key": self.key, "set_key": format!("r{}", self.index)});
        let mut kind = "split";
        if self.action != Action::SplitArray {
            kind = "http";
            settings["options"] = self.options();
        }
        if self.is_enclosed {
            settings = json!({"options": {"processors": [{"type": kind, "settings": settings}]}});
            kind = "pipeline";
        }
        settings["when"] = self.guard.map(Guard::text).into();
        settings["ignore_errors"] = self.ignore_errors.into();
        json!({"type": kind, "settings": settings})
    }

    fn options(&self) -> Value {
        let splits = matches!(self.action, Action::SplitAnswer | Action::SplitPages);
        let query = match self.action {
            Action::SplitPages => "id=${data}&page=${@page}",
            _ if self.batch.is_some() => "ids=${batch}",
            _ => "id=${data}",
        };
        json!({
            "url": format!("http://host.invalid/{}?{query}", if splits { "lists" } else { "values" }),
            "method": if self.is_post { "POST" } else { "GET" },
            "once": self.is_once.then_some("(.n % 11)"),
            "each": self.key == "list",
            "batch": self.batch,
            "batch_match": self.batch.map(|_| "position"),
            "split": splits.then_some("."),
            "save": (self.action == Action::Save).then_some("unopened/${data}"),
            "jobs": self.jobs,
            "timeout": self.timeout,
        })
    }

    /// Returns one value for each record that the step makes, and whether the step fails after
    /// making those records.
    fn results(&self, found: &Value, values: &[u64]) -> (Vec<Value>, bool) {
        let fails = |&value: &u64| {
            self.action != Action::SplitArray && self.batch.is_none() && is_bad(value)
                || self.action == Action::Save && is_unsavable(value)
        };
        if found.is_null() || values.iter().any(fails) {
            return (Vec::new(), true);
        }
        let mut has_failed = false;
        let mut items = match self.action {
            Action::Set | Action::Save => {
                let result = |&value: &u64| match self.action {
                    Action::Save => format!("unopened/{value}").into(),
                    _ => answer_to(value),
                };
                vec![if found.is_array() {
                    values.iter().map(result).collect()
                } else {
                    result(&values[0])
                }]
            }
            Action::SplitArray => found.as_array().unwrap().clone(),
            Action::SplitAnswer | Action::SplitPages => {
                let mut pages = pages_of(values[0]);
                if self.action == Action::SplitAnswer {
                    pages.truncate(1);
                } else if let Some(lost) = (0..pages.len()).find(|page| is_lost(values[0], *page)) {
                    pages.truncate(lost);
                    has_failed = true;
                }
                pages
                    .iter()
                    .flat_map(|page| page.as_array().unwrap().clone())
                    .collect()
            }
        };
        if items.is_empty() {
            items.push(Value::Null);
        }
        (items, has_failed)
    }
}

#[derive(Default)]
pub struct Model {
    pub output: Vec<String>,
    /// For each step with side effects, the values that it sends, in order.
    pub side_effects: BTreeMap<usize, Vec<u64>>,
    /// The values of `--once` whose side effect has been carried out.
    done: Vec<u64>,
}

impl Model {
    pub fn of(records: &[Value], steps: &[StepModel]) -> Self {
        let mut model = Self::default();
        for step in steps.iter().filter(|step| step.is_post) {
            model.side_effects.insert(step.index, Vec::new());
        }
        records.iter().for_each(|record| model.run(record, steps));
        model
    }

    fn run(&mut self, record: &Value, steps: &[StepModel]) {
        let [step, later @ ..] = steps else {
            return self.output.push(record.to_string());
        };
        let found = &record[step.key];
        let once = record["n"].as_u64().unwrap() % 11;
        let has_failed = match step.guard.map_or(Some(true), |guard| guard.holds(record)) {
            None => true,
            Some(false) => return self.run(record, later),
            Some(true) if step.is_once && self.done.contains(&once) => {
                return self.run(record, later);
            }
            Some(true) if found.is_null() && !step.is_post => return self.run(record, later),
            Some(true) => {
                let values = found
                    .as_array()
                    .map_or(std::slice::from_ref(found), Vec::as_slice);
                let values: Vec<_> = values.iter().filter_map(Value::as_u64).collect();
                if let Some(sent) = self.side_effects.get_mut(&step.index) {
                    sent.extend(&values);
                }
                let (results, has_failed) = step.results(found, &values);
                if step.is_once && !has_failed {
                    self.done.push(once);
                }
                for result in results {
                    let mut enriched = record.clone();
                    enriched[format!("r{}", step.index)] = result;
                    self.run(&enriched, later);
                }
                has_failed
            }
        };
        if has_failed {
            self.run(record, if step.ignore_errors { later } else { &[] });
        }
    }
}
