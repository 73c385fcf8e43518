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
    /// The name of each secret that could not be read, with the cause.
    missing: Vec<(String, String)>,
    /// The OAuth2 refresh tokens, by their text at start, so that steps with the same token share
    /// it.
    refresh_tokens: HashMap<String, Arc<RefreshToken>>,
    /// The files that settings were read from. No output may overwrite them.
    pub files: Vec<PathBuf>,
    /// The constants of `--arg`, `--argjson` and `--rawfile`: each name with its value as JSON.
    /// Expressions read them as `$name`.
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
            missing: Vec::new(),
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

    /// Names every secret that could not be read, if there is any.
    pub fn missing(&self) -> Option<String> {
        if self.missing.is_empty() {
            return None;
        }
        let causes = self
            .missing
            .iter()
            .map(|(name, cause)| format!("{name}: {cause}"));
        Some(Vec::from_iter(causes).join("; "))
    }

    /// Returns the secret that `reference` names. A reference is a placeholder's content, such as
    /// `SECRETS_ENV:NAME`.
    ///
    /// A secret that cannot be read gives a stand-in, so that the settings can be compiled to their
    /// end and all such secrets found. Nothing may be sent while [`Self::missing`] names any.
    pub fn read(&mut self, reference: &str, starts_template: bool) -> Result<Secret> {
        if let Some(secret) = self.read.get(reference) {
            return Ok(secret.clone());
        }
        let name = format!("${{{reference}}}");
        if let Some(index) = self.missing.iter().position(|(known, _)| *known == name) {
            return Ok(stand_in(index, starts_template));
        }
        let source = match reference.split_once(':') {
            Some(("SECRETS_ENV", name)) => SecretSource::Variable(name.into()),
            Some(("SECRETS_FILE", path)) => {
                self.files.push(path.into());
                SecretSource::File(path.into())
            }
            Some(("SECRETS_AWS", id)) => SecretSource::AwsSecret(id.into()),
            Some(("SECRET", command)) => match self.commands.remove(command) {
                Some(text) => SecretSource::Command {
                    name: command.into(),
                    text,
                },
                None => {
                    let cause =
                        format!("it needs --secret-command {command}=COMMAND on the command line");
                    return Ok(self.note_missing(name, cause, starts_template));
                }
            },
            _ => {
                bail!("expected SECRETS_ENV:NAME, SECRETS_FILE:PATH, SECRETS_AWS:ID or SECRET:NAME")
            }
        };
        let secret = match self.read_from(source) {
            Ok(secret) => secret,
            Err(error) => {
                return Ok(self.note_missing(name, format!("{error:#}"), starts_template));
            }
        };
        self.secrets.add_with_parts(secret.expose());
        secret.mask(self.secrets);
        self.read.insert(reference.to_owned(), secret.clone());
        Ok(secret)
    }

    fn note_missing(&mut self, name: String, cause: String, starts_template: bool) -> Secret {
        self.missing.push((name, cause));
        stand_in(self.missing.len() - 1, starts_template)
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
    pub fn aws_keys(&mut self) -> AwsKeys {
        if let Some(keys) = &self.aws_keys {
            return keys.clone();
        }
        let keys = self.read_aws_keys().unwrap_or_else(|error| {
            let key = self.note_missing("--aws-sigv4".into(), format!("{error:#}"), false);
            [key.clone(), key.clone(), key]
        });
        self.aws_keys.insert(keys).clone()
    }

    fn read_aws_keys(&self) -> Result<AwsKeys> {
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
        Ok(keys)
    }
}

/// The text for the missing secret with this index. At the start of a template, a secret may be a
/// whole URL or a `USER:PASSWORD`, and a URL passes for both.
fn stand_in(index: usize, starts_template: bool) -> Secret {
    let host = format!("stand0in{index}.invalid");
    if starts_template {
        Secret::new(format!("https://{host}"), Role::Referenced)
    } else {
        Secret::new(host, Role::Referenced)
    }
}
