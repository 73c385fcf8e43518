//! Flags and config files, compiled into a plan before any input is read.

pub mod config;
pub mod options;
mod values;
