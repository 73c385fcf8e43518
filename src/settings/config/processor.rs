//! One processor, as a config file has it.

use std::path::PathBuf;

use anyhow::Result;
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::flags::HttpEntries;
use super::node::{ConfigNode, object};
use crate::capsule::json;
use crate::expr::Condition;

/// Substation's `move` of a whole record empties the record by copying this key over it, since the
/// key never exists. [`Processor::read`] makes such a `copy` give `{}`.
const NEVER_SET: &str = "!metadata __null";

pub struct Processor {
    /// Where the processor is written, for messages, such as `pipeline.json:
    /// processors[2].settings`. It is `None` for the command line.
    pub location: Option<String>,
    pub kind: ProcessorKind,
    /// For a `pipeline`, the number of processors inside it. They follow the pipeline in the list.
    pub encloses: usize,
    /// Whether a `pipeline` that encloses this processor has `ignore_errors`.
    pub ignores_errors: bool,
    /// The processor's canonical JSON, for the checkpoint's fingerprint.
    pub source: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(
    tag = "type",
    content = "settings",
    rename_all = "snake_case",
    deny_unknown_fields
)]
#[schemars(rename = "Processor")]
pub enum ProcessorKind {
    /// Send a request, and use the response.
    Http(StepSettings<HttpEntries>),
    /// Copy key to set_key, key over the record, or the record to set_key.
    Copy(StepSettings<Option<NoStepOptions>>),
    /// Set a value at set_key.
    Insert(StepSettings<InsertOptions>),
    /// Remove key.
    Delete(StepSettings<Option<NoStepOptions>>),
    /// Make a record of each element of the array at key. The element is set at set_key, or else replaces the record.
    Split(StepSettings<Option<NoStepOptions>>),
    /// Write the record to a file, and take it out of the stream.
    Route(StepSettings<RouteOptions>),
    /// Take the record out of the stream.
    Drop(Option<StepSettings<Option<NoStepOptions>>>),
    /// Apply several steps under one condition.
    Pipeline(StepSettings<PipelineOptions>),
    /// Replace the record by the output of a jq query.
    Jq(StepSettings<JqOptions>),
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(inline)]
pub struct StepSettings<Options> {
    /// The path or jq expression that the step reads.
    pub key: Option<String>,
    /// The path that the step writes.
    pub set_key: Option<String>,
    /// Apply the step only to records for which this holds.
    pub condition: Option<Condition>,
    /// Apply the step only to records that pass this jq condition or JSONPath filter.
    pub when: Option<String>,
    /// Let a record that fails this step go on.
    pub ignore_errors: Option<bool>,
    /// Substation's; it has no effect.
    #[serde(rename = "ignore_close")]
    _ignore_close: Option<bool>,
    pub options: Options,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(inline)]
pub struct NoStepOptions {}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct InsertOptions {
    /// Any JSON value; a string is a template.
    #[schemars(with = "serde_json::Value")]
    pub value: Box<RawValue>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RouteOptions {
    /// The file to write.
    pub path: PathBuf,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct JqOptions {
    /// The query. Several outputs make an array.
    pub query: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PipelineOptions {
    #[schemars(with = "Vec<ProcessorKind>")]
    #[serde(rename = "processors")]
    _processors: Vec<IgnoredAny>,
}

impl<Options> StepSettings<Options> {
    pub fn has_keys(&self) -> bool {
        self.key.is_some() || self.set_key.is_some()
    }
}

impl Processor {
    pub fn of_url(url: &str) -> Self {
        let options = HttpEntries {
            url: url.to_owned(),
            ..HttpEntries::default()
        };
        Self {
            location: None,
            kind: ProcessorKind::Http(StepSettings {
                options,
                ..StepSettings::default()
            }),
            encloses: 0,
            ignores_errors: false,
            source: String::new(),
        }
    }

    /// Adds the processor in `node` to `all`. The processors inside a `pipeline` are added after
    /// the pipeline itself, so `all` is a flat list.
    pub(super) fn read(node: &ConfigNode, ignores_errors: bool, all: &mut Vec<Self>) -> Result<()> {
        if !node.is_map() {
            return Err(node.error("expected a processor, with `type` and `settings`"));
        }
        let canonical = canonical(node, false)?;
        let mut kind = node.parse(&canonical)?;
        let mut inner = Vec::new();
        let mut source = String::from_utf8_lossy(&canonical).into_owned();
        let options = || node.require("settings")?.require("options");
        // This gives the processor's JSON with other `options`, for the fingerprint. The options of
        // an `http` step may hold secrets, so the fingerprint takes them from the compiled step,
        // which masks secrets. The processors inside a `pipeline` each add their own JSON.
        let with_options = |options: serde_json::Value| -> Result<String> {
            let mut source: serde_json::Value = node.parse(&canonical)?;
            source["settings"]["options"] = options;
            Ok(source.to_string())
        };
        match &mut kind {
            ProcessorKind::Http(settings) => {
                settings.options = HttpEntries::read(&options()?)?;
                source = with_options(serde_json::Value::Null)?;
            }
            ProcessorKind::Pipeline(settings) => {
                let nodes = options()?.require("processors")?.items();
                for node in &nodes {
                    Self::read(
                        node,
                        ignores_errors || settings.ignore_errors == Some(true),
                        &mut inner,
                    )?;
                }
                source = with_options(nodes.len().into())?;
            }
            ProcessorKind::Copy(settings)
                if settings.key.as_deref() == Some(NEVER_SET) && settings.set_key.is_none() =>
            {
                settings.key = Some("({})".into());
            }
            _ => {}
        }
        all.push(Self {
            location: Some(node.get("settings")?.as_ref().unwrap_or(node).location()),
            kind,
            encloses: inner.len(),
            ignores_errors,
            source,
        });
        all.append(&mut inner);
        Ok(())
    }
}

/// Returns the JSON of `node`, with absent members left out and the rest sorted by name. `type`
/// goes first, because serde can give the path of an error in `settings` only if it has read the
/// type by then.
pub(super) fn canonical(node: &ConfigNode, in_condition: bool) -> Result<Vec<u8>> {
    if node.is_list() {
        let items = node
            .items()
            .into_iter()
            .map(|item| canonical(&item, in_condition));
        return Ok(json::array(items.collect::<Result<Vec<_>>>()?));
    }
    if !node.is_map() {
        return Ok(node.json.to_vec());
    }
    let mut members = Vec::new();
    for (name, value) in node.members()? {
        let json = match name.as_str() {
            _ if value.is_null() => continue,
            // These members are text, but YAML reads an unquoted value such as `404` as a number.
            "expression" | "key" | "set_key" if !value.is_absent() => json::quote(value.text()?),
            "expression" => value.json.to_vec(),
            _ if value.is_absent() => continue,
            // A step's options hold the user's own data, such as a value to insert, so they are not
            // sorted, and empty strings stay. Only options that are null are left out, except
            // `value`.
            "options" if !in_condition && value.is_map() => {
                let is_present =
                    |(name, value): &(String, ConfigNode)| name == "value" || !value.is_null();
                let options = value.members()?;
                if options.iter().all(is_present) {
                    value.json.to_vec()
                } else {
                    object(
                        options
                            .into_iter()
                            .filter(is_present)
                            .map(|(name, value)| (name, value.json.to_vec())),
                    )
                }
            }
            _ => canonical(&value, in_condition || name == "condition")?,
        };
        members.push((name, json));
    }
    members.sort_by_key(|(name, _)| (name != "type", name.clone()));
    Ok(object(members))
}
