//! The steps that change a record by themselves: `copy`, `insert` and `delete`.

use bytes::Bytes;

use crate::capsule::{Capsule, Path, json};
use crate::expr::{FillError, Scope, Template, Value};
use crate::failure::{Failure, Kind};

pub enum Edit {
    /// An absent path is the record's data.
    Copy {
        key: Option<Path>,
        set_key: Option<Path>,
    },
    Insert {
        key: Option<Path>,
        set_key: Path,
        value: Inserted,
    },
    Delete(Path),
}

pub enum Inserted {
    Template(Template),
    Json(Vec<u8>),
}

impl Edit {
    /// Says whether there was anything to do.
    pub(super) fn apply(&self, capsule: &mut Capsule, uuid_seed: u128) -> Result<bool, Failure> {
        match self {
            Self::Delete(path) => capsule.delete(path),
            Self::Copy { key, set_key } => copy(capsule, key.as_ref(), set_key.as_ref()),
            Self::Insert {
                set_key,
                value: Inserted::Json(json),
                ..
            } => capsule.set(set_key, json).map(|()| true),
            Self::Insert {
                key,
                set_key,
                value: Inserted::Template(template),
            } => {
                let view = capsule.view();
                let scope = Scope::new(&view, Scope::data(&view, key.as_ref())?, uuid_seed);
                let text = match template.render(&scope) {
                    Ok(text) => text,
                    Err(FillError::Missing(_)) => return Ok(false),
                    Err(FillError::Failed(failure)) => return Err(failure),
                };
                drop(view);
                capsule.set(set_key, &json::quote(text)).map(|()| true)
            }
        }
    }
}

fn copy(
    capsule: &mut Capsule,
    key: Option<&Path>,
    set_key: Option<&Path>,
) -> Result<bool, Failure> {
    let view = capsule.view();
    let value = match key {
        Some(key) => view.get(key)?.map(|found| found.into_json().into_owned()),
        None if view.is_json() => Some(json::compact(view.data())),
        None => Some(json::quote(view.data())),
    };
    let is_object = view.is_object();
    drop(view);
    let Some(value) = value else {
        return Ok(false);
    };
    match set_key {
        None => capsule.replace(bare(value.into())?, false),
        Some(target) => {
            // The text moves into the new object, so nothing is lost.
            if key.is_none() && target.is_field() && !is_object {
                capsule.replace(Bytes::from_static(b"{}"), false);
            }
            capsule.set(target, &value)?;
        }
    }
    Ok(true)
}

/// A string without its quotes; any other value as it is.
pub(super) fn bare(json: Bytes) -> Result<Bytes, Failure> {
    if !json.starts_with(b"\"") {
        return Ok(json);
    }
    let value = Value::Json((*json).into());
    let text = value
        .text()
        .map_err(|cause| Failure::new(Kind::Input, format!("the string {cause}")))?;
    Ok(text.into_owned().into())
}
