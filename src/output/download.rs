//! A download between its arrival and its last use.
//!
//! A download starts in the staging directory, a hidden one for files that have no name yet. Once it
//! has been saved, the saved file is the only copy, so that deleting that file frees the space. Later
//! records copy the saved file if it is unchanged.

use std::fs::{File, Metadata};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::SystemTime;

use bytes::Bytes;
use tempfile::TempPath;

use crate::coroutine::{Mutex, run_blocking};
use crate::secret::Secrets;

#[derive(Clone)]
pub enum DownloadContent {
    File(Arc<DownloadFile>),
    /// A body that was read from the cache file, and so is in memory.
    Body(Bytes),
}

impl DownloadContent {
    pub fn weight(&self) -> usize {
        match self {
            Self::File(_) => size_of::<DownloadFile>(),
            Self::Body(body) => body.len(),
        }
    }

    /// Whether `is_intact` has found the download's file deleted or changed. This does not look at the disk.
    pub fn is_lost(&self) -> bool {
        matches!(self, Self::File(file) if file.is_lost.load(Relaxed))
    }

    /// Hashes the content. If this were inlined, its buffer of 64 KiB would take up stack in every worker.
    #[inline(never)]
    #[expect(
        clippy::disallowed_methods,
        reason = "a coroutine calls it inside `run_blocking`"
    )]
    pub fn hash_into(&self, hasher: &mut blake3::Hasher) -> io::Result<()> {
        match self {
            Self::File(file) => hasher.update_reader(File::open(file.path())?)?,
            Self::Body(body) => hasher.update(body),
        };
        Ok(())
    }

    #[expect(
        clippy::disallowed_methods,
        reason = "a coroutine calls it inside `run_blocking`"
    )]
    pub fn has_credential(&self, secrets: &Secrets) -> io::Result<bool> {
        match self {
            _ if !secrets.has_any_credential() => Ok(false),
            Self::File(file) => secrets.has_credential_in(File::open(file.path())?, &[]),
            Self::Body(body) => Ok(secrets.has_credential(body)),
        }
    }
}

pub struct DownloadFile {
    pub length: u64,
    current: Mutex<CurrentFile>,
    is_lost: AtomicBool,
}

struct CurrentFile {
    path: PathBuf,
    modified: Option<SystemTime>,
    /// Deletes the file in the staging directory when it is dropped.
    staged: Option<TempPath>,
}

impl DownloadFile {
    #[expect(
        clippy::disallowed_methods,
        reason = "a coroutine calls it inside `run_blocking`"
    )]
    pub fn new(staged: TempPath) -> io::Result<Self> {
        let metadata = staged.metadata()?;
        let current = CurrentFile {
            path: staged.to_path_buf(),
            modified: metadata.modified().ok(),
            staged: Some(staged),
        };
        Ok(Self {
            length: metadata.len(),
            current: Mutex::new(current),
            is_lost: false.into(),
        })
    }

    pub fn path(&self) -> PathBuf {
        self.current.lock().path.clone()
    }

    pub fn is_staged(&self) -> bool {
        self.current.lock().staged.is_some()
    }

    /// Whether the file still has its length and its time. The user may delete or edit a saved file during the run.
    #[expect(
        clippy::disallowed_methods,
        reason = "the call is inside `run_blocking`"
    )]
    pub fn is_intact(&self) -> bool {
        let current = self.current.lock();
        let is_same =
            |now: Metadata| now.len() == self.length && now.modified().ok() == current.modified;
        let is_intact = run_blocking(|| current.path.metadata()).is_ok_and(is_same);
        self.is_lost.store(!is_intact, Relaxed);
        is_intact
    }

    /// Makes the saved file at `path` the download's only copy, and deletes the staged file. `saved` describes the saved file.
    pub fn move_to(&self, path: &Path, saved: &Metadata) {
        *self.current.lock() = CurrentFile {
            path: path.to_owned(),
            modified: saved.modified().ok(),
            staged: None,
        };
    }
}
