//! `--arg`, `--argjson` and `--rawfile`.

use anyhow::{Context, Result, anyhow, ensure};

use super::cli::InputOptions;
use crate::capsule::json;
use crate::secret::Vault;

pub fn read(options: &InputOptions, vault: &mut Vault) -> Result<()> {
    for (flag, pairs) in [
        ("--arg", &options.arg),
        ("--argjson", &options.argjson),
        ("--rawfile", &options.rawfile),
    ] {
        for [name, given] in pairs.as_chunks().0 {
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
            let value = match flag {
                "--arg" => Ok(json::quote(given)),
                "--argjson" => json::validate(given.as_bytes())
                    .map(|()| json::compact(given.as_bytes()).into_owned())
                    .map_err(|error| {
                        anyhow!("invalid JSON at {}", error.describe(given.as_bytes()))
                    }),
                _ => vault.read_file(given).map(json::quote),
            };
            vault.constants.push((
                name.clone(),
                value.with_context(|| format!("{flag} {name}"))?,
            ));
        }
    }
    Ok(())
}

/// The names and values of those that these texts may use.
pub fn used_in<'a>(texts: &'a [&str], vault: &'a Vault) -> impl Iterator<Item = &'a [u8]> {
    let used = vault
        .constants
        .iter()
        .filter(|(name, _)| texts.iter().any(|text| text.contains(&format!("${name}"))));
    used.flat_map(|(name, value)| [name.as_bytes(), value])
}
