//! Where a record came from.

use std::fmt;
use std::sync::Arc;

/// Where a record came from.
#[derive(Clone, Debug)]
pub struct Location {
    pub file: Arc<str>,
    pub line: u64,
    /// How many records came before it, in all files.
    pub number: u64,
}

impl Location {
    /// Derived rather than drawn, so that a resumed run gives the record the same id.
    pub fn uuid(&self, seed: u128) -> uuid::Uuid {
        let hasher = siphasher::sip128::SipHasher13::new_with_key(&seed.to_le_bytes());
        let bytes = hasher.hash(&self.number.to_le_bytes()).as_bytes();
        uuid::Builder::from_random_bytes(bytes).into_uuid()
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}
