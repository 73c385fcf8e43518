//! `--since`: what is remembered of a list, so that the next run asks only for what is new.

mod listing;
mod log;
mod part;
mod value;

pub use self::listing::{Listing, SinceRule};
pub use self::log::{LogLine, UnfinishedListings, marks_in, unfinished_listings};
pub use self::part::{ListingPart, ListingRole};
pub use self::value::SinceValue;
