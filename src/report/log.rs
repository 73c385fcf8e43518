//! `--log`: a JSON line for each attempt, each answer from the cache file, and each outcome.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::Serialize;

use super::tally::StepResult;
use crate::capsule::{Location, json};
use crate::coroutine::{Mutex, run_blocking_if};
use crate::failure::Failure;
use crate::fetch::Attempt;

const BEFORE_TIME: &str = "{\"time\":\"";
const NO_TIME: &str = "0000-00-00T00:00:00.000Z";

pub struct Log {
    file: Mutex<BufWriter<File>>,
    uuid_seed: u128,
}

impl Log {
    /// Opens the log. A resumed run passes `append`, since the attempts of the earlier run did
    /// happen.
    #[expect(clippy::disallowed_methods, reason = "it runs at start")]
    pub fn create(path: &Path, append: bool, uuid_seed: u128) -> Result<Self> {
        let file = File::options()
            .create(true)
            .write(true)
            .append(append)
            .truncate(!append)
            .open(path);
        let file = file.with_context(|| format!("--log: cannot write {}", path.display()))?;
        Ok(Self {
            file: Mutex::new(BufWriter::with_capacity(64 << 10, file)),
            uuid_seed,
        })
    }

    pub(super) fn attempt(
        &self,
        step: usize,
        record: &Location,
        attempt: &Attempt,
        error: Option<String>,
    ) -> io::Result<()> {
        #[derive(Serialize)]
        struct Details<'a> {
            step: usize,
            attempt: u32,
            method: &'a str,
            url: &'a str,
            status: Option<u16>,
            error: Option<String>,
            ms: f64,
        }
        let details = Details {
            step: step + 1,
            attempt: attempt.number,
            method: attempt.request.method.as_str(),
            url: &attempt.request.shown,
            status: attempt.result.ok(),
            error,
            ms: attempt.took.as_micros() as f64 / 1000.0,
        };
        let event = if attempt.is_probe { "probe" } else { "attempt" };
        self.write_event(event, record, &details)
    }

    pub(super) fn cached(
        &self,
        step: usize,
        record: &Location,
        url: Option<&str>,
        age: Duration,
    ) -> io::Result<()> {
        let details =
            serde_json::json!({"step": step + 1, "url": url, "age_seconds": age.as_secs()});
        self.write_event("cached", record, &details)
    }

    /// Writes one line. `details` must be an object with at least one member.
    fn write_event(
        &self,
        event: &str,
        record: &Location,
        details: &impl Serialize,
    ) -> io::Result<()> {
        let mut line = Vec::with_capacity(512);
        begin_line(event, record, self.uuid_seed, &mut line);
        let brace = line.len();
        serde_json::to_writer(&mut line, details)?;
        // A comma replaces the opening brace of `details`, so that its members continue the line's
        // object.
        line[brace] = b',';
        line.push(b'\n');
        self.write(&mut line)
    }

    /// Fills in the time of each line, and writes the lines. Every line must have been started by
    /// `begin_line`, which leaves room for the time.
    pub(super) fn write(&self, lines: &mut [u8]) -> io::Result<()> {
        let time = format!("{:.3}", jiff::Timestamp::now());
        let mut start = 0;
        while let Some(length) = memchr::memchr(b'\n', &lines[start..]) {
            let room = &mut lines[start + BEFORE_TIME.len()..][..NO_TIME.len()];
            for (target, byte) in room.iter_mut().zip(time.bytes()) {
                *target = byte;
            }
            start += length + 1;
        }
        let file = &mut *self.file.lock();
        let fills_buffer = file.buffer().len() + lines.len() >= file.capacity();
        // The lines are written in one call, so that the buffer is never flushed in the middle of a
        // line.
        run_blocking_if(fills_buffer, || file.write_all(lines))
    }

    pub(super) fn flush(&self) -> io::Result<()> {
        self.file.lock().flush()
    }
}

/// Writes the members that every line starts with. The time is a placeholder that [`Log::write`]
/// fills in, since the threads that make most lines never read the clock.
fn begin_line(event: &str, record: &Location, uuid_seed: u128, out: &mut Vec<u8>) {
    for part in [
        BEFORE_TIME,
        NO_TIME,
        "\",\"event\":\"",
        event,
        "\",\"file\":\"",
    ] {
        out.extend_from_slice(part.as_bytes());
    }
    json::escape_into(record.file.as_bytes(), out);
    out.extend_from_slice(b"\",\"line\":");
    push_json(&record.line, out);
    out.extend_from_slice(b",\"uuid\":\"");
    out.extend_from_slice(
        record
            .uuid(uuid_seed)
            .hyphenated()
            .encode_lower(&mut uuid::Uuid::encode_buffer())
            .as_bytes(),
    );
    out.push(b'"');
    if record.item > 0 {
        out.extend_from_slice(b",\"item\":");
        push_json(&record.item, out);
    }
}

/// Adds the line that says what became of a record.
pub fn outcome_line(
    record: &Location,
    result: StepResult,
    steps: &[StepResult],
    failure: Option<&Failure>,
    uuid_seed: u128,
    out: &mut Vec<u8>,
) {
    begin_line("outcome", record, uuid_seed, out);
    out.extend_from_slice(b",\"outcome\":");
    push_json(&result, out);
    out.extend_from_slice(b",\"steps\":");
    push_json(&steps, out);
    out.extend_from_slice(b",\"error\":");
    push_json(&failure.map(Failure::to_json), out);
    out.extend_from_slice(b"}\n");
}

fn push_json(value: &impl Serialize, out: &mut Vec<u8>) {
    serde_json::to_writer(out, value).expect("memory takes any plain value");
}
