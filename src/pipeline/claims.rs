//! Decides which records may send a request that `--once` allows only once for each key.
//!
//! A record first holds the lock of its key, so equal keys of one run come here one at a time. With a
//! cache file it then claims the key there, which keeps other processes from sending it. A step holds
//! no more claims than it can have in flight, so that a crash leaves few keys of which nobody knows whether
//! they were sent.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::message::Command;
use super::window::Window;
use crate::cache::{ClaimResult, ClaimTransaction, FileKey};
use crate::operation::{OnceKey, Step};
use crate::plan::Plan;

/// How many keys one transaction of the cache file looks up, unless the step has room for more
/// claims. Most may be done (their request carried out) already, as when a log is read again.
const MOST_AT_ONCE: usize = 256;
/// How many keys that are done stay in memory, if the cache file has them too.
const MOST_IN_MEMORY: usize = 1 << 18;
/// Another process cannot wake this one, so a key that it holds is asked for again after this long.
const ASK_AGAIN: Duration = Duration::from_millis(20);
pub const LONGEST_WAIT: Duration = Duration::from_secs(600);

pub struct Claims {
    plan: &'static Plan,
    /// The state of each step that has asked for a key, by the step's index.
    steps: BTreeMap<usize, StepClaims>,
}

struct StepClaims {
    lifetime: Option<Duration>,
    /// The keys that are known to be done, each with the time at which it expires.
    done: HashMap<FileKey, Option<Instant>>,
    /// The size at which the expired keys are next removed from `done`.
    sweep_at: usize,
    /// The key of each record that waits for the cache file, by the record's position among those in
    /// progress.
    waiting: BTreeMap<u64, FileKey>,
    /// The positions of the records in the transaction that is under way.
    asked: Vec<u64>,
    ended: Vec<(FileKey, bool)>,
    /// How many claims the step's records hold, and how many they may.
    held: usize,
    most_held: usize,
    /// If the first record waits for another run: since when, and when it asks again.
    held_elsewhere: Option<(Instant, Instant)>,
}

impl Claims {
    pub fn new(plan: &'static Plan) -> Self {
        Self {
            plan,
            steps: BTreeMap::new(),
        }
    }

    fn of(&mut self, step: &Step, once: &OnceKey) -> &mut StepClaims {
        let endpoint = &step.question().endpoint;
        let batch = endpoint
            .batching
            .as_ref()
            .map_or(1, |batching| batching.size);
        self.steps.entry(step.index).or_insert_with(|| StepClaims {
            lifetime: once.lifetime,
            done: HashMap::default(),
            sweep_at: 0,
            waiting: BTreeMap::new(),
            asked: Vec::new(),
            ended: Vec::new(),
            held: 0,
            most_held: endpoint.policy.jobs.saturating_mul(batch),
            held_elsewhere: None,
        })
    }

    /// Asks for the key of the record at `position`. `None` if the cache file must answer.
    pub fn ask(
        &mut self,
        step: &Step,
        once: &OnceKey,
        position: u64,
        now: Instant,
    ) -> Option<ClaimResult> {
        let key = once.key;
        let has_file = self.plan.cache.is_some();
        let claims = self.of(step, once);
        if claims
            .done
            .get(&key)
            .is_some_and(|expiry| is_fresh(*expiry, now))
        {
            return Some(ClaimResult::Done(None));
        }
        if !has_file {
            claims.held += 1;
            return Some(ClaimResult::Granted { is_repeat: false });
        }
        claims.waiting.insert(position, key);
        None
    }

    /// Notes that a record has left the step.
    pub fn end(&mut self, step: &Step, once: &OnceKey, now: Instant) {
        let is_stored = self.plan.cache.is_some() && !self.plan.dry_run;
        let claims = self.of(step, once);
        claims.held -= usize::from(once.is_claimed);
        if once.is_carried_out {
            claims.remember(once.key, once.lifetime, is_stored, now);
        }
        if is_stored && (once.is_claimed || once.is_carried_out) {
            claims.ended.push((once.key, once.is_carried_out));
        }
    }

    /// What the cache file must now be told and asked. Unless `may_claim`, it is only told.
    pub fn take_transactions(
        &mut self,
        window: &Window,
        may_claim: bool,
        now: Instant,
    ) -> Vec<Command> {
        let mut transactions = Vec::new();
        for (&step, claims) in &mut self.steps {
            let mut room = claims.most_held.saturating_sub(claims.held);
            // Later records may hold all the claims, and be held back until the oldest is written.
            if claims.waiting.contains_key(&window.oldest()) {
                room = room.max(1);
            }
            let is_due = claims.held_elsewhere.is_none_or(|(_, again)| now >= again);
            let mut wanted = Vec::new();
            if may_claim && room > 0 && is_due && claims.asked.is_empty() {
                (claims.asked, wanted) = claims.waiting.iter().take(MOST_AT_ONCE.max(room)).unzip();
            }
            if !wanted.is_empty() || !claims.ended.is_empty() {
                let transaction = ClaimTransaction {
                    lifetime: claims.lifetime,
                    ended: std::mem::take(&mut claims.ended),
                    wanted,
                    room,
                    is_dry_run: self.plan.dry_run,
                };
                transactions.push(Command::Claim(step, transaction));
            }
        }
        transactions
    }

    /// Takes the results of a transaction, and returns those with which a record goes on. A key
    /// that another run holds is among them only once the record has waited for [`LONGEST_WAIT`].
    pub fn answered(
        &mut self,
        step: usize,
        results: Vec<ClaimResult>,
        now: Instant,
    ) -> Vec<(u64, ClaimResult)> {
        let is_stored = !self.plan.dry_run;
        let claims = self.steps.get_mut(&step).expect("the step has asked");
        let mut answered = Vec::new();
        for (position, result) in std::mem::take(&mut claims.asked).into_iter().zip(results) {
            let since = claims.held_elsewhere.take().map_or(now, |(since, _)| since);
            match result {
                ClaimResult::Held if now < since + LONGEST_WAIT => {
                    claims.held_elsewhere = Some((since, now + ASK_AGAIN));
                    break;
                }
                ClaimResult::Held => {}
                ClaimResult::Done(left) => {
                    claims.remember(claims.waiting[&position], left, is_stored, now)
                }
                ClaimResult::Granted { .. } => claims.held += 1,
            }
            claims.waiting.remove(&position);
            answered.push((position, result));
        }
        answered
    }

    /// When a key that another run holds is next asked for.
    pub fn wake_at(&self) -> Option<Instant> {
        let idle = self.steps.values().filter(|claims| claims.asked.is_empty());
        idle.filter_map(|claims| Some(claims.held_elsewhere?.1))
            .min()
    }

    pub fn has_waiters(&self) -> bool {
        self.steps.values().any(|claims| !claims.waiting.is_empty())
    }

    /// Whether the cache file is about to let more records go on, so that batches should wait for them.
    pub fn is_granting(&self) -> bool {
        self.steps.values().any(|claims| {
            !claims.waiting.is_empty()
                && claims.held < claims.most_held
                && claims.held_elsewhere.is_none()
        })
    }
}

impl StepClaims {
    /// Notes that a key is done for the time that is `left`. If it `is_stored` it may be forgotten sooner.
    fn remember(&mut self, key: FileKey, left: Option<Duration>, is_stored: bool, now: Instant) {
        if is_stored && self.done.len() >= MOST_IN_MEMORY {
            self.done.clear();
        } else if self.lifetime.is_some() && self.done.len() >= self.sweep_at {
            self.done.retain(|_, expiry| is_fresh(*expiry, now));
            self.sweep_at = 2 * self.done.len() + 1;
        }
        self.done
            .insert(key, left.and_then(|left| now.checked_add(left)));
    }
}

fn is_fresh(expiry: Option<Instant>, now: Instant) -> bool {
    expiry.is_none_or(|expiry| now < expiry)
}
