//! The options of one HTTP step. Each is declared once, for the flag and the member of a job file
//! alike.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, ValueEnum, value_parser};

use super::values::{Jobs, document_size, duration, jobs, positive_duration};
use crate::host::Rate;
use crate::request::{AuthOptions, RequestOptions};
use crate::response::{Format, RetryCause, Statuses};

#[derive(Args)]
pub struct HttpOptions {
    #[command(flatten)]
    pub answer: AnswerOptions,
    #[command(flatten)]
    pub choice: ChoiceOptions,
    #[command(flatten)]
    pub request: RequestOptions,
    #[command(flatten)]
    pub outcome: OutcomeOptions,
    #[command(flatten)]
    pub pace: PaceOptions,
    #[command(flatten)]
    pub bulk: BulkOptions,
    #[command(flatten)]
    pub auth: AuthOptions,
    #[command(flatten)]
    pub network: NetworkOptions,
    #[command(flatten)]
    pub reuse: ReuseOptions,
}

#[derive(Args)]
#[command(next_help_heading = "Using the response")]
pub struct AnswerOptions {
    /// Set TARGET in the record from SOURCE (repeatable)
    ///
    /// SOURCE is a path or a jq expression on the response, xpath:EXPR, or one of @body, @status, @header.NAME,
    /// @mime, @url, @filename and @path.
    #[arg(long, value_name = "TARGET=SOURCE")]
    pub set: Vec<String>,
    /// Set each member of this object at the top of the record, as in '{country, city}'
    ///
    /// A member that the expression does not name only fills what is missing or null.
    #[arg(long, value_name = "EXPR", conflicts_with = "each")]
    pub merge: Option<String>,
    /// Use only this part of the response
    #[arg(long, value_name = "SOURCE")]
    pub select: Option<String>,
    /// Make each element of this array in the response a record; pages are then written as they come
    #[arg(long, value_name = "EXPR", conflicts_with_all = ["each", "save"])]
    pub split: Option<String>,

    /// Write a selected string without its quotes, and a cell that would start a formula as it is
    #[arg(short, long)]
    pub raw: bool,
    /// Read the body as this, whatever its Content-Type
    #[arg(long, value_enum, value_name = "FORMAT", default_value = "auto")]
    pub response: Format,
    /// Stream each body to this file
    #[arg(long, value_name = "TEMPLATE", conflicts_with_all = ["batch", "next"])]
    pub save: Option<String>,
    /// Let --save replace a file that differs
    #[arg(long)]
    pub overwrite: bool,
    /// The largest response, after decompression
    #[arg(long, value_name = "SIZE", default_value = "64MiB", value_parser = document_size)]
    pub max_response: u64,
}

#[derive(Args)]
#[command(next_help_heading = "Choosing what to ask")]
pub struct ChoiceOptions {
    /// Ask only for records that pass this condition, such as '.status >= 400' (repeatable)
    #[arg(long, value_name = "EXPR")]
    pub when: Vec<String>,
    /// Ask only about globally routable addresses
    #[arg(long)]
    pub public_ips: bool,
    /// Skip records that already have every target
    #[arg(long)]
    pub skip_existing: bool,
    /// Send only for the first record with each value of this, such as .ip; with --cache, in any run
    #[arg(long, value_name = "EXPR")]
    pub once: Option<String>,
    /// Send again for a value after this long [default: never]
    #[arg(long, value_name = "DURATION", value_parser = positive_duration)]
    pub once_for: Option<Duration>,
    /// Ask once for each element of the key, and set an array
    #[arg(long)]
    pub each: bool,
}

#[derive(Args)]
#[command(next_help_heading = "Success and failure")]
pub struct OutcomeOptions {
    /// Take these statuses as answers: 404,410 or 4xx or all
    #[arg(long, value_name = "STATUSES", value_delimiter = ',')]
    pub accept: Vec<Statuses>,
    /// Take these statuses as "nothing known", and set null
    #[arg(long, value_name = "STATUSES", value_delimiter = ',')]
    pub miss: Vec<Statuses>,
    /// Fail on these statuses, with no retry
    #[arg(long, value_name = "STATUSES", value_delimiter = ',')]
    pub fail_on: Vec<Statuses>,
    /// Take a body that passes this condition as "nothing known", such as '.found == false'
    #[arg(long, value_name = "EXPR")]
    pub miss_when: Option<String>,
    /// Fail on a body that passes this condition
    #[arg(long, value_name = "EXPR")]
    pub fail_when: Option<String>,
    /// Ask again while the body, or a value's result in a batch, passes this condition
    #[arg(long, value_name = "EXPR")]
    pub retry_when: Option<String>,
    /// Set the error here in a failed record
    #[arg(long, value_name = "PATH")]
    pub error_key: Option<String>,
    /// Let failed records go on, and leave the exit code alone
    #[arg(long)]
    pub ignore_errors: bool,
}

#[derive(Args)]
#[command(next_help_heading = "Pace and retries")]
pub struct PaceOptions {
    /// Requests in flight, or auto to climb from 16 while that is faster [default: 16, or 1 with side effects]
    #[arg(short, long, value_name = "N", value_parser = jobs)]
    pub jobs: Option<Jobs>,
    /// The most requests to one host: 10/s, 45/m, 5000/d or 100/10s (repeatable)
    #[arg(long)]
    pub rate: Vec<Rate>,
    /// What an answer cost, such as .usage.total_tokens; it is added up, and --budget bounds the sum
    #[arg(long, value_name = "EXPR")]
    pub cost: Option<String>,

    /// Retry a request for this long
    #[arg(long, value_name = "DURATION", default_value = "2m", value_parser = duration)]
    pub retry_for: Duration,
    /// Retry a request at most this many times
    #[arg(long, value_name = "N")]
    pub retries: Option<u32>,
    /// Also retry these: statuses, timeout, connection
    #[arg(long, value_name = "CAUSES", value_delimiter = ',')]
    pub retry_on: Vec<RetryCause>,
    /// Stop rather than wait longer than this for a host, a quota or --rate
    #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = duration)]
    pub max_wait: Duration,
    /// In an outage, fail records at once rather than wait or stop
    #[arg(long)]
    pub keep_going: bool,
    /// The time allowed for connecting
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = positive_duration)]
    pub connect_timeout: Duration,
    /// The longest silence from the server
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = positive_duration)]
    pub read_timeout: Duration,
    /// The time allowed for one attempt; 0 is no limit [default: 5m, or none with --save or an upload]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub timeout: Option<Duration>,
}

#[derive(Args)]
#[command(next_help_heading = "Bulk endpoints and pages")]
pub struct BulkOptions {
    /// Gather up to N values into one request, as ${batch}
    ///
    /// Values share a request only if their records agree in its other placeholders.
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..), conflicts_with = "next")]
    pub batch: Option<u32>,
    /// The JSON template of one value [default: ${data}]
    #[arg(long, value_name = "TEMPLATE")]
    pub batch_item: Option<String>,
    /// Where the results are in the response [default: the whole]
    #[arg(long, value_name = "PATH")]
    pub batch_results: Option<String>,
    /// How results are tied to values: position, position:PATH, keys, all, or the path in a result that echoes its value
    #[arg(long, value_name = "HOW")]
    pub batch_match: Option<String>,
    /// How long a part-filled batch waits for more input
    #[arg(long, value_name = "DURATION", default_value = "200ms", value_parser = duration)]
    pub batch_wait: Duration,
    /// Follow pages: @link, or the place of the next URL, or of the next ${@cursor}
    #[arg(long, value_name = "SOURCE")]
    pub next: Option<String>,
    /// End the pages with the first for which this is false, such as '.has_more'
    #[arg(long = "while", value_name = "EXPR")]
    pub r#while: Option<String>,
    /// Ask only for what is new: the greatest EXPR of the items is the next run's ${@since}
    ///
    /// It needs --split and --cache. With @cursor, the next run goes on from the last cursor or link instead.
    #[arg(long, value_name = "EXPR", conflicts_with = "batch")]
    pub since: Option<String>,

    /// The most pages for one record [default: 1000, or none with --split]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub max_pages: Option<u32>,
}

#[derive(Args)]
#[command(next_help_heading = "TLS, proxies and redirects")]
pub struct NetworkOptions {
    /// Trust the certificates in this PEM file instead of the system's
    #[arg(long, value_name = "FILE")]
    pub cacert: Option<PathBuf>,
    /// Present the client certificate in this PEM file
    #[arg(long, value_name = "FILE")]
    pub cert: Option<PathBuf>,
    /// The client certificate's key, if it is in a file of its own
    #[arg(long, value_name = "FILE")]
    pub cert_key: Option<PathBuf>,
    /// Do not check the server's certificate
    #[arg(long)]
    pub insecure: bool,
    /// Go through this HTTP or SOCKS5 proxy [default: http_proxy, HTTPS_PROXY, NO_PROXY]
    #[arg(long, value_name = "URL")]
    pub proxy: Option<String>,
    /// Reach only these hosts, private ones too: *.corp.example, 127.0.0.1 or * (repeatable)
    #[arg(long, value_name = "PATTERN")]
    pub allow_host: Vec<String>,
    /// The most redirects to follow
    #[arg(long, value_name = "N", default_value = "10")]
    pub max_redirects: u32,
    /// What to do with cookies that are set along a chain of redirects
    #[arg(long, value_enum, value_name = "POLICY", default_value = "standard")]
    pub redirect_cookies: RedirectCookies,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum RedirectCookies {
    Standard,
    Ignore,
}

#[derive(Args)]
#[command(next_help_heading = "Reuse")]
pub struct ReuseOptions {
    /// Reuse an answer for this long, whatever the server says; 0 always asks [default: 1h]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub cache_ttl: Option<Duration>,
    /// Stand in for the credentials in the cache file, so that a new key keeps the cache
    #[arg(long, value_name = "NAME")]
    pub cache_scope: Option<String>,
}
