//! One `${...}` of a template: where it ends, what it holds, and the part that it becomes.

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::escape::Position;
use super::fill::Part;
use super::placeholder::{Placeholder, Source, ValueFilter, apply};
use super::value::Value;
use crate::capsule::json;
use crate::expr::expression::Expr;
use crate::expr::jq::{Side, Variables, outside_strings};
use crate::expr::text_functions::TextFunction;
use crate::secret::{CredentialName, Role, SECRET_PREFIXES, Secret, Vault};

pub(super) struct Hole {
    /// The hole's offset in the draft's skeleton, which is the template's literal text.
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
        let first = pieces[0].trim();
        let rest = &pieces[1..pieces.len() - filters.len()];
        let is_secret = names_secret(first);
        ensure!(
            !is_secret || rest.is_empty(),
            "a secret takes only the filters or:TEXT, lower, trim, base64, base64url, json, path and raw"
        );
        let file_filter = filters
            .iter()
            .position(|filter| *filter == ValueFilter::File);
        ensure!(
            file_filter
                .is_none_or(|at| !is_secret
                    && filters[at + 1..] == [ValueFilter::Text(TextFunction::Base64)]),
            "the filter file takes a record's value, and must be followed by base64 alone"
        );
        let is_named = Source::named(first).is_some() || first.starts_with("!metadata");
        let side = match Source::named(first) {
            Some(source) if source.is_late() => Side::Value,
            _ => Side::Record,
        };
        let program = (is_named && !rest.is_empty())
            .then(|| Expr::jq(&rest.join("|"), side, vault))
            .transpose()?;
        let text = pieces[..if is_named { 1 } else { 1 + rest.len() }].join("|");
        let content = if is_secret {
            HoleContent::Secret(vault.read(first, at == 0)?)
        } else {
            match Source::parse(text.trim(), vault)? {
                Source::Expr(expr) if expr.places().is_empty() && file_filter.is_none() => {
                    let value = expr.read_in(json::NULL, Variables::default())?;
                    HoleContent::Constant(value.map(Vec::from))
                }
                source => HoleContent::Source(source),
            }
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

    /// Makes the part of a template that this hole becomes. `role` is given if the hole stands
    /// where any text is a secret, such as in a password.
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
        match (&self.content, role) {
            (HoleContent::Source(_), _) => Ok(self.into_placeholder(position)),
            (HoleContent::Constant(_), None) => self.escaped(position).map(Part::Text),
            (HoleContent::Constant(_), Some(role)) => {
                Secret::new(self.escaped(Position::Text)?, role).mask(vault.secrets);
                Ok(Part::Secret(Secret::new(self.escaped(position)?, role)))
            }
            (HoleContent::Secret(secret), role) => {
                let secret = secret.with_role(self.role_of_secret(role, position));
                self.secret_part(&secret, position, vault).map(Part::Secret)
            }
        }
    }

    fn role_of_secret(&self, of_place: Option<Role>, position: Position) -> Role {
        match of_place {
            Some(Role::Literal) if self.credential_name != CredentialName::No => Role::Credential,
            Some(role @ (Role::Credential | Role::Identity)) => role,
            // A header whose value comes from a command is a credential, whatever its name. Such a
            // value is typically a session's id, which differs in each run and so must stay out of
            // the keys under which answers are cached.
            _ if position == Position::Header && Vault::is_from_command(&self.written) => {
                Role::Credential
            }
            _ => Role::Referenced,
        }
    }

    fn secret_part(&self, secret: &Secret, position: Position, vault: &Vault) -> Result<Secret> {
        let escaped_for = |position| {
            let filters = self.filters.clone();
            secret.map(secret.role, move |text| {
                escaped_secret(text, &filters, position)
            })
        };
        secret.mask(vault.secrets);
        // A filter such as `base64` makes another form of the secret, which must be registered for
        // masking too.
        escaped_for(Position::Text)?.mask(vault.secrets);
        match position {
            Position::Path => {
                // Many services take their API key as a segment of the path, so the secret is
                // masked as a credential. In the request's cache key it keeps its own role, since
                // such a segment may also choose the data.
                secret.with_role(Role::Credential).mask(vault.secrets);
                escaped_for(Position::Segments)
            }
            // A secret in the host or port keeps its first value, so that a renewal cannot send the
            // step's requests to another origin.
            Position::Host | Position::Port => {
                Ok(Secret::new(self.escaped(position)?, secret.role))
            }
            _ => escaped_for(position),
        }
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

    /// The text of a secret or a constant, filtered and escaped for `position`.
    pub fn escaped(&self, position: Position) -> Result<String> {
        let json = match &self.content {
            HoleContent::Secret(secret) => {
                return escaped_secret(secret.expose(), &self.filters, position);
            }
            HoleContent::Constant(json) => json.as_deref(),
            HoleContent::Source(_) => None,
        };
        escaped(
            "value",
            json.map(|json| Value::Json(json.into())),
            &self.filters,
            position,
        )
    }
}

fn names_secret(text: &str) -> bool {
    SECRET_PREFIXES
        .iter()
        .any(|prefix| text.starts_with(prefix))
}

fn escaped_secret(text: &str, filters: &[ValueFilter], position: Position) -> Result<String> {
    escaped("secret", Some(Value::Text(text.into())), filters, position)
}

fn escaped(
    noun: &str,
    value: Option<Value>,
    filters: &[ValueFilter],
    position: Position,
) -> Result<String> {
    let value = value.filter(|value| !value.is_null() || position == Position::JsonValue);
    let mut out = Vec::new();
    match apply(filters, value, position) {
        Ok(Some(value)) => position
            .write(&value, &mut out)
            .map_err(|cause| anyhow!("the {noun} {cause}"))?,
        _ => bail!("the {noun} is empty"),
    }
    Ok(String::from_utf8(out)?)
}

/// Takes the text after a `${`, and returns the part before the closing brace, split at each `|`
/// that is outside brackets and strings. `None` if there is no closing brace.
pub(super) fn pieces(mut inside: &str) -> Option<Vec<&str>> {
    let mut pieces = Vec::new();
    loop {
        // The default of `or:` and the name of a secret are plain text rather than jq. Quotes and
        // brackets mean nothing there, and only braces must pair up.
        let is_plain = if pieces.is_empty() {
            names_secret(inside.trim_start())
        } else {
            inside.trim_start().starts_with("or:")
        };
        let mut depth = 0;
        let end = if is_plain {
            inside.bytes().position(|byte| {
                match byte {
                    b'{' => depth += 1,
                    b'}' => depth -= 1,
                    _ => {}
                }
                depth < 0 || depth == 0 && byte == b'|'
            })
        } else {
            outside_strings(inside)
                .find(|(_, byte, depth)| *depth == 0 && b"|}".contains(byte))
                .map(|(at, ..)| at)
        }?;
        pieces.push(&inside[..end]);
        if inside.as_bytes()[end] == b'}' {
            return Some(pieces);
        }
        inside = &inside[end + 1..];
    }
}
