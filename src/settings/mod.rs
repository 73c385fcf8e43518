//! Flags and config files, compiled into a `Plan` before any input is read.

mod classes;
mod cli;
mod config;
mod constants;
mod context;
pub mod curl;
mod dataflow;
mod dependence;
mod endpoint;
mod flags;
mod formats;
mod help;
mod http_step;
mod options;
mod paging;
mod plan;
mod response_use;
mod reuse;
mod steps;
mod table;
mod values;

pub use self::cli::{Cli, command, command_for_manual};
pub use self::config::schema;
pub use self::help::short_help;
pub use self::options::{AuthOptions, AuthScheme, RequestOptions};
pub use self::plan::Plan;
