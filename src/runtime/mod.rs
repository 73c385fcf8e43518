//! Runs a plan: the threads, the signals and the event loop around the pipeline.

mod context;
mod coordinator;
mod descriptors;
mod ending;
mod estimate;
mod hop;
mod mark_log;
mod quotas;
mod records;
mod scanners;
mod signals;
mod stored;
mod summary;
mod workers;
mod writers;

use std::fs::File;
use std::path::Path;
use std::time::Instant;

use anyhow::{Context as _, Result, ensure};

pub use self::ending::Exit;

use self::context::RunContext;
use self::coordinator::{Coordinator, LoopState};
use self::records::Records;
use self::scanners::Scanners;
use self::workers::Workers;
use self::writers::Stagings;
use crate::cache::{CacheFile, CacheThread, Store};
use crate::fetch::MemoryBudget;
use crate::host::Spending;
use crate::input::Framing;
use crate::output::{NextRun, Outputs, Progress, StoredSpending, written_so_far};
use crate::pipeline::{EarlierRuns, Pipeline};
use crate::plan::Plan;
use crate::pool::Pool;
use crate::report::{Log, Reporter, Tally};

/// Runs a plan to its end. An error is returned only from the setup, before any request has been
/// sent.
#[expect(clippy::disallowed_methods, reason = "it runs at start")]
pub fn run(mut plan: Plan) -> Result<Exit> {
    let began = Instant::now();
    let room = descriptors::reserve(plan.program.jobs());
    let mut records = Records::open(&plan)?;
    let header = records.header()?;
    // The columns are fixed at start, so the rows of a later pass over the input could not be read.
    ensure!(
        header.is_some()
            || plan.poll.is_none()
            || plan.null_input
            || !matches!(plan.input.framing, Framing::Table(_)),
        "--poll needs the table to have its header at start, and it is empty"
    );
    plan.adopt(header)?;
    let written = if plan.dry_run {
        written_so_far(&plan.run_files())?
    } else {
        None
    };
    let plan = leak(if plan.dry_run {
        plan.touching_no_file()
    } else {
        plan
    });
    let uuid_seed = random_seed()?;
    let fresh = Progress {
        uuid_seed,
        secrets: Some(plan.secrets_digest(uuid_seed)),
        format: Some(plan.format_name.clone()),
        counters: Tally::new(plan.program.steps.len()).to_counters(),
        ..Progress::default()
    };
    // A dry run of a job that is partly done starts where the real run would, with its counts at
    // zero. So it counts only what is left to do.
    let fresh = written.map_or(fresh, |written| Progress {
        counters: Vec::new(),
        ..written
    });
    let mut outputs = Outputs::open(plan.run_files(), fresh)?;
    let mut progress = outputs.progress().clone();
    check_same_job(&mut progress, plan)?;
    check_marks_are_kept(&progress, plan)?;
    records.skip_to(&progress, plan)?;
    let mut resumed_at = None;
    if (progress.records > 0 || progress.is_finished)
        && progress.within.is_empty()
        && plan.next_run() == NextRun::GoesOn
    {
        resumed_at = Some(progress.records);
    }
    progress.is_finished = false;
    let journal = outputs.journal();
    let mut earlier = match &journal {
        Some(journal) => {
            EarlierRuns::new(&progress, journal.sent_before(), journal.read(&progress)?)
        }
        None => EarlierRuns::new(&progress, None, Vec::new()),
    };
    if let Some((path, length)) = outputs.mark_log() {
        earlier.listings = mark_log::unfinished_listings(path, length, progress.records)?;
    }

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
        plan.program.steps.len(),
        plan.output.is_none(),
        log,
        plan.secrets,
    ));
    let _staging = Stagings::open(plan)?;
    move_side_files_aside(&outputs, plan, reporter)?;
    outputs.start()?;
    let cache = store
        .map(|store| CacheThread::start(CacheFile { store, reporter }, plan.program.jobs()))
        .transpose()?;
    if let Some(cache) = &cache {
        // The last run may have crashed after its last record, and before it stored the marks that
        // say how far `--since` has read.
        outputs.store_marks(|path, length| mark_log::store(path, length, cache))?;
    }
    let spending = stored_spending(&mut outputs, &progress, plan)?;
    if plan.is_incremental() && plan.limit.is_some() && !plan.dry_run {
        reporter.say("--limit moves no mark");
    }

    let (sender, inbox) = crossbeam_channel::unbounded();
    let context = leak(RunContext {
        plan,
        reporter,
        journal,
        spending,
        memory: MemoryBudget::default(),
        cache,
        pool: leak(Pool::default()),
        coordinator: sender,
    });
    signals::watch(context)?;

    let workers = leak(Workers::new(context, room));
    let input_size = if plan.poll.is_some() {
        None
    } else {
        records.size()
    };
    let mut coordinator = Coordinator {
        context,
        inbox,
        workers,
        writer: writers::start_writer(outputs, context)?,
        saver: writers::start_saver(context)?,
        input_size,
        scanners: Scanners::start(records, &progress, context)?,
        pipeline: Pipeline::new(plan, progress, earlier, context.pool),
        state: LoopState::default(),
    };
    let stop = coordinator.run();
    let exit = ending::conclude(
        context,
        &coordinator.pipeline,
        coordinator.workers,
        stop,
        resumed_at,
        stats,
        began.elapsed(),
    );
    if let Some(cache) = &context.cache {
        cache.call(|file| file.store.close());
    }
    // The process is about to end; freeing every kept answer first would only take time.
    std::mem::forget(coordinator);
    Ok(exit)
}

/// Renames an earlier run's side files (outputs other than the main one), so that they are not
/// overwritten, if no later run could write their records again: the failed file of a job whose
/// requests may not be repeated, and all those of a job that asks only for what is new.
fn move_side_files_aside(outputs: &Outputs, plan: &Plan, reporter: &Reporter) -> Result<()> {
    let has_side_effects = plan.program.has_side_effects;
    for output in 1..=plan.side_outputs.len() {
        if (plan.is_incremental() || has_side_effects && Some(output) == plan.failed_output)
            && let Some((old, new)) = outputs.move_aside(output)?
        {
            let (old, new) = (old.display(), new.display());
            reporter.say(&format!(
                "{old} lists records of an earlier run, and has been moved to {new}"
            ));
        }
    }
    Ok(())
}

/// Under `--resume`, if some step has `--cost`: what the job has spent, and where that is kept.
fn stored_spending(
    outputs: &mut Outputs,
    progress: &Progress,
    plan: &Plan,
) -> Result<Option<StoredSpending>> {
    let has_cost = plan.program.endpoints().any(|step| step.policy.has_cost);
    let (true, Some(mut stored)) = (has_cost, outputs.take_spending()) else {
        return Ok(None);
    };
    // An older checkpoint has only the cost that its counters hold for the summary.
    let earlier = stored.earlier.get_or_insert_with(|| {
        let mut tally = Tally::new(plan.program.steps.len());
        tally.restore(&progress.counters);
        Spending {
            spent: tally.run.cost.unwrap_or(0.0),
            ..Spending::default()
        }
    });
    // A job that has finished starts a new budget when there is more to do. A job that polls never finishes.
    if stored.is_finished && plan.poll.is_none() {
        earlier.spent = 0.0;
    }
    let earlier = earlier.clone();
    // The first checkpoint that this run stores no longer says that the job had finished, so a
    // budget that starts afresh is stored before then.
    stored.store(|| earlier)?;
    Ok(Some(stored))
}

/// Refuses to resume if `--from` has changed, or a secret that is not a credential. The
/// hash of the command that the checkpoint holds covers neither. An older checkpoint that lacks
/// these values is given those of this run.
fn check_same_job(progress: &mut Progress, plan: &Plan) -> Result<()> {
    let secrets = plan.secrets_digest(progress.uuid_seed);
    for (stored, own, change) in [
        (
            &mut progress.secrets,
            &secrets,
            "a secret has changed that is not a credential, so the job may ask for other data",
        ),
        (
            &mut progress.format,
            &plan.format_name,
            "--from has changed, so the records may be others",
        ),
    ] {
        ensure!(
            stored.get_or_insert_with(|| own.clone()) == own,
            "--resume: {change}; to start over, delete {}",
            plan.checkpoint_path().display()
        );
    }
    Ok(())
}

/// Refuses to add to an output if the cache file, which says what that output holds, is gone.
#[expect(clippy::disallowed_methods, reason = "it runs at start")]
fn check_marks_are_kept(progress: &Progress, plan: &Plan) -> Result<()> {
    let has_content = |path: &Path| path.metadata().is_ok_and(|file| file.len() > 0);
    if progress.round_start > 0
        && let (Some(cache), Some(output)) = (&plan.cache, &plan.output)
    {
        ensure!(
            has_content(&cache.path) || !has_content(output),
            "the cache file {} is missing, so every item would be added to {} again; bring the cache file back, or move the output away",
            cache.path.display(),
            output.display()
        );
    }
    Ok(())
}

/// Leaks a value, so that threads which are never joined can use it until the process ends.
fn leak<T>(value: T) -> &'static T {
    Box::leak(Box::new(value))
}

fn random_seed() -> Result<u128> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).context("cannot get random bytes")?;
    Ok(u128::from_le_bytes(bytes))
}
