//! The checked, compiled form of a command. It never changes once the run has begun.

mod analysis;
mod error_keys;
mod masking;
mod outputs;
mod path_index;
mod program;
mod table;

use std::fs::File;
use std::io::Read;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use bstr::ByteSlice;
use regex::Regex;

pub use self::analysis::CompiledStep;
pub use self::outputs::{OutputFormat, OutputSettings};
pub use self::program::Program;
pub use self::table::needed_columns;

use self::outputs::EncoderChoice;
use self::table::TableUse;
use crate::cache::RecentMarks;
use crate::digest;
use crate::fetch::Endpoint;
use crate::host::Allowance;
use crate::input::{Columns, Decoder, Header, InputSettings, LineMatcher, RowDecoder};
use crate::operation::{Matches, Workspace};
use crate::output::{Encoder, Lead, NextRun, RunFiles, checkpoint_path, mark_log_path};
use crate::report::Verbosity;
use crate::resolve::{AnswerTable, RECEIPTS_MEMBER};
use crate::secret::{Role, Secrets};

pub struct Plan {
    pub program: Program,
    pub secrets: &'static Secrets,

    pub files: Vec<PathBuf>,
    pub null_input: bool,
    pub poll: Option<Duration>,
    pub input: InputSettings,
    /// The value of `--from`, or nothing.
    pub format_name: String,
    /// A line that is a JSON string is taken as plain text, with its quotes.
    pub keeps_quotes: bool,
    pub lines: LineFormat,

    pub output: Option<PathBuf>,
    /// The files of the outputs other than the main one. The main output has number 0, so the first
    /// of these has number 1.
    pub side_outputs: Vec<PathBuf>,
    /// The encoder of each output, by its number.
    pub encoders: Vec<Encoder>,
    pub output_settings: OutputSettings,
    pub failed_output: Option<usize>,
    pub unmatched_output: Option<usize>,
    pub max_failures: Option<u64>,
    pub unordered: bool,
    pub resume: bool,
    /// The run sends nothing. This is also true under `--estimate`.
    pub dry_run: bool,
    pub estimate: bool,
    pub limit: Option<u64>,
    pub allowance: Allowance,

    pub cache: Option<CacheSettings>,
    pub cache_memory: usize,
    /// Only records that have changed are written, so blank lines are not.
    pub writes_only_changes: bool,
    /// A hash of all that decides what is written for a record, credentials aside. By it,
    /// `--resume` and `--changed-only` tell whether an earlier run had the same settings.
    pub content_fingerprint: [u8; 32],

    pub verbosity: Verbosity,
    pub stats: Option<PathBuf>,
    pub log: Option<PathBuf>,
    /// The config, and the files that hold secrets, bodies and certificates.
    pub settings_files: Vec<PathBuf>,
}

/// How the text of one line or row becomes a record.
pub enum LineFormat {
    AsRead,
    Match(Regex),
    Logfmt,
    Table(Columns),
}

pub struct CacheSettings {
    pub path: PathBuf,
    pub size: u64,
    pub freshness: Freshness,
}

/// When an answer in the cache file may be used without asking the server.
#[derive(Clone, Copy, PartialEq)]
pub enum Freshness {
    ByAge,
    /// `--offline`
    Always,
    /// The run looks for changes, so the server is always asked.
    Never,
}

impl Plan {
    /// Adapts the plan to its input. `header` is `None` unless that is a table.
    pub fn adopt(&mut self, header: Option<&Header>) -> Result<()> {
        let (fingerprint, _) = self.content_fingerprint.split_at(8);
        self.program.fingerprint.copy_from_slice(fingerprint);
        let uses = header.map(|_| TableUse::of(&self.program)).transpose()?;
        let choice = EncoderChoice {
            settings: &self.output_settings,
            program: &self.program,
            table: header.zip(uses.as_ref()),
            failed_output: self.failed_output,
            null_input: self.null_input,
            carries: self.program.has_side_effects
                || self.program.may_carry() && !self.resumes_table_without_receipts(),
        };
        self.encoders = choice.encoders()?;
        let Some((header, uses)) = header.zip(uses.as_ref()) else {
            return Ok(());
        };
        let is_json = |encoder: &Encoder| !matches!(encoder, Encoder::Table(_));
        let has_json = self.encoders.iter().any(is_json);
        self.lines = LineFormat::Table(uses.columns(header, choice.carries, has_json)?);
        self.program.lacks_columns = !has_json && !uses.reads_whole();
        // The fingerprint covers the table's layout, but not any title lines above its header. A
        // date in those lines would make every row count as changed.
        let layout = [header.dialect.separator, is_json(&self.encoders[0]).into()];
        let names = header.names.iter().map(String::as_bytes);
        let parts = [&self.content_fingerprint[..], &layout]
            .into_iter()
            .chain(names);
        self.content_fingerprint = digest::of(parts).finalize().into();
        Ok(())
    }

    /// Whether the run continues a table of failed rows that has no column `_enrich`, in which a
    /// row carries what a later run needs to go on with it. The first release wrote such a table
    /// for a job that only reads, and its rows cannot get wider.
    #[expect(clippy::disallowed_methods, reason = "it runs at start")]
    fn resumes_table_without_receipts(&self) -> bool {
        let Some(output) = self.failed_output else {
            return false;
        };
        let path = &self.side_outputs[output - 1];
        let is_plain = self.output_settings.compressions[output].is_none();
        if !(self.resume && is_plain && path.is_file() && self.checkpoint_path().exists()) {
            return false;
        }
        let mut start = Vec::new();
        let read = File::open(path).and_then(|file| file.take(1 << 20).read_to_end(&mut start));
        read.is_ok_and(|length| length > 0) && !start.contains_str(RECEIPTS_MEMBER)
    }

    /// The plan for `--dry-run` and `--estimate`, which write no file. They use the cache file only
    /// if it already exists.
    #[expect(clippy::disallowed_methods, reason = "it runs at start")]
    pub fn touching_no_file(self) -> Self {
        let exists = |cache: &CacheSettings| cache.path.metadata().is_ok_and(|file| file.len() > 0);
        Self {
            output: None,
            side_outputs: Vec::new(),
            encoders: vec![Encoder::Json],
            output_settings: OutputSettings {
                compressions: Vec::new(),
                ..self.output_settings
            },
            resume: false,
            cache: self.cache.filter(exists),
            // Little memory is needed, since no answers are fetched, and equal requests are
            // recognised by their keys alone.
            cache_memory: self.cache_memory.min(32 << 20),
            stats: None,
            log: None,
            ..self
        }
    }

    pub fn workspace(&self, uuid_seed: u128) -> Workspace {
        let steps = self.program.steps.len();
        Workspace {
            uuid_seed,
            fingerprint: self.content_fingerprint,
            scratch: Vec::new(),
            decoder: match &self.lines {
                LineFormat::AsRead => None,
                LineFormat::Match(pattern) => Some(Decoder::Match(LineMatcher::new(pattern))),
                LineFormat::Logfmt => Some(Decoder::Logfmt),
                LineFormat::Table(columns) => Some(Decoder::Table(RowDecoder::new(columns))),
            },
            answers: AnswerTable::new(steps, self.cache_memory / 8),
            may_be_fed_back: false,
            cache_hits: vec![0; steps],
            matches: Matches::new(self.program.operations.len()),
            operation: 0,
            marks: RecentMarks::new(uuid_seed, self.cache.is_some()),
        }
    }

    /// Whether a later run may go on from the middle of a list that is split into records, so that
    /// the position in that list must be noted.
    pub fn keeps_positions(&self) -> bool {
        self.resume || self.failed_output.is_some()
    }

    /// Whether some step asks only for what is new in a list.
    pub fn is_incremental(&self) -> bool {
        self.program.endpoints().any(|step| step.is_incremental)
    }

    pub fn next_run(&self) -> NextRun {
        let only_reads = !self.program.has_side_effects && !self.writes_only_changes;
        if self.resume && self.is_incremental() {
            NextRun::Appends
        } else if self.resume && self.null_input && only_reads {
            NextRun::StartsOver
        } else {
            NextRun::GoesOn
        }
    }

    /// The path of the checkpoint under `--resume`, for messages.
    pub fn checkpoint_path(&self) -> PathBuf {
        self.output
            .as_deref()
            .map(checkpoint_path)
            .unwrap_or_default()
    }

    /// A hash of the secrets that are not credentials. Changing such a secret may change the
    /// answers, so `--resume` refuses to go on if this hash differs.
    pub fn secrets_digest(&self, salt: u128) -> String {
        let endpoints = self.program.endpoints();
        let secrets = endpoints.flat_map(|endpoint| endpoint.template.secrets_of(Role::Referenced));
        let salt = salt.to_le_bytes();
        hex::encode(digest::short(&digest::of(
            secrets.map(str::as_bytes).chain([&salt[..]]),
        )))
    }

    /// Short hashes of the requests and of the other settings, by which `--resume` can say which of
    /// the two has changed.
    fn command_parts(&self) -> [u8; 8] {
        let describe = |endpoint: &Endpoint| {
            endpoint.template.describe() + endpoint.origin.as_deref().unwrap_or_default()
        };
        let requests = digest::short(&digest::of(self.program.endpoints().map(describe)));
        let mut parts = [0; 8];
        parts[..4].copy_from_slice(&requests[..4]);
        parts[4..].copy_from_slice(&self.content_fingerprint[..4]);
        parts
    }

    /// What the file of failed records must begin with, so that the same command can read it: a
    /// byte order mark, and lines for `--skip-lines` to skip. A table needs none, since its header
    /// has both.
    fn lead_of_failed(&self) -> Option<Lead> {
        // A run that sends nothing opens no failed file.
        if self.dry_run {
            return None;
        }
        let output = self.failed_output?;
        (!matches!(self.lines, LineFormat::Table(_))).then(|| Lead {
            output,
            has_bom: (self.input.encoding).is_some_and(|encoding| encoding != encoding_rs::UTF_8),
            blank_lines: self.input.skip_lines,
        })
    }

    /// All the files that the run reads or writes.
    pub fn run_files(&self) -> RunFiles {
        let mut others = Vec::from_iter(self.stats.iter().chain(&self.log).cloned());
        if let Some(cache) = &self.cache {
            for suffix in ["", "-wal", "-shm"] {
                let mut name = cache.path.clone().into_os_string();
                name.push(suffix);
                others.push(name.into());
            }
        }
        let mut inputs = [&self.files[..], &self.settings_files].concat();
        if self.files.is_empty() && !self.null_input {
            inputs.push("-".into());
        }
        let switches = [
            self.null_input,
            self.writes_only_changes,
            self.failed_output.is_some(),
            self.unmatched_output.is_some(),
        ];
        let switches = switches.map(u8::from);
        let headers = self.encoders.iter().map(Encoder::header);
        let mut table_headers = Vec::new();
        for encoder in &self.encoders {
            // Without side effects, a table of failed rows may or may not have the column
            // `_enrich`. It is left out of the hash, so that `--resume` accepts both.
            table_headers.push(match encoder {
                Encoder::Table(table) if !self.program.has_side_effects => {
                    table.header_without_receipts()
                }
                _ => encoder.header().to_vec(),
            });
        }
        table_headers.retain(|header| !header.is_empty());
        let mut exports = Vec::new();
        // Plain JSON adds nothing here, so that `--resume` still finds the hash that earlier
        // releases stored.
        let mut formats = Vec::new();
        for encoder in &self.encoders {
            let export = encoder.export();
            if let Some(format) = export {
                let dialect = format.dialect;
                formats.push(vec![
                    dialect.separator,
                    dialect.quoting as u8,
                    format.has_bom.into(),
                ]);
                formats.extend(format.columns.iter().map(|name| name.clone().into_bytes()));
            }
            exports.push(export.cloned());
        }
        let compressions = self.output_settings.compressions.clone();
        formats.extend(compressions.iter().flatten().map(|one| vec![*one as u8]));
        let fingerprint = digest::of(
            [&self.content_fingerprint[..], &switches]
                .into_iter()
                .chain(table_headers.iter().map(Vec::as_slice))
                .chain(formats.iter().map(Vec::as_slice)),
        );
        let mut side = self.side_outputs.clone();
        if self.next_run() == NextRun::Appends {
            side.extend(self.output.as_deref().map(mark_log_path));
        }
        RunFiles {
            main: self.output.clone(),
            side,
            next_run: self.next_run(),
            others,
            inputs,
            resume: self.resume.then(|| fingerprint.finalize().into()),
            command_parts: self.command_parts(),
            lead: self.lead_of_failed(),
            headers: headers.map(<[u8]>::to_vec).collect(),
            exports,
            compressions,
            splits: self.program.splits,
        }
    }
}
