//! JSON as text. Nothing here builds a tree, so every byte can be kept as it was written.

mod index;
mod scan;
mod text;

pub use self::scan::{Member, NULL, Outline, Shape, SyntaxError, elements, validate};
pub use self::text::{
    array, bytes_of, compact, escape_into, is_named, is_truthy, quote, spells_number,
    text_in_record, text_of, write_array,
};
