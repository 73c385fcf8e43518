//! Reads a small file that a person wrote.

use std::path::Path;

use anyhow::{Context, Result, ensure};

/// Reads the file as UTF-8, or as UTF-16 if its byte order mark says so.
#[expect(
    clippy::disallowed_methods,
    reason = "a coroutine calls it inside `run_blocking`"
)]
pub fn read(path: &Path) -> Result<String> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!malformed, "{} is not UTF-8 text", path.display());
    Ok(text.into_owned())
}
