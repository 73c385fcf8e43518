//! The checkpoint file's format.
//!
//! Six lines of text at fixed offsets, padded with spaces and overwritten in place: a signature with
//! the format's version, a header, the last record whose side effect may have been sent, two synced marks that take turns, and the recent
//! mark. All but the first are JSON behind a checksum, so a torn write reads as absent. The file
//! never grows, so it can still be written when the disk is full.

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
use super::targets::{Targets, checkpoint_path};

/// How far a run has come.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    pub records: u64,
    pub input_hash: u64,
    pub uuid_seed: u128,
    /// The checkpoint has room for as many as a fresh run starts with, and a hundred more.
    pub counters: Vec<u64>,
    /// The run reached the end of its input. Format 1 does not say, and so counts as unfinished.
    #[serde(default)]
    pub is_finished: bool,
    /// A salted hash of the secrets that are no credentials. Format 1 has none, and takes any.
    #[serde(default)]
    pub secrets: Option<String>,
    /// The `--from` of the job, or "" for none. A checkpoint that does not say takes any.
    #[serde(default)]
    pub format: Option<String>,
    /// How far into the next record the output goes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub within: Vec<ItemPosition>,
}

impl Progress {
    /// Whether the output has yet to get all of this record, or of the item of it that has these
    /// numbers. That is also true of each item that the next item to be written is inside.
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
const MARKS_AT: usize = 256;
/// No checkpoint of ours is this large.
const MAX_SIZE: u64 = 16 << 20;

/// A moment at which every output held whole records.
#[derive(Clone, Serialize, Deserialize)]
pub struct Mark {
    /// Counts the marks, over all runs.
    pub serial: u64,
    pub progress: Progress,
    pub outputs: Vec<Extent>,
}

#[derive(Clone, Copy)]
pub enum MarkSlot {
    SyncedA,
    SyncedB,
    Recent,
}

#[derive(Serialize, Deserialize)]
struct CheckpointHeader {
    command: String,
    mark_size: usize,
}

/// What an earlier run left.
pub struct Saved {
    pub sent: Option<u64>,
    pub synced: Mark,
    /// The slot that does not hold `synced`.
    pub spare: MarkSlot,
    /// A later mark, whose output may not have reached the disk.
    pub recent: Option<Mark>,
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
        fresh: &Mark,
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
            mark_size: 256 + numbers * "18446744073709551615,".len() + splits * ROOM_FOR_A_SPLIT,
        };
        let mut checkpoint = Checkpoint {
            path,
            file,
            header,
            outputs: outputs.to_vec(),
            names_synced: Once::new(),
        };
        // A power cut before the first sync can leave zeros.
        let saved = match text.iter().all(|byte| *byte == 0) {
            true => None,
            false => Some(checkpoint.parse(&text)?),
        };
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
        check_command(&header.command, &self.header.command, &self.path)?;
        self.header = header;
        let mark = |slot| {
            decode::<Mark>(text, self.offset(slot))
                .filter(|mark| mark.outputs.len() == self.outputs.len())
        };
        let (synced, spare) = match (mark(MarkSlot::SyncedA), mark(MarkSlot::SyncedB)) {
            (Some(a), Some(b)) if a.serial < b.serial => (b, MarkSlot::SyncedA),
            (Some(a), _) => (a, MarkSlot::SyncedB),
            (None, b) => (b.with_context(damaged)?, MarkSlot::SyncedA),
        };
        Ok(Saved {
            sent: decode(text, SENT_AT).with_context(damaged)?,
            recent: mark(MarkSlot::Recent).filter(|recent| recent.serial > synced.serial),
            synced,
            spare,
        })
    }

    fn offset(&self, slot: MarkSlot) -> usize {
        MARKS_AT + slot as usize * self.header.mark_size
    }

    /// Fills the empty file, with `first` in [`MarkSlot::SyncedA`]. It is synced with the first side
    /// effect or synced mark: until then, losing it loses nothing.
    pub fn create(&self, first: &Mark) -> io::Result<()> {
        let size = self.header.mark_size;
        let text = [
            padded(format!("{SIGNATURE}{VERSION}").into_bytes(), HEADER_AT)?,
            encode(&self.header, SENT_AT - HEADER_AT)?,
            encode(&None::<u64>, MARKS_AT - SENT_AT)?,
            encode(first, size)?,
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

    /// Format 1 is the same but for the fields that it lacks. Its release knows no journal, and must
    /// not take the job up again.
    pub fn upgrade(&self) -> io::Result<()> {
        self.file
            .write_all_at(format!("{SIGNATURE}{VERSION}").as_bytes(), 0)
    }

    pub fn write_mark(&self, slot: MarkSlot, mark: &Mark) -> io::Result<()> {
        let line = encode(mark, self.header.mark_size)?;
        self.file.write_all_at(&line, self.offset(slot) as u64)
    }

    pub fn write_sent(&self, record: u64) -> io::Result<()> {
        let line = encode(&record, MARKS_AT - SENT_AT)?;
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

/// JSON behind its checksum.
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

/// The command, the latest progress and whether a side effect was sent, without locking or changing the file.
fn peek(output: &Path) -> Option<(String, Progress, bool)> {
    let mut text = Vec::new();
    File::open(checkpoint_path(output))
        .and_then(|file| file.take(MAX_SIZE).read_to_end(&mut text))
        .ok()?;
    let header = decode::<CheckpointHeader>(&text, HEADER_AT)?;
    let marks = (0..3).filter_map(|slot| decode::<Mark>(&text, MARKS_AT + slot * header.mark_size));
    let latest = marks.max_by_key(|mark| mark.serial)?;
    Some((
        header.command,
        latest.progress,
        decode::<Option<u64>>(&text, SENT_AT).flatten().is_some(),
    ))
}

/// Whether a job that writes this output has begun, and has not reached its end.
pub fn is_unfinished(output: &Path) -> bool {
    peek(output).is_some_and(|(_, progress, has_sent)| {
        !progress.is_finished && (progress.records > 0 || !progress.within.is_empty() || has_sent)
    })
}

/// Where `--resume` would go on from, for a run that must change no file.
pub fn written_so_far(targets: &Targets) -> anyhow::Result<Option<Progress>> {
    let Some((output, command)) = targets.main.as_ref().zip(targets.resume) else {
        return Ok(None);
    };
    let Some((earlier, progress, _)) = peek(output) else {
        return Ok(None);
    };
    check_command(&earlier, &hex::encode(command), &checkpoint_path(output))?;
    Ok(Some(progress))
}

fn check_command(earlier: &str, present: &str, checkpoint: &Path) -> anyhow::Result<()> {
    ensure!(
        earlier == present,
        "the command has changed since {} was written; run the same command to continue, or delete that file to start over",
        checkpoint.display()
    );
    Ok(())
}
