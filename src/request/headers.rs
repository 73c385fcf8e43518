//! The headers that the user gives, and the defaults that they replace.

use anyhow::{Context, Result, bail, ensure};
use http::header::{CONTENT_LENGTH, CONTENT_TYPE, TRANSFER_ENCODING, USER_AGENT};
use http::{HeaderMap, HeaderName, HeaderValue};

use super::options::RequestOptions;
use crate::expr::{Draft, Position, Rendering, Template};
use crate::failure::{Failure, Kind};
use crate::secret::{Vault, speaks_of_secret};

/// The words that may start the value of a credential's header. They are not secret, and stay
/// unmasked.
const SCHEMES: [&str; 4] = ["bearer ", "basic ", "token ", "apikey "];

pub struct Headers(Vec<Header>);

struct Header {
    name: HeaderName,
    /// The name in the letter case that the user wrote, for `--dry-run` and messages.
    spelling: String,
    /// An empty value means that the header is not sent, as in curl.
    value: Template,
    is_constant: bool,
}

impl Header {
    fn new(spelling: &str, value: &str, vault: &mut Vault) -> Result<Self> {
        let name: HeaderName = spelling
            .parse()
            .ok()
            .context("a header's name is letters, digits and dashes")?;
        ensure!(
            name != CONTENT_LENGTH && name != TRANSFER_ENCODING,
            "this header follows from the body"
        );
        let mut draft = Draft::parse(value.trim(), vault)?;
        if speaks_of_secret(spelling) {
            let lower = draft.skeleton().to_ascii_lowercase();
            let scheme = SCHEMES
                .iter()
                .find(|scheme| lower.starts_with(**scheme))
                .map_or(0, |scheme| scheme.len());
            for piece in draft.conceal_parameter(scheme..lower.len(), spelling) {
                vault.secrets.add_literal(&piece);
            }
        }
        let value = draft.finish(Position::Header, vault)?;
        ensure!(
            HeaderValue::from_bytes(&value.sample()?).is_ok(),
            "a header cannot hold a control character"
        );
        let is_constant = value.placeholders().next().is_none();
        Ok(Self {
            name,
            spelling: spelling.to_owned(),
            value,
            is_constant,
        })
    }
}

impl Headers {
    pub fn new(options: &RequestOptions, vault: &mut Vault) -> Result<Self> {
        let mut headers = Self(Vec::new());
        for text in &options.header {
            // Messages quote only the first word of the header, since the rest may be a secret.
            let word = text.split([' ', '=', ':']).next().unwrap_or_default();
            let Some((name, value)) = text.split_once(':') else {
                bail!("--header {word}: expected 'Name: value'");
            };
            headers.0.push(
                Header::new(name.trim(), value, vault)
                    .with_context(|| format!("--header {word}"))?,
            );
        }
        if let Some(agent) = &options.user_agent
            && !headers.has(&USER_AGENT)
        {
            headers
                .0
                .push(Header::new("User-Agent", agent, vault).context("--user-agent")?);
        }
        headers.add_default(USER_AGENT, concat!("enrich/", env!("CARGO_PKG_VERSION")));
        Ok(headers)
    }

    fn has(&self, name: &HeaderName) -> bool {
        self.0.iter().any(|header| header.name == name)
    }

    pub fn removed(&self) -> impl Iterator<Item = &HeaderName> {
        let empty = self.0.iter().filter(|header| header.value.is_empty());
        empty.map(|header| &header.name)
    }

    pub fn add_default(&mut self, name: HeaderName, value: &str) {
        if !self.has(&name) {
            let spelling = self.spelling(&name).to_owned();
            self.0.push(Header {
                name,
                spelling,
                value: Template::literal(value),
                is_constant: true,
            });
        }
    }

    pub fn spelling<'a>(&'a self, name: &'a HeaderName) -> &'a str {
        match self.0.iter().find(|header| header.name == name) {
            Some(header) => &header.spelling,
            None if name == USER_AGENT => "User-Agent",
            None if name == CONTENT_TYPE => "Content-Type",
            None => name.as_str(),
        }
    }

    /// The Content-Type that the user wrote, when it is the same for every record.
    pub fn content_type(&self) -> Option<String> {
        let header = self
            .0
            .iter()
            .find(|header| header.name == CONTENT_TYPE && header.is_constant)?;
        Some(header.value.describe()).filter(|value| !value.is_empty())
    }

    pub fn templates(&self) -> impl Iterator<Item = &Template> {
        self.0.iter().map(|header| &header.value)
    }

    /// The values that have a placeholder.
    pub fn varying(&self) -> impl Iterator<Item = &Template> {
        let varying = self.0.iter().filter(|header| !header.is_constant);
        varying.map(|header| &header.value)
    }

    /// Describes the headers that are the same for every record, for the key, the hash by which
    /// equal requests are found. They are sorted, since another order does not make a different
    /// request.
    pub fn constant_part(&self) -> String {
        let mut constant: Vec<_> = self.0.iter().filter(|header| header.is_constant).collect();
        constant.sort_by_key(|header| header.name.as_str());
        // The default User-Agent holds the version. If it were in the key, every upgrade would make
        // the cache file useless.
        constant.retain(|header| {
            header.name != USER_AGENT || !header.value.describe().starts_with("enrich/")
        });
        describe(constant)
    }

    /// Describes the templates of the headers that depend on the record.
    pub fn describe(&self) -> String {
        describe(self.0.iter().filter(|header| !header.is_constant))
    }

    /// Writes the headers that depend on the record to `out`, as a part of the request's key.
    pub fn identity(&self, with: &mut Rendering, out: &mut Vec<u8>) -> Result<(), Failure> {
        for header in self.0.iter().filter(|header| !header.is_constant) {
            out.push(b'\n');
            out.extend_from_slice(header.name.as_ref());
            out.push(b':');
            header.value.write(with, out)?;
        }
        Ok(())
    }

    pub fn build(&self, with: &mut Rendering) -> Result<HeaderMap, Failure> {
        let mut map = HeaderMap::with_capacity(self.0.len() + 3);
        for header in self.0.iter().filter(|header| !header.value.is_empty()) {
            let text = header.value.text(with)?;
            let value = HeaderValue::try_from(text).map_err(|_| {
                Failure::new(
                    Kind::Template,
                    format!("{} holds a control character", header.spelling),
                )
            })?;
            map.append(&header.name, value);
        }
        Ok(map)
    }
}

fn describe<'a>(headers: impl IntoIterator<Item = &'a Header>) -> String {
    headers
        .into_iter()
        .map(|header| format!("{}:{}\n", header.name, header.value.describe()))
        .collect()
}
