//! Everything that enrich says about a run: messages, progress, the log and the figures.

mod headers;
mod latency;
mod log;
mod problems;
mod progress;
mod tally;

use std::collections::{HashMap, HashSet};
use std::io::{IsTerminal, Write};
use std::sync::Mutex;
use std::sync::atomic::{
    AtomicBool, AtomicU64,
    Ordering::{Acquire, Relaxed, Release},
};
use std::time::Duration;

pub use self::log::{Log, outcome_line};
pub use self::problems::{ProblemCount, Problems};
pub use self::progress::RunStatus;
pub use self::tally::{Counts, StepResult, Tally};

use self::latency::Latencies;
use self::progress::ProgressLine;

use crate::capsule::Location;
use crate::coroutine::run_blocking;
use crate::duration::show_roughly;
use crate::failure::{Failure, Kind};
use crate::fetch::Attempt;
use crate::host::rounded;
use crate::secret::Secrets;
use crate::threads::lock;

/// After this many failures of a kind, only the 100th, the 1,000th and so on are shown.
const SHOWN_OF_A_KIND: u64 = 10;

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Verbosity {
    Quiet,
    Normal,
    Verbose,
    Headers,
}

pub struct Reporter {
    verbosity: Verbosity,
    is_watched: bool,
    secrets: &'static Secrets,
    progress: Option<ProgressLine>,
    log: Option<Log>,
    /// The counts of requests, by the index of the step.
    traffic: Vec<Traffic>,
    failures: Mutex<HashMap<(Kind, Option<u16>), u64>>,
    warned: Mutex<HashSet<String>>,
}

#[derive(Default)]
struct Traffic {
    /// Whether anything has been counted since the counts were last moved into the tally.
    has_news: AtomicBool,
    requests: AtomicU64,
    retries: AtomicU64,
    probes: AtomicU64,
    cost: Mutex<Option<f64>>,
    latencies: Latencies,
}

/// Prints a message on stderr. It takes one write, so that lines from several threads do not mix.
/// An error is ignored, since a closed stderr is no reason to stop the run.
#[expect(
    clippy::disallowed_methods,
    reason = "a coroutine calls it inside `run_blocking`"
)]
pub fn print(message: &str) {
    // Control characters are replaced, so that text from a record or a server cannot send commands
    // to the terminal.
    let message = message.replace(
        |character: char| character.is_control() && character != '\n',
        "\u{fffd}",
    );
    std::io::stderr()
        .write_all(format!("enrich: {message}\n").as_bytes())
        .ok();
}

impl Reporter {
    #[expect(clippy::disallowed_methods, reason = "it runs at start")]
    pub fn new(
        verbosity: Verbosity,
        steps: usize,
        records_on_stdout: bool,
        log: Option<Log>,
        secrets: &'static Secrets,
    ) -> Self {
        let shows_progress = verbosity != Verbosity::Quiet
            && std::io::stderr().is_terminal()
            && !(records_on_stdout && std::io::stdout().is_terminal());
        Self {
            verbosity,
            is_watched: verbosity >= Verbosity::Verbose || std::io::stderr().is_terminal(),
            secrets,
            progress: shows_progress.then(ProgressLine::new),
            log,
            traffic: (0..steps).map(|_| Traffic::default()).collect(),
            failures: Mutex::default(),
            warned: Mutex::default(),
        }
    }

    /// Prints the message, even under `--quiet`.
    pub fn fatal(&self, message: &str) {
        // A write to stderr blocks while nobody reads it, so a coroutine hands the write to a plain
        // thread.
        run_blocking(|| match &self.progress {
            Some(progress) => progress.above(|| print(message)),
            None => print(message),
        });
    }

    pub fn say(&self, message: &str) {
        if self.verbosity != Verbosity::Quiet {
            self.fatal(message);
        }
    }

    /// Whether someone wants to hear of a run that goes well: stderr is a terminal, or `-v` is given.
    /// Otherwise such a run prints nothing, since cron would mail every line.
    pub fn is_watched(&self) -> bool {
        self.is_watched
    }

    pub fn warn_once(&self, topic: &str, message: impl FnOnce() -> String) {
        let is_first = lock(&self.warned).insert(topic.to_owned());
        if is_first {
            self.say(&message());
        }
    }

    pub fn attempt(&self, step: usize, record: &Location, attempt: &Attempt) {
        let traffic = &self.traffic[step];
        traffic
            .requests
            .fetch_add(attempt.exchanges.into(), Relaxed);
        if attempt.number > 1 {
            traffic.retries.fetch_add(1, Relaxed);
        }
        if attempt.is_probe {
            traffic.probes.fetch_add(1, Relaxed);
        }
        traffic.has_news.store(true, Release);
        traffic.latencies.add(attempt.took);
        let error = attempt.result.err().map(|cause| self.secrets.scrub(cause));
        if self.verbosity >= Verbosity::Verbose {
            let result = attempt.result.map_or_else(
                |_| error.clone().unwrap_or_default(),
                |status| status.to_string(),
            );
            let request = attempt.request.describe();
            let took = attempt.took.as_millis();
            let which = if attempt.is_probe {
                "probe".into()
            } else {
                format!("attempt {}", attempt.number)
            };
            let mut message = format!("{record}: {request}: {result} ({took} ms, {which})");
            if self.verbosity == Verbosity::Headers {
                message += &headers::lines(attempt, self.secrets);
            }
            self.say(&message);
        }
        if let Some(log) = &self.log {
            self.check_log(log.attempt(step, record, attempt, error));
        }
    }

    /// Tells of an answer that came from the cache file. `url` is `None` if the answer is that a
    /// batch had no result for the value.
    pub fn cached(&self, step: usize, record: &Location, url: Option<&str>, age: Duration) {
        if self.verbosity >= Verbosity::Verbose {
            let url = url.unwrap_or("no result");
            let age = show_roughly(age);
            self.say(&format!("{record}: {url}: from the cache file, {age} old"));
        }
        if let Some(log) = &self.log {
            self.check_log(log.cached(step, record, url, age));
        }
    }

    pub fn add_cost(&self, step: usize, cost: f64) {
        *lock(&self.traffic[step].cost).get_or_insert(0.0) += cost;
        self.traffic[step].has_news.store(true, Release);
    }

    /// Writes `lines`, which [`outcome_line`] made, to the log if there is one.
    pub fn log_outcomes(&self, lines: &mut [u8]) {
        if let Some(log) = &self.log {
            self.check_log(log.write(lines));
        }
    }

    pub fn failure(&self, record: &Location, failure: &Failure) {
        let count = *lock(&self.failures)
            .entry((failure.kind, failure.status))
            .and_modify(|count| *count += 1)
            .or_insert(1);
        let note = match (count, failure.hint) {
            (1, Some(hint)) => format!(" (hint: {hint})"),
            _ if count < SHOWN_OF_A_KIND || self.verbosity >= Verbosity::Verbose => String::new(),
            (SHOWN_OF_A_KIND, _) => {
                " (further failures of this kind are thinned out; -v or --log shows all)".into()
            }
            _ if count == 10_u64.pow(count.ilog10()) => format!(" ({count} of this kind so far)"),
            _ => return,
        };
        self.say(&format!("{record}: {failure}{note}"));
    }

    pub fn flush_log(&self) {
        if let Some(log) = &self.log {
            self.check_log(log.flush());
        }
    }

    fn check_log(&self, written: std::io::Result<()>) {
        if let Err(error) = written {
            self.warn_once("log", || format!("cannot write the log: {error}"));
        }
    }

    pub fn shows_progress(&self) -> bool {
        self.progress.is_some()
    }

    pub fn show(&self, status: &RunStatus) {
        if let Some(progress) = &self.progress {
            progress.show(status);
        }
    }

    pub fn end_progress(&self) {
        if let Some(progress) = &self.progress {
            progress.clear();
        }
    }

    /// Moves the requests counted since the last call into the tally.
    pub fn count_traffic(&self, tally: &mut Tally) {
        for (step, traffic) in self.traffic.iter().enumerate() {
            if !traffic.has_news.load(Relaxed) || !traffic.has_news.swap(false, Acquire) {
                continue;
            }
            let [requests, retries, probes] =
                [&traffic.requests, &traffic.retries, &traffic.probes]
                    .map(|count| count.swap(0, Relaxed));
            let cost = lock(&traffic.cost).take();
            for counts in [&mut tally.run, &mut tally.steps[step]] {
                if let Some(cost) = cost {
                    counts.cost = Some(cost + counts.cost.unwrap_or(0.0));
                }
                counts.requests += requests;
                counts.retries += retries;
                counts.probes += probes;
            }
        }
    }

    /// The object that `--stats` writes. `kinds` names each step's type.
    pub fn stats(
        &self,
        tally: &Tally,
        kinds: impl Iterator<Item = &'static str>,
        took: Duration,
    ) -> serde_json::Value {
        let figures = |counts: &Counts, traffic: &[Traffic]| {
            let mut figures = serde_json::json!(counts);
            if let Some(cost) = counts.cost.map(rounded) {
                figures["cost"] = if cost.fract() == 0.0 {
                    (cost as u64).into()
                } else {
                    cost.into()
                };
            }
            figures["seconds"] = (took.as_millis() as f64 / 1000.0).into();
            figures["latency_ms"] =
                latency::percentiles(traffic.iter().map(|traffic| &traffic.latencies));
            figures
        };
        let steps = kinds.enumerate().map(|(step, kind)| {
            let mut figures = figures(&tally.steps[step], &self.traffic[step..=step]);
            figures["type"] = kind.into();
            figures
        });
        let mut stats = figures(&tally.run, &self.traffic);
        stats["steps"] = steps.collect();
        stats
    }
}
