//! Saves downloads under their names, each whole or not at all.

#![expect(
    clippy::disallowed_methods,
    reason = "only plain threads run this file"
)]

use std::fs::{self, File, Metadata};
use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{XattrFlags, getxattr, setxattr};

use super::download::{DownloadContent, DownloadFile};
use super::run_files::RunFiles;
use super::staging::Staging;
use crate::failure::{Failure, Kind};

/// The extended attribute that names the record for which a file was saved. A resumed run that does the
/// record again may replace that file without `--overwrite`.
const OWNER: &str = "user.enrich.owner";

/// One record's files at one step.
pub struct SaveJob {
    /// Identifies the record among those in progress, so that the result can be given back to it.
    pub record: u64,
    /// Each download, with the path to save it at.
    pub files: Vec<(DownloadContent, String)>,
    pub staging: &'static Staging,
    pub overwrite: bool,
    /// Under `--resume`, the start of each file's [`OWNER`] attribute. It names this record and
    /// step in every run of the job.
    pub owner: Option<String>,
}

pub enum SaveError {
    /// The file that an earlier record saved, and that stood in for the download, has changed.
    Lost,
    Failed(Failure),
}

pub struct Saver {
    /// The device and inode of each input and output of the run.
    in_use: Vec<(u64, u64)>,
    /// The files of the present call of `save_all`.
    saved: Vec<SavedFile>,
}

struct SavedFile {
    download: Arc<DownloadFile>,
    path: PathBuf,
    metadata: Metadata,
}

impl Saver {
    pub fn new(files: RunFiles) -> Self {
        let paths = [
            Vec::from_iter(files.main),
            files.side,
            files.others,
            files.inputs,
        ];
        Self {
            in_use: paths.iter().flatten().filter_map(identity).collect(),
            saved: Vec::new(),
        }
    }

    /// Returns each job's record and result. The temporary file of a download is deleted only after the
    /// last job, so that records which share a download all get it, even if the first saved file is deleted
    /// at once.
    pub fn save_all(&mut self, jobs: &[SaveJob]) -> Vec<(u64, Result<(), SaveError>)> {
        let save = |job: &SaveJob| {
            (
                job.record,
                (0..job.files.len()).try_for_each(|index| self.save(job, index)),
            )
        };
        let results = jobs.iter().map(save).collect();
        for saved in self.saved.drain(..) {
            saved.download.move_to(&saved.path, &saved.metadata);
        }
        results
    }

    fn save(&mut self, job: &SaveJob, index: usize) -> Result<(), SaveError> {
        let (content, path) = &job.files[index];
        let refuse = |kind, cause| SaveError::Failed(Failure::new(kind, cause));
        let cannot = |error: io::Error| {
            refuse(
                Kind::of_write(&error),
                format!("cannot save {path}: {error}"),
            )
        };
        if identity(path).is_some_and(|file| self.in_use.contains(&file)) {
            return Err(refuse(
                Kind::Save,
                format!("{path} is an input or an output of this run"),
            ));
        }
        let download = match content {
            DownloadContent::File(download) => download.clone(),
            DownloadContent::Body(body) => job.staging.file_with(body).map_err(cannot)?.into(),
        };
        let owner = job.owner.as_ref().map(|owner| format!("{owner}/{index}"));
        let is_own = |owner: &String| {
            let mut found = [0; 128];
            getxattr(path, OWNER, &mut found[..])
                .is_ok_and(|length| found[..length] == *owner.as_bytes())
        };
        let overwrite = job.overwrite || owner.as_ref().is_some_and(is_own);
        let is_reused = !download.is_staged()
            || self
                .saved
                .iter()
                .any(|earlier| Arc::ptr_eq(&earlier.download, &download));
        match save_as(&download, path.as_ref(), overwrite, owner.as_deref()) {
            Ok(Some(metadata)) => self.saved.push(SavedFile {
                download,
                path: path.into(),
                metadata,
            }),
            _ if is_reused && !download.is_intact() => return Err(SaveError::Lost),
            Ok(None) => {
                let cause =
                    format!("a different file is already at {path}; --overwrite replaces it");
                return Err(refuse(Kind::Save, cause));
            }
            Err(error) => return Err(cannot(error)),
        }
        Ok(())
    }
}

fn identity(path: impl AsRef<Path>) -> Option<(u64, u64)> {
    fs::metadata(path).ok().map(|file| (file.dev(), file.ino()))
}

/// Saves the download at `path`, and returns the saved file's metadata. `None` if a different file is in the way.
fn save_as(
    download: &DownloadFile,
    path: &Path,
    overwrite: bool,
    owner: Option<&str>,
) -> io::Result<Option<Metadata>> {
    let source = download.path();
    // The source is checked after it has been read, since it may be a saved file that the user is changing.
    let unchanged = |result| {
        if download.is_intact() {
            Ok(result)
        } else {
            Err(io::Error::other("the download has changed on the disk"))
        }
    };
    let equal_file = || match path.metadata() {
        Ok(file) if file.is_file() && same_content(&source, path)? => unchanged(Some(file)),
        _ => Ok(None),
    };
    let existing = equal_file()?;
    if existing.is_some() || !overwrite && path.symlink_metadata().is_ok() {
        return Ok(existing);
    }
    let directory = path
        .parent()
        .filter(|parent| !parent.as_os_str().is_empty())
        .unwrap_or(".".as_ref());
    fs::create_dir_all(directory)?;
    let whole = tempfile::Builder::new()
        .prefix(".enrich-")
        .make_in(directory, |beside| {
            // Only the first record gets a hard link, or editing one saved file would change the others.
            let is_unused = download.is_staged() && source.metadata()?.nlink() == 1;
            if is_unused && fs::hard_link(&source, beside).is_ok() {
                return Ok(());
            }
            let mut original = File::open(&source)?;
            if let Err(error) = io::copy(&mut original, &mut File::create_new(beside)?) {
                fs::remove_file(beside).ok();
                return Err(error);
            }
            Ok(())
        })?;
    if let Some(owner) = owner {
        // Some file systems have no attributes. There a resumed run fails the record rather than replace its file.
        setxattr(whole.path(), OWNER, owner.as_bytes(), XattrFlags::empty()).ok();
    }
    let saved = unchanged(Some(whole.path().metadata()?))?;
    let persisted = if overwrite {
        whole.persist(path)
    } else {
        whole.persist_noclobber(path)
    };
    match persisted {
        Ok(()) => Ok(saved),
        Err(refused) if refused.error.kind() == ErrorKind::AlreadyExists => equal_file(),
        Err(refused) => Err(refused.error),
    }
}

fn same_content(one: &Path, other: &Path) -> io::Result<bool> {
    if one.metadata()?.len() != other.metadata()?.len() {
        return Ok(false);
    }
    let mut one = BufReader::with_capacity(64 << 10, File::open(one)?);
    let mut other = File::open(other)?;
    let mut theirs = Vec::new();
    loop {
        let ours = one.fill_buf()?;
        theirs.resize(ours.len(), 0);
        other.read_exact(&mut theirs)?;
        if ours.is_empty() || ours != theirs {
            return Ok(ours.is_empty());
        }
        one.consume(theirs.len());
    }
}
