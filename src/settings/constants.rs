//! The constants that `--arg`, `--argjson` and `--rawfile` define for templates and expressions.

use anyhow::{Context, Result, anyhow, ensure};

use super::cli::InputOptions;
use crate::capsule::json;
use crate::secret::Vault;

#[derive(Clone, Copy, PartialEq)]
pub enum ConstantKind {
    Text,
    Json,
    File,
}

pub struct Constant {
    pub kind: ConstantKind,
    pub name: String,
    /// The text, the JSON or the file's name.
    pub given: String,
}

impl Constant {
    fn flag(&self) -> &'static str {
        match self.kind {
            ConstantKind::Text => "--arg",
            ConstantKind::Json => "--argjson",
            ConstantKind::File => "--rawfile",
        }
    }
}

/// The constants on the command line. `--resume` hashes them in this order to notice a changed
/// command, so the order must not change.
pub fn typed(options: &InputOptions) -> Vec<Constant> {
    let mut constants = Vec::new();
    for (kind, pairs) in [
        (ConstantKind::Text, &options.arg),
        (ConstantKind::Json, &options.argjson),
        (ConstantKind::File, &options.rawfile),
    ] {
        for [name, given] in pairs.as_chunks().0 {
            constants.push(Constant {
                kind,
                name: name.clone(),
                given: given.clone(),
            });
        }
    }
    constants
}

/// Checks each constant's name, and adds the constant with its value as JSON to `vault`, where
/// templates and expressions look it up.
pub fn read(constants: &[Constant], vault: &mut Vault) -> Result<()> {
    for constant in constants {
        let Constant { kind, name, given } = constant;
        let flag = constant.flag();
        let is_name = name.starts_with(|first: char| !first.is_ascii_digit())
            && name
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        ensure!(
            is_name,
            "{flag}: a name is made of letters, digits and `_`, and comes before its value"
        );
        ensure!(
            !["record", "status", "headers", "page", "offset"].contains(&name.as_str()),
            "{flag}: ${name} is taken; choose another name"
        );
        ensure!(
            vault.constants.iter().all(|(known, _)| known != name),
            "{flag}: ${name} is given twice"
        );
        let value = match kind {
            ConstantKind::Text => Ok(json::quote(given)),
            ConstantKind::Json => json::validate(given.as_bytes())
                .map(|()| json::compact(given.as_bytes()).into_owned())
                .map_err(|error| anyhow!("invalid JSON at {}", error.describe(given.as_bytes()))),
            ConstantKind::File => vault.read_file(given).map(json::quote),
        };
        vault.constants.push((
            name.clone(),
            value.with_context(|| format!("{flag} {name}"))?,
        ));
    }
    Ok(())
}

/// The name and the value of each constant that `texts` may use. The search for `$NAME` is by plain
/// text, so it can find too many constants, but never too few.
pub fn used_in<'a>(texts: &'a [&str], vault: &'a Vault) -> impl Iterator<Item = &'a [u8]> {
    let used = vault
        .constants
        .iter()
        .filter(|(name, _)| texts.iter().any(|text| text.contains(&format!("${name}"))));
    used.flat_map(|(name, value)| [name.as_bytes(), value])
}
