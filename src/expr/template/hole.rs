//! One `${...}` of a template: where it ends, what it holds, and the part that it becomes.

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::escape::Position;
use super::fill::Part;
use super::placeholder::{Placeholder, Source, ValueFilter, apply};
use super::value::Value;
use crate::capsule::json;
use crate::expr::expression::Expr;
use crate::expr::jq::{Side, Variables, outside_strings};
use crate::secret::{CredentialName, Role, Secret, Vault};

pub(super) struct Hole {
    /// Its offset in the skeleton.
    pub at: usize,
    pub written: String,
    pub filters: Vec<ValueFilter>,
    pub content: HoleContent,
    program: Option<Expr>,
    pub credential_name: CredentialName,
}

pub(super) enum HoleContent {
    Secret(Secret),
    /// JSON that is the same for every record.
    Constant(Option<Vec<u8>>),
    Source(Source),
}

impl Hole {
    pub fn parse(at: usize, written: &str, pieces: &[&str], vault: &mut Vault) -> Result<Self> {
        let mut filters = Vec::from_iter(
            pieces[1..]
                .iter()
                .rev()
                .map_while(|piece| ValueFilter::parse(piece)),
        );
        filters.reverse();
        let (first, rest) = (pieces[0].trim(), &pieces[1..pieces.len() - filters.len()]);
        let is_secret = first.starts_with("SECRETS_");
        ensure!(
            !is_secret || rest.is_empty(),
            "a secret takes only the filters or:TEXT, lower, trim, base64, base64url, json, path and raw"
        );
        let is_named = Source::named(first).is_some() || first.starts_with("!metadata");
        let program = (is_named && !rest.is_empty())
            .then(|| Expr::jq(&rest.join("|"), Side::Record, vault))
            .transpose()?;
        let text = pieces[..if is_named { 1 } else { 1 + rest.len() }].join("|");
        let content = match is_secret {
            true => HoleContent::Secret(vault.read(first)?),
            false => match Source::parse(text.trim(), vault)? {
                Source::Expr(expr) if expr.as_jq().is_some_and(|jq| !jq.reads_input()) => {
                    let value = expr.read_in(json::NULL, Variables::default())?;
                    HoleContent::Constant(value.map(Vec::from))
                }
                source => HoleContent::Source(source),
            },
        };
        Ok(Self {
            at,
            written: written.to_owned(),
            filters,
            content,
            program,
            credential_name: CredentialName::No,
        })
    }

    /// `role` is that of literal text at its place, if that is a secret.
    pub fn into_part(self, position: Position, role: Option<Role>, vault: &Vault) -> Result<Part> {
        let position = match (
            self.filters.contains(&ValueFilter::Raw),
            self.filters.contains(&ValueFilter::Path),
        ) {
            (true, _) => position
                .raw()
                .context("the filter raw works only in a URL's path or query")?,
            (_, true) => position
                .with_slashes()
                .context("the filter path works only in a URL or a file name")?,
            _ => position,
        };
        let (role, position) = match (&self.content, role) {
            (HoleContent::Source(_), _) => return Ok(self.into_placeholder(position)),
            (HoleContent::Constant(_), None) => return self.escaped(position).map(Part::Text),
            (HoleContent::Constant(_), Some(role)) => (role, position),
            (HoleContent::Secret(secret), role) => {
                let is_named =
                    self.credential_name != CredentialName::No && role == Some(Role::Literal);
                let role = if is_named {
                    Some(Role::Credential)
                } else {
                    role
                };
                if role == Some(Role::Credential) {
                    vault.secrets.add_credential(secret.expose());
                }
                let role = role
                    .filter(|role| *role != Role::Literal)
                    .unwrap_or(Role::Referenced);
                (
                    role,
                    if position == Position::Path {
                        Position::Segments
                    } else {
                        position
                    },
                )
            }
        };
        // Filters make forms of the secret that masking would not know.
        let filtered = self.escaped(Position::Text)?;
        vault.secrets.add(&filtered);
        if role == Role::Credential {
            vault.secrets.add_credential(&filtered);
        }
        Ok(Part::Secret(Secret::new(self.escaped(position)?, role)))
    }

    fn into_placeholder(self, position: Position) -> Part {
        let HoleContent::Source(source) = self.content else {
            unreachable!("any other content is known at start");
        };
        Part::Placeholder(
            Placeholder {
                written: self.written,
                source,
                program: self.program,
                filters: self.filters,
                position,
                credential_name: self.credential_name,
                is_from_login: false.into(),
            }
            .into(),
        )
    }

    /// The text of a secret or a constant.
    pub fn escaped(&self, position: Position) -> Result<String> {
        let (noun, value) = match &self.content {
            HoleContent::Secret(secret) => ("secret", Some(Value::Text(secret.expose().into()))),
            HoleContent::Constant(json) => (
                "value",
                json.as_deref().map(|json| Value::Json(json.into())),
            ),
            HoleContent::Source(_) => ("value", None),
        };
        let value = value.filter(|value| !value.is_null() || position == Position::JsonValue);
        let mut out = Vec::new();
        match apply(&self.filters, value, position) {
            Ok(Some(value)) => position
                .write(&value, &mut out)
                .map_err(|cause| anyhow!("the {noun} {cause}"))?,
            _ => bail!("the {noun} is empty"),
        }
        Ok(String::from_utf8(out)?)
    }
}

/// The text after a `${`, up to its closing brace and split at its own bars. `None` if it never closes.
pub(super) fn pieces(mut inside: &str) -> Option<Vec<&str>> {
    let mut pieces = Vec::new();
    loop {
        // A default is plain text, in which only braces pair up. So is the name of a secret.
        let is_plain =
            inside
                .trim_start()
                .starts_with(if pieces.is_empty() { "SECRETS_" } else { "or:" });
        let mut depth = 0;
        let end = match is_plain {
            true => inside.bytes().position(|byte| {
                depth += i32::from(byte == b'{') - i32::from(byte == b'}');
                depth < 0 || depth == 0 && byte == b'|'
            }),
            false => outside_strings(inside)
                .find(|(_, byte, depth)| *depth == 0 && b"|}".contains(byte))
                .map(|(at, ..)| at),
        }?;
        pieces.push(&inside[..end]);
        if inside.as_bytes()[end] == b'}' {
            return Some(pieces);
        }
        inside = &inside[end + 1..];
    }
}
