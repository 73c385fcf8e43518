//! The `insert` step.

use std::borrow::Cow;

use crate::capsule::{Capsule, json};
use crate::expr::{Expr, FillError, Path, Scope, Template};
use crate::failure::Failure;

pub struct InsertStep {
    pub key: Option<Expr>,
    pub set_key: Path,
    pub value: Inserted,
}

pub enum Inserted {
    Template(Template),
    Json(Vec<u8>),
}

impl InsertStep {
    /// False if the template needs a value that the record lacks.
    pub fn apply(&self, capsule: &mut Capsule, uuid_seed: u128) -> Result<bool, Failure> {
        let value = match &self.value {
            Inserted::Json(json) => Cow::Borrowed(json),
            Inserted::Template(template) => {
                let data = Scope::data(capsule, self.key.as_ref())?;
                match template.render(&Scope::new(capsule, data, uuid_seed)) {
                    Ok(text) => Cow::Owned(json::quote(text)),
                    Err(FillError::Missing(_)) => return Ok(false),
                    Err(FillError::Failed(failure)) => return Err(failure),
                }
            }
        };
        self.set_key.set(capsule, &value).map(|()| true)
    }
}
