//! An `http` step's options as command-line flags. Names, arity and help all come from clap.

use std::borrow::Cow;
use std::sync::LazyLock;

use anyhow::Result;
use clap::{Arg, ArgAction, Args, Command};
use regex::{Captures, Regex};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Map, Value, json};

use super::node::{ConfigNode, unknown};
use crate::capsule::json;
use crate::expr::first_placeholder;
use crate::settings::cli;
use crate::settings::flags::Flags;
use crate::settings::options::HttpOptions;

/// What an option's value may be.
#[derive(Clone, Copy)]
enum OptionShape {
    Switch,
    One,
    /// A template, which may also be written as the JSON that it gives.
    Document,
    Many,
    /// Pairs of a name and a value. The field is the separator that the flag has between the two.
    Pairs(&'static str),
}

struct ConfigOption {
    name: String,
    flag: String,
    shape: OptionShape,
    arg: Arg,
}

static ENTRIES: LazyLock<Vec<ConfigOption>> = LazyLock::new(|| {
    let command = HttpOptions::augment_args(Command::new("options"));
    let mut entries = Vec::new();
    for arg in command.get_arguments() {
        let Some(flag) = arg.get_long() else { continue };
        let substation_name = (flag == "header").then(|| "headers".to_owned());
        for name in substation_name.into_iter().chain([flag.replace('-', "_")]) {
            entries.push(ConfigOption {
                name,
                flag: flag.to_owned(),
                shape: shape(arg),
                arg: arg.clone(),
            });
        }
    }
    entries
});

fn shape(arg: &Arg) -> OptionShape {
    let value_name = arg
        .get_value_names()
        .and_then(<[_]>::first)
        .map_or("", |name| name.as_str());
    match arg.get_action() {
        ArgAction::SetTrue => OptionShape::Switch,
        ArgAction::Append => {
            let separator = ["=", ": "]
                .into_iter()
                .find(|separator| value_name.contains(separator));
            separator.map_or(OptionShape::Many, OptionShape::Pairs)
        }
        _ if matches!(arg.get_long(), Some("body" | "json" | "batch-item")) => {
            OptionShape::Document
        }
        _ => OptionShape::One,
    }
}

/// The `options` of an `http` step. Serde skips them and gives an empty value, because only clap
/// knows the options. [`Self::read`] reads them afterwards.
#[derive(Default, Deserialize)]
#[serde(from = "IgnoredAny")]
pub struct HttpEntries {
    pub url: String,
    pub flags: Flags,
}

impl From<IgnoredAny> for HttpEntries {
    fn from(_: IgnoredAny) -> Self {
        Self::default()
    }
}

impl HttpEntries {
    pub(super) fn read(options: &ConfigNode) -> Result<Self> {
        let mut url = None;
        let mut flags = Vec::new();
        for (name, value) in options.members()? {
            match ENTRIES.iter().find(|entry| entry.name == name) {
                _ if value.is_null() => {}
                None if name != "url" => return Err(value.error(unknown_option(&name))),
                _ if value.is_absent() => {}
                None => url = Some(value.text()?),
                Some(entry) => {
                    let values = values(entry.shape, &value)?;
                    flags.extend(values.into_iter().map(|value| (entry.flag.clone(), value)));
                }
            }
        }
        let url = url.ok_or_else(|| options.error("`url` is missing"))?;
        Ok(Self {
            url,
            flags: Flags(flags),
        })
    }
}

fn unknown_option(name: &str) -> String {
    if matches!(name, "key" | "set_key" | "condition") {
        return format!("`{name}` belongs in `settings`, beside `options`");
    }
    let is_flag = |arg: &Arg| {
        arg.get_long()
            .is_some_and(|flag| flag.replace('-', "_") == name)
    };
    if cli::command().get_arguments().any(is_flag) {
        return format!("`{name}` applies to the whole run; give it on the command line");
    }
    let known: Vec<_> = ENTRIES
        .iter()
        .map(|entry| entry.name.as_str())
        .chain(["url"])
        .collect();
    unknown(name, &known)
}

/// Turns an option's value in the config into uses of its flag, and returns the value for each use.
/// A switch that is on has one use, with no value.
fn values(shape: OptionShape, node: &ConfigNode) -> Result<Vec<Option<String>>> {
    let items = || node.items().into_iter().filter(|item| !item.is_absent());
    let texts = match shape {
        OptionShape::Switch => {
            return match node.json {
                b"true" => Ok(vec![None]),
                b"false" => Ok(vec![]),
                _ => Err(node.error("expected true or false")),
            };
        }
        OptionShape::Document if node.is_map() || node.is_list() => vec![template(node)],
        OptionShape::One | OptionShape::Document => vec![node.text()?],
        OptionShape::Many => items().map(|item| item.text()).collect::<Result<_>>()?,
        OptionShape::Pairs(separator) if node.is_map() => {
            let pairs = node
                .members()?
                .into_iter()
                .map(|(name, value)| pairs(&name, separator, &value));
            pairs.collect::<Result<Vec<_>>>()?.concat()
        }
        OptionShape::Pairs(separator) => {
            let pairs = items().map(|item| listed_pairs(&item, separator));
            pairs.collect::<Result<Vec<_>>>()?.concat()
        }
    };
    Ok(texts.into_iter().map(Some).collect())
}

/// Reads one item of a list of pairs. The item is either text as the flag takes it, or a map in
/// Substation's form `{key, value}`.
fn listed_pairs(item: &ConfigNode, separator: &str) -> Result<Vec<String>> {
    const FIELDS: [&str; 2] = ["key", "value"];
    if !item.is_map() {
        return Ok(vec![item.text()?]);
    }
    if let Some((name, value)) = item
        .members()?
        .iter()
        .find(|(name, value)| !FIELDS.contains(&name.as_str()) && !value.is_null())
    {
        return Err(value.error(unknown(name, &FIELDS)));
    }
    let name = item.require("key")?.text()?;
    item.get("value")?
        .map_or(Ok(vec![]), |value| pairs(&name, separator, &value))
}

/// Joins `name` to its value with `separator`. A list of values gives one pair for each value.
fn pairs(name: &str, separator: &str, values: &ConfigNode) -> Result<Vec<String>> {
    if name.contains(separator.trim()) && !name.contains("${") {
        return Err(values.error(format_args!("a name cannot hold `{}`", separator.trim())));
    }
    let values = values.items().into_iter().filter(|value| !value.is_null());
    values
        .map(|value| Ok(format!("{name}{separator}{}", value.text()?)))
        .collect()
}

/// Turns a map or a list into the text of a template, which is its JSON. The placeholders inside
/// strings are unescaped, or the quotes in `${.a // "b"}` would reach jq with backslashes.
fn template(node: &ConfigNode) -> String {
    static STRING: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#""(?:[^"\\]|\\.)*""#).expect("the pattern is a valid constant")
    });
    let unescape = |found: &Captures| {
        let Some(text) = json::text_of(found[0].as_bytes()).filter(|text| text.contains("${"))
        else {
            return found[0].to_owned();
        };
        let mut out = b"\"".to_vec();
        let mut rest = &*text;
        while let Some(placeholder) = first_placeholder(rest) {
            json::escape_into(&rest.as_bytes()[..placeholder.start], &mut out);
            out.extend_from_slice(rest[placeholder.clone()].as_bytes());
            rest = &rest[placeholder.end..];
        }
        json::escape_into(rest.as_bytes(), &mut out);
        format!("{}\"", String::from_utf8_lossy(&out))
    };
    STRING
        .replace_all(&String::from_utf8_lossy(node.json), unescape)
        .into_owned()
}

impl JsonSchema for HttpEntries {
    fn schema_name() -> Cow<'static, str> {
        "HttpOptions".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let url = json!({"type": "string", "description": "The URL, a template"});
        let entries = ENTRIES
            .iter()
            .map(|entry| (entry.name.clone(), entry.schema()));
        let properties: Map<_, _> = [("url".to_owned(), url)]
            .into_iter()
            .chain(entries)
            .collect();
        json_schema!({
            "type": "object",
            "properties": properties,
            "required": ["url"],
            "additionalProperties": {"type": "null"},
        })
    }
}

impl ConfigOption {
    fn schema(&self) -> Value {
        let choices = self.arg.get_possible_values();
        let scalar = json!({"type": ["string", "number", "boolean", "null"]});
        let one_or_list = |item: &Value| json!({"anyOf": [item, {"type": "array", "items": item}]});
        let mut schema = match self.shape {
            OptionShape::Switch => json!({"type": ["boolean", "null"]}),
            OptionShape::One if choices.is_empty() => scalar,
            OptionShape::One => {
                let names = choices.iter().map(|choice| Some(choice.get_name()));
                json!({"enum": names.chain([None]).collect::<Vec<_>>()})
            }
            OptionShape::Document => json!({}),
            OptionShape::Many => one_or_list(&scalar),
            OptionShape::Pairs(_) => {
                let listed = json!({
                    "type": ["string", "object", "null"],
                    "properties": {"key": {"type": "string"}, "value": scalar},
                    "required": ["key"],
                    "additionalProperties": false,
                });
                let map = json!({"type": "object", "additionalProperties": one_or_list(&scalar)});
                json!({"anyOf": [map, one_or_list(&listed)]})
            }
        };
        let help = self.arg.get_long_help().or(self.arg.get_help());
        schema["description"] = help.map(ToString::to_string).unwrap_or_default().into();
        schema
    }
}
