//! Job files, in JSON or YAML. The configs of Substation, another tool that transforms records, are
//! read as job files too.

mod flags;
mod job;
mod node;
mod schema;
mod step;
mod step_list;
mod substation;
mod yaml;

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};

pub use self::job::JobFile;
pub use self::schema::schema;
pub use self::step_list::{Action, WrittenStep};

use self::node::ConfigNode;
use crate::capsule::json;

#[expect(clippy::disallowed_methods, reason = "it runs at start")]
pub fn load(path: &Path) -> Result<JobFile> {
    let bytes = std::fs::read(path).with_context(|| path.display().to_string())?;
    parse_job_file(path, &bytes)
}

/// Reads the content of the job file at `path`.
pub fn parse_job_file(path: &Path, bytes: &[u8]) -> Result<JobFile> {
    let file = path.display().to_string();
    let json = to_json(path, bytes).with_context(|| file.clone())?;
    JobFile::read(&ConfigNode::root(&file, &json))
}

/// Returns the file as compact JSON, in which numbers are spelled as in the file.
fn to_json(path: &Path, bytes: &[u8]) -> Result<Vec<u8>> {
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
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
