//! An empty file beside the cache file, which a run keeps locked so that other runs can tell that it is
//! alive. The system unlocks the file when the process ends, however that happens.
//!
//! Every function here must be called inside a transaction that keeps other writers out. Otherwise one
//! run could lock a file just as another removes it.

#![expect(
    clippy::disallowed_methods,
    reason = "only the cache's thread runs this file"
)]

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};

use anyhow::Context;

pub struct RunLock {
    /// The cache file's path with links resolved, so that all runs look in one folder.
    cache: PathBuf,
    /// The lowest number that was free. A file that a crash left behind is thereby used again.
    pub number: u32,
    _file: File,
}

impl RunLock {
    pub fn take(cache: &Path) -> anyhow::Result<Self> {
        let cache = cache.canonicalize()?;
        let mut number = 0;
        loop {
            let path = path_of(&cache, number);
            let cannot_lock = || format!("cannot lock {}", path.display());
            let file = File::options().append(true).create(true).open(&path);
            let file = file.with_context(cannot_lock)?;
            match file.try_lock() {
                Ok(()) => {
                    return Ok(Self {
                        cache,
                        number,
                        _file: file,
                    });
                }
                Err(TryLockError::WouldBlock) => number += 1,
                Err(TryLockError::Error(error)) => return Err(error).with_context(cannot_lock),
            }
        }
    }

    /// Whether some run that is alive, perhaps this one, has the lock with this number.
    pub fn is_taken(&self, number: u32) -> bool {
        File::open(path_of(&self.cache, number)).is_ok_and(|file| file.try_lock().is_err())
    }

    pub fn remove(self) {
        // An error is ignored, since a file that is not locked does no harm.
        fs::remove_file(path_of(&self.cache, self.number)).ok();
    }
}

fn path_of(cache: &Path, number: u32) -> PathBuf {
    let mut path = cache.as_os_str().to_owned();
    path.push(format!("-run{number}"));
    path.into()
}
