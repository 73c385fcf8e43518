//! Makes a line or a row that is not JSON into an object. Each thread that runs steps has its own
//! decoder.

use super::columns::RowDecoder;
use super::logfmt;
use super::pattern::LineMatcher;
use crate::capsule::Capsule;
use crate::failure::Failure;

pub enum Decoder {
    Match(LineMatcher),
    Logfmt,
    Table(RowDecoder),
}

impl Decoder {
    pub fn decode(&mut self, capsule: &mut Capsule) -> Result<(), Failure> {
        match self {
            Self::Match(matcher) => {
                let groups = matcher.groups(capsule.data.text());
                capsule.wrap(groups);
                Ok(())
            }
            Self::Logfmt => logfmt::decode(capsule),
            Self::Table(rows) => rows.decode(capsule),
        }
    }
}
