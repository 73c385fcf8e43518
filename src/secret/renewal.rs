//! A secret that is read again when a server refuses it, and how often that may be.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;

use super::mask::Secrets;
use super::source::SecretSource;
use crate::coroutine::{self, run_blocking};
use crate::threads::lock;

/// After a renewal that did not help, a command is not run again for this long.
const PAUSE: Duration = Duration::from_secs(60);
/// A value that says when it expires is renewed this long before.
const MARGIN: Duration = Duration::from_secs(300);

pub type Derive = Arc<dyn Fn(&str) -> Result<String> + Send + Sync>;

/// Text that is made from a secret's value, such as its escaped form for one place in a template.
pub struct Form {
    pub derive: Derive,
    pub current: Mutex<String>,
}

pub struct Renewable {
    source: SecretSource,
    secrets: &'static Secrets,
    /// Held while the source is read, so that one renewal serves every job.
    value: coroutine::Mutex<String>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    forms: Vec<Arc<Form>>,
    /// The forms that a server may echo, and whether each is a credential.
    masked: Vec<(Derive, bool)>,
    read_at: Option<Instant>,
    changed_at: Option<Instant>,
    /// Why the last renewal failed.
    error: Option<String>,
    /// A request that was sent since the last renewal got past the server's check.
    was_accepted: bool,
    /// That request had been refused before, so the renewal was of use, whatever became of others.
    has_helped: bool,
    paused_until: Option<Instant>,
    due: Option<SystemTime>,
}

impl Renewable {
    pub(super) fn new(source: SecretSource, value: &str, secrets: &'static Secrets) -> Arc<Self> {
        let state = State {
            due: due(&source, value),
            ..State::default()
        };
        Arc::new(Self {
            source,
            secrets,
            value: coroutine::Mutex::new(value.to_owned()),
            state: state.into(),
        })
    }

    pub(super) fn add_form(&self, derive: Derive, text: &str) -> Arc<Form> {
        let current = text.to_owned().into();
        let form = Arc::new(Form { derive, current });
        lock(&self.state).forms.push(form.clone());
        form
    }

    pub(super) fn mask_renewed(&self, form: &Form, is_credential: bool) {
        let masked = (form.derive.clone(), is_credential);
        lock(&self.state).masked.push(masked);
    }

    fn renew_if_due(&self) {
        let mut value = self.value.lock();
        let due = lock(&self.state).due;
        if due.is_some_and(|due| due <= SystemTime::now()) {
            self.read(&mut value);
        }
    }

    fn renew(&self, sent_at: Instant, is_sure: bool) -> Option<String> {
        let mut value = self.value.lock();
        if lock(&self.state).allows_renewal(sent_at, is_sure) && !self.read(&mut value) {
            self.pause();
        }
        lock(&self.state).error.clone()
    }

    fn pause(&self) {
        if self.source.runs_command() {
            lock(&self.state).paused_until = Some(Instant::now() + PAUSE);
        }
    }

    /// Says whether there is a new value. One that cannot be read or used leaves the old in place.
    fn read(&self, value: &mut String) -> bool {
        let result = run_blocking(|| self.source.read(self.secrets)).and_then(|new| {
            let is_new = new != *value;
            if is_new {
                self.adopt(&new)?;
                *value = new;
            }
            Ok(is_new)
        });
        let (mut state, now) = (lock(&self.state), Instant::now());
        let has_changed = matches!(result, Ok(true));
        (state.read_at, state.paused_until) = (Some(now), None);
        (state.was_accepted, state.has_helped) = (false, false);
        state.changed_at = has_changed.then_some(now).or(state.changed_at);
        state.due = due(&self.source, value).map(|due| due.max(SystemTime::now() + PAUSE));
        state.error = result.err().map(|error| {
            let message = format!("cannot renew {}: {error:#}", self.source);
            self.secrets.scrub(message)
        });
        has_changed
    }

    /// The value is masked before any request can hold it.
    fn adopt(&self, value: &str) -> Result<()> {
        let state = lock(&self.state);
        let masked = state.masked.iter();
        let masked = masked.map(|(derive, is_credential)| Ok((derive(value)?, *is_credential)));
        let masked: Vec<_> = masked.collect::<Result<_>>()?;
        let texts = state.forms.iter().map(|form| (form.derive)(value));
        let texts: Vec<_> = texts.collect::<Result<_>>()?;
        self.secrets.add_renewed(&self.source.to_string(), &masked);
        for (form, text) in state.forms.iter().zip(texts) {
            *lock(&form.current) = text;
        }
        Ok(())
    }
}

impl State {
    fn is_unread_since(&self, time: Instant) -> bool {
        self.read_at.is_none_or(|read_at| read_at < time)
    }

    fn allows_renewal(&self, sent_at: Instant, is_sure: bool) -> bool {
        let is_paused = !self.has_helped && self.paused_until.is_some_and(|until| sent_at < until);
        self.is_unread_since(sent_at) && (!is_paused || is_sure && self.was_accepted)
    }
}

fn due(source: &SecretSource, value: &str) -> Option<SystemTime> {
    source.expiry(value)?.checked_sub(MARGIN)
}

/// The renewable secrets of one request.
#[derive(Default)]
pub struct Renewables(Vec<Arc<Renewable>>);

impl<'a> FromIterator<&'a Arc<Renewable>> for Renewables {
    fn from_iter<I: IntoIterator<Item = &'a Arc<Renewable>>>(all: I) -> Self {
        let mut distinct = Vec::new();
        for one in all {
            if !distinct.iter().any(|other| Arc::ptr_eq(one, other)) {
                distinct.push(one.clone());
            }
        }
        Self(distinct)
    }
}

impl Renewables {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Also waits for a renewal that is under way, so that a refused value is not sent meanwhile.
    pub fn renew_if_due(&self) {
        self.0.iter().for_each(|one| one.renew_if_due());
    }

    pub fn changed_since(&self, time: Instant) -> bool {
        let has_changed = |one: &Arc<Renewable>| lock(&one.state).changed_at >= Some(time);
        self.0.iter().any(has_changed)
    }

    /// Reads them again for a request that was refused, unless that has been done since it was sent.
    /// Returns why a renewal failed, if one did.
    ///
    /// `is_sure` says that the refusal cannot be put down to one record. That ends a pause, if the
    /// value has worked.
    pub fn renew(&self, sent_at: Instant, is_sure: bool) -> Option<String> {
        let errors = self.0.iter().filter_map(|one| one.renew(sent_at, is_sure));
        errors.reduce(|first, next| format!("{first}; {next}"))
    }

    /// For when a request was refused with the new values too.
    pub fn refused_again(&self, sent_at: Instant) {
        // A later renewal cannot be blamed for it.
        let blamed = self
            .0
            .iter()
            .filter(|one| lock(&one.state).is_unread_since(sent_at));
        blamed.for_each(|one| one.pause());
    }

    pub fn accepted(&self, sent_at: Instant, was_refused: bool) {
        for one in &self.0 {
            let mut state = lock(&one.state);
            if state.is_unread_since(sent_at) {
                state.was_accepted = true;
                state.has_helped |= was_refused;
            }
        }
    }
}
