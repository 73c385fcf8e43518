//! A secret that is read again when a server refuses it, and how often that may be.

use std::path::PathBuf;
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

/// A text that is made from a secret's value, such as its escaped form for one position in a
/// template. It is made again at each renewal.
pub struct Form {
    pub derive: Derive,
    pub current: Mutex<String>,
}

pub struct Renewable {
    source: SecretSource,
    secrets: &'static Secrets,
    /// The current value. The lock is held while the source is read, so that other workers wait for
    /// that renewal and do not start their own.
    value: coroutine::Mutex<String>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    forms: Vec<Arc<Form>>,
    /// For each text that must be masked, how to make it from a new value, and whether it is a
    /// credential.
    masked: Vec<(Derive, bool)>,
    read_at: Option<Instant>,
    changed_at: Option<Instant>,
    /// Why the last renewal failed.
    error: Option<String>,
    /// Whether the server has accepted a request that was sent since the last renewal.
    was_accepted: bool,
    /// Whether such an accepted request had been refused before the renewal. The renewal then
    /// helped, even if other requests are still refused, so no pause applies.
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

    /// The file that the secret comes from, if it has that `text` and nothing else.
    pub(super) fn file_holding(&self, text: &str) -> Option<PathBuf> {
        match &self.source {
            SecretSource::File(path) if self.value.lock().trim() == text.trim() => {
                Some(path.into())
            }
            _ => None,
        }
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

    /// Reads the source again, and returns whether the value has changed. If the new value cannot
    /// be read or used, the old value stays.
    fn read(&self, value: &mut String) -> bool {
        let result = run_blocking(|| self.source.read(self.secrets)).and_then(|new| {
            let is_new = new != *value;
            if is_new {
                self.adopt(&new)?;
                *value = new;
            }
            Ok(is_new)
        });
        let mut state = lock(&self.state);
        let now = Instant::now();
        let has_changed = matches!(result, Ok(true));
        state.read_at = Some(now);
        state.paused_until = None;
        state.was_accepted = false;
        state.has_helped = false;
        if has_changed {
            state.changed_at = Some(now);
        }
        // A value that is about to expire is not read again at once, or every request would run the
        // command.
        state.due = due(&self.source, value).map(|due| due.max(SystemTime::now() + PAUSE));
        state.error = result.err().map(|error| {
            let message = format!("cannot renew {}: {error:#}", self.source);
            self.secrets.scrub(message)
        });
        has_changed
    }

    /// Makes every form from the new value. The new texts are added for masking first, so that no
    /// request can hold a secret that would not be masked.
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

    /// Renews each secret that is about to expire. Also waits for any renewal that is under way, so
    /// that a value that has been refused is not sent in the meantime.
    pub fn renew_if_due(&self) {
        for renewable in &self.0 {
            renewable.renew_if_due();
        }
    }

    pub fn changed_since(&self, time: Instant) -> bool {
        let has_changed = |one: &Arc<Renewable>| lock(&one.state).changed_at >= Some(time);
        self.0.iter().any(has_changed)
    }

    /// Reads the secrets again, after the server refused a request that was sent at `sent_at`. A
    /// secret that has been read since then is skipped. Returns why a renewal failed, if one did.
    ///
    /// `is_sure` says that the secret must be to blame, and not the record, as when a request that
    /// is known to succeed is refused. A secret whose current value has been accepted before is
    /// then renewed even during a pause.
    pub fn renew(&self, sent_at: Instant, is_sure: bool) -> Option<String> {
        let errors = self.0.iter().filter_map(|one| one.renew(sent_at, is_sure));
        errors.reduce(|first, next| format!("{first}; {next}"))
    }

    /// Pauses renewals, because a request that was sent at `sent_at` was refused with the new
    /// values too.
    pub fn refused_again(&self, sent_at: Instant) {
        for renewable in &self.0 {
            // A secret that was renewed after the request was sent is not to blame for the refusal.
            let is_to_blame = lock(&renewable.state).is_unread_since(sent_at);
            if is_to_blame {
                renewable.pause();
            }
        }
    }

    /// Notes that the server accepted a request that was sent at `sent_at`. `was_refused` says that
    /// the same request had been refused before.
    pub fn accepted(&self, sent_at: Instant, was_refused: bool) {
        for one in &self.0 {
            let mut state = lock(&one.state);
            if state.is_unread_since(sent_at) {
                state.was_accepted = true;
                if was_refused {
                    state.has_helped = true;
                }
            }
        }
    }
}
