//! Whether a step applies to a record.

mod when;

pub use self::when::When;
