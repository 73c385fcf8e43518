//! What a user writes to read a value or to test one, in whichever language.

use std::borrow::Cow;
use std::fmt;

use anyhow::{Result, ensure};

use super::inspectors::Condition;
use super::jq::{Jq, Side, Variables, iterates};
use super::jsonpath::{Filter, compare_with_both};
use super::path::Path;
use crate::capsule::{Capsule, Outline, json};
use crate::failure::{Failure, Kind};
use crate::secret::Vault;

#[derive(Debug)]
pub enum Expr {
    Path(Path),
    Jq(Box<Jq>),
    /// A JSONPath filter, with its text.
    Filter(Box<Filter>, String),
    /// A job file's `condition`, which is made of the tests that the tool Substation calls
    /// inspectors. They can test only a record, through [`Self::holds_for`].
    Inspectors(Condition),
}

impl Expr {
    /// Reads the text as a path if it can only be one, and otherwise as jq. Text that is not valid
    /// jq, such as `First Name`, gets a second chance as a path.
    pub fn parse(text: &str, side: Side, vault: &Vault) -> Result<Self> {
        if Path::is_only_a_path(text) {
            return Path::parse_read(text).map(Self::Path);
        }
        Self::jq(text, side, vault)
            .or_else(|error| Path::parse_read(text).map(Self::Path).map_err(|_| error))
    }

    pub fn jq(text: &str, side: Side, vault: &Vault) -> Result<Self> {
        Jq::parse(text, side, vault).map(|jq| Self::Jq(jq.into()))
    }

    /// Rewrites the text for an option that wants an array: `.items[]` becomes `.items`, and
    /// `.items[].id` becomes `[.items[].id]`.
    pub fn as_list(text: &str) -> &str {
        match text.strip_suffix("[]") {
            _ if text.starts_with("xpath:") => text,
            Some(path) if Path::is_only_a_path(path) && !path.is_empty() => path,
            _ if !Path::is_only_a_path(text) && iterates(text) => format!("[{text}]").leak(),
            _ => text,
        }
    }

    /// Reads the text as a JSONPath filter if it is one, and otherwise as a path or jq.
    pub fn condition(text: &str, side: Side, vault: &Vault) -> Result<Self> {
        let not_a_filter = match Filter::parse(text) {
            Ok(_) if side == Side::RowCondition => {
                let filter = Filter::parse(&compare_with_both(text))?;
                return Ok(Self::Filter(filter.into(), text.into()));
            }
            Ok(filter) => return Ok(Self::Filter(filter.into(), text.into())),
            Err(error) => error,
        };
        let expr = if text.starts_with('.') {
            Self::parse(text, side, vault)
        } else {
            Self::jq(text, side, vault)
        };
        let is_meant_as_filter =
            text.contains("@.") || text.contains("@[") || text.starts_with("$.");
        let expr = expr.map_err(|error| {
            if is_meant_as_filter {
                not_a_filter
            } else {
                error
            }
        })?;
        ensure!(
            !expr.as_jq().is_some_and(|jq| jq.assigns),
            "`=` assigns, so `{text}` would always hold; to compare, write `==`"
        );
        Ok(expr)
    }

    pub fn as_str(&self) -> &str {
        match self {
            Self::Path(path) => path.as_str(),
            Self::Jq(jq) => jq.text,
            Self::Filter(_, text) => text,
            Self::Inspectors(_) => "condition",
        }
    }

    pub fn as_path(&self) -> Option<&Path> {
        match self {
            Self::Path(path) => Some(path),
            _ => None,
        }
    }

    pub fn as_jq(&self) -> Option<&Jq> {
        match self {
            Self::Jq(jq) => Some(jq),
            _ => None,
        }
    }

    /// Whether the expression names the whole record, which then need not be JSON.
    pub fn is_record(&self) -> bool {
        self.as_path()
            .is_some_and(|path| path.is_whole() && !path.in_metadata())
    }

    /// Whether the expression looks inside the record, which must then be JSON.
    pub fn is_field(&self) -> bool {
        match self {
            Self::Path(path) => path.is_field(),
            Self::Jq(jq) => jq.reads_input(),
            Self::Filter(..) => true,
            Self::Inspectors(condition) => condition.places().iter().any(Path::is_field),
        }
    }

    /// Whether the expression is jq that reads the whole record and names no field. Such an
    /// expression takes a line of text as a string.
    pub fn takes_text(&self) -> bool {
        self.as_jq()
            .is_some_and(|jq| jq.reads_whole && jq.fields().next().is_none())
    }

    pub fn is_plural(&self) -> bool {
        self.as_path().is_some_and(Path::is_plural)
    }

    pub fn reads_record(&self) -> bool {
        self.as_jq().is_some_and(Jq::reads_record)
    }

    /// Paths that together cover all that the expression reads.
    pub fn places(&self) -> Vec<Path> {
        match self {
            Self::Path(path) => vec![path.clone()],
            Self::Jq(jq) => jq.places(),
            Self::Filter(..) => vec![Path::at(Default::default())],
            Self::Inspectors(condition) => condition.places(),
        }
    }

    /// The expression's value as JSON, or `None` if it has none. `text` is valid JSON, and
    /// `outline` is its outline.
    pub fn read<'a>(
        &self,
        text: &'a [u8],
        outline: &Outline,
        variables: Variables,
    ) -> Result<Option<Cow<'a, [u8]>>, Failure> {
        Ok(match self {
            Self::Path(path) => path.read(text, outline),
            Self::Jq(jq) => jq.one(text, outline, variables)?.map(Cow::Owned),
            Self::Filter(..) | Self::Inspectors(_) => Some(
                self.holds(text, outline, variables)?
                    .to_string()
                    .into_bytes()
                    .into(),
            ),
        })
    }

    /// As `read`, for valid JSON that has not been scanned yet.
    pub fn read_in<'a>(
        &self,
        text: &'a [u8],
        variables: Variables,
    ) -> Result<Option<Cow<'a, [u8]>>, Failure> {
        Outline::of(text).map_or(Ok(None), |outline| self.read(text, &outline, variables))
    }

    #[inline(always)]
    pub fn holds(
        &self,
        text: &[u8],
        outline: &Outline,
        variables: Variables,
    ) -> Result<bool, Failure> {
        match self {
            Self::Filter(filter, _) => Ok(filter.matches(text, outline)),
            Self::Jq(jq) => jq.holds(text, outline, variables),
            Self::Path(path) => Ok(path
                .read(text, outline)
                .is_some_and(|value| json::is_truthy(&value))),
            Self::Inspectors(_) => Err(Failure::new(Kind::Expression, "inspectors need a record")),
        }
    }

    /// The expression's value for a record.
    #[inline(always)]
    pub fn get<'a>(&self, capsule: &'a Capsule) -> Result<Option<Cow<'a, [u8]>>, Failure> {
        match self {
            Self::Path(path) => path.get(capsule),
            _ => Ok(self.compute(capsule)?.map(Cow::Owned)),
        }
    }

    /// This function is kept out of line, so that `get` stays small where it is inlined.
    #[inline(never)]
    fn compute(&self, capsule: &Capsule) -> Result<Option<Vec<u8>>, Failure> {
        self.with_input(capsule, |text, outline| {
            let value = self.read(text, outline, Variables::of(capsule))?;
            Ok(value.map(Cow::into_owned))
        })
    }

    pub fn holds_for(&self, capsule: &Capsule) -> Result<bool, Failure> {
        if let Self::Inspectors(condition) = self {
            return condition.holds(capsule);
        }
        self.with_input(capsule, |text, outline| {
            self.holds(text, outline, Variables::of(capsule))
        })
    }

    /// Calls `run` with the expression's input. A line that is not JSON is given to jq as a string,
    /// unless the expression names a field or the line starts like an object: then the record fails
    /// as invalid JSON.
    #[inline(always)]
    fn with_input<T>(
        &self,
        capsule: &Capsule,
        run: impl FnOnce(&[u8], &Outline) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let data = &capsule.data;
        if let Self::Jq(jq) = self {
            if !jq.reads_input() {
                return run(json::NULL, &Outline::of_valid(json::NULL));
            }
            if !data.is_json()
                && self.takes_text()
                && !data.text().trim_ascii_start().starts_with(b"{")
            {
                let text = json::quote(data.text());
                return run(&text, &Outline::of_valid(&text));
            }
        }
        run(data.text(), data.outline()?)
    }
}

impl fmt::Display for Expr {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.as_str())
    }
}
