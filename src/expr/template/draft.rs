//! A template's text split into literals and holes (each `${...}`), before it is known where each
//! hole stands, such as in a URL's path or a JSON string.

use std::ops::Range;

use anyhow::{Context, Result, ensure};

use super::escape::{Position, component};
use super::fill::{Part, Template};
use super::hole::{Hole, HoleContent, pieces};
use crate::secret::speaks_of_secret;
use crate::secret::{CredentialName, Role, Secret, Vault, names_credential};

/// Stands for a `${...}` in the skeleton. A template cannot hold NUL, and NUL means nothing in a
/// URL, JSON or XML.
pub(super) const HOLE: char = '\0';

pub struct Draft {
    /// The literal text, with `HOLE` for each `${...}`.
    pub(super) skeleton: String,
    pub(super) holes: Vec<Hole>,
    /// The ranges of the skeleton whose text is secret, each with the role that a secret has there.
    concealed: Vec<(Range<usize>, Role)>,
    /// The ranges in `concealed` that are secret only by the name of their header or parameter.
    named: Vec<Range<usize>>,
    encodes_literals: bool,
}

impl Draft {
    pub fn parse(text: &str, vault: &mut Vault) -> Result<Self> {
        ensure!(
            !text.contains(HOLE),
            "a template cannot hold a NUL character"
        );
        let mut draft = Self {
            skeleton: String::new(),
            holes: Vec::new(),
            concealed: Vec::new(),
            named: Vec::new(),
            encodes_literals: false,
        };
        let mut rest = text;
        while let Some(open) = rest.find("${") {
            let before = &rest[..open];
            let inside = &rest[open + 2..];
            if let Some(before) = before.strip_suffix('$') {
                draft.skeleton.extend([before, "${"]);
                rest = inside;
                continue;
            }
            let pieces = pieces(inside).with_context(|| {
                // The message quotes only the start of the placeholder, because the text after that
                // may be a secret.
                let start = inside
                    .split(['/', '?', '&', ' ', '"', '='])
                    .next()
                    .unwrap_or_default();
                format!("${{{start} has no closing }}; write $${{ for the text itself")
            })?;
            let written = &pieces.join("|");
            draft.skeleton.push_str(before);
            let hole = Hole::parse(draft.skeleton.len(), written, &pieces, vault);
            draft
                .holes
                .push(hole.with_context(|| format!("${{{written}}}"))?);
            draft.skeleton.push(HOLE);
            rest = &inside[written.len() + 1..];
        }
        draft.skeleton.push_str(rest);
        Ok(draft)
    }

    /// Parses the value of the parameter `name`, which tells whether the value is a secret.
    pub fn of_parameter(name: &str, text: &str, vault: &mut Vault) -> Result<Self> {
        let mut draft = Self::parse(text, vault)?;
        if speaks_of_secret(name) {
            for piece in draft.conceal_parameter(0..draft.skeleton.len(), name) {
                vault.secrets.add_literal(&piece);
            }
        }
        Ok(draft)
    }

    /// Expands the secrets in an option that is the same for every record.
    pub fn constant(text: &str, vault: &mut Vault) -> Result<Secret> {
        Self::parse(text, vault)?
            .finish(Position::Text, vault)?
            .constant()
    }

    /// Makes the literal text be percent-encoded, as the values are. This is for a template that is
    /// the value of one parameter.
    pub fn with_literals_encoded(self) -> Self {
        Self {
            encodes_literals: true,
            ..self
        }
    }

    /// The placeholders of the secrets, as they were written.
    pub fn secret_names(&self) -> Vec<&str> {
        let is_secret = |hole: &&Hole| matches!(hole.content, HoleContent::Secret(_));
        Vec::from_iter(
            self.holes
                .iter()
                .filter(is_secret)
                .map(|hole| hole.written.trim()),
        )
    }

    /// The literal text, with a NUL for each placeholder.
    pub fn skeleton(&self) -> &str {
        &self.skeleton
    }

    /// Makes the literal text in `range` a secret, and returns the pieces of that text between the
    /// holes.
    pub fn conceal(&mut self, range: Range<usize>, role: Role) -> Vec<String> {
        let pieces = self.skeleton[range.clone()].split(HOLE);
        let pieces = pieces
            .filter(|piece| !piece.is_empty())
            .map(str::to_owned)
            .collect();
        self.concealed.push((range, role));
        pieces
    }

    /// Notes that the placeholders in `range` are sent as a credential, although their values come
    /// from a record. An earlier step whose answer supplies such a value is then known to be a
    /// login.
    pub fn expect_credential(&mut self, range: Range<usize>, name: CredentialName) {
        let holes = self
            .holes
            .iter_mut()
            .filter(|hole| range.contains(&hole.at));
        for hole in holes {
            hole.credential_name = name;
        }
    }

    /// Conceals `range`, which is the value of the parameter `name`. The name decides whether the
    /// value is a credential.
    pub fn conceal_parameter(&mut self, range: Range<usize>, name: &str) -> Vec<String> {
        self.expect_credential(range.clone(), CredentialName::of(name));
        self.named.push(range.clone());
        self.conceal(range, Role::under(name))
    }

    /// Conceals the value of each `NAME=VALUE` pair whose name suggests a secret, in the query that
    /// starts at the offset `from`.
    pub fn conceal_query(&mut self, mut from: usize, vault: &Vault) {
        let query = self.skeleton.get(from..).unwrap_or_default().to_owned();
        for pair in query.split('&') {
            if let Some((name, _)) = pair
                .split_once('=')
                .filter(|(name, _)| speaks_of_secret(name))
            {
                let pieces = self.conceal_parameter(from + name.len() + 1..from + pair.len(), name);
                for piece in &pieces {
                    vault.secrets.add_literal(piece);
                    let decoded = percent_encoding::percent_decode_str(piece).decode_utf8_lossy();
                    vault.secrets.add_literal(&decoded);
                }
            }
            from += pair.len() + 1;
        }
    }

    /// Treats a placeholder that is the value of a JSON member, such as `"token"`, as a parameter
    /// of that name, if the name suggests a credential.
    pub fn find_credential_members(&mut self) {
        for at in Vec::from_iter(self.holes.iter().map(|hole| hole.at)) {
            let before = self.skeleton[..at]
                .trim_end_matches('"')
                .trim_end()
                .strip_suffix(':');
            let name = before
                .and_then(|before| before.rsplit('"').nth(1))
                .map(str::to_owned);
            if let Some(name) = name.filter(|name| {
                names_credential(name) || CredentialName::of(name) != CredentialName::No
            }) {
                self.conceal_parameter(at..at + 1, &name);
            }
        }
    }

    fn role_at(&self, at: usize) -> Option<Role> {
        self.concealed
            .iter()
            .find(|(range, _)| range.contains(&at))
            .map(|(_, role)| *role)
    }

    /// Turns a secret or a constant at the very start of a URL into literal text. The scheme, host
    /// and query inside it then decide how the later placeholders are escaped.
    pub(super) fn inline_start(&mut self) -> Result<()> {
        let is_known =
            |hole: &&Hole| hole.at == 0 && !matches!(hole.content, HoleContent::Source(_));
        let Some(hole) = self.holes.first().filter(is_known) else {
            return Ok(());
        };
        let text = hole.escaped(Position::Url)?;
        ensure!(
            !text.contains(HOLE),
            "a template cannot hold a NUL character"
        );
        if matches!(self.holes.remove(0).content, HoleContent::Secret(_)) {
            self.concealed.push((0..text.len(), Role::Referenced));
        }
        self.skeleton.replace_range(..1, &text);
        for hole in &mut self.holes {
            hole.at = hole.at + text.len() - 1;
        }
        Ok(())
    }

    /// Whether the template is a single placeholder whose last function is `ndjson`.
    pub fn is_ndjson(&self) -> bool {
        let last_piece = |hole: &Hole| {
            hole.written.rsplit('|').next().map(str::trim) == Some("ndjson")
                && hole.written.contains('|')
        };
        self.skeleton.len() == 1 && self.holes.first().is_some_and(last_piece)
    }

    pub(super) fn truncate(&mut self, length: usize) {
        self.skeleton.truncate(length);
        self.holes.retain(|hole| hole.at < length);
    }

    /// Makes the template, with every hole escaped for the same position.
    pub fn finish(self, position: Position, vault: &Vault) -> Result<Template> {
        let positions = vec![position; self.holes.len()];
        self.finish_at(&positions, vault)
    }

    pub fn finish_at(mut self, positions: &[Position], vault: &Vault) -> Result<Template> {
        let mut parts = Vec::new();
        let mut from = 0;
        for (hole, position) in std::mem::take(&mut self.holes).into_iter().zip(positions) {
            self.literal(from..hole.at, &mut parts, vault);
            from = hole.at + 1;
            let written = format!("${{{}}}", hole.written);
            let role = self.role_at(hole.at);
            parts.push(hole.into_part(*position, role, vault).context(written)?);
        }
        self.literal(from..self.skeleton.len(), &mut parts, vault);
        find_query_parts(&mut parts, self.encodes_literals);
        Ok(Template { parts })
    }

    fn literal(&self, range: Range<usize>, parts: &mut Vec<Part>, vault: &Vault) {
        let concealed = |at| self.role_at(at);
        let mut from = range.start;
        while from < range.end {
            let to = (from..range.end)
                .find(|at| concealed(*at) != concealed(from))
                .unwrap_or(range.end);
            let text = &self.skeleton[from..to];
            if concealed(from) == Some(Role::Credential) {
                if self.named.iter().any(|range| range.contains(&from)) {
                    vault.secrets.add_literal_credential(text);
                } else {
                    vault.secrets.add_credential(text);
                }
            }
            let text = if self.encodes_literals {
                component(text)
            } else {
                text.to_owned()
            };
            parts.push(match concealed(from) {
                Some(role) => Part::Secret(Secret::new(text, role)),
                None => Part::Text(text),
            });
            from = to;
        }
    }
}

/// Registers a secret for masking, both as it is written in a URL and percent-decoded, since a
/// server may echo either form.
pub(super) fn add_encoded(secret: &str, vault: &Vault) {
    vault.secrets.add(secret);
    vault
        .secrets
        .add(&percent_encoding::percent_decode_str(secret).decode_utf8_lossy());
}

/// Finds each query parameter whose value has several placeholders from the record, and gives those
/// the position `QueryPart`, so that some of them may be empty. `is_value` says that the template
/// is one parameter's value, not a URL.
fn find_query_parts(parts: &mut [Part], is_value: bool) {
    let holds =
        |part: &Part, character| matches!(part, Part::Text(text) if text.contains(character));
    let query = if is_value {
        Some(0)
    } else {
        parts.iter().position(|part| holds(part, '?'))
    };
    let start = query.unwrap_or(parts.len());
    for value in parts[start..].split_mut(|part| holds(part, '&')) {
        let placeholders = value.iter_mut().filter_map(|part| match part {
            Part::Placeholder(placeholder) if placeholder.source.is_record_value() => {
                Some(placeholder)
            }
            _ => None,
        });
        let mut placeholders: Vec<_> = placeholders
            .filter(|one| one.position == Position::Query && !one.has_default())
            .collect();
        let count = placeholders.len();
        if count < 2 {
            continue;
        }
        for (index, placeholder) in placeholders.iter_mut().enumerate() {
            placeholder.position = Position::QueryPart {
                is_last: index + 1 == count,
            };
        }
    }
}

/// The offset of the first `${` that is not escaped as `$${`.
fn first_opening(text: &str) -> Option<usize> {
    text.match_indices("${")
        .map(|(open, _)| open)
        .find(|open| !text[..*open].ends_with('$'))
}

/// The range of the first `${...}`, if it has its closing brace.
pub fn first_placeholder(text: &str) -> Option<Range<usize>> {
    let open = first_opening(text)?;
    let written = pieces(&text[open + 2..])?.join("|");
    Some(open..open + written.len() + "${}".len())
}

/// Splits an option at the first `separator`, such as `:` or `=`, that is not inside a placeholder.
pub fn split_outside_placeholders(text: &str, separator: char) -> Option<(&str, &str)> {
    let mut from = 0;
    loop {
        let at = from + text[from..].find(separator)?;
        if first_opening(&text[from..at]).is_none() {
            return Some((&text[..at], &text[at + 1..]));
        }
        from += first_placeholder(&text[from..])?.end;
    }
}
