//! The operators and inspectors of Substation v0.9.
//!
//! They are not translated into jq, because they see bytes as they are written: a line that is not
//! JSON or not UTF-8, and the spaces and escapes inside a value. jq sees only parsed values.

mod condition;
mod ip;
mod pattern;

pub use self::condition::Condition;
