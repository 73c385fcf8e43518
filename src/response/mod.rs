//! From a response to the values that a record gets.

mod status;

pub use status::{Meaning, RetryCause, StatusRules, Statuses};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Auto,
    Json,
    Text,
    Bytes,
}
