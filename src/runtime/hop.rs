//! What a worker does with one hop, which is one HTTP request of a job: sends it, counts its cost,
//! and passes its answers to the coordinator.

use std::sync::Mutex;

use url::Url;

use super::context::RunContext;
use super::{quotas, stored};
use crate::capsule::{Location, json};
use crate::client::Session;
use crate::coroutine::run_blocking_if;
use crate::failure::{Failure, Kind};
use crate::fetch::{Attempt, Fetched, HopContext, HopObserver, JobEnd, StaleAnswer};
use crate::host::{AttemptResult, Cost, Denial, Next, Rate};
use crate::pipeline::Event;
use crate::request::origin_of;
use crate::resolve::{Completion, Job, Question, Receipt, Requester};
use crate::response::{Answer, Response};
use crate::threads::lock;

/// All that one hop may use.
pub struct HopRunner<'a> {
    pub context: &'static RunContext,
    /// The step's rate limits whose counts are kept in the cache file.
    pub stored_rates: &'a [Rate],
    /// Takes one more request from what the run may spend, and says whether there was one. A hop
    /// needs this if it sends several requests, since only the first was taken when the hop was
    /// admitted.
    pub take_another: &'a (dyn Fn() -> bool + Sync),
}

struct Observer<'a> {
    runner: &'a HopRunner<'a>,
    question: &'static Question,
    record: Location,
    usage: Mutex<Usage>,
}

#[derive(Default)]
struct Usage {
    has_sent: bool,
    cost: Cost,
    denial: Option<Denial>,
}

impl HopRunner<'_> {
    pub fn run(
        &self,
        mut job: Box<Job>,
        session: &mut Session,
        wants_probe: bool,
    ) -> AttemptResult<Box<Job>> {
        let context = self.context;
        let Requester {
            question, record, ..
        } = &job.first().requester;
        let observer = Observer {
            runner: self,
            question,
            record: record.clone(),
            usage: Mutex::default(),
        };
        let question = observer.question;
        if let Err(failure) = self.prepare(&mut job) {
            deliver(context, question, job.fail(failure));
            return AttemptResult::default();
        }
        let was_redirected = job.result_link().is_some();
        let (mut result, end) = job.run(&mut HopContext {
            send: &mut |hop| session.send(hop),
            observer: &observer,
            memory: &context.memory,
            wants_probe,
        });
        if let Next::Follow(_, job) = &mut result.next
            && !was_redirected
        {
            context.journal(Receipt::of_redirect(job).iter());
        }
        if let Some(warning) = question.endpoint.client.take_warning() {
            context.reporter.warn_once("refresh token", || warning);
        }
        if let Some(end) = end {
            deliver(context, question, end);
        }
        let Usage { cost, denial, .. } = std::mem::take(&mut *lock(&observer.usage));
        AttemptResult {
            cost,
            denial,
            ..result
        }
    }

    /// Does what a job needs before it is sent: reads the stale answer that it revalidates, goes to
    /// an earlier run's redirect, and notes for `--resume` that its side effect may have been sent.
    fn prepare(&self, job: &mut Job) -> Result<(), Failure> {
        let question = job.first().requester.question;
        if let (StaleAnswer::InCacheFile, Some(cache)) = (&job.earlier, &self.context.cache) {
            let values = job.first().values.clone();
            job.earlier =
                match cache.call(move |file| stored::usable_answer(file, question, &values)) {
                    Some(answer) => StaleAnswer::Known(answer.into()),
                    None => StaleAnswer::None,
                };
        }
        let side_effect = job.first().requester.side_effect.as_ref();
        if let Some(link) = side_effect.and_then(|id| id.redirect.as_ref()?.link.clone())
            && job.result_link().is_none()
        {
            job.start_at(&link)?;
        }
        if question.has_side_effects()
            && let Some(journal) = &self.context.journal
        {
            job.seal();
            let last = job
                .requests
                .iter()
                .map(|request| request.requester.record.number)
                .fold(0, u64::max);
            journal.note(last).map_err(|error| {
                Failure::new(
                    Kind::of_write(&error),
                    format!("not sent, since the checkpoint cannot be written: {error}"),
                )
            })?;
        }
        Ok(())
    }
}

/// Reads the answers of a job, stores what must be stored, and then gives them to the coordinator.
pub fn deliver(
    context: &'static RunContext,
    question: &'static Question,
    mut end: JobEnd<Requester>,
) {
    for job in end.again.drain(..) {
        context.notify(Event::Requeued(job.into()));
    }
    let is_large = end
        .results
        .iter()
        .any(|(_, fetched)| matches!(fetched, Fetched::Answer(answer) if answer.is_large()));
    let (completion, entries) = run_blocking_if(is_large, || {
        let mut completion = Completion::of(question, &mut end);
        let answers = completion.to_store.drain(..);
        let entries = answers.filter_map(|(values, answer)| {
            stored::to_stored(context.reporter, question, &values, &answer)
        });
        let entries = Vec::from_iter(entries);
        (completion, entries)
    });
    context.journal(completion.receipts());
    let notify = move || context.notify(Event::Completed(completion));
    match &context.cache {
        // Small answers are gathered and stored together. A large answer is stored at once, since
        // it would hold too much memory while it waited.
        Some(cache) if is_large && !entries.is_empty() => {
            cache.call(move |file| file.or_warn(|store| store.put(&entries)));
            notify();
        }
        Some(cache) if !entries.is_empty() => cache.store_and_deliver(entries, notify),
        _ => notify(),
    }
}

impl HopObserver for Observer<'_> {
    fn may_send(&self, url: &Url) -> bool {
        let HopRunner {
            context,
            stored_rates,
            take_another,
        } = self.runner;
        let has_sent = std::mem::replace(&mut lock(&self.usage).has_sent, true);
        if has_sent && !take_another() {
            return false;
        }
        if stored_rates.is_empty() {
            return true;
        }
        let denial = quotas::spend(context, self.question, stored_rates, &origin_of(url)).err();
        let usage = &mut *lock(&self.usage);
        usage.denial = denial;
        usage.denial.is_none()
    }

    fn attempted(&self, attempt: &Attempt) {
        if attempt.has_timed_out {
            lock(&self.usage).cost.timeouts += 1;
        }
        self.runner
            .context
            .reporter
            .attempt(self.question.step(), &self.record, attempt);
    }

    fn failure_of(&self, answer: &Answer) -> Option<Failure> {
        self.question.read(answer).err()
    }

    fn answered(&self, page: &Response, is_answer: bool) {
        let Some(source) = &self.question.cost else {
            return;
        };
        let found = source
            .read(&self.question.endpoint.rules.content(page))
            .ok()
            .flatten();
        let told = found.and_then(|json| json::text_of(&json)?.trim().parse::<f64>().ok());
        match told.filter(|told| told.is_finite() && *told >= 0.0) {
            Some(told) => {
                let cost = &mut lock(&self.usage).cost;
                cost.sum += told;
                cost.told += 1;
            }
            None if is_answer => {
                lock(&self.usage).cost.untold += 1;
                self.runner.context.reporter.warn_once("cost", || {
                    format!("--cost {} is no number in some answers, which are counted at the mean of the others", source.written)
                });
            }
            None => {}
        }
    }
}
