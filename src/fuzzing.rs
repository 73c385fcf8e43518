//! What the fuzzers in `fuzz/` call.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::time::Instant;

use clap::FromArgMatches;
use url::Url;

pub use crate::capsule::{Capsule, Location, Nulled, Outline, Place, Shape, json};
pub use crate::client::{Challenge, Piece, parse_challenges};
pub use crate::expr::xpath;
pub use crate::expr::{
    Draft, Expr, LateValues, Path, Position, Rendering, Scope, Secrecy, Side, UrlLayout, Value,
    Values, json_positions, split_outside_placeholders,
};
pub use crate::host::RateLimitHeaders;
pub use crate::input::{
    Columns, Decoder, FrameKind, Framing, Header, Input, InputSettings, OtherArrays, Quoting,
    RowDecoder, TableOptions,
};
pub use crate::output::{Column, TableEncoder, TableStart};
pub use crate::request::{RequestOptions, Upload};
pub use crate::response::{next_link, rows};
pub use crate::secret::{Secrets, Vault};
pub use crate::settings::{parse as parse_command_line, parse_job_file, run_options};
pub use crate::since::{Listing, LogLine, SinceValue};

use crate::client::{Body, Hop, HopResponse};
use crate::failure::Failure;
use crate::fetch::{Attempt, HopContext, HopObserver, MemoryBudget};
use crate::host::Next;
use crate::input::Chunk;
use crate::output::Progress;
use crate::pipeline::{Command, EarlierRuns, Event, Pipeline, Pressure, Scanner};
use crate::plan::Plan;
use crate::pool::Pool;
use crate::resolve::{Completion, Job};
use crate::response::{Answer, Response};
use crate::settings::{self, Cli};

/// Gives the status and the JSON body of the response to a URL.
pub type Service<'a> = &'a dyn Fn(&Url) -> (u16, &'static str);

/// Runs a command's pipeline with no thread, socket or output file.
pub struct Runner {
    plan: Plan,
    pool: Pool,
    memory: MemoryBudget,
}

impl Runner {
    pub fn new(args: &[&str]) -> anyhow::Result<Self> {
        let args = Vec::from_iter(args.iter().map(OsString::from));
        let matches = settings::parse(&args)?;
        Ok(Self {
            plan: settings::compile(Cli::from_arg_matches(&matches)?, &matches, &args)?,
            pool: Pool::default(),
            memory: MemoryBudget::default(),
        })
    }

    /// All that the run writes to its outputs. This panics if the run would wait for ever.
    pub fn run(&'static self, chunk: &Chunk, service: Service) -> Vec<u8> {
        let (progress, now) = (Progress::default(), Instant::now());
        let scanned = Scanner::new(&self.plan, &progress, &self.pool).scan(chunk, 0, now);
        let earlier = EarlierRuns::new(&progress, None, Vec::new());
        let mut pipeline = Pipeline::new(&self.plan, progress, earlier, &self.pool);
        let mut events = VecDeque::from([
            Event::Scanned(0, Ok(Some(scanned))),
            Event::Scanned(1, Ok(None)),
        ]);
        let mut written = Vec::new();
        while let Some(event) = events.pop_front() {
            pipeline.handle(event, now);
            for command in pipeline.tick(Pressure::default(), true, now) {
                match command {
                    Command::Fetch(_, job) => events.push_back(self.fetch(job, service)),
                    Command::Write(batch) => {
                        written.extend(batch.parts.iter().flatten());
                        events.push_back(Event::Written);
                    }
                    Command::Stop(..) => return written,
                    _ => {}
                }
            }
        }
        assert!(pipeline.is_done(), "the window waits for nothing");
        written
    }

    fn fetch(&'static self, mut job: Box<Job>, service: Service) -> Event {
        job.seal();
        let question = job.first().requester.question;
        let send = &mut |hop: &Hop| {
            let (status, body) = service(hop.url);
            Ok(HopResponse {
                status,
                headers: Default::default(),
                body: Body::Bytes(body.into()),
                exchanges: 1,
            })
        };
        let mut context = HopContext {
            send,
            observer: &Unobserved,
            memory: &self.memory,
            wants_probe: false,
        };
        let mut end = loop {
            let (result, end) = job.run(&mut context);
            match result.next {
                Next::Done => break end.expect("a job that is done has an end"),
                Next::Follow(_, next) => job = next,
                Next::Retry(job) | Next::Final(job) | Next::Denied(job) => break job.give_up(None),
            }
        };
        Event::Completed(Completion::of(question, &mut end))
    }
}

struct Unobserved;

impl HopObserver for Unobserved {
    fn may_send(&self, _: &Url) -> bool {
        true
    }

    fn attempted(&self, _: &Attempt) {}

    fn failure_of(&self, _: &Answer) -> Option<Failure> {
        None
    }

    fn answered(&self, _: &Response, _: bool) {}
}
