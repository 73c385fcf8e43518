//! Runs a plan: the window, the order of records, the failure policy and the way a run ends.
//!
//! ```text
//! scanners ──chunks──► coordinator ──parcels──► writer
//!                        ├──► workers, cache reader (lookup)
//!                        └──► saver
//! ```

mod changes;
mod committer;
mod coordinator;
mod descriptors;
mod ending;
mod flow;
mod intake;
mod records;
mod saver;
mod scanner;
mod shortcut;
mod signals;
mod window;
mod writer;

use std::fs::File;
use std::time::Instant;

use anyhow::{Context as _, Result};

pub use self::ending::Exit;

use self::committer::Committer;
use self::coordinator::Coordinator;
use self::flow::Flow;
use self::intake::{Intake, Scanned};
use self::records::Records;
use self::shortcut::Tipster;
use self::writer::{WriteBatch, Writer};
use crate::cache::{CacheFile, Store};
use crate::failure::Failure;
use crate::output::{Outputs, Progress, WriteError};
use crate::report::{Log, Reporter, Tally};
use crate::resolve::{self, Lookups, Notice};
use crate::settings::Plan;

/// All that the coordinator ever waits for.
enum Message {
    Scanned(Scanned),
    Lookup(Notice),
    Saved {
        slot: u64,
        result: Result<(), Failure>,
    },
    Written(WriteBatch, Result<(), WriteError>),
    Signal(i32),
    StdoutClosed,
}

/// An error means that nothing was sent.
pub fn run(plan: &'static Plan) -> Result<Exit> {
    let began = Instant::now();
    descriptors::reserve(plan.jobs());
    let mut tally = Tally::new(plan.steps.len());
    let fresh = Progress {
        uuid_seed: random_seed()?,
        counters: tally.to_counters(),
        ..Progress::default()
    };
    let mut records = Records::open(plan)?;
    let mut outputs = Outputs::open(plan.targets(), fresh)?;
    let progress = outputs.progress().clone();
    records.skip_to(&progress, plan)?;
    tally.restore(&progress.counters);

    let store = plan
        .cache
        .as_ref()
        .map(|cache| Store::open(&cache.path, cache.size))
        .transpose()
        .context("--cache")?;
    let log = plan
        .log
        .as_ref()
        .map(|path| Log::create(path, plan.resume, progress.uuid_seed))
        .transpose()?;
    let stats = plan.stats.as_ref().map(|path| {
        File::create(path).with_context(|| format!("--stats: cannot write {}", path.display()))
    });
    let stats = stats.transpose()?;
    let reporter = leak(Reporter::new(
        plan.verbosity,
        plan.steps.len(),
        plan.output.is_none(),
        log,
        plan.secrets,
    ));
    let cache = store.zip(plan.cache.as_ref()).map(|(store, settings)| {
        leak(CacheFile {
            store,
            freshness: settings.freshness,
            reporter,
            secrets: plan.secrets,
        })
    });
    let _staging = saver::Stagings::open(plan)?;
    outputs.start()?;

    let (outbox, inbox) = crossbeam_channel::unbounded();
    signals::watch(plan, &outbox)?;
    let notices = outbox.clone();
    let context = leak(resolve::Context {
        uuid_seed: progress.uuid_seed,
        reporter,
        secrets: plan.secrets,
        cache,
        journal: outputs.journal(),
        notify: Box::new(move |notice| drop(notices.send(Message::Lookup(notice)))),
    });
    let lookups = Lookups::new(
        plan.endpoints().collect(),
        context,
        plan.cache_memory,
        plan.dry_run,
    )?;

    let committer = Committer::new(
        plan,
        reporter,
        Writer::start(outputs, 1 + plan.side_outputs.len(), cache, &outbox)?,
        tally,
        progress.clone(),
    );
    let mut tipster = Tipster::for_plan(plan);
    let saver = saver::start(plan, &outbox)?;
    let intake = Intake::start(records, plan, context, &mut tipster, &outbox)?;
    let flow = Flow::new(plan, context, lookups, saver, tipster);

    let mut coordinator = Coordinator::new(plan, reporter, inbox, intake, flow, committer);
    let ending = coordinator.run();
    let exit = ending::conclude(&coordinator, ending, stats, began.elapsed());
    cache.iter().for_each(|cache| cache.store.close());
    // The process is about to end; freeing every kept answer first would only take time.
    std::mem::forget(coordinator);
    Ok(exit)
}

/// Threads that are never joined may use it until the process ends.
fn leak<T>(value: T) -> &'static T {
    Box::leak(Box::new(value))
}

fn random_seed() -> Result<u128> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).context("cannot get random bytes")?;
    Ok(u128::from_le_bytes(bytes))
}
