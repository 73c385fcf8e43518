//! One test of a record, or of a value in it.

use std::borrow::Cow;
use std::cmp::Ordering;

use schemars::JsonSchema;
use serde::Deserialize;

use super::Condition;
use super::ip::IpKind;
use super::pattern::Pattern;
use crate::capsule::{Path, View};
use crate::failure::Failure;
use crate::json;

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(
    tag = "type",
    content = "settings",
    rename_all = "snake_case",
    deny_unknown_fields
)]
pub enum Inspector {
    /// The value is an IP address of some kind.
    Ip(Settings<IpOptions>),
    /// The value compares so with a string.
    Strings(Settings<StringsOptions>),
    /// A regular expression matches part of the value.
    Regexp(Settings<RegexpOptions>),
    /// The value's length, or an array's number of elements, compares so with a number.
    Length(Settings<LengthOptions>),
    /// The whole record is valid JSON.
    JsonValid(Option<Settings<Option<NoOptions>>>),
    /// Another condition holds.
    Condition(Settings<Condition>),
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(inline)]
pub struct Settings<Options> {
    /// The path of the value to inspect; without it, the whole record.
    #[schemars(with = "Option<String>")]
    key: Option<Key>,
    /// Reverse the result.
    negate: Option<bool>,
    options: Options,
}

#[derive(Debug, Deserialize)]
#[serde(try_from = "String")]
struct Key(Path);

impl TryFrom<String> for Key {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Path::parse(&text)
            .map(Key)
            .map_err(|error| format!("{error:#}"))
    }
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NoOptions {}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct IpOptions {
    #[serde(rename = "type")]
    kind: IpKind,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct StringsOptions {
    #[serde(rename = "type")]
    relation: TextRelation,
    expression: Option<String>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum TextRelation {
    Equals,
    Contains,
    StartsWith,
    EndsWith,
    GreaterThan,
    LessThan,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RegexpOptions {
    #[schemars(with = "String")]
    expression: Pattern,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LengthOptions {
    #[serde(rename = "type")]
    relation: LengthRelation,
    value: Option<i64>,
    measurement: Option<Measurement>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum LengthRelation {
    Equals,
    GreaterThan,
    LessThan,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Measurement {
    Byte,
    // How some versions of Substation's jsonnet library spell the default.
    Bytes,
    Rune,
}

impl Inspector {
    pub fn holds(&self, view: &View) -> Result<bool, Failure> {
        Ok(match self {
            Inspector::Ip(ip) => ip.verdict(ip.options.kind.includes(&ip.text(view)?)),
            Inspector::Strings(strings) => {
                strings.verdict(strings.options.holds(&strings.text(view)?))
            }
            Inspector::Regexp(regexp) => {
                regexp.verdict(regexp.options.expression.is_match(&regexp.text(view)?))
            }
            Inspector::Length(length) => {
                length.verdict(length.options.holds(length.measure(view)?))
            }
            Inspector::JsonValid(settings) => {
                let valid = json::validate(line(view)).is_ok();
                settings
                    .as_ref()
                    .map_or(valid, |settings| settings.verdict(valid))
            }
            Inspector::Condition(inner) => inner.verdict(inner.options.holds(view)?),
        })
    }

    pub fn reads_fields(&self) -> bool {
        match self {
            Inspector::Ip(Settings { key, .. })
            | Inspector::Strings(Settings { key, .. })
            | Inspector::Regexp(Settings { key, .. })
            | Inspector::Length(Settings { key, .. }) => {
                key.as_ref().is_some_and(|Key(path)| path.is_field())
            }
            Inspector::JsonValid(_) => false,
            Inspector::Condition(inner) => inner.options.reads_fields(),
        }
    }
}

/// What `${data}` is when there is no key.
fn line<'a>(view: &View<'a>) -> &'a [u8] {
    view.capsule.wrapped_line().unwrap_or(view.data())
}

impl<Options> Settings<Options> {
    fn verdict(&self, matched: bool) -> bool {
        matched != self.negate.unwrap_or(false)
    }

    /// The text to inspect. A value that is missing or `null` is empty.
    fn text<'a>(&self, view: &View<'a>) -> Result<Cow<'a, [u8]>, Failure> {
        let Some(Key(path)) = &self.key else {
            return Ok(line(view).into());
        };
        Ok(match view.get(path)? {
            Some(found) if found.json() != json::NULL => {
                found.text()?.into_owned().into_bytes().into()
            }
            _ => Cow::default(),
        })
    }
}

impl Settings<LengthOptions> {
    fn measure(&self, view: &View) -> Result<usize, Failure> {
        if let Some(Key(path)) = &self.key
            && let Some(found) = view.get(path)?
            && let Some(elements) = json::items(found.json())
        {
            return Ok(elements.len());
        }
        let text = self.text(view)?;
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
