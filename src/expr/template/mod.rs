//! Templates: parsed once, then filled from each record and escaped by position.
//!
//! Filling has two stages. A record's values are escaped when it is read, which finds every fault
//! before a request is paid for. They are joined with the literal text, the secrets and the
//! values that only the sender knows when the request is needed.

mod draft;
mod escape;
mod fill;
mod hole;
mod layout;
mod placeholder;
mod value;

pub use self::draft::{Draft, first_placeholder, split_outside_placeholders};
pub use self::escape::Position;
pub use self::fill::{Rendering, Secrecy, Template, Values, push_bytes};
pub use self::layout::{UrlLayout, json_positions, proxy_url, xml_positions};
pub use self::placeholder::{FillError, LateValues, Placeholder, Scope, Source, Uuids};
pub use self::value::Value;
