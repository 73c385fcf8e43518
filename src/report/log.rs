//! `--log`: a JSON line for each attempt and each outcome.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use smallvec::SmallVec;

use super::tally::StepResult;
use crate::capsule::Location;
use crate::failure::Failure;
use crate::step::Request;
use crate::threads::lock;

/// One hop, sent once.
pub struct Attempt<'a> {
    pub step: usize,
    pub record: &'a Location,
    pub request: &'a Request,
    pub number: u32,
    pub is_probe: bool,
    /// Above one when a login took a challenge.
    pub exchanges: u32,
    pub took: Duration,
    /// The status, or why there is none.
    pub result: Result<u16, &'a str>,
}

/// What became of a record.
pub struct RecordReport {
    pub location: Location,
    pub result: StepResult,
    pub steps: SmallVec<[StepResult; 16]>,
    pub failures: Vec<Failure>,
}

pub struct Log {
    file: Mutex<BufWriter<File>>,
    uuid_seed: u128,
}

impl Log {
    /// A resumed run adds to the log, since the earlier attempts did happen.
    pub fn create(path: &Path, append: bool, uuid_seed: u128) -> Result<Self> {
        let file = File::options()
            .create(true)
            .write(true)
            .append(append)
            .truncate(!append)
            .open(path);
        let file = file.with_context(|| format!("--log: cannot write {}", path.display()))?;
        Ok(Self {
            file: BufWriter::with_capacity(64 << 10, file).into(),
            uuid_seed,
        })
    }

    pub(super) fn attempt(&self, attempt: &Attempt, error: Option<String>) -> io::Result<()> {
        let details = json!({
            "step": attempt.step,
            "attempt": attempt.number,
            "method": attempt.request.method.as_str(),
            "url": attempt.request.shown,
            "status": attempt.result.ok(),
            "error": error,
            "ms": attempt.took.as_micros() as f64 / 1000.0,
        });
        self.write(
            if attempt.is_probe { "probe" } else { "attempt" },
            attempt.record,
            details,
        )
    }

    pub(super) fn outcome(&self, record: &RecordReport) -> io::Result<()> {
        let error = record.failures.last().map(Failure::to_json);
        let details = json!({ "outcome": record.result, "steps": *record.steps, "error": error });
        self.write("outcome", &record.location, details)
    }

    fn write(&self, event: &str, record: &Location, details: Value) -> io::Result<()> {
        let mut line = json!({
            "time": humantime::format_rfc3339_millis(SystemTime::now()).to_string(),
            "event": event,
            "file": &*record.file,
            "line": record.line,
            "uuid": record.uuid(self.uuid_seed).to_string(),
        });
        if record.item > 0 {
            line["item"] = record.item.into();
        }
        if let (Value::Object(line), Value::Object(details)) = (&mut line, details) {
            line.extend(details);
        }
        // One call, so that the buffer is only ever emptied between lines.
        lock(&self.file).write_all(format!("{line}\n").as_bytes())
    }

    pub(super) fn flush(&self) -> io::Result<()> {
        lock(&self.file).flush()
    }
}
