//! Flags and config files, compiled into a `Plan` before any input is read.

mod cli;
pub mod config;
mod flags;
mod http_step;
pub mod options;
mod plan;
mod reuse;
mod service;
mod steps;
mod values;

pub use cli::{Cli, command, command_for_manual};
pub use plan::Plan;
