//! Where `${SECRETS_...}` values come from.

use std::collections::HashMap;
use std::fmt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::mask::{MASK, Secrets};
use super::name::names_credential;
use crate::text_file;

/// Text that cannot be printed by accident.
#[derive(Clone)]
pub struct Secret {
    text: String,
    pub role: Role,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    /// The secret part of a credential flag, or a secret under a plain name for a credential.
    Credential,
    /// The rest of a credential flag, such as a user's name. It changes with the credential.
    Identity,
    /// Written out under a name such as `projectKey`. Another value makes another request.
    Literal,
    /// Any other `${SECRETS_...}`, which likewise may change the answer.
    Referenced,
}

impl Role {
    /// Of a literal value in a header or parameter whose name speaks of a secret.
    pub fn under(name: &str) -> Self {
        if names_credential(name) {
            Self::Credential
        } else {
            Self::Literal
        }
    }
}

impl Secret {
    pub fn new(text: impl Into<String>, role: Role) -> Self {
        Self {
            text: text.into(),
            role,
        }
    }

    pub fn expose(&self) -> &str {
        &self.text
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(MASK)
    }
}

/// Reads each secret once, and makes it known for masking.
pub struct Vault {
    pub secrets: &'static Secrets,
    read: HashMap<String, Secret>,
    /// The files that settings were read from, which no output may replace.
    pub files: Vec<PathBuf>,
    /// From `--arg` and its kin: names, each with its JSON.
    pub constants: Vec<(String, Vec<u8>)>,
}

impl Vault {
    pub fn new(secrets: &'static Secrets) -> Self {
        Self {
            secrets,
            read: HashMap::new(),
            files: Vec::new(),
            constants: Vec::new(),
        }
    }

    pub fn read_file(&mut self, path: &str) -> Result<String> {
        self.files.push(path.into());
        text_file::read(path.as_ref())
    }

    /// `reference` is a placeholder's content, such as `SECRETS_ENV:NAME`.
    pub fn read(&mut self, reference: &str) -> Result<Secret> {
        if let Some(secret) = self.read.get(reference) {
            return Ok(secret.clone());
        }
        let text = match reference.split_once(':') {
            Some(("SECRETS_ENV", name)) => environment(name)?,
            Some(("SECRETS_FILE", path)) => self.read_file(path)?,
            Some(("SECRETS_AWS", id)) => aws(id)?,
            _ => bail!("expected SECRETS_ENV:NAME, SECRETS_FILE:PATH or SECRETS_AWS:ID"),
        };
        let text = text.strip_suffix('\n').unwrap_or(&text);
        let text = text.strip_suffix('\r').unwrap_or(text);
        ensure!(!text.is_empty(), "the secret is empty");
        self.secrets.add_with_parts(text);
        self.read
            .insert(reference.to_owned(), Secret::new(text, Role::Referenced));
        Ok(Secret::new(text, Role::Referenced))
    }
}

fn environment(name: &str) -> Result<String> {
    let value =
        std::env::var_os(name).with_context(|| format!("the variable {name} is not set"))?;
    value
        .into_string()
        .map_err(|_| anyhow!("the variable {name} is not UTF-8"))
}

fn aws(id: &str) -> Result<String> {
    // As JSON, because the command would read an id such as file://x from the disk.
    let input = serde_json::json!({ "SecretId": id }).to_string();
    let output = Command::new("aws")
        .args([
            "secretsmanager",
            "get-secret-value",
            "--output",
            "json",
            "--cli-input-json",
            &input,
        ])
        .stdin(Stdio::null())
        .output()
        .context("cannot run the aws command")?;
    ensure!(
        output.status.success(),
        "aws: {}",
        String::from_utf8_lossy(&output.stderr).trim()
    );
    let reply: serde_json::Value =
        serde_json::from_slice(&output.stdout).context("aws did not print JSON")?;
    reply["SecretString"]
        .as_str()
        .map(str::to_owned)
        .context("the secret is not text")
}
