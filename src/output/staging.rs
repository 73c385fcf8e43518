//! The hidden directory in which downloads wait until they are whole and have a name.

#![expect(
    clippy::disallowed_methods,
    reason = "only plain threads run this file"
)]

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::{Context, Result};

use super::download::DownloadFile;

const PREFIX: &str = ".enrich-downloads-";

pub struct Staging {
    /// The folder that the files are saved under. Staging is inside it, since a hard link cannot cross file systems.
    parent: PathBuf,
    /// The staging directory, and a handle that keeps it locked so that no other run's sweep removes it.
    directory: OnceLock<(PathBuf, File)>,
}

impl Staging {
    pub fn beside(parent: PathBuf) -> Self {
        Self {
            parent,
            directory: OnceLock::new(),
        }
    }

    pub fn open(&self) -> Result<()> {
        let create = || {
            fs::create_dir_all(&self.parent)?;
            self.sweep();
            // The directory gets `PREFIX` only once it is locked, or another run could sweep it away before then.
            let fresh = tempfile::Builder::new()
                .prefix(".enrich-")
                .tempdir_in(&self.parent)?;
            let lock = File::open(fresh.path())?;
            lock.lock().ok();
            let path = self
                .parent
                .join(format!("{PREFIX}{:016x}", fastrand::u64(..)));
            fs::rename(fresh.keep(), &path)?;
            io::Result::Ok((path, lock))
        };
        let directory = create()
            .with_context(|| format!("--save: cannot write to {}", self.parent.display()))?;
        self.directory.get_or_init(|| directory);
        Ok(())
    }

    /// Removes the staging directories of runs that were killed, which are those that nobody has locked.
    fn sweep(&self) {
        for entry in fs::read_dir(&self.parent).into_iter().flatten().flatten() {
            let ours = entry.file_name().to_string_lossy().starts_with(PREFIX);
            if ours && File::open(entry.path()).is_ok_and(|directory| directory.try_lock().is_ok())
            {
                fs::remove_dir_all(entry.path()).ok();
            }
        }
    }

    pub fn directory(&self) -> &Path {
        &self
            .directory
            .get()
            .expect("staging is opened before the first request")
            .0
    }

    pub fn file_with(&self, body: &[u8]) -> io::Result<DownloadFile> {
        let mut builder = tempfile::Builder::new();
        let mut file = builder
            .permissions(Permissions::from_mode(0o666))
            .tempfile_in(self.directory())?;
        file.write_all(body)?;
        DownloadFile::new(file.into_temp_path())
    }

    pub fn close(&self) {
        if let Some((path, _)) = self.directory.get() {
            fs::remove_dir_all(path).ok();
        }
    }
}
