//! Reads the steps of a flat job file, in which a step is one map of its options.

use anyhow::Result;

use super::flags::{self, ConfigOption, STEP_OPTIONS};
use super::node::{ConfigNode, Member, object, unknown};
use super::step_list::{Action, StepList, WrittenStep};
use super::substation;
use crate::settings::flags::Flags;

/// A kind of step that sends no request.
pub struct StepKind {
    /// The name of the member that makes a step one of this kind.
    pub name: &'static str,
    pub help: &'static str,
    takes_set_key: bool,
}

pub const KINDS: [StepKind; 8] = [
    StepKind {
        name: "copy",
        help: "Copy the value of this expression to set_key, or else over the record",
        takes_set_key: true,
    },
    StepKind {
        name: "insert",
        help: "Set this value at set_key; a string is a template",
        takes_set_key: true,
    },
    StepKind {
        name: "delete",
        help: "Remove the value at this path",
        takes_set_key: false,
    },
    StepKind {
        name: "route",
        help: "Write the record to this file, and take it out of the stream",
        takes_set_key: false,
    },
    StepKind {
        name: "drop",
        help: "Take the record out of the stream",
        takes_set_key: false,
    },
    StepKind {
        name: "jq",
        help: "Replace the record by the output of this query; several outputs make an array",
        takes_set_key: false,
    },
    StepKind {
        name: "steps",
        help: "Apply these steps, with their condition tested once",
        takes_set_key: false,
    },
    StepKind {
        name: "split",
        help: "Make a record of each element of this array; it is set at set_key, or else replaces the record",
        takes_set_key: true,
    },
];

impl StepKind {
    /// The names that may stand beside the kind's own.
    pub fn other_names(&self) -> Vec<&'static str> {
        let mut names = vec!["when", "condition", "ignore_errors"];
        if self.takes_set_key {
            names.push("set_key");
        }
        names
    }
}

/// The names that a request takes besides [`STEP_OPTIONS`].
pub const REQUEST_NAMES: [&str; 4] = ["url", "key", "set_key", "condition"];

/// Reads a list of steps, each of which may instead be in the shape `{type, settings}` of the tool
/// Substation. `ignores_errors` comes from the groups around the list.
pub fn read_list(list: &ConfigNode, ignores_errors: bool, all: &mut StepList) -> Result<()> {
    let nodes = list.items();
    if nodes.is_empty() {
        return Err(list.error("there are no steps"));
    }
    for node in nodes {
        if substation::is_processor(&node)? {
            substation::read(&node, ignores_errors, all)?;
        } else {
            read(&node.as_step(all.steps.len() + 1), ignores_errors, all)?;
        }
    }
    Ok(())
}

fn read(node: &ConfigNode, ignores_errors: bool, all: &mut StepList) -> Result<()> {
    if !node.is_map() {
        return Err(node.error("expected a step, such as `url: https://example.com/${.id}`"));
    }
    let members = node.members()?;
    let find = |wanted: &str| members.iter().find(|(name, _)| name == wanted);
    let found = KINDS
        .iter()
        .find_map(|kind| find(kind.name).map(|(_, value)| (kind, value)));
    let (Some((kind, value)), None) = (found, find("url")) else {
        return read_request(node, &members, ignores_errors, all);
    };
    let names = kind.other_names();
    for (name, other) in &members {
        if !other.is_absent() && name != kind.name && !names.contains(&name.as_str()) {
            let message = format!("`{}` takes only {}", kind.name, names.join(", "));
            return Err(other.error(message));
        }
    }

    let mut step = WrittenStep {
        location: Some(node.location()),
        set_key: node.text_at("set_key")?,
        condition: substation::condition(node)?,
        when: node
            .get("when")?
            .map_or(Ok(Vec::new()), |when| when.texts())?,
        ignores_errors: ignores_errors || node.switch_at("ignore_errors")?,
        source: source(&members),
        ..WrittenStep::default()
    };
    let text = || node.require_text(kind.name);
    if matches!(kind.name, "copy" | "delete" | "split") {
        step.key = Some(text()?);
    }
    // The key `.` is dropped, since a `copy` with no key takes the whole record even if it is a
    // line of text.
    if kind.name == "copy" && step.set_key.is_some() {
        step.key.take_if(|key| key == ".");
    }
    step.action = match kind.name {
        "copy" => Action::Copy,
        "insert" => Action::Insert(String::from_utf8_lossy(value.json).into_owned()),
        "delete" => Action::Delete,
        "split" => Action::Split,
        "route" => Action::Route(text()?.into()),
        "jq" => Action::Jq(text()?),
        "drop" if value.json == b"true" => Action::Drop,
        "drop" => return Err(value.error("expected true; a condition goes in `when`")),
        _ => Action::Group,
    };
    let ignores_errors = step.ignores_errors;
    let index = all.add(step, &members);
    if kind.name == "steps" {
        read_list(value, ignores_errors, all)?;
        all.end_group(index);
    }
    Ok(())
}

/// Reads a step that sends a request. `members` are the members of `node` that belong to it.
pub fn read_request(
    node: &ConfigNode,
    members: &[Member],
    ignores_errors: bool,
    all: &mut StepList,
) -> Result<()> {
    let mut step = request_options(node, members)?;
    let Some(url) = node.text_at("url")? else {
        let kinds = KINDS.map(|kind| kind.name).join(", ");
        return Err(node.error(format_args!("`url` is missing, or one of {kinds}")));
    };
    step.action = Action::Http(url);
    step.ignores_errors = ignores_errors;
    step.condition = substation::condition(node)?;
    // `--resume` hashes `source` to notice a changed job. It stays empty unless there is a
    // `condition`, so that the step gets the same hash as the equal command line.
    if let Some(condition) = node.get("condition")? {
        step.source = String::from_utf8_lossy(condition.json).into_owned();
    }
    all.add(step, members);
    Ok(())
}

/// Reads a request's options and keys, from a step or from the top of the file.
pub fn request_options(node: &ConfigNode, members: &[Member]) -> Result<WrittenStep> {
    let mut flags = Flags::default();
    for (name, value) in members {
        if let Some(option) = ConfigOption::find(&STEP_OPTIONS, name) {
            if name == "set" && value.is_map() {
                check_sources(value)?;
            }
            option.read(value, &mut flags)?;
        } else if value.is_absent() {
            continue;
        } else if KINDS.iter().any(|kind| kind.name == name) {
            return Err(value.error("this needs a step of its own, with no `url`"));
        } else if !REQUEST_NAMES.contains(&name.as_str()) {
            let kinds = KINDS.map(|kind| kind.name);
            let known = [&flags::names(&STEP_OPTIONS)[..], &REQUEST_NAMES, &kinds].concat();
            let message = flags::misplaced(name).unwrap_or_else(|| unknown(name, &known));
            return Err(value.error(message));
        }
    }
    Ok(WrittenStep {
        location: Some(node.location()),
        key: node.text_at("key")?,
        set_key: node.text_at("set_key")?,
        flags,
        ..WrittenStep::default()
    })
}

/// Refuses jq that YAML has read as its own syntax. `set: {city}` would set nothing, and
/// `set: {ids: [.id]}` would lose its brackets.
fn check_sources(set: &ConfigNode) -> Result<()> {
    for (name, source) in set.members()? {
        if source.is_null() {
            return Err(source.error(format_args!("expected a source, as in `{name}: .{name}`")));
        }
        source.text()?;
    }
    Ok(())
}

/// The text by which `--resume` notices that the step has changed: its members in the order of
/// their names. A group's inner steps are only counted here, since each gets such a text of its own.
fn source(members: &[Member]) -> String {
    let mut parts = Vec::new();
    for (name, value) in members {
        if name == "steps" {
            parts.push((name, value.items().len().to_string().into_bytes()));
        } else {
            parts.push((name, value.json.to_vec()));
        }
    }
    parts.sort();
    String::from_utf8_lossy(&object(parts)).into_owned()
}
