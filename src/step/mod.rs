//! What a plan does to each record.

pub mod condition;
