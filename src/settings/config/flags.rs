//! The members of a job file as command-line flags. Names, arity and help all come from clap.

use std::sync::LazyLock;

use anyhow::Result;
use clap::{Arg, ArgAction, Args, Command};
use regex::{Captures, Regex};
use serde_json::{Value, json};

use super::node::ConfigNode;
use crate::capsule::json;
use crate::expr::first_placeholder;
use crate::settings::cli::{self, PrintOptions};
use crate::settings::flags::Flags;
use crate::settings::options::HttpOptions;

/// What an option's value may be.
#[derive(Clone, Copy, PartialEq)]
enum OptionShape {
    Switch,
    One,
    /// A template, which may also be written as the JSON that it gives.
    Document,
    Many,
    /// Pairs of a name and a value. The field is the separator that the flag has between the two.
    Pairs(&'static str),
}

pub struct ConfigOption {
    pub name: String,
    pub flag: String,
    shape: OptionShape,
    arg: Arg,
}

/// The options of a step that sends a request.
pub static STEP_OPTIONS: LazyLock<Vec<ConfigOption>> =
    LazyLock::new(|| options_of(&HttpOptions::augment_args(Command::new("step"))));

/// The options of the whole run that a job file may give. A flag that takes a name and a value, as
/// `--arg` does, is left out, since the file has a map for those.
pub static RUN_OPTIONS: LazyLock<Vec<ConfigOption>> = LazyLock::new(|| {
    let printing = options_of(&PrintOptions::augment_args(Command::new("print")));
    let mut options = options_of(&cli::command());
    options.retain(|option| {
        let name = option.name.as_str();
        ConfigOption::find(&STEP_OPTIONS, name).is_none()
            && ConfigOption::find(&printing, name).is_none()
            && !["config", "url", "key", "set_key"].contains(&name)
            && option.arg.get_value_names().unwrap_or_default().len() < 2
    });
    options
});

/// The options that `command` declares. One that names a command to run is left out, so that
/// running a job file from someone else cannot start a program of their choice.
fn options_of(command: &Command) -> Vec<ConfigOption> {
    let mut options = Vec::new();
    for arg in command.get_arguments().filter(|arg| !names_command(arg)) {
        let Some(flag) = arg.get_long() else { continue };
        let plural = (flag == "header").then(|| "headers".to_owned());
        for name in plural.into_iter().chain([flag.replace('-', "_")]) {
            options.push(ConfigOption {
                name,
                flag: flag.to_owned(),
                shape: shape(arg),
                arg: arg.clone(),
            });
        }
    }
    options
}

fn value_name(arg: &Arg) -> &str {
    let first = arg.get_value_names().and_then(<[_]>::first);
    first.map_or("", |name| name.as_str())
}

fn names_command(arg: &Arg) -> bool {
    value_name(arg).contains("COMMAND")
}

fn shape(arg: &Arg) -> OptionShape {
    match arg.get_action() {
        ArgAction::SetTrue | ArgAction::Count => OptionShape::Switch,
        ArgAction::Append => {
            let separator = ["=", ": "]
                .into_iter()
                .find(|separator| value_name(arg).contains(separator));
            separator.map_or(OptionShape::Many, OptionShape::Pairs)
        }
        _ if matches!(arg.get_long(), Some("body" | "json" | "batch-item")) => {
            OptionShape::Document
        }
        _ => OptionShape::One,
    }
}

pub fn names(options: &[ConfigOption]) -> Vec<&str> {
    options.iter().map(|option| option.name.as_str()).collect()
}

/// If `name` is a flag that cannot stand where it was found, says where it can.
pub fn misplaced(name: &str) -> Option<String> {
    let command = cli::command();
    let is_named = |arg: &&Arg| {
        arg.get_long()
            .is_some_and(|flag| flag.replace('-', "_") == name)
    };
    let advice = match command.get_arguments().find(is_named) {
        Some(arg) if names_command(arg) => {
            "names a command to run, which a job file cannot do; give it on the command line"
        }
        _ if matches!(name, "arg" | "argjson") => "is `args` in a job file, at the top",
        _ if ConfigOption::find(&RUN_OPTIONS, name).is_some()
            || matches!(name, "args" | "rawfile" | "input") =>
        {
            "applies to the whole run; put it at the top of the file, or on the command line"
        }
        Some(_) => "works only on the command line",
        None => return None,
    };
    Some(format!("`{name}` {advice}"))
}

impl ConfigOption {
    pub fn find<'a>(options: &'a [Self], name: &str) -> Option<&'a Self> {
        options.iter().find(|option| option.name == name)
    }

    /// Adds the uses of the option's flag that the value in `node` stands for.
    pub fn read(&self, node: &ConfigNode, flags: &mut Flags) -> Result<()> {
        if node.is_absent() {
            return Ok(());
        }
        let texts = match self.shape {
            OptionShape::Switch => {
                if node.switch()? {
                    flags.0.push((self.flag.clone(), None));
                }
                return Ok(());
            }
            OptionShape::Document if node.is_map() || node.is_list() => vec![template(node)],
            OptionShape::One | OptionShape::Document => vec![node.text()?],
            OptionShape::Many => node.texts()?,
            OptionShape::Pairs(separator) if node.is_map() => {
                let pairs = node
                    .members()?
                    .into_iter()
                    .map(|(name, value)| pairs(&name, separator, &value));
                pairs.collect::<Result<Vec<_>>>()?.concat()
            }
            OptionShape::Pairs(separator) => {
                let items = node.items().into_iter().filter(|item| !item.is_absent());
                let pairs = items.map(|item| listed_pairs(&item, separator));
                pairs.collect::<Result<Vec<_>>>()?.concat()
            }
        };
        for text in texts {
            // No shell expands `${...}` in a job file, so that text would become part of the file's
            // name.
            if value_name(&self.arg) == "FILE" && text.contains("${") {
                return Err(node.error(format_args!(
                    "a file's name is no template; to vary it, give --{} on the command line",
                    self.flag
                )));
            }
            flags.0.push((self.flag.clone(), Some(text)));
        }
        Ok(())
    }

    /// Whether the value says that the option is not to be used at all.
    pub fn is_turned_off_by(&self, node: &ConfigNode) -> bool {
        match self.shape {
            OptionShape::Switch => node.json == b"false",
            OptionShape::Many | OptionShape::Pairs(_) => node.json == b"[]",
            OptionShape::One | OptionShape::Document => false,
        }
    }

    pub fn schema(&self) -> Value {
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

/// Reads one item of a list of pairs. The item is either text as the flag takes it, or a map in the
/// form `{key, value}`, which the tool Substation uses.
fn listed_pairs(item: &ConfigNode, separator: &str) -> Result<Vec<String>> {
    if !item.is_map() {
        return Ok(vec![item.text()?]);
    }
    item.allow_only(&["key", "value"])?;
    let name = item.require("key")?.text()?;
    match item.members()?.iter().find(|(field, _)| field == "value") {
        Some((_, value)) => pairs(&name, separator, value),
        None => Ok(vec![]),
    }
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
