//! Works out each placeholder's position, such as a URL's host or a JSON string, from the literal
//! text around it. The position decides how its value is escaped.

use std::ops::Range;

use anyhow::{Result, ensure};

use super::draft::add_encoded;
use super::draft::{Draft, HOLE};
use super::escape::Position;
use super::fill::Template;
use super::hole::{Hole, HoleContent};
use super::placeholder::ValueFilter;
use crate::secret::CredentialName;
use crate::secret::{Role, Secret, Vault};

pub struct UrlLayout {
    pub template: Template,
    pub record_chooses_host: bool,
    pub path_has_placeholders: bool,
}

impl UrlLayout {
    pub fn new(mut draft: Draft, vault: &Vault) -> Result<Self> {
        if let [
            Hole {
                content: HoleContent::Secret(url),
                ..
            },
        ] = &draft.holes[..]
            && draft.skeleton.len() == 1
        {
            vault.secrets.add_url(url.expose());
        }
        draft.inline_start()?;
        draft.truncate(
            draft
                .skeleton
                .find('#')
                .unwrap_or(usize::MAX)
                .min(draft.skeleton.len()),
        );
        let query = draft.skeleton.find('?').unwrap_or(draft.skeleton.len());
        let authority = authority(&draft, query)?;
        let skeleton = draft.skeleton.clone();
        let host = skeleton[authority.clone()]
            .rfind('@')
            .map_or(authority.start, |at| authority.start + at + 1);
        conceal_secrets(
            &mut draft,
            authority.start..host.saturating_sub(1).max(authority.start),
            query,
            vault,
        );

        let position = |at: usize| match at {
            0 => Position::Url,
            _ if at > query || at < host => Position::Query,
            _ if at < authority.end && skeleton[host..at].ends_with(':') => Position::Port,
            _ if at < authority.end => Position::Host,
            _ if at == authority.end => Position::AfterHost { raw: false },
            _ => Position::Path,
        };
        let positions: Vec<_> = draft.holes.iter().map(|hole| position(hole.at)).collect();
        let from_record = |range: Range<usize>| {
            draft.holes.iter().any(|hole| {
                range.contains(&hole.at) && matches!(hole.content, HoleContent::Source(_))
            })
        };
        Ok(Self {
            record_chooses_host: from_record(0..1) || from_record(host..authority.end),
            path_has_placeholders: from_record(authority.end..query),
            template: draft.finish_at(&positions, vault)?,
        })
    }
}

/// The range of the URL's login, host and port. The range is empty if the URL starts with a
/// placeholder or, under `--base-url`, with its path.
fn authority(draft: &Draft, query: usize) -> Result<Range<usize>> {
    let skeleton = &draft.skeleton[..query];
    if skeleton.starts_with([HOLE, '/']) {
        return Ok(0..0);
    }
    let lower = skeleton.to_ascii_lowercase();
    let scheme = ["http://", "https://"]
        .into_iter()
        .find(|scheme| lower.starts_with(scheme));
    ensure!(scheme.is_some(), "it must start with http:// or https://");
    let start = scheme.map_or(0, str::len);
    let slash = skeleton[start..].find('/').map_or(query, |at| start + at);
    let keeps_slashes = |filters: &[ValueFilter]| {
        filters.contains(&ValueFilter::Path) || filters.contains(&ValueFilter::Raw)
    };
    let path = draft
        .holes
        .iter()
        .find(|hole| hole.at > start && keeps_slashes(&hole.filters));
    let authority = start..path.map_or(slash, |hole| hole.at.min(slash));
    // A URL parser skips extra slashes, tabs and line breaks, and reads a backslash as a slash. It
    // would then find the host elsewhere than this function does, perhaps in a record's value.
    ensure!(!authority.is_empty(), "its host is empty");
    ensure!(
        !skeleton[authority.clone()].contains(['\\', '\t', '\r', '\n']),
        "its host holds a backslash, tab or line break; in a login, write a backslash as %5C"
    );
    Ok(authority)
}

fn conceal_secrets(draft: &mut Draft, userinfo: Range<usize>, query: usize, vault: &Vault) {
    let skeleton = draft.skeleton.clone();
    // With no password, the user name is the secret.
    let password = skeleton[userinfo.clone()]
        .split_once(':')
        .filter(|(_, password)| !password.is_empty());
    let in_login = userinfo.start + password.map_or(0, |(user, _)| user.len() + 1)..userinfo.end;
    draft.conceal_query(query + 1, vault);
    draft.expect_credential(in_login.clone(), CredentialName::Surely);
    for piece in draft.conceal(in_login, Role::Credential) {
        add_encoded(&piece, vault);
    }
}

/// Fills in a proxy's URL. A secret before the `@` is percent-encoded. A secret after it is not,
/// because it may be the host or the whole URL.
pub fn proxy_url(draft: Draft, vault: &Vault) -> Result<Secret> {
    let host = draft.skeleton.rfind('@').unwrap_or(0);
    let position = |hole: &Hole| {
        if hole.at < host {
            Position::Query
        } else {
            Position::Text
        }
    };
    let positions: Vec<_> = draft.holes.iter().map(position).collect();
    draft.finish_at(&positions, vault)?.constant()
}

pub fn json_positions(draft: &Draft) -> Result<Vec<Position>> {
    let mut positions = Vec::new();
    let mut quoted = false;
    let mut escaped = false;
    // This counts the hex digits that a `\u` escape still lacks.
    let mut digits_due = 0_u8;
    for character in draft.skeleton.chars() {
        if character == HOLE {
            ensure!(
                !escaped && digits_due == 0,
                "a placeholder stands inside a backslash escape; write a backslash as \\\\"
            );
            positions.push(if quoted {
                Position::JsonString
            } else {
                Position::JsonValue
            });
        }
        digits_due = if escaped && character == 'u' {
            4
        } else {
            digits_due.saturating_sub(1)
        };
        if character == '"' && !escaped {
            quoted = !quoted;
        }
        escaped = character == '\\' && !escaped;
    }
    Ok(positions)
}

pub fn xml_positions(draft: &Draft) -> Vec<Position> {
    let position = |before: &str| {
        if before.rfind("<![CDATA[") > before.rfind("]]>") {
            Position::Cdata
        } else {
            Position::Xml
        }
    };
    draft
        .holes
        .iter()
        .map(|hole| position(&draft.skeleton[..hole.at]))
        .collect()
}
