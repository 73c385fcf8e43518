//! Where the values of secrets come from.

use std::fmt;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, anyhow, ensure};

use super::command::{self, TIME_LIMIT};
use super::mask::Secrets;
use crate::text_file;

pub enum SecretSource {
    Variable(String),
    File(String),
    AwsSecret(String),
    Command {
        name: String,
        text: String,
    },
    /// The keys that the `aws` command would sign with, as JSON.
    AwsCredentials,
}

impl SecretSource {
    pub fn read(&self, secrets: &Secrets) -> Result<String> {
        let run = |program, arguments: &[&str], name| {
            command::output(
                Command::new(program).args(arguments),
                name,
                TIME_LIMIT,
                secrets,
            )
        };
        let aws = |arguments: &[&str]| run("aws", arguments, "the aws command");
        let text = match self {
            Self::Variable(name) => environment(name)?,
            Self::File(path) => text_file::read(path.as_ref())?,
            Self::AwsSecret(id) => {
                // The id is passed inside JSON. As a plain argument, an id such as `file://x` would
                // make the aws command read that file.
                let input = serde_json::json!({ "SecretId": id }).to_string();
                let reply = aws(&[
                    "secretsmanager",
                    "get-secret-value",
                    "--output",
                    "json",
                    "--cli-input-json",
                    &input,
                ])?;
                aws_member(&reply, "SecretString", true)?
            }
            Self::Command { text, .. } => run("/bin/sh", &["-c", text], "the command")?,
            Self::AwsCredentials => {
                aws(&["configure", "export-credentials", "--format", "process"])?
            }
        };
        let text = text.strip_suffix('\n').unwrap_or(&text);
        let text = text.strip_suffix('\r').unwrap_or(text);
        ensure!(!text.is_empty(), "the secret is empty");
        Ok(text.to_owned())
    }

    /// Whether reading the source again may give another value. A pipe, such as the shell's
    /// `<(...)`, does not count as a file, since it can be read only once.
    pub fn can_change(&self) -> bool {
        self.runs_command() || matches!(self, Self::File(path) if Path::new(path).is_file())
    }

    pub fn runs_command(&self) -> bool {
        !matches!(self, Self::Variable(_) | Self::File(_))
    }

    /// When `value`, which came from this source, expires. Only the keys from the aws command say
    /// so.
    pub fn expiry(&self, value: &str) -> Option<SystemTime> {
        let Self::AwsCredentials = self else {
            return None;
        };
        let time = aws_member(value, "Expiration", true).ok()?;
        let seconds = time.parse::<jiff::Timestamp>().ok()?.as_second();
        UNIX_EPOCH.checked_add(Duration::from_secs(seconds.try_into().ok()?))
    }
}

impl fmt::Display for SecretSource {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Variable(name) => write!(f, "${{SECRETS_ENV:{name}}}"),
            Self::File(path) => write!(f, "${{SECRETS_FILE:{path}}}"),
            Self::AwsSecret(id) => write!(f, "${{SECRETS_AWS:{id}}}"),
            Self::Command { name, .. } => write!(f, "${{SECRET:{name}}}"),
            Self::AwsCredentials => f.write_str("the keys for --aws-sigv4"),
        }
    }
}

fn environment(name: &str) -> Result<String> {
    let value =
        std::env::var_os(name).with_context(|| format!("the variable {name} is not set"))?;
    value
        .into_string()
        .map_err(|_| anyhow!("the variable {name} is not UTF-8"))
}

/// Reads a member of the JSON that the `aws` command printed. A missing member is an error if
/// `is_needed`, and otherwise gives an empty text.
pub fn aws_member(json: &str, name: &str, is_needed: bool) -> Result<String> {
    let reply: serde_json::Value = serde_json::from_str(json).context("aws did not print JSON")?;
    match reply[name].as_str() {
        Some(text) => Ok(text.to_owned()),
        None if is_needed => Err(anyhow!("aws printed no {name}")),
        None => Ok(String::new()),
    }
}
