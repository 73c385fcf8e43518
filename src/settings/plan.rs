//! The checked, compiled form of a command.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::ArgMatches;
use regex::Regex;
use rustix::fs::FileType;

use super::cli::{BillOptions, Cli};
use super::config;
use super::constants;
use super::flags::Flags;
use super::formats::InputFormat;
use super::steps::{self, Compiled, compile};
use super::table::{TableUse, receipts_column};
use crate::cache::Freshness;
use crate::digest;
use crate::expr::Path;
use crate::input::{Columns, Decoder, Header, InputSettings, LineMatcher, RowDecoder};
use crate::output::{Encoder, TableEncoder, Targets};
use crate::report::Verbosity;
use crate::secret::{Role, Secrets, Vault};
use crate::step::{AnswerTable, Endpoint, Step, Workspace};

pub struct Plan {
    pub steps: Vec<Step>,
    pub has_side_effects: bool,
    pub secrets: &'static Secrets,
    /// Where the answer of a login step is read from, to be sent as a credential.
    pub credential_places: Vec<Path>,

    pub files: Vec<PathBuf>,
    pub null_input: bool,
    pub poll: Option<Duration>,
    pub input: InputSettings,
    /// A line that is a JSON string is text like any other.
    pub keeps_quotes: bool,
    lines: LineFormat,

    pub output: Option<PathBuf>,
    /// The outputs from number 1 on.
    pub side_outputs: Vec<PathBuf>,
    /// For each output, the main one first.
    pub encoders: Vec<Encoder>,
    writes_json: bool,
    pub failed_output: Option<usize>,
    pub unmatched_output: Option<usize>,
    pub max_failures: Option<u64>,
    pub unordered: bool,
    pub resume: bool,
    /// Under `--estimate` too.
    pub dry_run: bool,
    pub bill: BillOptions,

    pub cache: Option<CacheSettings>,
    pub cache_memory: usize,
    pub changed_only: bool,
    /// Of all that decides what is written for a record, credentials aside.
    pub content_fingerprint: [u8; 32],

    pub verbosity: Verbosity,
    pub stats: Option<PathBuf>,
    pub log: Option<PathBuf>,
    /// The config, secrets, bodies and certificates.
    settings_files: Vec<PathBuf>,
}

/// How a frame becomes a record.
enum LineFormat {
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

impl Plan {
    pub fn new(mut cli: Cli, matches: &ArgMatches) -> Result<Self> {
        let mut files = std::mem::take(&mut cli.operands);
        files.splice(..0, cli.url.take().map(PathBuf::from));
        let processors = match &cli.input.config {
            Some(path) => config::load(path)?,
            None => {
                ensure!(!files.is_empty(), "a URL or --config is needed; see --help");
                vec![steps::from_url(
                    files.remove(0).to_str().context("the URL is not UTF-8")?,
                )]
            }
        };
        ensure!(
            files.is_empty() || !cli.input.null_input,
            "--null-input reads no files"
        );
        let second_url = files
            .iter()
            .filter_map(|file| file.to_str())
            .any(|file| file.starts_with("http://") || file.starts_with("https://"));
        ensure!(
            !second_url,
            "a URL stands where a file should; give one URL, or --config"
        );
        let changed_only = cli.cache.changed_only;
        ensure!(
            !changed_only || cli.cache.cache.is_some() || cli.cache.poll.is_some(),
            "--changed-only needs --cache or --poll"
        );

        if let Some(path) = cli.cache.cache.as_ref().filter(|_| cli.cache.offline) {
            ensure!(
                path.exists(),
                "--offline: there is no cache file {}",
                path.display()
            );
        }

        let secrets = &*Box::leak(Box::default());
        let mut vault = Vault::new(secrets);
        constants::read(&cli.input, &mut vault)?;
        vault.add_commands(&cli.input.secret_command)?;
        let Compiled {
            steps,
            routes,
            reads_json,
            description,
            credential_places,
        } = compile(
            processors,
            &Flags::on_command_line(matches),
            &cli,
            !are_regular(&files),
            &mut vault,
        )?;
        vault.ensure_commands_are_used()?;
        let format = cli
            .format
            .input_format(&files, cli.input.pattern.is_some())?;
        let settings =
            cli.format
                .settings(format, reads_json, cli.input.max_record as usize, &vault)?;
        let is_logfmt = format == Some(InputFormat::Logfmt);
        let writes_json = cli
            .format
            .writes_json(format, cli.output.output.as_deref(), &steps)?;
        let Cli {
            input,
            bill,
            cache,
            output,
            report,
            ..
        } = cli;
        let pattern = input
            .pattern
            .as_deref()
            .map(pattern)
            .transpose()
            .context("--match")?;
        let mut side_outputs = routes;
        let mut number = |path: Option<PathBuf>| {
            path.map(|path| (side_outputs.push(path), side_outputs.len()).1)
        };
        let (failed_output, unmatched_output) = (number(output.failed), number(output.unmatched));
        let freshness = match (cache.offline, changed_only || cache.poll.is_some()) {
            (true, _) => Freshness::Always,
            (_, true) => Freshness::Never,
            _ => Freshness::ByAge,
        };
        let plan = Self {
            has_side_effects: steps
                .iter()
                .filter_map(Step::http)
                .any(|http| http.endpoint.policy.side_effects),
            steps,
            secrets,
            credential_places,
            files,
            null_input: input.null_input,
            poll: cache.poll,
            input: settings,
            keeps_quotes: format == Some(InputFormat::Lines),
            lines: pattern.map_or(
                if is_logfmt {
                    LineFormat::Logfmt
                } else {
                    LineFormat::AsRead
                },
                LineFormat::Match,
            ),
            encoders: (0..=side_outputs.len()).map(|_| Encoder::Json).collect(),
            writes_json,
            content_fingerprint: digest::of(
                description
                    .iter()
                    .chain(&input.pattern)
                    .map(String::as_bytes)
                    .chain(is_logfmt.then_some(&b"--from=logfmt"[..]))
                    .chain(
                        vault
                            .constants
                            .iter()
                            .flat_map(|(name, value)| [name.as_bytes(), value]),
                    ),
            )
            .finalize()
            .into(),

            output: output.output.filter(|path| path.as_os_str() != "-"),
            side_outputs,
            failed_output,
            unmatched_output,
            max_failures: output.max_failures,
            unordered: output.unordered,
            resume: output.resume,
            dry_run: output.dry_run || bill.estimate,
            bill,
            cache: cache.cache.map(|path| CacheSettings {
                path,
                size: cache.cache_size,
                freshness,
            }),
            cache_memory: usize::try_from(cache.cache_memory).unwrap_or(usize::MAX),
            changed_only,
            verbosity: match (report.quiet, report.verbose) {
                (true, _) => Verbosity::Quiet,
                (_, true) => Verbosity::Verbose,
                _ => Verbosity::Normal,
            },
            stats: report.stats,
            log: report.log,
            settings_files: vault.files.into_iter().chain(input.config).collect(),
        };
        ensure!(
            !plan.resume || plan.output.is_some(),
            "--resume needs --output to name a file"
        );
        Ok(plan)
    }

    /// Makes it a plan for the table that has this header.
    pub fn adopt(&mut self, header: &Header) -> Result<()> {
        let uses = TableUse::of(&self.steps)?;
        let paths = [self.output.as_ref()]
            .into_iter()
            .chain(self.side_outputs.iter().map(Some));
        for (output, path) in paths.enumerate() {
            let is_failed = Some(output) == self.failed_output;
            // A row that failed is written as it was read. An item has more than that.
            let is_as_read = is_failed && self.splits() == 0;
            let is_table = match path.and_then(|path| InputFormat::named_by(path)) {
                Some(named) if output > 0 || !self.writes_json => named.is_table(),
                _ => !self.writes_json && (is_as_read || !uses.is_replaced),
            };
            if !is_table {
                continue;
            }
            let (mut columns, receipts) = (uses.written(header, is_as_read)?, receipts_column());
            if self.has_side_effects && (is_failed || header.names.contains(&receipts.name)) {
                columns.push(receipts);
            }
            self.encoders[output] = Encoder::Table(TableEncoder::new(header, &columns));
        }
        let has_json = self
            .encoders
            .iter()
            .any(|encoder| matches!(encoder, Encoder::Json));
        self.lines = LineFormat::Table(uses.columns(header, self.has_side_effects, has_json)?);
        // A title is left out, since one with a date in it would make every row a changed one.
        let layout = [
            header.dialect.separator,
            matches!(self.encoders[0], Encoder::Json).into(),
        ];
        let parts = [&self.content_fingerprint[..], &layout]
            .into_iter()
            .chain(header.names.iter().map(String::as_bytes));
        self.content_fingerprint = digest::of(parts).finalize().into();
        Ok(())
    }

    /// How many steps have `--split`.
    pub fn splits(&self) -> usize {
        self.steps.iter().filter(|step| step.splits()).count()
    }

    /// For `--dry-run` and `--estimate`. They read a cache file that is there.
    #[expect(clippy::disallowed_methods, reason = "it runs at start")]
    pub fn touching_no_file(self) -> Self {
        let is_there =
            |cache: &CacheSettings| cache.path.metadata().is_ok_and(|file| file.len() > 0);
        Self {
            output: None,
            side_outputs: Vec::new(),
            encoders: vec![Encoder::Json],
            resume: false,
            cache: self.cache.filter(is_there),
            // Requests that are known to be equal take no room for an answer.
            cache_memory: self.cache_memory.min(32 << 20),
            changed_only: false,
            stats: None,
            log: None,
            ..self
        }
    }

    pub fn endpoints(&self) -> impl Iterator<Item = &'static Endpoint> {
        self.steps
            .iter()
            .filter_map(Step::http)
            .map(|http| http.endpoint)
    }

    pub fn endpoint(&self, step: usize) -> &'static Endpoint {
        self.steps[step]
            .http()
            .expect("only an http step makes requests")
            .endpoint
    }

    pub fn workspace(&self, uuid_seed: u128) -> Workspace {
        Workspace {
            uuid_seed,
            scratch: Vec::new(),
            cache_hits: vec![0; self.steps.len()],
            decoder: match &self.lines {
                LineFormat::AsRead => None,
                LineFormat::Match(pattern) => Some(Decoder::Match(LineMatcher::new(pattern))),
                LineFormat::Logfmt => Some(Decoder::Logfmt),
                LineFormat::Table(columns) => Some(Decoder::Table(RowDecoder::new(columns))),
            },
            answers: AnswerTable::new(self.steps.len(), self.cache_memory / 8),
        }
    }

    /// The most requests in flight, over all steps.
    pub fn jobs(&self) -> usize {
        self.endpoints().map(|endpoint| endpoint.policy.jobs).sum()
    }

    /// Of the secrets that are no credentials, and so may change the answers.
    pub fn secrets_digest(&self, salt: u128) -> String {
        let secrets = self
            .endpoints()
            .flat_map(|endpoint| endpoint.template.secrets_of(Role::Referenced));
        let salt = salt.to_le_bytes();
        hex::encode(digest::short(&digest::of(
            secrets.map(str::as_bytes).chain([&salt[..]]),
        )))
    }

    pub fn targets(&self) -> Targets {
        let cache = self.cache.iter().flat_map(|cache| {
            ["", "-wal", "-shm"].map(|suffix| {
                let mut name = cache.path.clone().into_os_string();
                name.push(suffix);
                PathBuf::from(name)
            })
        });
        let stdin = (self.files.is_empty() && !self.null_input).then(|| PathBuf::from("-"));
        let switches = [
            self.null_input,
            self.changed_only,
            self.failed_output.is_some(),
            self.unmatched_output.is_some(),
        ];
        let switches = switches.map(u8::from);
        let headers = self.encoders.iter().map(Encoder::header);
        let fingerprint = digest::of(
            [&self.content_fingerprint[..], &switches]
                .into_iter()
                .chain(headers.filter(|header| !header.is_empty())),
        );
        Targets {
            main: self.output.clone(),
            side: self.side_outputs.clone(),
            others: self
                .stats
                .iter()
                .chain(&self.log)
                .cloned()
                .chain(cache)
                .collect(),
            inputs: self
                .files
                .iter()
                .chain(&self.settings_files)
                .cloned()
                .chain(stdin)
                .collect(),
            resume: self.resume.then(|| fingerprint.finalize().into()),
            headers: self
                .encoders
                .iter()
                .map(|encoder| encoder.header().to_vec())
                .collect(),
            splits: self.splits(),
        }
    }
}

fn pattern(text: &str) -> Result<Regex> {
    let pattern = Regex::new(text)?;
    let mut names = pattern.capture_names().flatten().peekable();
    ensure!(
        names.peek().is_some(),
        "the pattern needs a named group, such as (?<ip>\\S+)"
    );
    ensure!(
        names.all(|name| name != "data"),
        "no group can be named data, which is the line itself"
    );
    drop(names);
    Ok(pattern)
}

/// Whether all the input is in files. No file, or `-`, is stdin.
#[expect(clippy::disallowed_methods, reason = "it runs at start")]
fn are_regular(files: &[PathBuf]) -> bool {
    let is_stdin_regular = || {
        let stat = rustix::fs::fstat(std::io::stdin());
        stat.is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode) == FileType::RegularFile)
    };
    match files {
        [] => is_stdin_regular(),
        _ => files.iter().all(|file| {
            if file.as_os_str() == "-" {
                is_stdin_regular()
            } else {
                file.is_file()
            }
        }),
    }
}
