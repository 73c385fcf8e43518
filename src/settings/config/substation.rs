//! Translates the configs of Substation v0.9, another tool that transforms records, into the steps
//! of a job file. Substation calls a step a processor.

use anyhow::Result;

use super::flags::{self, ConfigOption, STEP_OPTIONS};
use super::node::{ConfigNode, object, unknown};
use super::step_list::{Action, StepList, WrittenStep};
use crate::capsule::json;
use crate::expr::Condition;

/// The members at the top of a Substation application.
pub const TOP_NAMES: [&str; 4] = ["processors", "transform", "transforms", "sink"];

/// Each type of processor, with the one option that it needs, if it needs any.
const TYPES: [(&str, Option<&str>); 9] = [
    ("http", Some("url")),
    ("copy", None),
    ("insert", Some("value")),
    ("delete", None),
    ("split", None),
    ("route", Some("path")),
    ("drop", None),
    ("pipeline", Some("processors")),
    ("jq", Some("query")),
];

const SETTINGS: [&str; 7] = [
    "key",
    "set_key",
    "condition",
    "when",
    "ignore_errors",
    "ignore_close",
    "options",
];

/// Substation's `move` of a whole record empties the record by copying this key over it, since the
/// key never exists. [`read`] makes such a `copy` give `{}`.
const NEVER_SET: &str = "!metadata __null";

pub fn is_processor(node: &ConfigNode) -> Result<bool> {
    Ok(node.is_map() && node.get("type")?.or(node.get("settings")?).is_some())
}

/// The list of processors, if the file is a Substation application.
pub fn processors<'a>(root: &ConfigNode<'a>) -> Result<Option<ConfigNode<'a>>> {
    if let Some(transforms) = root.get("transforms")? {
        return Err(transforms
            .error("this is the layout of Substation 1 and 2; enrich reads v0.9's `processors`"));
    }
    if let Some(sink) = root.get("sink")? {
        sink.allow_only(&["type", "settings"])?;
        let kind = sink.require_text("type")?;
        if kind != "stdout" {
            let message =
                format!("the `{kind}` sink is not supported; use stdout, and pipe the output on");
            return Err(sink.error(message));
        }
    }
    let Some(transform) = root.get("transform")? else {
        return root.get("processors");
    };
    if root.get("processors")?.is_some() {
        return Err(root.error("give `processors` or `transform`, not both"));
    }
    transform.allow_only(&["type", "settings"])?;
    // Substation's ways to schedule processors mean the same here.
    const SCHEDULES: [&str; 2] = ["batch", "stream"];
    if let Some(kind) = transform.text_at("type")?
        && !SCHEDULES.contains(&kind.as_str())
    {
        return Err(transform.require("type")?.error(unknown(&kind, &SCHEDULES)));
    }
    let settings = transform.require("settings")?;
    settings.allow_only(&["processors"])?;
    settings.require("processors").map(Some)
}

/// Adds the processor in `node` to `all`. `ignores_errors` comes from the pipelines
/// around the processor.
pub fn read(node: &ConfigNode, ignores_errors: bool, all: &mut StepList) -> Result<()> {
    node.allow_only(&["type", "settings"])?;
    let kind = node.require_text("type")?;
    let Some(&(kind, needed)) = TYPES.iter().find(|(known, _)| *known == kind) else {
        let message = unknown(&kind, &TYPES.map(|(known, _)| known));
        return Err(node.require("type")?.error(message));
    };
    let settings = match node.get("settings")? {
        None if kind == "drop" => node.emptied(),
        _ => node.require("settings")?,
    };
    settings.allow_only(&SETTINGS)?;
    let options = match settings.get("options")? {
        None if needed.is_none() => settings.emptied(),
        _ => settings.require("options")?,
    };
    if kind != "http" {
        options.allow_only(needed.as_slice())?;
    }

    let canonical = canonical(node, false)?;
    // `--resume` hashes each step's `source` to notice a changed job. A request's options and a
    // pipeline's processors are hashed separately, so this replaces them in `source`.
    let with_options = |options: serde_json::Value| -> Result<String> {
        let mut source: serde_json::Value = node.parse(&canonical)?;
        source["settings"]["options"] = options;
        Ok(source.to_string())
    };
    let mut step = WrittenStep {
        location: Some(settings.location()),
        key: settings.text_at("key")?,
        set_key: settings.text_at("set_key")?,
        condition: condition(&settings)?,
        when: Vec::from_iter(settings.text_at("when")?),
        ignores_errors: ignores_errors || settings.switch_at("ignore_errors")?,
        source: String::from_utf8_lossy(&canonical).into_owned(),
        ..WrittenStep::default()
    };
    if matches!(kind, "jq" | "pipeline") && (step.key.is_some() || step.set_key.is_some()) {
        let advice = match kind {
            "jq" => "`copy` takes a jq expression as its `key`",
            _ => "give its steps the `key` and `set_key`",
        };
        return Err(settings.error(format_args!(
            "a `{kind}` step works on the whole record; {advice}"
        )));
    }
    let written = options.members()?;
    step.action = match kind {
        "http" => {
            read_options(&options, &mut step)?;
            step.source = with_options(serde_json::Value::Null)?;
            Action::Http(options.require_text("url")?)
        }
        "copy" => {
            if step.key.as_deref() == Some(NEVER_SET) && step.set_key.is_none() {
                step.key = Some("({})".into());
            }
            Action::Copy
        }
        "insert" => {
            // `null` is a value to insert, so it does not count as absent.
            let Some((_, value)) = written.iter().find(|(name, _)| name == "value") else {
                return Err(options.error("`value` is missing"));
            };
            Action::Insert(String::from_utf8_lossy(value.json).into_owned())
        }
        "delete" => Action::Delete,
        "split" => Action::Split,
        "route" => Action::Route(options.require_text("path")?.into()),
        "drop" => Action::Drop,
        "jq" => Action::Jq(options.require_text("query")?),
        _ => {
            step.source = with_options(options.require("processors")?.items().len().into())?;
            Action::Group
        }
    };
    let ignores_errors = step.ignores_errors;
    let index = all.add(step, &written);
    if kind == "pipeline" {
        for inner in options.require("processors")?.items() {
            read(&inner, ignores_errors, all)?;
        }
        all.end_group(index);
    }
    Ok(())
}

fn read_options(options: &ConfigNode, step: &mut WrittenStep) -> Result<()> {
    for (name, value) in options.members()? {
        if let Some(option) = ConfigOption::find(&STEP_OPTIONS, &name) {
            option.read(&value, &mut step.flags)?;
        } else if value.is_null() || name == "url" {
            continue;
        } else if SETTINGS.contains(&name.as_str()) {
            return Err(value.error(format_args!(
                "`{name}` belongs in `settings`, beside `options`"
            )));
        } else {
            let known = [&flags::names(&STEP_OPTIONS)[..], &["url"]].concat();
            let message = flags::misplaced(&name).unwrap_or_else(|| unknown(&name, &known));
            return Err(value.error(message));
        }
    }
    Ok(())
}

/// Reads the member `condition` of `node`, which holds Substation's inspectors (its tests of a
/// record).
pub fn condition(node: &ConfigNode) -> Result<Option<Condition>> {
    let Some(condition) = node.get("condition")? else {
        return Ok(None);
    };
    if !condition.is_map() {
        return Err(condition.error("expected Substation's inspectors; jq goes in `when`"));
    }
    condition.parse(&canonical(&condition, true)?).map(Some)
}

/// Returns the JSON of `node`, with absent members left out and the rest sorted by name. `type`
/// goes first, because serde can give the path of an error in `settings` only if it has read the
/// type by then.
fn canonical(node: &ConfigNode, in_condition: bool) -> Result<Vec<u8>> {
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
