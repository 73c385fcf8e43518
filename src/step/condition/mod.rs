//! Whether a step applies to a record: the operators and inspectors of Substation v0.9.

mod inspector;
mod ip;
mod pattern;
mod when;

pub use self::inspector::Condition;
pub use self::when::When;
