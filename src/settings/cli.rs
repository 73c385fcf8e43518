//! The command line, and the options that belong to the run as a whole.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{PathBufValueParser, TypedValueParser};
use clap::{ArgAction, Args, CommandFactory, Parser, ValueHint, value_parser};

use super::formats::FormatOptions;
use super::help::{EXAMPLES, with_rare_options_last};
use super::options::HttpOptions;
use super::values::{amount, document_size, own_file, positive_duration, size};

fn about() -> String {
    format!(
        "Makes an HTTP request for each JSON record, row or line, and sets the answer in it.\n\n{EXAMPLES}"
    )
}

const EXIT_CODES: &str = "\
Exit codes:
  0  every record was enriched or skipped
  1  the run finished, and some records failed
  2  a wrong command or job file; nothing was sent
  3  the run stopped early; stderr names the first record not written
  130, 143  interrupted
  141  stdout was closed";

#[derive(Parser)]
#[command(
    name = "enrich",
    version,
    about = "Enrich JSON records, tables or log lines with answers from an HTTP API",
    before_help = about(),
    after_help = EXIT_CODES,
    help_template = "{before-help}{usage-heading} {usage}\n\n{all-args}{after-help}",
    override_usage = "enrich [OPTIONS] URL [FILE]...\n       enrich --config FILE [OPTIONS] [FILE]...",
    disable_help_flag = true,
    args_override_self = true
)]
pub struct Cli {
    /// The URL's template, then the files to read; none, or -, is stdin
    #[arg(value_name = "URL|FILE", value_hint = ValueHint::FilePath)]
    pub operands: Vec<PathBuf>,
    /// The URL's template, as in curl; every operand is then a file
    #[arg(long, value_name = "URL", conflicts_with = "config")]
    pub url: Option<String>,
    #[command(flatten)]
    pub input: InputOptions,
    #[command(flatten)]
    pub format: FormatOptions,
    #[command(flatten)]
    pub http: HttpOptions,
    #[command(flatten)]
    pub bill: BillOptions,
    #[command(flatten)]
    pub cache: CacheOptions,
    #[command(flatten)]
    pub output: OutputOptions,
    #[command(flatten)]
    pub report: ReportOptions,
    #[command(flatten)]
    pub print: PrintOptions,
}

impl Cli {
    pub fn sends_nothing(&self) -> bool {
        self.output.dry_run || self.bill.estimate
    }

    /// Whether each record is compared with what was last written for it.
    pub fn compares_records(&self) -> bool {
        self.cache.changed_only && !self.sends_nothing()
    }
}

pub fn command() -> clap::Command {
    with_rare_options_last(Cli::command())
}

/// The command for the man page, which has its examples in the description and not above the usage.
pub fn command_for_manual() -> clap::Command {
    command().before_help(None).long_about(about())
}

#[derive(Args)]
#[command(next_help_heading = "Records")]
pub struct InputOptions {
    /// The path or jq expression whose value is ${data}
    #[arg(short, long, value_name = "EXPR")]
    pub key: Option<String>,
    /// Set the response here; with nothing to set, it replaces the record
    #[arg(short, long, value_name = "PATH")]
    pub set_key: Option<String>,
    /// Make each text line an object, with a field for each named group
    #[arg(long = "match", value_name = "REGEX")]
    pub pattern: Option<String>,
    /// Make $NAME this text, in templates and expressions (repeatable)
    #[arg(long, num_args = 2, value_names = ["NAME", "VALUE"], allow_hyphen_values = true)]
    pub arg: Vec<String>,
    /// Make $NAME this JSON value (repeatable)
    #[arg(long, num_args = 2, value_names = ["NAME", "JSON"], allow_hyphen_values = true)]
    pub argjson: Vec<String>,
    /// Make $NAME the text of this file (repeatable)
    #[arg(long, num_args = 2, value_names = ["NAME", "FILE"])]
    pub rawfile: Vec<String>,
    /// Make ${SECRET:NAME} the output of this shell command, which is run again after a 401 (repeatable)
    #[arg(long, value_name = "NAME=COMMAND")]
    pub secret_command: Vec<String>,

    /// Read nothing, and run once on the record {}
    #[arg(short, long, conflicts_with = "pattern")]
    pub null_input: bool,
    /// Run the job in this YAML or JSON file; other flags override it
    #[arg(long, value_name = "FILE")]
    pub config: Vec<PathBuf>,
    /// The largest record
    #[arg(long, value_name = "SIZE", default_value = "64MiB", value_parser = document_size)]
    pub max_record: u64,
}

#[derive(Args)]
#[command(next_help_heading = "The bill")]
pub struct BillOptions {
    /// Read the whole input, send nothing, and print how many requests the job needs
    #[arg(long, conflicts_with_all = ["dry_run", "poll"])]
    pub estimate: bool,

    /// Take only the first N records
    #[arg(long, value_name = "N")]
    pub limit: Option<u64>,

    /// Stop rather than send more requests than this; retries, pages and probes count
    #[arg(long, value_name = "N")]
    pub max_requests: Option<u64>,

    /// Stop before the sum of --cost would pass this
    #[arg(long, value_name = "N", value_parser = amount)]
    pub budget: Option<f64>,
}

#[derive(Args)]
#[command(next_help_heading = "Reuse")]
pub struct CacheOptions {
    /// The memory for answers that may be reused
    #[arg(long, value_name = "SIZE", default_value = "256MiB", value_parser = size)]
    pub cache_memory: u64,
    /// Keep answers between runs in this file; needs --cache-ttl, --offline, --changed-only or --since
    #[arg(long, value_name = "FILE", value_parser = PathBufValueParser::new().try_map(own_file))]
    pub cache: Option<PathBuf>,
    /// The most that the cache file holds
    #[arg(long, value_name = "SIZE", default_value = "1GiB", value_parser = size, requires = "cache")]
    pub cache_size: u64,
    /// Answer from the cache file alone, whatever the age, and fail the rest
    #[arg(long, requires = "cache", conflicts_with_all = ["changed_only", "poll"])]
    pub offline: bool,
    /// Write a record, or an item of a split, only when it is new or its answer has changed
    #[arg(long)]
    pub changed_only: bool,
    /// Read the input files again, or run --null-input again, at this interval
    #[arg(long, value_name = "DURATION", value_parser = positive_duration, conflicts_with = "dry_run")]
    pub poll: Option<Duration>,
}

#[derive(Args)]
#[command(next_help_heading = "Output")]
pub struct OutputOptions {
    /// Write here instead of stdout
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Write failed records here instead, ready to be fed back in
    #[arg(long, value_name = "FILE", value_parser = PathBufValueParser::new().try_map(own_file))]
    pub failed: Option<PathBuf>,
    /// Write misses, and records for which a source matched nothing, here instead
    #[arg(long, value_name = "FILE", value_parser = PathBufValueParser::new().try_map(own_file))]
    pub unmatched: Option<PathBuf>,
    /// Stop at the Nth failed record
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    pub max_failures: Option<u64>,
    /// Write records as they finish
    #[arg(long)]
    pub unordered: bool,
    /// Keep a checkpoint beside --output, and continue from it
    #[arg(long, requires = "output", conflicts_with = "unordered")]
    pub resume: bool,
    /// Print each request, secrets masked, and send nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Refuse to start if any request has side effects
    #[arg(long, hide = true)]
    pub lookups_only: bool,
}

#[derive(Args)]
#[command(next_help_heading = "Messages and figures")]
pub struct ReportOptions {
    /// Print only fatal errors
    #[arg(short, long, conflicts_with = "verbose")]
    pub quiet: bool,
    /// Print each attempt; -vv prints its headers too, with secrets masked
    #[arg(short, long, action = ArgAction::Count)]
    pub verbose: u8,
    /// Write the run's figures here, as JSON
    #[arg(long, value_name = "FILE", value_parser = PathBufValueParser::new().try_map(own_file))]
    pub stats: Option<PathBuf>,
    /// Write a JSON line here for each attempt and outcome
    #[arg(long, value_name = "FILE", value_parser = PathBufValueParser::new().try_map(own_file))]
    pub log: Option<PathBuf>,
}

#[derive(Args)]
#[command(next_help_heading = "Print and exit")]
pub struct PrintOptions {
    /// The options that most jobs need
    #[arg(short = 'h')]
    pub short_help: bool,

    /// Every option
    #[arg(long, action = ArgAction::HelpLong)]
    help: Option<bool>,

    /// The JSON Schema of job files
    #[arg(long)]
    pub print_schema: bool,
    /// Completions for this shell
    #[arg(long, value_name = "SHELL")]
    pub completions: Option<clap_complete::Shell>,
    /// The man page
    #[arg(long)]
    pub man: bool,
}
