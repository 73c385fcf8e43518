//! JSON as text. Nothing here builds a tree, so every byte can be kept as it was written.

mod scan;
mod text;

pub use scan::{Member, Outline, Shape, SyntaxError, validate};
pub use text::{array, compact, escape_into, items, quote, text_of};

pub const NULL: &[u8] = b"null";
