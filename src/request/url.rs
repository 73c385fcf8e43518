//! The URL: its template, `--query` and `--base-url`.

use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, ensure};
use percent_encoding::percent_decode_str;
use url::Url;

use super::options::RequestOptions;
use super::pairs::Pairs;
use crate::client::Login;
use crate::expr::{Draft, FillError, Position, Rendering, Scope, Secrecy, Template, UrlLayout};
use crate::failure::{Failure, Kind};
use crate::secret::Vault;

pub struct UrlTemplate {
    template: Template,
    query: Pairs,
    /// The value of `--base-url`, with no final slash.
    base: Option<String>,
    pub record_chooses_host: bool,
    /// Whether `.` and `..` are refused as segments of the path. The URL parser would resolve them,
    /// so a record's value could send the request to another path on the server.
    refuses_dot_segments: bool,
    has_secrets: bool,
    /// The first URL that was built, cut off after the slash that follows its host. It saves
    /// parsing that host again.
    root: OnceLock<Url>,
}

impl UrlTemplate {
    pub fn new(text: &str, options: &RequestOptions, vault: &mut Vault) -> Result<Self> {
        let layout = Draft::parse(text, vault)
            .and_then(|draft| UrlLayout::new(draft, vault))
            .context("URL")?;
        let base = options
            .base_url
            .as_deref()
            .map(base)
            .transpose()
            .context("--base-url")?;
        ensure!(
            base.is_some() || !text.starts_with('/'),
            "URL: it must start with http:// or https://"
        );
        let query = Pairs::new("--query", &options.query, Position::Query, vault)?;
        let has_secrets = std::iter::once(&layout.template)
            .chain(query.templates())
            .any(|template| template.secrets().next().is_some());
        let is_one_value = layout.template.sole_placeholder().is_some() && base.is_none();
        Ok(Self {
            record_chooses_host: layout.record_chooses_host && base.is_none(),
            refuses_dot_segments: layout.path_has_placeholders && !is_one_value,
            template: layout.template,
            query,
            base,
            has_secrets,
            root: OnceLock::new(),
        })
    }

    pub fn templates(&self) -> impl Iterator<Item = &Template> {
        std::iter::once(&self.template).chain(self.query.templates())
    }

    #[inline]
    pub fn fill(&self, scope: &Scope, filled: &mut Vec<u8>) -> Result<(), FillError<'_>> {
        self.template.fill(scope, filled)?;
        self.query.fill(scope, filled)
    }

    pub fn describe(&self) -> String {
        let base = self.base.as_deref().unwrap_or_default();
        format!(
            "{base} {}{}",
            self.template.describe(),
            self.query.describe()
        )
    }

    pub fn write(&self, with: &mut Rendering, out: &mut Vec<u8>) -> Result<(), Failure> {
        let start = out.len();
        self.template.write(with, out)?;
        if self.refuses_dot_segments && has_dot_segment(&out[start..]) {
            return Err(Failure::new(
                Kind::Template,
                "a segment of the URL's path would be . or ..",
            ));
        }
        if let Some(base) = &self.base {
            let rebased = rebase(&out[start..], base);
            out.splice(start.., rebased);
        }
        if self.query.is_empty() {
            return Ok(());
        }
        if let Some(fragment) = memchr::memchr(b'#', &out[start..]) {
            out.truncate(start + fragment);
        }
        let lead: &[u8] = match out[start..].last() {
            _ if !out[start..].contains(&b'?') => b"?",
            Some(b'?' | b'&') => b"",
            _ => b"&",
        };
        self.query.write(lead, with, out)
    }

    /// Returns the URL to send, and its text for messages, which has secrets masked and no login.
    pub fn build(&self, with: &mut Rendering) -> Result<(Url, String), Failure> {
        let text = |with: &mut Rendering, secrecy| {
            let mut out = Vec::with_capacity(128);
            let before = std::mem::replace(&mut with.secrecy, secrecy);
            self.write(with, &mut out)?;
            with.secrecy = before;
            Ok::<_, Failure>(
                String::from_utf8(out).expect("every position in a URL takes only text"),
            )
        };
        let masked = self
            .has_secrets
            .then(|| text(&mut with.clone(), Secrecy::Masked))
            .transpose()?;
        let real = text(with, Secrecy::Revealed)?;
        let url = self.parse(&real).map_err(|cause| {
            let shown: String = masked.as_ref().unwrap_or(&real).chars().take(200).collect();
            Failure::new(
                Kind::Template,
                format!("{shown} is not a valid URL: {cause}"),
            )
        })?;
        let shown = match masked {
            Some(masked) => self.parse(&masked).map_or(masked, without_login),
            None => without_login(url.clone()),
        };
        Ok((url, shown))
    }

    /// Parses `text`, and reuses the parsed host of the first URL where it can. Parsing the host is
    /// half the work of parsing a URL, and nearly every step has only one host.
    fn parse(&self, text: &str) -> Result<Url, String> {
        if let Some(url) = self.root.get().and_then(|root| parse_below(root, text)) {
            return Ok(url);
        }
        let url = parse(text)?;
        if self.root.get().is_none()
            && let Ok(root) = url.join("/")
        {
            self.root.set(root).ok();
        }
        Ok(url)
    }
}

fn parse(text: &str) -> Result<Url, String> {
    let mut url = Url::parse(text).map_err(|error| match error {
        url::ParseError::RelativeUrlWithoutBase => {
            "it must start with http:// or https://".to_owned()
        }
        error => error.to_string(),
    })?;
    if !matches!(url.scheme(), "http" | "https") {
        return Err("it must start with http:// or https://".to_owned());
    }
    url.set_fragment(None);
    Ok(url)
}

/// Parses `text` without parsing its host again. Returns `None` unless `text` begins with `root`,
/// and what follows is clearly a path or a query.
fn parse_below(root: &Url, text: &str) -> Option<Url> {
    let rest = text.strip_prefix(root.as_str())?;
    // The rest is joined to `root` with its leading slash. A second slash or a backslash would then
    // begin another host, even after a tab, because the parser drops tabs.
    if !rest.starts_with(|first: char| first.is_ascii_alphanumeric() || first == '?') {
        return None;
    }
    let mut url = root.join(&text[root.as_str().len() - 1..]).ok()?;
    url.set_fragment(None);
    Some(url)
}

fn base(text: &str) -> Result<String> {
    let mut url = parse(text).map_err(anyhow::Error::msg)?;
    ensure!(
        take_login(&mut url).is_none(),
        "give credentials with --user"
    );
    ensure!(url.query().is_none(), "give parameters with --query");
    Ok(url.as_str().trim_end_matches('/').to_owned())
}

/// The URL to ask for an OAuth2 token. A token URL on the origin that `--base-url` replaces moves
/// with that origin, or a token for one system would be sent to another.
pub fn token_url(token_url: &str, url: &str, options: &RequestOptions) -> Result<String> {
    let origin = |url: &str| {
        let end = url.match_indices(['/', '?']).nth(2);
        let start = &url[..end.map_or(url.len(), |(at, _)| at)];
        Url::parse(start).map_or(start.into(), |url| url.origin().ascii_serialization())
    };
    match &options.base_url {
        Some(text) if origin(token_url) == origin(url) => Ok(String::from_utf8(rebase(
            token_url.as_bytes(),
            &base(text)?,
        ))?),
        _ => Ok(token_url.to_owned()),
    }
}

/// Replaces the scheme, host and port of `url` by `base`, which may add a prefix to the path. A
/// login in `url` is kept.
fn rebase(url: &[u8], base: &str) -> Vec<u8> {
    let scheme = url
        .iter()
        .take_while(|byte| byte.is_ascii_alphabetic())
        .count();
    let (login, rest) = match url[scheme..].strip_prefix(b"://") {
        Some(after) => {
            let (authority, rest) =
                after.split_at(memchr::memchr3(b'/', b'?', b'#', after).unwrap_or(after.len()));
            (
                memchr::memrchr(b'@', authority).map_or(&[][..], |at| &authority[..=at]),
                rest,
            )
        }
        None => (&[][..], url),
    };
    let (base_scheme, base_rest) = base.split_at(base.find("//").map_or(0, |at| at + 2));
    let slash: &[u8] = if matches!(rest.first(), None | Some(b'/' | b'?' | b'#')) {
        b""
    } else {
        b"/"
    };
    [
        base_scheme.as_bytes(),
        login,
        base_rest.as_bytes(),
        slash,
        rest,
    ]
    .concat()
}

fn has_dot_segment(url: &[u8]) -> bool {
    const DOTS: [&[u8]; 6] = [b".", b"..", b"%2e", b".%2e", b"%2e.", b"%2e%2e"];
    let path = &url[..memchr::memchr2(b'?', b'#', url).unwrap_or(url.len())];
    path.split(|byte| *byte == b'/')
        .filter(|segment| matches!(segment.first(), Some(b'.' | b'%')))
        .any(|segment| DOTS.iter().any(|dots| segment.eq_ignore_ascii_case(dots)))
}

fn without_login(mut url: Url) -> String {
    take_login(&mut url);
    url.into()
}

/// Removes `user:password@` from a URL.
pub fn take_login(url: &mut Url) -> Option<Login> {
    if url.username().is_empty() && url.password().is_none() {
        return None;
    }
    let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let login = Login {
        user: decoded(url.username()),
        password: decoded(url.password().unwrap_or_default()),
    };
    url.set_password(None)
        .and(url.set_username(""))
        .ok()
        .map(|()| login)
}

/// Returns `scheme://host:port`. The scheduler tells hosts apart by this text, and credentials are
/// sent only to the origin that they were given for.
pub fn origin_of(url: &Url) -> Arc<str> {
    url.origin().ascii_serialization().into()
}

#[test]
fn a_url_is_the_same_whether_or_not_its_host_is_parsed_again() {
    let pieces = [
        "/",
        "\\",
        "\t",
        " ",
        "a",
        "1",
        "?",
        "#",
        "..",
        "%2e",
        "@",
        ":",
        "é",
        "evil.test",
    ];
    let mut random = fastrand::Rng::with_seed(1);
    let mut shortcuts = 0;
    for root in ["http://a.test/", "https://user:pw@[::1]:8/"] {
        for _ in 0..5000 {
            let rest = (0..random.usize(..6)).map(|_| pieces[random.usize(..pieces.len())]);
            let text = String::from_iter([root].into_iter().chain(rest.collect::<Vec<_>>()));
            if let Some(url) = parse_below(&root.parse().unwrap(), &text) {
                assert_eq!(Ok(url), parse(&text), "{text:?}");
                shortcuts += 1;
            }
        }
    }
    assert!(shortcuts > 1000);
}
