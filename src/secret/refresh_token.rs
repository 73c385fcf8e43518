//! An OAuth2 refresh token, which its endpoint may replace each time that it is used.
//!
//! The old token is then dead, and many endpoints revoke the new one too if the old one comes again.
//! So only one step of one run may use the token at a time, and the next must find the new one.

#![expect(
    clippy::disallowed_methods,
    reason = "a coroutine reaches the I/O in this file only inside `run_blocking`"
)]

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use super::mask::Secrets;
use super::value::Secret;
use crate::text_file;
use crate::threads::lock;

pub struct RefreshToken {
    given: Secret,
    /// The file that holds the token and nothing else, if the token came from one.
    file: Option<PathBuf>,
    secrets: &'static Secrets,
    /// The lock is held while the token is in use.
    unsaved: Mutex<Option<Replacement>>,
    /// Why a new token will be lost, until the user has been told.
    warning: Mutex<Option<String>>,
}

/// A new token that only this run knows.
struct Replacement {
    /// The token that the source still holds. If the source changes, its new token is used instead.
    stored: String,
    token: String,
}

impl RefreshToken {
    pub(super) fn new(given: Secret, secrets: &'static Secrets) -> Self {
        let file = (given.renewable()).and_then(|source| source.file_holding(given.expose()));
        Self {
            file,
            given,
            secrets,
            unsaved: Mutex::default(),
            warning: Mutex::default(),
        }
    }

    /// The secret to renew if the token is refused. There is none if the token has a file of its
    /// own, since that is read for each use.
    pub fn renewed_secret(&self) -> Option<&Secret> {
        self.file.is_none().then_some(&self.given)
    }

    /// Calls `send` with the latest token. `send` returns its result, and the new token if it got one.
    /// The new token is in its file before this returns.
    pub fn redeem<T, E>(
        &self,
        send: impl FnOnce(&str) -> Result<(T, Option<String>), E>,
    ) -> Result<T, E> {
        let mut unsaved = lock(&self.unsaved);
        // A file that cannot be locked or read is no reason to fail, since the token may still work.
        let _locked = self.file.as_deref().map(lock_file);
        let stored = match self.file.as_deref().map(text_file::read) {
            Some(Ok(text)) if !text.trim().is_empty() => text.trim().to_owned(),
            _ => self.given.current().into_owned(),
        };
        let token = match &*unsaved {
            Some(replacement) if replacement.stored == stored => replacement.token.clone(),
            _ => stored.clone(),
        };
        self.secrets.learn(&token);
        let (result, new) = send(&token)?;
        if let Some(new) = new.filter(|new| *new != token) {
            self.secrets.learn(&new);
            *unsaved = None;
            if let Err(cause) = self.save(&new) {
                *unsaved = Some(Replacement { stored, token: new });
                *lock(&self.warning) = Some(format!(
                    "the token endpoint has replaced the refresh token, and the new one will be lost when this run ends: {cause}"
                ));
            }
        }
        Ok(result)
    }

    fn save(&self, token: &str) -> Result<(), String> {
        match &self.file {
            Some(path) => replace_file(path, token)
                .map_err(|error| format!("cannot replace {}: {error}", path.display())),
            None => Err("to keep it, give it as ${SECRETS_FILE:PATH}".into()),
        }
    }

    pub fn take_warning(&self) -> Option<String> {
        lock(&self.warning).take()
    }
}

impl PartialEq for RefreshToken {
    fn eq(&self, other: &Self) -> bool {
        self.given == other.given
    }
}

/// Waits for the lock on the file that is at `path`. The run that held the lock may have replaced the
/// file, and a lock on the old file would keep nobody out.
fn lock_file(path: &Path) -> io::Result<File> {
    loop {
        let file = File::open(path)?;
        file.lock()?;
        if file.metadata()?.ino() == fs::metadata(path)?.ino() {
            return Ok(file);
        }
    }
}

/// Replaces the file, whole or not at all. A link to the file stays a link.
fn replace_file(path: &Path, token: &str) -> io::Result<()> {
    let path = path.canonicalize()?;
    let directory = path.parent().unwrap_or(&path);
    let old = fs::metadata(&path)?;
    let mut new = tempfile::Builder::new()
        .prefix(".enrich-")
        .tempfile_in(directory)?;
    writeln!(new, "{token}")?;
    // Only root may give a file away. Any other user becomes the owner, and still has the token.
    fchown(new.as_file(), Some(old.uid()), Some(old.gid())).ok();
    new.as_file().set_permissions(old.permissions())?;
    new.as_file().sync_all()?;
    new.persist(&path)?;
    // Some file systems cannot sync a directory, and the file is in place all the same.
    File::open(directory).and_then(|open| open.sync_all()).ok();
    Ok(())
}
