//! Conditions and the inspectors that they are made of. An inspector can itself be a condition.

use std::borrow::Cow;
use std::cmp::Ordering;

use serde::Deserialize;

use super::ip::IpKind;
use super::pattern::Pattern;
use crate::capsule::{Capsule, json};
use crate::expr::path::Path;
use crate::failure::Failure;

/// Inspectors, and how many of them must hold.
#[derive(Debug, Deserialize)]
#[serde(try_from = "WrittenCondition")]
pub struct Condition {
    operator: Operator,
    inspectors: Vec<Inspector>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenCondition {
    operator: Option<Operator>,
    inspectors: Option<Vec<Inspector>>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Operator {
    All,
    Any,
    None,
}

impl TryFrom<WrittenCondition> for Condition {
    type Error = &'static str;

    fn try_from(written: WrittenCondition) -> Result<Self, Self::Error> {
        let inspectors = written.inspectors.unwrap_or_default();
        let operator = match (written.operator, inspectors.is_empty()) {
            (Some(operator), false) => operator,
            // Substation writes an absent condition as an empty one. `All` with no inspectors
            // always holds.
            (None, true) => Operator::All,
            (Some(_), true) => return Err("an operator needs `inspectors`"),
            (None, false) => return Err("inspectors need an `operator`: all, any or none"),
        };
        Ok(Condition {
            operator,
            inspectors,
        })
    }
}

impl Condition {
    /// Whether the record passes. The inspectors after the first one that decides the result are
    /// not run, so `json_valid` can guard inspectors that read fields.
    pub fn holds(&self, capsule: &Capsule) -> Result<bool, Failure> {
        let decisive = !matches!(self.operator, Operator::All);
        let result = matches!(self.operator, Operator::Any);
        for inspector in &self.inspectors {
            if inspector.holds(capsule)? == decisive {
                return Ok(result);
            }
        }
        Ok(!result)
    }

    /// The path that each inspector reads.
    pub fn places(&self) -> Vec<Path> {
        self.inspectors.iter().flat_map(Inspector::places).collect()
    }
}

#[derive(Debug, Deserialize)]
#[serde(
    tag = "type",
    content = "settings",
    rename_all = "snake_case",
    deny_unknown_fields
)]
pub enum Inspector {
    /// The value is an IP address of some kind.
    Ip(InspectorSettings<IpOptions>),
    /// The inspected value is compared with a string, in the way that the options name.
    Strings(InspectorSettings<StringsOptions>),
    /// A regular expression matches part of the value.
    Regexp(InspectorSettings<RegexpOptions>),
    /// The value's length, or an array's number of elements, compares so with a number.
    Length(InspectorSettings<LengthOptions>),
    /// The whole record is valid JSON.
    JsonValid(Option<InspectorSettings<Option<NoOptions>>>),
    /// Another condition holds.
    Condition(InspectorSettings<Condition>),
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct InspectorSettings<Options> {
    /// The path of the value to inspect; without it, the whole record.
    key: Option<InspectedPath>,
    /// Reverse the result.
    negate: Option<bool>,
    options: Options,
}

#[derive(Debug, Deserialize)]
#[serde(try_from = "String")]
struct InspectedPath(Path);

impl TryFrom<String> for InspectedPath {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Path::parse_read(&text)
            .map(InspectedPath)
            .map_err(|error| format!("{error:#}"))
    }
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NoOptions {}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct IpOptions {
    #[serde(rename = "type")]
    kind: IpKind,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StringsOptions {
    #[serde(rename = "type")]
    relation: TextRelation,
    expression: Option<String>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
enum TextRelation {
    Equals,
    Contains,
    StartsWith,
    EndsWith,
    GreaterThan,
    LessThan,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RegexpOptions {
    expression: Pattern,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LengthOptions {
    #[serde(rename = "type")]
    relation: LengthRelation,
    value: Option<i64>,
    measurement: Option<Measurement>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
enum LengthRelation {
    Equals,
    GreaterThan,
    LessThan,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Measurement {
    Byte,
    // Some versions of Substation's jsonnet library spell `byte` this way.
    Bytes,
    Rune,
}

impl Inspector {
    pub fn holds(&self, capsule: &Capsule) -> Result<bool, Failure> {
        Ok(match self {
            Inspector::Ip(ip) => ip.or_negated(ip.options.kind.includes(&ip.text(capsule)?)),
            Inspector::Strings(strings) => {
                strings.or_negated(strings.options.holds(&strings.text(capsule)?))
            }
            Inspector::Regexp(regexp) => {
                regexp.or_negated(regexp.options.expression.is_match(&regexp.text(capsule)?))
            }
            Inspector::Length(length) => {
                length.or_negated(length.options.holds(length.measure(capsule)?))
            }
            Inspector::JsonValid(settings) => {
                let valid = json::validate(capsule.line()).is_ok();
                settings
                    .as_ref()
                    .map_or(valid, |settings| settings.or_negated(valid))
            }
            Inspector::Condition(inner) => inner.or_negated(inner.options.holds(capsule)?),
        })
    }

    fn places(&self) -> Vec<Path> {
        match self {
            Inspector::Ip(InspectorSettings { key, .. })
            | Inspector::Strings(InspectorSettings { key, .. })
            | Inspector::Regexp(InspectorSettings { key, .. })
            | Inspector::Length(InspectorSettings { key, .. }) => match key {
                Some(InspectedPath(path)) => vec![path.clone()],
                None => vec![Path::at(Default::default())],
            },
            Inspector::JsonValid(_) => Vec::new(),
            Inspector::Condition(inner) => inner.options.places(),
        }
    }
}

impl<Options> InspectorSettings<Options> {
    fn or_negated(&self, matched: bool) -> bool {
        matched != self.negate.unwrap_or(false)
    }

    /// The text to inspect. A value that is missing or `null` is empty.
    fn text<'a>(&self, capsule: &'a Capsule) -> Result<Cow<'a, [u8]>, Failure> {
        let Some(InspectedPath(path)) = &self.key else {
            return Ok(capsule.line().into());
        };
        Ok(match path.get(capsule)? {
            Some(found) if *found != *json::NULL => json::text_in_record(&found)?
                .into_owned()
                .into_bytes()
                .into(),
            _ => Cow::default(),
        })
    }
}

impl InspectorSettings<LengthOptions> {
    fn measure(&self, capsule: &Capsule) -> Result<usize, Failure> {
        if let Some(InspectedPath(path)) = &self.key
            && let Some(found) = path.get(capsule)?
            && let Some(elements) = json::elements(&found)
        {
            return Ok(elements.count());
        }
        let text = self.text(capsule)?;
        Ok(match self.options.measurement {
            Some(Measurement::Rune) => String::from_utf8_lossy(&text).chars().count(),
            Some(Measurement::Byte | Measurement::Bytes) | None => text.len(),
        })
    }
}

impl LengthOptions {
    fn holds(&self, length: usize) -> bool {
        let wanted = match self.relation {
            LengthRelation::Equals => Ordering::Equal,
            LengthRelation::GreaterThan => Ordering::Greater,
            LengthRelation::LessThan => Ordering::Less,
        };
        (length as i64).cmp(&self.value.unwrap_or(0)) == wanted
    }
}

impl StringsOptions {
    fn holds(&self, text: &[u8]) -> bool {
        let expression = self.expression.as_deref().unwrap_or_default().as_bytes();
        match self.relation {
            TextRelation::Equals => text == expression,
            TextRelation::Contains => memchr::memmem::find(text, expression).is_some(),
            TextRelation::StartsWith => text.starts_with(expression),
            TextRelation::EndsWith => text.ends_with(expression),
            TextRelation::GreaterThan => text > expression,
            TextRelation::LessThan => text < expression,
        }
    }
}
