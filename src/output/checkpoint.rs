//! The format of the checkpoint, the file that says how far the output has come, so that `--resume`
//! can continue a job.
//!
//! The file is seven lines of text at fixed offsets, padded with spaces and overwritten in place: a
//! signature with the format's version, a header, the last record whose side effect (a request that may not be
//! repeated) may have been sent, two synced resume points that take turns, the recent resume point, and what the
//! job has spent. Each line but the first is JSON behind a checksum, so a torn write reads as absent. The file
//! never grows, so it can still be written when the disk is full. Only an older file, which lacks the last line,
//! grows by that line.

#![expect(
    clippy::disallowed_methods,
    reason = "a coroutine reaches the I/O in this file only inside `run_blocking`"
)]

use std::fs::{File, TryLockError};
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Once;

use anyhow::{Context, bail, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::checksum::Extent;
use super::position::{ItemPosition, ROOM_FOR_A_SPLIT, item_numbers};
use super::run_files::{NextRun, RunFiles, checkpoint_path};
use crate::host::Spending;

/// How far a run has come.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    pub records: u64,
    /// How many of `records` belong to earlier rounds. A round is one pass over the input. Records are
    /// numbered through all rounds, so that none gets the `${@uuid}` or the stored answers of an earlier
    /// round's. The hashes cover only the current round.
    #[serde(default)]
    pub round_start: u64,
    pub input_hash: u64,
    /// The hash of the first record alone, by which a resumed run sees at once that the input is
    /// another file, such as a rotated log. An older checkpoint lacks it.
    #[serde(default)]
    pub first_hash: Option<u64>,
    pub uuid_seed: u128,
    /// The counts for the summary. The file has room for a hundred more than a fresh run starts with,
    /// so that a later release can add counts.
    pub counters: Vec<u64>,
    /// The run reached the end of its input. Format 1 does not say, and so counts as unfinished.
    #[serde(default)]
    pub is_finished: bool,
    /// A salted hash of the secrets that are no credentials, since a change to one of those may change the
    /// answers. Format 1 has no hash, and resumes with any secrets.
    #[serde(default)]
    pub secrets: Option<String>,
    /// The `--from` of the job, or "" for none. An older checkpoint lacks it, and resumes with any `--from`.
    #[serde(default)]
    pub format: Option<String>,
    /// The job had finished and is being done again. It writes to new files, which replace the old
    /// outputs at its end.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_replacing: bool,
    /// A resumed run has found that a list which it splits had changed since the run before, so
    /// items may be repeated or missing.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_inexact: bool,
    /// A split makes a record's list into items, each a record of its own. If the output ends among the items of
    /// the next record, this says how far it has come at each split.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub within: Vec<ItemPosition>,
}

impl Progress {
    /// Whether a job under `--null-input` has finished, and `--limit` did not end it among its items.
    pub fn is_whole(&self) -> bool {
        self.is_finished && self.records > 0
    }

    /// Makes the next record the first of a new round.
    pub fn begin_round(&mut self) {
        self.round_start = self.records;
        self.input_hash = 0;
        self.first_hash = None;
        self.is_inexact = false;
        self.counters.clear();
    }

    /// Whether some of a record is still to be written. If `item` is not empty, it holds an item's number
    /// in each split, and the question is about that item. An item whose own items are partly written counts too.
    pub fn is_before(&self, record: u64, item: &[u64]) -> bool {
        let next_item = item_numbers(&self.within);
        let depth = item.len().min(next_item.len());
        (record, &item[..depth]) >= (self.records, &next_item[..depth])
    }
}

const SIGNATURE: &str = "enrich checkpoint ";
const VERSION: u32 = 2;
const HEADER_AT: usize = 32;
const SENT_AT: usize = 192;
const POINTS_AT: usize = 256;
/// No more than this is read, in case a large file of another kind has the checkpoint's name.
const MAX_SIZE: u64 = 16 << 20;

/// A moment at which every output held whole records, so that a run can continue from there.
#[derive(Clone, Serialize, Deserialize)]
pub struct ResumePoint {
    /// Counts the resume points over all runs, so the highest serial is the latest.
    pub serial: u64,
    pub progress: Progress,
    pub outputs: Vec<Extent>,
}

#[derive(Clone, Copy)]
pub enum PointLine {
    SyncedA,
    SyncedB,
    Recent,
}

#[derive(Serialize, Deserialize)]
struct CheckpointHeader {
    command: String,
    /// Short hashes that tell which part of the command has changed: see
    /// [`RunFiles::command_parts`]. An older checkpoint lacks it, and it is then all zeros.
    #[serde(default, with = "hex")]
    parts: [u8; 8],
    /// The length of the line of each resume point.
    #[serde(rename = "mark_size")]
    point_size: usize,
}

/// What a job has spent. No resume point can hold that, since requests are paid for long before their
/// records are written, and some records never are.
#[derive(Serialize, Deserialize)]
pub struct SpendingLine {
    /// The serial of the resume point at which the run that wrote the line began.
    pub began_at: u64,
    pub spending: Spending,
}

/// What an earlier run left.
pub struct Saved {
    /// The number of the last record whose side effect may have been sent.
    pub sent: Option<u64>,
    pub synced: ResumePoint,
    /// The line for the next synced resume point, which must not overwrite `synced`.
    pub spare: PointLine,
    /// A later resume point, whose output may not have reached the disk.
    pub recent: Option<ResumePoint>,
    pub spending: Option<SpendingLine>,
}

pub struct Checkpoint {
    pub path: PathBuf,
    file: File,
    header: CheckpointHeader,
    outputs: Vec<PathBuf>,
    names_synced: Once,
}

impl Checkpoint {
    /// Locks and reads the file beside the first output, creating it empty if need be.
    pub fn open(
        outputs: &[PathBuf],
        command: [u8; 32],
        parts: [u8; 8],
        fresh: &ResumePoint,
        splits: usize,
    ) -> anyhow::Result<(Checkpoint, Option<Saved>)> {
        let path = checkpoint_path(&outputs[0]);
        let name = path.display().to_string();
        let mut options = File::options();
        let file = options.read(true).write(true).create(true).open(&path);
        let file = file.with_context(|| format!("cannot write {name}"))?;
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => bail!("{name} is in use by another enrich"),
            locked => locked.with_context(|| format!("cannot lock {name}"))?,
        }
        let mut text = Vec::new();
        let read = (&file).take(MAX_SIZE).read_to_end(&mut text);
        read.with_context(|| format!("cannot read {name}"))?;

        let numbers = fresh.progress.counters.len() + 100 + 3 * fresh.outputs.len();
        let header = CheckpointHeader {
            command: hex::encode(command),
            parts,
            point_size: 256 + numbers * "18446744073709551615,".len() + splits * ROOM_FOR_A_SPLIT,
        };
        let mut checkpoint = Checkpoint {
            path,
            file,
            header,
            outputs: outputs.to_vec(),
            names_synced: Once::new(),
        };
        // A power cut before the first sync can leave a file of zeros, which counts as a new one.
        if text.iter().all(|byte| *byte == 0) {
            return Ok((checkpoint, None));
        }
        let saved = Some(checkpoint.parse(&text)?);
        Ok((checkpoint, saved))
    }

    fn parse(&mut self, text: &[u8]) -> anyhow::Result<Saved> {
        let name = self.path.display().to_string();
        let version = String::from_utf8_lossy(line_at(text, 0));
        let version = version.strip_prefix(SIGNATURE).map(str::parse::<u32>);
        let Some(Ok(version)) = version else {
            bail!("{name} is not a checkpoint of enrich; move it away, or choose another -o");
        };
        ensure!(
            version <= VERSION,
            "{name} is from a newer release of enrich (format {version}); resume with that release"
        );
        let damaged = || format!("{name} is damaged; delete it to start over");
        let header: CheckpointHeader = decode(text, HEADER_AT).with_context(damaged)?;
        check_command(&header, &self.header.command, self.header.parts, &self.path)?;
        self.header = header;
        let point = |line| {
            decode::<ResumePoint>(text, self.offset(line))
                .filter(|point| point.outputs.len() == self.outputs.len())
        };
        let (synced, spare) = match (point(PointLine::SyncedA), point(PointLine::SyncedB)) {
            (Some(a), Some(b)) if a.serial < b.serial => (b, PointLine::SyncedA),
            (Some(a), _) => (a, PointLine::SyncedB),
            (None, b) => (b.with_context(damaged)?, PointLine::SyncedA),
        };
        Ok(Saved {
            sent: decode(text, SENT_AT).with_context(damaged)?,
            recent: point(PointLine::Recent).filter(|recent| recent.serial > synced.serial),
            spending: decode(text, self.spending_offset()),
            synced,
            spare,
        })
    }

    fn offset(&self, line: PointLine) -> usize {
        POINTS_AT + line as usize * self.header.point_size
    }

    fn spending_offset(&self) -> usize {
        self.offset(PointLine::Recent) + self.header.point_size
    }

    /// Fills the empty file, with `first` in [`PointLine::SyncedA`]. The file is not synced
    /// until the first side effect or synced resume point, since before then it holds nothing of worth.
    pub fn create(&self, first: &ResumePoint) -> io::Result<()> {
        let size = self.header.point_size;
        let text = [
            padded(format!("{SIGNATURE}{VERSION}").into_bytes(), HEADER_AT)?,
            encode(&self.header, SENT_AT - HEADER_AT)?,
            encode(&None::<u64>, POINTS_AT - SENT_AT)?,
            encode(first, size)?,
            padded(Vec::new(), size)?,
            padded(Vec::new(), size)?,
            padded(Vec::new(), size)?,
        ];
        if let Err(error) = self.file.write_all_at(&text.concat(), 0) {
            // Half a file would be refused as damaged.
            let _ = self.file.set_len(0);
            return Err(error);
        }
        Ok(())
    }

    /// Writes the present version into an older file, which differs only in the fields that it lacks.
    /// The release that wrote format 1 does not read the journal of answered side effects, so it must now refuse
    /// to resume the job.
    pub fn upgrade(&self) -> io::Result<()> {
        self.file
            .write_all_at(format!("{SIGNATURE}{VERSION}").as_bytes(), 0)
    }

    pub fn write_point(&self, line: PointLine, point: &ResumePoint) -> io::Result<()> {
        let text = encode(point, self.header.point_size)?;
        self.file.write_all_at(&text, self.offset(line) as u64)
    }

    pub fn write_spending(&self, line: &SpendingLine) -> io::Result<()> {
        let text = encode(line, self.header.point_size)?;
        self.file.write_all_at(&text, self.spending_offset() as u64)
    }

    pub fn write_sent(&self, record: u64) -> io::Result<()> {
        let line = encode(&record, POINTS_AT - SENT_AT)?;
        self.file.write_all_at(&line, SENT_AT as u64)
    }

    pub fn sync(&self) -> io::Result<()> {
        self.names_synced.call_once(|| {
            self.outputs.iter().for_each(|path| sync_directory_of(path));
        });
        self.file.sync_data()
    }

    pub fn cannot_write(&self) -> String {
        format!("cannot write {}", self.path.display())
    }
}

/// Makes a new file's name durable, on the file systems that allow it.
pub fn sync_directory_of(path: &Path) {
    if let Ok(path) = std::path::absolute(path)
        && let Some(Ok(directory)) = path.parent().map(File::open)
    {
        let _ = directory.sync_all();
    }
}

fn padded(mut line: Vec<u8>, size: usize) -> io::Result<Vec<u8>> {
    if line.len() >= size {
        return Err(io::Error::other("the run's state outgrew the checkpoint"));
    }
    line.resize(size, b' ');
    line[size - 1] = b'\n';
    Ok(line)
}

/// The value as JSON, with a checksum before it by which a torn line can be told.
pub fn checked_line(value: &impl Serialize) -> io::Result<String> {
    let json = serde_json::to_string(value)?;
    Ok(format!("{:016x} {json}", xxh3_64(json.as_bytes())))
}

pub fn read_checked_line<T: DeserializeOwned>(line: &[u8]) -> Option<T> {
    let (checksum, json) = str::from_utf8(line).ok()?.split_once(' ')?;
    let intact = u64::from_str_radix(checksum, 16) == Ok(xxh3_64(json.as_bytes()));
    intact.then(|| serde_json::from_str(json).ok())?
}

fn encode(value: &impl Serialize, size: usize) -> io::Result<Vec<u8>> {
    padded(checked_line(value)?.into_bytes(), size)
}

fn line_at(text: &[u8], offset: usize) -> &[u8] {
    let rest = text.get(offset..).unwrap_or_default();
    rest[..memchr::memchr(b'\n', rest).unwrap_or(rest.len())].trim_ascii_end()
}

fn decode<T: DeserializeOwned>(text: &[u8], offset: usize) -> Option<T> {
    read_checked_line(line_at(text, offset))
}

/// What a checkpoint says of its job.
struct JobState {
    header: CheckpointHeader,
    progress: Progress,
    has_sent_side_effect: bool,
}

/// Reads the checkpoint of an output without locking or changing the file.
fn peek(output: &Path) -> Option<JobState> {
    let mut text = Vec::new();
    File::open(checkpoint_path(output))
        .and_then(|file| file.take(MAX_SIZE).read_to_end(&mut text))
        .ok()?;
    let header = decode::<CheckpointHeader>(&text, HEADER_AT)?;
    let points = (0..3)
        .filter_map(|line| decode::<ResumePoint>(&text, POINTS_AT + line * header.point_size));
    let latest = points.max_by_key(|point| point.serial)?;
    Some(JobState {
        header,
        progress: latest.progress,
        has_sent_side_effect: decode::<Option<u64>>(&text, SENT_AT).flatten().is_some(),
    })
}

/// Whether a job that writes this output has begun, and has not reached its end.
pub fn is_unfinished(output: &Path) -> bool {
    let Some(job) = peek(output) else {
        return false;
    };
    let has_written = job.progress.records > 0 || !job.progress.within.is_empty();
    !job.progress.is_finished && (has_written || job.has_sent_side_effect)
}

/// Stands in a checkpoint for its command, once another run has replaced the output.
const STALE: &str = "stale";

/// Makes `--resume` refuse the checkpoint of an output, if it has one. A run without `--resume` may
/// do more than the checkpoint's job did, and resuming that job would then do those records again.
pub fn make_stale(output: &Path) -> io::Result<()> {
    let path = checkpoint_path(output);
    if peek(output).is_none() {
        return Ok(());
    }
    let Some(mut header) = decode::<CheckpointHeader>(&std::fs::read(&path)?, HEADER_AT) else {
        return Ok(());
    };
    header.command = STALE.into();
    let line = encode(&header, SENT_AT - HEADER_AT)?;
    let file = File::options().write(true).open(path)?;
    file.write_all_at(&line, HEADER_AT as u64)
}

/// Where `--resume` would go on from, for a run that must change no file.
pub fn written_so_far(files: &RunFiles) -> anyhow::Result<Option<Progress>> {
    let Some((output, command)) = files.main.as_ref().zip(files.resume) else {
        return Ok(None);
    };
    let Some(job) = peek(output) else {
        return Ok(None);
    };
    check_command(
        &job.header,
        &hex::encode(command),
        files.command_parts,
        &checkpoint_path(output),
    )?;
    if files.next_run == NextRun::StartsOver && job.progress.is_whole() {
        return Ok(None);
    }
    Ok(Some(job.progress))
}

fn check_command(
    earlier: &CheckpointHeader,
    present: &str,
    parts: [u8; 8],
    checkpoint: &Path,
) -> anyhow::Result<()> {
    ensure!(
        earlier.command != STALE,
        "the output has been written by a run without --resume since {} was made; delete that file to start over",
        checkpoint.display()
    );
    let change = if earlier.parts == [0; 8] {
        ""
    } else if earlier.parts[..4] != parts[..4] {
        ", in its requests (the URL, method, headers or body)"
    } else if earlier.parts != parts {
        ", in its arguments or in what it reads, tests or sets"
    } else {
        ", in its outputs, --null-input or --changed-only"
    };
    ensure!(
        earlier.command == present,
        "the command has changed since {} was written{change}; run the same command to continue, or delete that file to start over",
        checkpoint.display()
    );
    Ok(())
}
