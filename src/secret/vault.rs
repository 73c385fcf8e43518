//! The secrets that settings name, each read once at start.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};

use super::mask::Secrets;
use super::refresh_token::RefreshToken;
use super::renewal::Renewable;
use super::source::{SecretSource, aws_member};
use super::value::{Role, Secret};
use crate::text_file;

const FROM_COMMAND: &str = "SECRET:";
/// The prefixes with which the content of a placeholder for a secret begins.
pub const SECRET_PREFIXES: [&str; 2] = ["SECRETS_", FROM_COMMAND];

/// Reads each secret once, and makes it known for masking.
pub struct Vault {
    pub secrets: &'static Secrets,
    read: HashMap<String, Secret>,
    /// The commands of `--secret-command`, by name. A command is removed once it has given its
    /// first value, so those that remain are unused.
    commands: BTreeMap<String, String>,
    aws_keys: Option<AwsKeys>,
    /// By their text at start.
    refresh_tokens: HashMap<String, Arc<RefreshToken>>,
    /// The files that settings were read from. No output may overwrite them.
    pub files: Vec<PathBuf>,
    /// The constants of `--arg`, `--argjson` and `--rawfile`: each name with its value as JSON.
    pub constants: Vec<(String, Vec<u8>)>,
}

/// The access key's id, its secret, and the session token, which may be empty.
pub type AwsKeys = [Secret; 3];

impl Vault {
    pub fn new(secrets: &'static Secrets) -> Self {
        Self {
            secrets,
            read: HashMap::new(),
            commands: BTreeMap::new(),
            aws_keys: None,
            refresh_tokens: HashMap::new(),
            files: Vec::new(),
            constants: Vec::new(),
        }
    }

    pub fn add_commands(&mut self, written: &[String]) -> Result<()> {
        let is_in_name = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
        for text in written {
            let (name, command) = text
                .split_once('=')
                .filter(|(name, _)| !name.is_empty() && name.bytes().all(is_in_name))
                .context("--secret-command: expected NAME=COMMAND, with a name of letters, digits, _ and -")?;
            ensure!(
                self.commands.insert(name.into(), command.into()).is_none(),
                "--secret-command: {name} is given twice"
            );
        }
        Ok(())
    }

    /// Refuses a `--secret-command` that no template uses. The likely cause is a template in double
    /// quotes, where the shell silently expands `${SECRET:NAME}` to nothing.
    pub fn ensure_commands_are_used(&self) -> Result<()> {
        match self.commands.keys().next() {
            Some(name) => bail!(
                "--secret-command {name} is given, but nothing uses ${{SECRET:{name}}}; put the template in single quotes, or the shell expands it"
            ),
            None => Ok(()),
        }
    }

    pub fn read_file(&mut self, path: &str) -> Result<String> {
        self.files.push(path.into());
        text_file::read(path.as_ref())
    }

    /// Returns the secret that `reference` names. A reference is a placeholder's content, such as
    /// `SECRETS_ENV:NAME`.
    pub fn read(&mut self, reference: &str) -> Result<Secret> {
        if let Some(secret) = self.read.get(reference) {
            return Ok(secret.clone());
        }
        let source = match reference.split_once(':') {
            Some(("SECRETS_ENV", name)) => SecretSource::Variable(name.into()),
            Some(("SECRETS_FILE", path)) => {
                self.files.push(path.into());
                SecretSource::File(path.into())
            }
            Some(("SECRETS_AWS", id)) => SecretSource::AwsSecret(id.into()),
            Some(("SECRET", name)) => SecretSource::Command {
                name: name.into(),
                text: self.commands.get(name).cloned().with_context(|| {
                    format!("it needs --secret-command {name}=COMMAND on the command line")
                })?,
            },
            _ => {
                bail!("expected SECRETS_ENV:NAME, SECRETS_FILE:PATH, SECRETS_AWS:ID or SECRET:NAME")
            }
        };
        let secret = self.read_from(source)?;
        self.secrets.add_with_parts(secret.expose());
        secret.mask(self.secrets);
        if let Some(name) = reference.strip_prefix(FROM_COMMAND) {
            self.commands.remove(name);
        }
        self.read.insert(reference.to_owned(), secret.clone());
        Ok(secret)
    }

    /// Whether the placeholder with this content is for the output of a `--secret-command`.
    pub fn is_from_command(reference: &str) -> bool {
        reference.trim_start().starts_with(FROM_COMMAND)
    }

    fn read_from(&self, source: SecretSource) -> Result<Secret> {
        let text = source.read(self.secrets)?;
        if source.can_change() {
            let renewable = Renewable::new(source, &text, self.secrets);
            Ok(Secret::renewed_by(renewable, text))
        } else {
            Ok(Secret::new(text, Role::Referenced))
        }
    }

    /// All steps that were given the same refresh token share it, so that each sees its replacement.
    pub fn refresh_token(&mut self, given: Secret) -> Arc<RefreshToken> {
        let entry = self.refresh_tokens.entry(given.expose().to_owned());
        let new = || Arc::new(RefreshToken::new(given, self.secrets));
        entry.or_insert_with(new).clone()
    }

    /// The keys for `--aws-sigv4`. They come from the variables `AWS_ACCESS_KEY_ID` and so on, or
    /// else from the `aws` command.
    pub fn aws_keys(&mut self) -> Result<AwsKeys> {
        if let Some(keys) = &self.aws_keys {
            return Ok(keys.clone());
        }
        let is_set = |name| std::env::var_os(name).is_some_and(|value| !value.is_empty());
        let exported = (!is_set("AWS_ACCESS_KEY_ID"))
            .then(|| self.read_from(SecretSource::AwsCredentials))
            .transpose()
            .context("neither --user nor AWS_ACCESS_KEY_ID is given, and `aws configure export-credentials` (AWS CLI 2) gave no keys")?;
        let key = |variable: &'static str, member: &'static str, role, is_needed: bool| {
            let text = match &exported {
                Some(json) => {
                    return json.map(role, move |json| aws_member(json, member, is_needed));
                }
                None if is_needed || is_set(variable) => SecretSource::Variable(variable.into())
                    .read(self.secrets)
                    .context(variable)?,
                None => String::new(),
            };
            Ok(Secret::new(text, role))
        };
        let keys = [
            key("AWS_ACCESS_KEY_ID", "AccessKeyId", Role::Identity, true)?,
            key(
                "AWS_SECRET_ACCESS_KEY",
                "SecretAccessKey",
                Role::Credential,
                true,
            )?,
            key("AWS_SESSION_TOKEN", "SessionToken", Role::Credential, false)?,
        ];
        // The first key is the access key's id, which is not secret.
        for key in &keys[1..] {
            key.mask(self.secrets);
        }
        Ok(self.aws_keys.insert(keys).clone())
    }
}
