//! What the fuzzers in `fuzz/` call.

pub use crate::capsule::{Capsule, Location, Outline, Place, Shape, json};
pub use crate::client::{Challenge, parse_challenges};
pub use crate::expr::{
    Draft, Path, Position, Scope, UrlLayout, Value, json_positions, split_outside_placeholders,
};
pub use crate::host::RateLimitHeaders;
pub use crate::input::{
    Columns, Decoder, FrameKind, Framing, Header, Input, InputSettings, OtherArrays, RowDecoder,
    TableOptions,
};
pub use crate::output::{Column, TableEncoder, TableStart};
pub use crate::response::next_link;
pub use crate::secret::{Secrets, Vault};
pub use crate::settings::{parse as parse_command_line, parse_job_file, run_options};
