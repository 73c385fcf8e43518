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

/// Substation's `move` of the whole record empties it by copying this key, which is never there.
const NEVER_SET: &str = "!metadata __null";

pub struct Processor {
    /// Such as `pipeline.json: processors[2].settings`, unless it is the command line.
    pub place: Option<String>,
    pub kind: ProcessorKind,
    /// For a `pipeline`, how many of the processors after it are inside it.
    pub encloses: usize,
    /// A `pipeline` around it has `ignore_errors`.
    pub ignores_errors: bool,
    /// Its canonical JSON, for the checkpoint's fingerprint.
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
            place: None,
            kind: ProcessorKind::Http(StepSettings {
                options,
                ..StepSettings::default()
            }),
            encloses: 0,
            ignores_errors: false,
            source: String::new(),
        }
    }

    /// Adds the processor of this node to `all`. The processors of a `pipeline` follow it.
    pub(super) fn read(node: &ConfigNode, ignores_errors: bool, all: &mut Vec<Self>) -> Result<()> {
        if !node.is_map() {
            return Err(node.error("expected a processor, with `type` and `settings`"));
        }
        let canonical = canonical(node, false)?;
        let (mut kind, mut inner) = (node.parse(&canonical)?, Vec::new());
        let mut source = String::from_utf8_lossy(&canonical).into_owned();
        let options = || node.require("settings")?.require("options");
        // The options of an `http` step may hold secrets, so the fingerprint gets them in another way.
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
            place: Some(node.get("settings")?.as_ref().unwrap_or(node).place()),
            kind,
            encloses: inner.len(),
            ignores_errors,
            source,
        });
        all.append(&mut inner);
        Ok(())
    }
}

/// `node` with absent members left out and the rest sorted. `type` goes first, because serde can
/// give the place of an error in `settings` only if it knows the type by then.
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
            // YAML users leave the quotes off `404`.
            "expression" | "key" | "set_key" if !value.is_absent() => json::quote(value.text()?),
            "expression" => value.json.to_vec(),
            _ if value.is_absent() => continue,
            // A step's options hold the user's own data, such as a value to insert.
            "options" if !in_condition && value.is_map() => {
                let is_present =
                    |(name, value): &(String, ConfigNode)| name == "value" || !value.is_null();
                let options = value.members()?;
                match options.iter().all(is_present) {
                    true => value.json.to_vec(),
                    false => object(
                        options
                            .into_iter()
                            .filter(is_present)
                            .map(|(name, value)| (name, value.json.to_vec())),
                    ),
                }
            }
            _ => canonical(&value, in_condition || name == "condition")?,
        };
        members.push((name, json));
    }
    members.sort_by_key(|(name, _)| (name != "type", name.clone()));
    Ok(object(members))
}
