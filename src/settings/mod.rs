//! Flags and job files, compiled into a `Plan` before any input is read.

mod classes;
mod cli;
mod compile;
mod config;
mod constants;
mod context;
pub mod curl;
mod flags;
mod formats;
mod help;
mod http_step;
mod once;
mod options;
mod overrides;
mod paging;
mod question;
mod response_use;
mod reuse;
mod since;
mod steps;
mod values;

pub use self::cli::{Cli, command, command_for_manual};
pub use self::compile::compile;
#[cfg(feature = "fuzzing")]
pub use self::config::parse_job_file;
pub use self::config::schema;
pub use self::help::short_help;
pub use self::overrides::parse;
#[cfg(feature = "fuzzing")]
pub use self::overrides::run_options;
