//! Templates: parsed once, then filled from each record and escaped by position.
//!
//! Filling has two passes. The first escapes a record's values when the record is read, which finds
//! every fault before a request is paid for. The second runs when the request is needed, and joins
//! those values with the literal text, the secrets and the values that only the sender knows.

mod draft;
mod escape;
mod files;
mod fill;
mod hole;
mod layout;
mod placeholder;
mod value;

pub use self::draft::{Draft, first_placeholder, split_outside_placeholders};
pub use self::escape::Position;
pub use self::files::Section;
pub use self::fill::{Rendering, Secrecy, Template, Values, push_bytes, push_value};
pub use self::layout::{UrlLayout, json_positions, proxy_url, xml_positions};
pub use self::placeholder::{FillError, LateValues, Placeholder, Scope, Source, Uuids};
pub use self::value::Value;
