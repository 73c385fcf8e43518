//! The `NAME=TEMPLATE` pairs of `--query` and `--form`.

use anyhow::{Context, Result};

use crate::expr::{
    Draft, FillError, Placeholder, Position, Rendering, Scope, Source, Template,
    split_outside_placeholders,
};
use crate::failure::Failure;
use crate::secret::Vault;

pub struct Pairs(Vec<(Template, Template)>);

impl Pairs {
    pub fn new(
        flag: &str,
        written: &[String],
        position: Position,
        vault: &mut Vault,
    ) -> Result<Self> {
        let pairs = written.iter().map(|text| {
            let (name, value) = split_outside_placeholders(text, '=')
                .filter(|(name, _)| !name.is_empty())
                .with_context(|| format!("{flag}: expected NAME=TEMPLATE"))?;
            let mut encoded = |text, of| encoded(text, of, position, vault);
            encoded(name, "")
                .and_then(|written| Ok((written, encoded(value, name)?)))
                .context(format!("{flag} {name}"))
        });
        pairs.collect::<Result<_>>().map(Self)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn templates(&self) -> impl Iterator<Item = &Template> {
        self.0.iter().flat_map(|(name, value)| [name, value])
    }

    #[inline]
    pub fn fill(&self, scope: &Scope, filled: &mut Vec<u8>) -> Result<(), FillError<'_>> {
        for (name, value) in &self.0 {
            name.fill(scope, filled)?;
            value.fill(scope, filled)?;
        }
        Ok(())
    }

    pub fn describe(&self) -> String {
        self.0
            .iter()
            .map(|(name, value)| format!("&{}={}", name.describe(), value.describe()))
            .collect()
    }

    /// Writes the pairs, joined by `&`, with `lead` before the first. A pair is left out if its
    /// value is one optional placeholder that gives no text.
    pub fn write(
        &self,
        mut lead: &[u8],
        with: &mut Rendering,
        out: &mut Vec<u8>,
    ) -> Result<(), Failure> {
        for (name, value) in &self.0 {
            let pair_start = out.len();
            out.extend_from_slice(lead);
            name.write(with, out)?;
            out.push(b'=');
            let value_start = out.len();
            value.write(with, out)?;
            // The first page has no cursor, so the cursor's pair is left out of the request. The
            // pair stays when the text is written for a cache key, since the keys in existing cache
            // files were made with it.
            let is_optional = |only: &Placeholder| {
                only.has_default()
                    || matches!(only.source, Source::Since)
                    || matches!(only.source, Source::Cursor) && !with.late.is_key
            };
            if out.len() == value_start && value.sole_placeholder().is_some_and(is_optional) {
                out.truncate(pair_start);
            } else {
                lead = b"&";
            }
        }
        Ok(())
    }
}

/// Compiles the name or the value of a pair. For a value, `name` is the pair's name, which tells
/// whether the value is a secret. For a name, `name` is empty.
fn encoded(text: &str, name: &str, position: Position, vault: &mut Vault) -> Result<Template> {
    let draft = Draft::of_parameter(name, text, vault)?;
    draft.with_literals_encoded().finish(position, vault)
}
