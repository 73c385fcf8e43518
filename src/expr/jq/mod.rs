//! jq, through jaq. An expression is compiled once, and can be run by any thread.

mod budget;
mod builtins;
mod compile;
mod condition;
mod conform;
mod convert;
mod dates;
mod dialect;
mod empty_cells;
mod lists;
mod members;
mod memo;
mod network;
mod operators;
mod paths;
mod patterns;
mod program;
mod rewrite;
mod syntax;
mod text;
mod value;

pub use self::lists::iterates;
pub use self::members::MemberNames;
pub use self::program::{Jq, PageCount, Side, Variables};
pub use self::syntax::outside_strings;
