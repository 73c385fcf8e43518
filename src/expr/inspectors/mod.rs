//! The conditions of Substation v0.9, a tool whose configs are read as job files. An inspector is
//! one test of a record, and an operator joins several.
//!
//! They are not translated into jq, because they see bytes as they are written: a line that is not
//! JSON or not UTF-8, and the spaces and escapes inside a value. jq sees only parsed values.

mod condition;
mod ip;
mod pattern;

pub use self::condition::Condition;
