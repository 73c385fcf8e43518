//! Flags and config files, compiled into a `Plan` before any input is read.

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
mod options;
mod paging;
mod question;
mod response_use;
mod reuse;
mod steps;
mod values;

pub use self::cli::{Cli, command, command_for_manual};
pub use self::compile::compile;
pub use self::config::schema;
pub use self::help::short_help;
