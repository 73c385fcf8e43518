//! The thread that puts downloads in their places, each whole or not at all.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use crossbeam_channel::Sender;

use super::Message;
use crate::failure::{Failure, Kind};
use crate::output::{Staged, Staging, Targets};
use crate::settings::Plan;
use crate::threads;

/// The attribute by which a resumed run knows a file that was saved after the last checkpoint.
const OWNER: &str = "user.enrich.owner";

pub struct SaveJob {
    pub slot: u64,
    pub files: Vec<(Arc<Staged>, String)>,
    pub overwrite: bool,
    /// Under `--resume`, what names this record and step in every run of the job.
    pub owner: Option<String>,
}

/// The plan's staging directories, which are removed when this is dropped.
pub struct Stagings(Vec<&'static Staging>);

impl Stagings {
    pub fn open(plan: &Plan) -> anyhow::Result<Self> {
        let all = plan
            .endpoints()
            .filter(|_| !plan.dry_run)
            .filter_map(|endpoint| endpoint.handler.staging.as_ref());
        let stagings = Self(all.collect());
        stagings.0.iter().try_for_each(|staging| staging.open())?;
        Ok(stagings)
    }
}

impl Drop for Stagings {
    fn drop(&mut self) {
        self.0.iter().for_each(|staging| staging.close());
    }
}

pub fn start(plan: &Plan, outbox: &Sender<Message>) -> io::Result<Sender<SaveJob>> {
    let (errands, inbox) = crossbeam_channel::unbounded::<SaveJob>();
    let outbox = outbox.clone();
    if plan
        .endpoints()
        .any(|endpoint| endpoint.handler.staging.is_some())
    {
        let Targets {
            main,
            side,
            others,
            inputs,
            ..
        } = plan.targets();
        let in_use: Vec<_> = [Vec::from_iter(main), side, others, inputs]
            .concat()
            .iter()
            .filter_map(identity)
            .collect();
        threads::spawn("saver", move || {
            for SaveJob {
                slot,
                files,
                overwrite,
                owner,
            } in inbox
            {
                let result = files
                    .iter()
                    .enumerate()
                    .try_for_each(|(index, (file, path))| {
                        let owner = owner.as_ref().map(|owner| format!("{owner}/{index}"));
                        save(file, path, overwrite, owner.as_deref(), &in_use)
                    });
                outbox.send(Message::Saved { slot, result }).ok();
            }
        })?;
    }
    Ok(errands)
}

fn identity(path: impl AsRef<Path>) -> Option<(u64, u64)> {
    fs::metadata(path).ok().map(|file| (file.dev(), file.ino()))
}

fn save(
    download: &Staged,
    path: &str,
    overwrite: bool,
    owner: Option<&str>,
    in_use: &[(u64, u64)],
) -> Result<(), Failure> {
    if identity(path).is_some_and(|file| in_use.contains(&file)) {
        return Err(Failure::new(
            Kind::Save,
            format!("{path} is an input or an output of this run"),
        ));
    }
    if !download.is_intact() {
        return Err(Failure::new(
            Kind::Save,
            "the download was changed where it was first saved",
        ));
    }
    let is_own = |owner: &str| {
        xattr::get(path, OWNER).is_ok_and(|found| found.as_deref() == Some(owner.as_bytes()))
    };
    match place(
        &download.path,
        path.as_ref(),
        overwrite || owner.is_some_and(is_own),
        owner,
    ) {
        Ok(true) => Ok(()),
        Ok(false) => Err(Failure::new(
            Kind::Save,
            format!("a different file is already at {path}; --overwrite replaces it"),
        )),
        Err(error) => Err(Failure::new(
            Kind::of_write(&error),
            format!("cannot save {path}: {error}"),
        )),
    }
}

/// False if a different file is in the way.
fn place(download: &Path, path: &Path, overwrite: bool, owner: Option<&str>) -> io::Result<bool> {
    let exists = path.symlink_metadata().is_ok();
    if exists && path.is_file() && same_content(download, path)? {
        return Ok(true);
    }
    if exists && !overwrite {
        return Ok(false);
    }
    let directory = path
        .parent()
        .filter(|parent| !parent.as_os_str().is_empty())
        .unwrap_or(".".as_ref());
    fs::create_dir_all(directory)?;
    let whole = tempfile::Builder::new()
        .prefix(".enrich-")
        .make_in(directory, |beside| {
            // Only the first record gets the download itself: saved files must not share their data.
            if download.metadata()?.nlink() == 1 && fs::hard_link(download, beside).is_ok() {
                return Ok(());
            }
            let mut copy = File::create_new(beside)?;
            io::copy(&mut File::open(download)?, &mut copy)
                .map(drop)
                .inspect_err(|_| drop(fs::remove_file(beside)))
        })?;
    if let Some(owner) = owner {
        // Without it, a resumed run fails the record rather than replace its file.
        xattr::set(whole.path(), OWNER, owner.as_bytes()).ok();
    }
    match if overwrite {
        whole.persist(path)
    } else {
        whole.persist_noclobber(path)
    } {
        Ok(()) => Ok(true),
        Err(refused) if refused.error.kind() == ErrorKind::AlreadyExists => {
            same_content(download, path)
        }
        Err(refused) => Err(refused.error),
    }
}

fn same_content(one: &Path, other: &Path) -> io::Result<bool> {
    if one.metadata()?.len() != other.metadata()?.len() {
        return Ok(false);
    }
    let (mut one, mut other) = (
        BufReader::with_capacity(64 << 10, File::open(one)?),
        File::open(other)?,
    );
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
