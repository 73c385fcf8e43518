//! A parsed template, and the two passes that fill it: `fill` escapes a record's values, and
//! `write` joins them with the rest.

use smallvec::SmallVec;

use super::escape::Position;
use super::placeholder::{FillError, LateValues, Placeholder, Scope, Source, Uuids};
use crate::failure::Failure;
use crate::secret::{MASK, Role, Secret};

#[derive(Debug, Default)]
pub struct Template {
    pub(super) parts: Vec<Part>,
}

#[derive(Debug)]
pub enum Part {
    Text(String),
    Secret(Secret),
    Placeholder(Box<Placeholder>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Secrecy {
    Revealed,
    Masked,
    /// Masks secrets, and also a token that an earlier step got by logging in. That token differs
    /// in each run, so it must stay out of a request's hash that is stored for later runs.
    Anonymous,
}

/// A record's escaped values, in the order that the templates use them. Each value follows its
/// length, which takes 8 bytes.
#[derive(Clone, Debug, Default)]
pub struct Values(SmallVec<[u8; 32]>);

impl Values {
    /// Copies `filled`, which holds values that `push_value` has written.
    pub fn new(filled: &[u8]) -> Self {
        Self(SmallVec::from_slice(filled))
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn reader(&self) -> ValueReader<'_> {
        ValueReader(&self.0)
    }
}

/// Appends one value to `filled`: its length, and then the bytes that `write` appends.
#[inline(always)]
pub fn push_value<T>(filled: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>) -> T) -> T {
    let start = filled.len() + size_of::<u64>();
    filled.extend_from_slice(&0_u64.to_le_bytes());
    let result = write(filled);
    let length = (filled.len() - start) as u64;
    filled[start - size_of::<u64>()..start].copy_from_slice(&length.to_le_bytes());
    result
}

pub fn push_bytes(filled: &mut Vec<u8>, value: &[u8]) {
    push_value(filled, |out| out.extend_from_slice(value));
}

#[derive(Clone)]
pub struct ValueReader<'a>(&'a [u8]);

impl<'a> ValueReader<'a> {
    /// The values that have not been taken.
    pub fn rest(&self) -> &'a [u8] {
        self.0
    }

    pub fn take(&mut self) -> Option<&'a [u8]> {
        let (length, rest) = self.0.split_first_chunk()?;
        let (value, rest) = rest.split_at(u64::from_le_bytes(*length) as usize);
        self.0 = rest;
        Some(value)
    }
}

/// All that `Template::write` needs. The templates of a request share one of these, and each takes
/// its own values from `values` in turn.
#[derive(Clone)]
pub struct Rendering<'a> {
    pub values: ValueReader<'a>,
    pub late: LateValues<'a>,
    pub secrecy: Secrecy,
    /// The tokens from login steps that have been written so far. The caller registers them for
    /// masking.
    pub tokens: Vec<Vec<u8>>,
}

impl<'a> Rendering<'a> {
    pub fn new(values: &'a Values, late: LateValues<'a>, secrecy: Secrecy) -> Self {
        let values = values.reader();
        Self {
            values,
            late,
            secrecy,
            tokens: Vec::new(),
        }
    }
}

impl Template {
    pub fn literal(text: impl Into<String>) -> Self {
        Self {
            parts: vec![Part::Text(text.into())],
        }
    }

    pub fn of_secret(secret: Secret) -> Self {
        Self {
            parts: vec![Part::Secret(secret)],
        }
    }

    pub fn placeholders(&self) -> impl Iterator<Item = &Placeholder> {
        self.parts.iter().filter_map(|part| match part {
            Part::Placeholder(placeholder) => Some(&**placeholder),
            _ => None,
        })
    }

    pub fn secrets(&self) -> impl Iterator<Item = &Secret> {
        self.parts.iter().filter_map(|part| match part {
            Part::Secret(secret) => Some(secret),
            _ => None,
        })
    }

    pub fn is_empty(&self) -> bool {
        self.parts.is_empty()
    }

    /// The placeholder, if the template is one placeholder and nothing else.
    pub fn sole_placeholder(&self) -> Option<&Placeholder> {
        match self.parts.as_slice() {
            [Part::Placeholder(placeholder)] => Some(placeholder),
            _ => None,
        }
    }

    /// The template as it was written, with its secrets masked.
    pub fn describe(&self) -> String {
        let pieces = self.parts.iter().map(|part| match part {
            Part::Text(text) => text.replace("${", "$${"),
            Part::Secret(_) => MASK.to_owned(),
            Part::Placeholder(placeholder) => placeholder.to_string(),
        });
        pieces.collect()
    }

    /// The text of a template that may hold secrets, but nothing from a record. The result changes
    /// when a secret is renewed only if the template is that one secret and nothing else.
    pub fn constant(&self) -> anyhow::Result<Secret> {
        if let Some(placeholder) = self.placeholders().next() {
            anyhow::bail!("{placeholder} cannot be used here: this is the same for every record");
        }
        if let [Part::Secret(secret)] = self.parts.as_slice() {
            return Ok(secret.with_role(Role::Identity));
        }
        Ok(Secret::new(
            String::from_utf8(self.sample()?)?,
            Role::Identity,
        ))
    }

    /// The first pass: appends the record's escaped values to `filled`.
    pub fn fill(&self, scope: &Scope, filled: &mut Vec<u8>) -> Result<(), FillError<'_>> {
        // A query parameter that is made of several placeholders is missing only if all of them are
        // empty.
        let mut is_all_empty = true;
        for part in &self.parts {
            if let Part::Placeholder(placeholder) = part
                && !placeholder.source.is_late()
            {
                let start = filled.len() + size_of::<u64>();
                push_value(filled, |out| placeholder.write_from(scope, out))?;
                if let Position::QueryPart { is_last } = placeholder.position {
                    if filled.len() > start {
                        is_all_empty = false;
                    }
                    if is_last {
                        if is_all_empty {
                            return Err(FillError::Missing(placeholder.name()));
                        }
                        is_all_empty = true;
                    }
                }
            }
        }
        Ok(())
    }

    /// The second pass: writes the whole text. The checks at start have no record, so a sample
    /// stands in for each value that is lacking.
    pub fn write(&self, with: &mut Rendering, out: &mut Vec<u8>) -> Result<(), Failure> {
        for part in &self.parts {
            match part {
                Part::Text(text) => out.extend_from_slice(text.as_bytes()),
                Part::Secret(_) if with.secrecy != Secrecy::Revealed => {
                    out.extend_from_slice(MASK.as_bytes())
                }
                Part::Secret(secret) => out.extend_from_slice(secret.current().as_bytes()),
                Part::Placeholder(placeholder) if placeholder.source.is_late() => {
                    placeholder.write_late(&with.late, out)?;
                }
                Part::Placeholder(placeholder) => {
                    let start = out.len();
                    match with.values.take() {
                        Some(kept) if placeholder.source.counts_pages() => {
                            placeholder.write_paged(kept, &with.late, out)?;
                        }
                        Some(value) => out.extend_from_slice(value),
                        None => out.extend_from_slice(placeholder.position.sample()),
                    }
                    if placeholder.is_from_login() {
                        with.tokens.push(out[start..].to_vec());
                        if with.secrecy == Secrecy::Anonymous {
                            out.truncate(start);
                            out.extend_from_slice(MASK.as_bytes());
                        }
                    }
                }
            }
        }
        Ok(())
    }

    /// Runs both passes, and returns the text with its secrets revealed.
    pub fn render(&self, scope: &Scope) -> Result<Vec<u8>, FillError<'_>> {
        let mut filled = Vec::new();
        self.fill(scope, &mut filled)?;
        let mut late = LateValues::default();
        if self
            .placeholders()
            .any(|used| matches!(used.source, Source::Uuid))
        {
            late.uuids = Some(Uuids::of_record(scope));
        }
        Ok(self.revealed(&filled, late)?)
    }

    /// The text with a sample for each placeholder.
    pub fn sample(&self) -> Result<Vec<u8>, Failure> {
        self.revealed(&[], LateValues::default())
    }

    fn revealed(&self, filled: &[u8], late: LateValues) -> Result<Vec<u8>, Failure> {
        self.text(&mut Rendering {
            values: ValueReader(filled),
            late,
            secrecy: Secrecy::Revealed,
            tokens: Vec::new(),
        })
    }

    pub fn text(&self, with: &mut Rendering) -> Result<Vec<u8>, Failure> {
        let mut out = Vec::new();
        self.write(with, &mut out).map(|()| out)
    }
}
