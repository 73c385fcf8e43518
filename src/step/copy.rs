//! The `copy` step.

use std::borrow::Cow;

use crate::capsule::{Capsule, json};
use crate::expr::{Expr, Path};
use crate::failure::{Failure, Kind};

/// An absent path is the record's data.
pub struct CopyStep {
    pub key: Option<Expr>,
    pub set_key: Option<Path>,
}

impl CopyStep {
    /// Says whether there was anything to copy. `value` is only working space.
    pub fn apply(&self, capsule: &mut Capsule, value: &mut Vec<u8>) -> Result<bool, Failure> {
        let found = match &self.key {
            Some(key) => key.get(capsule)?,
            None => Some(json::compact(&capsule.data.as_json()).into_owned().into()),
        };
        let Some(found) = found else {
            return Ok(false);
        };
        (*found).clone_into(value);
        match &self.set_key {
            None => capsule.replace(&unquoted(value)?, false),
            Some(target) => {
                // The text moves into the new object, so nothing is lost.
                if self.key.is_none() && target.is_field() && !capsule.data.is_object() {
                    capsule.replace(b"{}", false);
                }
                target.set(capsule, value)?;
            }
        }
        Ok(true)
    }
}

/// A string without its quotes; any other value as it is.
pub fn unquoted(value: &[u8]) -> Result<Cow<'_, [u8]>, Failure> {
    if !value.starts_with(b"\"") {
        return Ok(value.into());
    }
    let text = json::text_of(value)
        .ok_or_else(|| Failure::new(Kind::Input, "the string is not valid UTF-8"))?;
    Ok(text.into_owned().into_bytes().into())
}
