//! A random job: its records, its steps and its flags.

use fastrand::Rng;
use serde_json::{Value, json};

/// The values of `state`, and of most answers. As a number, `state` is also the length of a list.
pub const DIGITS: [&str; 4] = ["0", "1", "2", "3"];
/// The values of `text`, which no step reads or sets, and which must reach every write unchanged.
const TEXTS: [&str; 5] = ["plain", "", "a, \"b\"", "two\nlines", " Zoë\\ ${.id}"];

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Json,
    Csv,
    /// A table is read, and JSON Lines are written.
    CsvToJson,
}

pub struct Job {
    pub format: Format,
    pub records: Vec<Value>,
    pub steps: Vec<Step>,
    /// The job file starts with a login, whose token every request must carry.
    pub has_login: bool,
    /// Records with a miss go to a file of their own.
    pub takes_out_unmatched: bool,
    /// Some step ignores its failures.
    pub ignores_errors: bool,
    pub flags: Vec<&'static str>,
}

#[derive(Clone)]
pub struct Step {
    /// Tells the step's requests and targets from those of other steps.
    pub number: usize,
    pub when: Option<Condition>,
    pub action: Action,
    /// The numbers of the splits before this step. The last that gave the record an item gives it
    /// its key, and without one the key is its `id`.
    pub splits: Vec<usize>,
    /// The fields that its condition tests, and those of the groups around it.
    pub tested: Vec<Field>,
}

#[derive(Clone)]
pub struct Condition {
    pub field: Field,
    pub digit: &'static str,
    pub is_equal: bool,
}

#[derive(Clone, PartialEq)]
pub enum Field {
    Member(String),
    /// `!metadata note`
    Note,
}

#[derive(Clone)]
pub enum Action {
    Lookup {
        form: Form,
        /// It asks about the record's `group`, which other records have too, and not about its key.
        is_shared: bool,
        target: Field,
    },
    /// Sets all the items of a list in the record.
    Join(Paging),
    Write {
        form: Form,
        jobs: usize,
        target: Option<Field>,
        /// A record that fails this write goes on, and is fed back for this write alone.
        ignores_errors: bool,
    },
    /// Looks for the row of the record's `group`, and changes it or else creates it.
    Upsert,
    /// Makes an item of each element of a list that the service has.
    SplitAnswer {
        paging: Paging,
        replaces_record: bool,
    },
    /// Makes as many items as the record's `state` says.
    SplitRecord,
    /// Adds the step's number to the record's `trail`, which so shows a step that ran twice.
    Append,
    Route,
    Drop,
    Group(Vec<Step>),
}

/// How many values a request is about.
#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    Single,
    /// `--each` over the key with each of [`ELEMENTS`] behind it.
    Each,
    Batch(usize),
}

pub const ELEMENTS: [&str; 3] = ["a", "b", "c"];

#[derive(Clone, Copy, PartialEq)]
pub enum Paging {
    None,
    Page,
    Offset,
    Cursor,
    Link,
}

impl Job {
    pub fn random(random: &mut Rng) -> Self {
        let formats = [Format::Json, Format::Json, Format::Csv, Format::CsvToJson];
        let format = random.choice(formats).unwrap();
        let mut records = Vec::new();
        for number in 0..random.usize(1..=6) {
            let (group, state) = (random.choice(["g", "h", "k"]), random.choice(DIGITS));
            let (id, text) = (format!("r{number}"), random.choice(TEXTS));
            records.push(
                json!({"id": id, "group": group, "state": state, "trail": "t", "text": text}),
            );
        }
        let mut flags = Vec::new();
        let has_error_key = random.bool();
        if has_error_key {
            flags.extend(["--error-key", "err"]);
        }
        let wants_cache = random.u8(..3) == 0;
        let has_login = random.u8(..4) == 0;
        let takes_out_unmatched = random.u8(..3) == 0;
        let mut maker = StepMaker {
            random,
            format,
            has_error_key,
            ignores_errors: false,
            count: 0,
            splits: Vec::new(),
            tested: Vec::new(),
            digits: vec![Field::Member("state".into())],
        };
        let mut steps = maker.steps(2..=6);
        let last = maker.write();
        steps.push(maker.step(None, last));
        steps.extend(maker.steps(0..=1));
        // A cache file is refused if no step can use it.
        let is_lookup = |step: &Step| matches!(step.action, Action::Lookup { .. });
        if wants_cache && steps.iter().any(is_lookup) {
            flags.extend(["--cache", "cache.db", "--cache-ttl", "1d"]);
        }
        Self {
            format,
            records,
            steps,
            has_login,
            takes_out_unmatched,
            ignores_errors: maker.ignores_errors,
            flags,
        }
    }

    pub fn input(&self) -> String {
        if self.format == Format::Json {
            return String::from_iter(self.records.iter().map(|record| format!("{record}\n")));
        }
        let columns = ["id", "group", "state", "trail", "text"];
        let mut table = csv::Writer::from_writer(Vec::new());
        table.write_record(columns).unwrap();
        for record in &self.records {
            let cells = columns.map(|column| record[column].as_str().unwrap());
            table.write_record(cells).unwrap();
        }
        String::from_utf8(table.into_inner().unwrap()).unwrap()
    }

    pub fn input_extension(&self) -> &'static str {
        match self.format {
            Format::Json => "jsonl",
            Format::Csv | Format::CsvToJson => "csv",
        }
    }

    pub fn output_extension(&self) -> &'static str {
        match self.format {
            Format::Csv => "csv",
            Format::Json | Format::CsvToJson => "jsonl",
        }
    }
}

struct StepMaker<'a> {
    random: &'a mut Rng,
    format: Format,
    has_error_key: bool,
    /// Some step so far ignores its failures.
    ignores_errors: bool,
    count: usize,
    splits: Vec<usize>,
    /// The fields in which earlier steps may have put a digit, for conditions to test.
    digits: Vec<Field>,
    /// The fields that the conditions of the open groups test.
    tested: Vec<Field>,
}

impl StepMaker<'_> {
    const MOST_SPLITS: usize = 3;

    fn steps(&mut self, count: std::ops::RangeInclusive<usize>) -> Vec<Step> {
        let count = self.random.usize(count);
        Vec::from_iter((0..count).map(|_| self.any_step()))
    }

    fn any_step(&mut self) -> Step {
        let mut condition = Condition {
            field: self.random.choice(&self.digits).unwrap().clone(),
            digit: self.random.choice(DIGITS).unwrap(),
            is_equal: false,
        };
        let may_split = self.splits.len() < Self::MOST_SPLITS;
        let action = match self.random.u8(..22) {
            0..4 if may_split => Action::SplitAnswer {
                paging: self.paging(),
                replaces_record: self.format == Format::Json && self.random.u8(..3) == 0,
            },
            4..6 if may_split => Action::SplitRecord,
            6..8 if self.tested.len() < 2 => {
                self.tested.push(condition.field.clone());
                let steps = self.steps(1..=3);
                self.tested.pop();
                Action::Group(steps)
            }
            8..12 => self.write(),
            12 => Action::Join(self.paging()),
            13..15 => Action::Append,
            15 => Action::Upsert,
            16 => self.random.choice([Action::Route, Action::Drop]).unwrap(),
            _ => self.lookup(),
        };
        // Most records must get past a step that takes records out of the stream.
        condition.is_equal = matches!(action, Action::Route | Action::Drop);
        if condition.is_equal || matches!(action, Action::Group(_)) || self.random.u8(..3) == 0 {
            self.step(Some(condition), action)
        } else {
            self.step(None, action)
        }
    }

    fn step(&mut self, when: Option<Condition>, action: Action) -> Step {
        let mut tested = self.tested.clone();
        if let Some(condition) = &when {
            tested.push(condition.field.clone());
        }
        let step = Step {
            tested,
            number: self.count,
            when,
            action,
            splits: self.splits.clone(),
        };
        if matches!(
            step.action,
            Action::SplitAnswer { .. } | Action::SplitRecord
        ) {
            self.splits.push(step.number);
        }
        self.count += 1;
        step
    }

    fn lookup(&mut self) -> Action {
        let form = self.form();
        Action::Lookup {
            form,
            is_shared: self.random.u8(..3) == 0,
            target: self.target(form),
        }
    }

    fn write(&mut self) -> Action {
        let form = self.form();
        let target = match self.random.u8(..6) {
            0 | 3 => None,
            // Only a write sets `state`. It always gets a digit, where a lookup may miss.
            1 | 2 if form != Form::Each => Some(Field::Member("state".into())),
            _ => Some(self.target(form)),
        };
        let jobs = self.random.choice([1, 1, 3]).unwrap();
        // Later writes send the whole record, so a failure that is ignored must leave no trace in it.
        let ignores_errors = target.is_none() && !self.has_error_key;
        self.ignores_errors |= ignores_errors;
        Action::Write {
            form,
            jobs,
            target,
            ignores_errors,
        }
    }

    fn form(&mut self) -> Form {
        match self.random.u8(..4) {
            0 => Form::Each,
            1 => Form::Batch(self.random.usize(2..=4)),
            _ => Form::Single,
        }
    }

    fn target(&mut self, form: Form) -> Field {
        let member = Field::Member(format!("a{}", self.count));
        if form == Form::Each {
            return member;
        }
        let target = self.random.choice([Field::Note, member]).unwrap();
        self.digits.push(target.clone());
        target
    }

    fn paging(&mut self) -> Paging {
        use Paging::{Cursor, Link, None, Offset, Page};
        self.random
            .choice([None, Page, Offset, Cursor, Link])
            .unwrap()
    }
}
