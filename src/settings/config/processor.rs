//! One processor: as it is written, and as the plan takes it.

use std::path::PathBuf;

use anyhow::Result;
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::flags::{self, Flag, HttpEntries};
use super::node::{ConfigNode, object};
use crate::capsule::json;
use crate::expr::Condition;

#[derive(Debug)]
pub struct Processor {
    /// Such as `pipeline.json: processors[2]`.
    pub place: String,
    pub key: Option<String>,
    pub set_key: Option<String>,
    pub condition: Option<Condition>,
    pub when: Option<String>,
    pub ignore_errors: bool,
    pub action: ProcessorAction,
    /// Its canonical JSON less an `http` step's options, for the checkpoint's fingerprint.
    pub source: String,
}

#[derive(Debug)]
pub enum ProcessorAction {
    Http {
        url: String,
        flags: Vec<Flag>,
    },
    /// Has a `key`, a `set_key`, or both.
    Copy,
    /// Has a `set_key`.
    Insert(WrittenValue),
    /// Has a `key`.
    Delete,
    /// With its query.
    Jq(String),
    Route(PathBuf),
    Drop,
    /// Its condition holds for this many steps after it.
    Pipeline(usize),
}

#[derive(Debug)]
pub enum WrittenValue {
    Template(String),
    Json(Vec<u8>),
}

#[derive(Deserialize, JsonSchema)]
#[serde(
    tag = "type",
    content = "settings",
    rename_all = "snake_case",
    deny_unknown_fields
)]
#[schemars(rename = "Processor")]
pub enum WrittenProcessor {
    /// Send a request, and use the response.
    Http(StepSettings<HttpEntries>),
    /// Copy key to set_key, key over the record, or the record to set_key.
    Copy(StepSettings<Option<NoStepOptions>>),
    /// Set a value at set_key.
    Insert(StepSettings<InsertOptions>),
    /// Remove key.
    Delete(StepSettings<Option<NoStepOptions>>),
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
    key: Option<String>,
    /// The path that the step writes.
    set_key: Option<String>,
    /// Apply the step only to records for which this holds.
    condition: Option<Condition>,
    /// Apply the step only to records that pass this jq condition or JSONPath filter.
    when: Option<String>,
    /// Let a record that fails this step go on.
    ignore_errors: Option<bool>,
    /// Substation's; it has no effect.
    #[serde(rename = "ignore_close")]
    _ignore_close: Option<bool>,
    options: Options,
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
    value: Box<RawValue>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RouteOptions {
    /// The file to write.
    path: PathBuf,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct JqOptions {
    /// The query. Several outputs make an array.
    query: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PipelineOptions {
    #[schemars(with = "Vec<WrittenProcessor>")]
    #[serde(rename = "processors")]
    _processors: Vec<IgnoredAny>,
}

impl Processor {
    /// The steps of a `pipeline` follow it in the list.
    pub(super) fn read_all(nodes: &[ConfigNode]) -> Result<Vec<Processor>> {
        let mut all = Vec::new();
        for node in nodes {
            let mut processor = Self::read(node)?;
            let mut inner = Vec::new();
            if let ProcessorAction::Pipeline(length) = &mut processor.action {
                let list = node
                    .require("settings")?
                    .require("options")?
                    .require("processors")?;
                inner = Self::read_all(&list.items())?;
                inner
                    .iter_mut()
                    .for_each(|step| step.ignore_errors |= processor.ignore_errors);
                *length = inner.len();
            }
            all.push(processor);
            all.append(&mut inner);
        }
        Ok(all)
    }

    fn read(node: &ConfigNode) -> Result<Processor> {
        if !node.is_map() {
            return Err(node.error("expected a processor, with `type` and `settings`"));
        }
        let canonical = canonical(node, false)?;
        let written = node.parse(&canonical)?;
        let place = node.get("settings")?.unwrap_or(node.clone());
        let need = |name: &str, given: bool| {
            given
                .then_some(())
                .ok_or_else(|| place.error(format_args!("{name} is missing")))
        };
        Ok(match written {
            WrittenProcessor::Http(settings) => {
                let (url, flags) = flags::read(&place.require("options")?)?;
                let mut source: serde_json::Value = node.parse(&canonical)?;
                source["settings"]["options"].take();
                settings.with(
                    ProcessorAction::Http { url, flags },
                    node,
                    source.to_string().as_bytes(),
                )
            }
            // Substation's `move` of the whole record empties it by copying this key, which is never there.
            WrittenProcessor::Copy(settings)
                if settings.key.as_deref() == Some("!metadata __null")
                    && settings.set_key.is_none() =>
            {
                let settings = StepSettings {
                    key: None,
                    set_key: Some("@this".into()),
                    ..settings
                };
                settings.with(
                    ProcessorAction::Insert(WrittenValue::Json(b"{}".into())),
                    node,
                    &canonical,
                )
            }
            WrittenProcessor::Jq(settings) => {
                if settings.key.is_some() || settings.set_key.is_some() {
                    return Err(place.error("a `jq` step works on the whole record; `copy` takes a jq expression as its `key`"));
                }
                let query = settings.options.query.clone();
                settings.with(ProcessorAction::Jq(query), node, &canonical)
            }
            WrittenProcessor::Drop(settings) => {
                settings
                    .unwrap_or_default()
                    .with(ProcessorAction::Drop, node, &canonical)
            }
            WrittenProcessor::Pipeline(settings) => {
                if settings.key.is_some() || settings.set_key.is_some() {
                    return Err(place.error("a `pipeline` works on the whole record; give its steps the `key` and `set_key`"));
                }
                // Its steps are described by themselves, and an `http` step's options may hold secrets.
                let mut source: serde_json::Value = node.parse(&canonical)?;
                let steps = source["settings"]["options"]["processors"]
                    .as_array()
                    .map(Vec::len);
                source["settings"]["options"] = steps.into();
                settings.with(
                    ProcessorAction::Pipeline(0),
                    node,
                    source.to_string().as_bytes(),
                )
            }
            WrittenProcessor::Copy(settings) => {
                need(
                    "`key` or `set_key`",
                    settings.key.is_some() || settings.set_key.is_some(),
                )?;
                settings.with(ProcessorAction::Copy, node, &canonical)
            }
            WrittenProcessor::Insert(settings) => {
                need("`set_key`", settings.set_key.is_some())?;
                let value = match settings.options.value.get().as_bytes() {
                    [b'"', ..] => {
                        WrittenValue::Template(place.require("options")?.require("value")?.text()?)
                    }
                    json => WrittenValue::Json(json.to_vec()),
                };
                settings.with(ProcessorAction::Insert(value), node, &canonical)
            }
            WrittenProcessor::Delete(settings) => {
                need("`key`", settings.key.is_some())?;
                settings.with(ProcessorAction::Delete, node, &canonical)
            }
            WrittenProcessor::Route(settings) => {
                let path = settings.options.path.clone();
                need("`options.path`", !path.as_os_str().is_empty())?;
                settings.with(ProcessorAction::Route(path), node, &canonical)
            }
        })
    }
}

impl<Options> StepSettings<Options> {
    fn with(self, action: ProcessorAction, node: &ConfigNode, source: &[u8]) -> Processor {
        Processor {
            place: node.place(),
            key: self.key,
            set_key: self.set_key,
            condition: self.condition,
            when: self.when,
            ignore_errors: self.ignore_errors.unwrap_or(false),
            action,
            source: String::from_utf8_lossy(source).into_owned(),
        }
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
