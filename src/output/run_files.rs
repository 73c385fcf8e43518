//! The files of a run, and the check that no output is also an input or another output, by whatever
//! name.

#![expect(
    clippy::disallowed_methods,
    reason = "only plain threads run this file"
)]

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::bail;

use super::compressor::Compression;
use super::export::ExportFormat;

/// All the files that a run reads or writes.
#[derive(Clone, Default)]
pub struct RunFiles {
    /// The main output. `None` is stdout.
    pub main: Option<PathBuf>,
    /// `--failed`, `--unmatched` and routes.
    pub side: Vec<PathBuf>,
    /// `--stats`, `--log` and `--cache`, which are only checked for clashes.
    pub others: Vec<PathBuf>,
    /// The files that the run reads. An empty list, or `-`, is stdin.
    pub inputs: Vec<PathBuf>,
    /// Under `--resume`, a hash of the command, so that a changed command cannot continue the job.
    pub resume: Option<[u8; 32]>,
    /// Short hashes of the command's requests, and of all that decides a record's content. They tell
    /// which part of a command has changed.
    pub command_parts: [u8; 8],
    pub lead: Option<Lead>,
    /// What each output starts with, the main one first.
    pub headers: Vec<Vec<u8>>,
    /// For each output, its format if it is a table that is made from any records.
    pub exports: Vec<Option<ExportFormat>>,
    pub compressions: Vec<Option<Compression>>,
    /// How many steps split a record into several. `--resume` needs room to store a position in
    /// each.
    pub splits: usize,
    pub next_run: NextRun,
}

/// What comes before the first record in the file of failed records, so that the command that wrote
/// the file can read it. Without it, `--encoding` would garble the records, and `--skip-lines` would
/// drop the first of them. A file with no records stays empty.
#[derive(Clone, Copy)]
pub struct Lead {
    pub output: usize,
    pub has_bom: bool,
    pub blank_lines: u64,
}

impl Lead {
    pub fn before(self, records: &[u8]) -> Vec<u8> {
        let bom = if self.has_bom { "\u{feff}" } else { "" };
        let lines = "\n".repeat(self.blank_lines as usize);
        [bom.as_bytes(), lines.as_bytes(), records].concat()
    }
}

/// What the same command does under `--resume` once its job has finished.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum NextRun {
    /// It takes only the records that have been added to the input.
    #[default]
    GoesOn,
    /// It does the job again, and replaces the outputs.
    StartsOver,
    /// It reads the input again from its start, and adds to the outputs. The last side file is then
    /// the mark log, which notes how far `--since` has read each list.
    Appends,
}

/// The most symbolic links that the kernel follows.
const MAX_LINKS: usize = 40;

/// What tells whether two paths are the same file. Devices and pipes have no identity, so any number
/// of outputs may share `/dev/null` or a terminal.
#[derive(PartialEq, Eq, Hash)]
enum Identity {
    Existing {
        device: u64,
        inode: u64,
    },
    /// The real path of a file that does not exist yet.
    Future(PathBuf),
}

/// Renames `failed.csv` to `failed.1.csv`, or to the next number that is free, if it is a regular
/// file that is longer than its header. The extensions stay, since they tell the file's format.
pub fn move_to_numbered_name(path: &Path, header: u64) -> io::Result<Option<PathBuf>> {
    if !fs::metadata(path).is_ok_and(|file| file.is_file()) || !has_records(path, header) {
        return Ok(None);
    }
    // The file itself is moved, and not a link to it.
    let path = fs::canonicalize(path)?;
    let name = path.file_name().unwrap_or_default().as_bytes();
    let (stem, extensions) = name.split_at(path.file_prefix().map_or(0, OsStr::len));
    let numbered = |number: u64| {
        let name = [stem, format!(".{number}").as_bytes(), extensions].concat();
        path.with_file_name(OsStr::from_bytes(&name))
    };
    let mut free = (1..)
        .map(numbered)
        .filter(|new| new.symlink_metadata().is_err());
    let new = free.next().expect("some number is free");
    fs::rename(&path, &new)?;
    Ok(Some(new))
}

/// Whether the file's text is longer than its header. The size of a compressed file would not show
/// that. A file that cannot be read may have records too.
pub fn has_records(path: &Path, header: u64) -> bool {
    let measure = || {
        let text = crate::input::decompressed(io::BufReader::new(fs::File::open(path)?))?;
        io::copy(&mut io::Read::take(text, header + 1), &mut io::sink())
    };
    !measure().is_ok_and(|length| length <= header)
}

pub fn checkpoint_path(output: &Path) -> PathBuf {
    output.with_added_extension("checkpoint")
}

pub fn journal_path(output: &Path) -> PathBuf {
    output.with_added_extension("journal")
}

pub fn mark_log_path(output: &Path) -> PathBuf {
    checkpoint_path(output).with_added_extension("marks")
}

/// Whether the path is a device or a pipe, as in `--failed /dev/null`, which keeps nothing to compare or cut back.
pub fn is_special(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|metadata| !metadata.is_file())
}

pub fn check(files: &RunFiles) -> anyhow::Result<()> {
    let mut taken = HashMap::new();
    let is_stdin = |path: &PathBuf| path == Path::new("-");
    if files.inputs.is_empty() || files.inputs.iter().any(is_stdin) {
        taken.extend(of_stream(io::stdin()).map(|id| (id, "stdin".to_owned())));
    }
    for path in files.inputs.iter().filter(|path| !is_stdin(path)) {
        taken.extend(of_path(path).map(|id| (id, format!("the input {}", path.display()))));
    }

    let mut outputs = Vec::new();
    if files.main.is_none() {
        outputs.push((of_stream(io::stdout()), "stdout".to_owned()));
    }
    let written = files.main.iter().chain(&files.side);
    for path in written.chain(&files.others) {
        outputs.push((of_path(path), format!("the output {}", path.display())));
    }
    if let (Some(main), Some(_)) = (&files.main, files.resume) {
        let path = checkpoint_path(main);
        outputs.push((of_path(&path), format!("the checkpoint {}", path.display())));
        let path = journal_path(main);
        outputs.push((of_path(&path), format!("the journal {}", path.display())));
    }
    for (identity, name) in outputs {
        if let Some(other) = identity.and_then(|id| taken.insert(id, name.clone())) {
            bail!("{name} is the same file as {other}; write to another file");
        }
    }
    Ok(())
}

fn of_stream(stream: impl AsFd) -> Option<Identity> {
    let file = File::from(stream.as_fd().try_clone_to_owned().ok()?);
    of_existing(&file.metadata().ok()?)
}

fn of_existing(metadata: &Metadata) -> Option<Identity> {
    metadata.is_file().then(|| Identity::Existing {
        device: metadata.dev(),
        inode: metadata.ino(),
    })
}

fn of_path(path: &Path) -> Option<Identity> {
    if let Ok(metadata) = fs::metadata(path) {
        return of_existing(&metadata);
    }
    // Links are followed by hand, since writing through a dangling link creates the file that it names.
    let mut path = std::path::absolute(path).ok()?;
    for _ in 0..MAX_LINKS {
        match fs::read_link(&path) {
            Ok(target) => path = path.parent()?.join(target),
            Err(_) => break,
        }
    }
    let directory = path.parent()?.canonicalize().ok()?;
    Some(Identity::Future(directory.join(path.file_name()?)))
}
