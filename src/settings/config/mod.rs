//! Config files: Substation's JSON, or the same shape in YAML, read into a list of processors.

mod flags;
mod layout;
mod node;
mod processor;
mod yaml;

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};

pub use self::flags::HttpEntries;
pub use self::layout::schema;
pub use self::processor::{Processor, ProcessorKind, StepSettings};

use self::node::ConfigNode;
use crate::capsule::json;

pub fn load(path: &Path) -> Result<Vec<Processor>> {
    let file = path.display().to_string();
    let json = read(path).with_context(|| file.clone())?;
    let mut processors = Vec::new();
    for node in layout::processors(ConfigNode::root(&file, &json))? {
        Processor::read(&node, false, &mut processors)?;
    }
    Ok(processors)
}

/// Reads the file, and returns it as compact JSON in which numbers are spelled as in the file.
#[expect(clippy::disallowed_methods, reason = "it runs at start")]
fn read(path: &Path) -> Result<Vec<u8>> {
    let bytes = std::fs::read(path)?;
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(
        !malformed && !text.contains('\0'),
        "not UTF-8, nor UTF-16 with a byte order mark"
    );
    ensure!(!text.trim().is_empty(), "the file is empty");
    let is_json = match path
        .extension()
        .unwrap_or_default()
        .to_ascii_lowercase()
        .to_str()
    {
        Some("jsonnet" | "libsonnet") => {
            bail!("compile it to JSON first, with the jsonnet command")
        }
        Some("json") => true,
        Some("yaml" | "yml") => false,
        _ => text.trim_start().starts_with(['{', '[']),
    };
    let json = if is_json {
        text.into_owned().into_bytes()
    } else {
        yaml::to_json(&text)?
    };
    json::validate(&json).map_err(|error| anyhow!("invalid JSON at {}", error.describe(&json)))?;
    Ok(json::compact(&json).into_owned())
}
