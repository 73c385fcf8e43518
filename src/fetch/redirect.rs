//! Moves a request from hop to hop (a redirect or a page makes a new one), and decides what it may take
//! along.

use std::collections::HashSet;

use cookie_store::{CookieStore, RawCookie};
use http::header::{
    ACCEPT, ACCEPT_LANGUAGE, CONTENT_TYPE, COOKIE, IF_MODIFIED_SINCE, IF_NONE_MATCH, LOCATION,
    SET_COOKIE, USER_AGENT,
};
use http::{HeaderMap, HeaderName, HeaderValue, Method};
use url::Url;

use super::endpoint::Endpoint;
use crate::failure::{Failure, Kind};
use crate::request::{Request, take_login};
use crate::response::{Format, Response, media_type};
use crate::secret::Secrets;

/// The only headers that are sent on to another origin. The two conditional headers are here
/// because they are added to ask whether an expired answer still holds, and they hold nothing of
/// the user's.
const HARMLESS: [HeaderName; 6] = [
    ACCEPT,
    ACCEPT_LANGUAGE,
    CONTENT_TYPE,
    USER_AGENT,
    IF_NONE_MATCH,
    IF_MODIFIED_SINCE,
];

/// One request's way through redirects and pages.
pub struct RedirectChain {
    /// The hop to send.
    pub request: Request,
    /// The request as the user wrote it, once a later hop has taken its place.
    first: Option<Box<Request>>,
    /// Some hop has left the origin of the first request. This stays true even if a later hop
    /// returns there. Otherwise the other origin could have the credentials sent to a URL of its
    /// choice.
    pub has_crossed_origin: bool,
    /// A request that may not be repeated was answered with a 302, which is also how a service sends a
    /// client to log in.
    pub(super) may_not_have_acted: bool,
    redirects: u32,
    cookies: Option<Box<CookieStore>>,
}

impl RedirectChain {
    pub fn new(request: Request) -> Self {
        Self {
            request,
            first: None,
            has_crossed_origin: false,
            may_not_have_acted: false,
            redirects: 0,
            cookies: None,
        }
    }

    pub fn is_redirect(status: u16, headers: &HeaderMap, endpoint: &Endpoint) -> bool {
        matches!(status, 301..=303 | 307 | 308)
            && endpoint.max_redirects > 0
            && headers.contains_key(LOCATION)
            && !endpoint.rules.statuses.singles_out(status)
    }

    pub fn stays_at_host(&self, redirect: &HeaderMap) -> bool {
        let to = self.resolve(&String::from_utf8_lossy(redirect[LOCATION].as_bytes()));
        to.is_some_and(|to| to.origin() == self.request.url.origin())
    }

    pub fn follow_redirect(&mut self, page: &Response, endpoint: &Endpoint) -> Result<(), Failure> {
        let refuse = |cause: String| Failure::new(Kind::Redirect, cause).with_status(page.status);
        let location = String::from_utf8_lossy(page.headers[LOCATION].as_bytes());
        let shown = || endpoint.rules.secrets.excerpt(location.as_bytes());
        // Some services, such as Google Apps Script, act on a request and then answer 302. But one
        // that only corrects the scheme, the host or a final slash has not acted.
        let is_corrected = self.resolve(&location).is_none_or(|to| {
            let from = &self.request.url;
            to.path().trim_end_matches('/') == from.path().trim_end_matches('/')
                && to.query() == from.query()
        });
        let has_side_effects = self.has_side_effects(endpoint);
        if has_side_effects && (page.status == 301 || page.status == 302 && is_corrected) {
            let failure = refuse(format!(
                "a request with side effects is not redirected to {}",
                shown()
            ));
            return Err(
                failure.with_hint("use that URL, or say with --lookup that the request only reads")
            );
        }
        self.redirects += 1;
        if self.redirects > endpoint.max_redirects {
            return Err(refuse(format!(
                "more than {} redirects (--max-redirects)",
                endpoint.max_redirects
            )));
        }
        let url = self
            .resolve(&location)
            .ok_or_else(|| refuse(format!("cannot follow a redirect to {}", shown())))?;
        if endpoint.chain_cookies {
            self.keep_cookies(&page.headers);
        }
        self.may_not_have_acted |= has_side_effects && page.status == 302;
        let points_to_result = page.status == 303 || has_side_effects && page.status == 302;
        let mut method = self.request.method.clone();
        if points_to_result && method != Method::HEAD {
            method = Method::GET;
        }
        let keeps_body = !points_to_result && self.request.body.is_some();
        self.go_to(url, method, keeps_body, endpoint)
            .map_err(refuse)
    }

    pub fn follow_page(&mut self, link: &str, endpoint: &Endpoint) -> Result<(), Failure> {
        let refuse = |cause: String| Failure::new(Kind::Pages, cause);
        let mut url = self
            .resolve(link)
            .ok_or_else(|| refuse("the next page is not an HTTP URL".into()))?;
        let first = self.first.as_deref().unwrap_or(&self.request);
        if !self.has_crossed_origin && url.origin() == first.url.origin() {
            carry_query_secrets(&first.url, &mut url, endpoint.rules.secrets);
        }
        self.redirects = 0;
        let method = self.request.method.clone();
        let keeps_body = self.request.body.is_some();
        self.go_to(url, method, keeps_body, endpoint)
            .map_err(refuse)
    }

    /// Rebuilds the current hop from `first`, which is the first request with renewed secrets.
    /// Returns false if the rebuilt hop may not be sent.
    pub fn replace_first(&mut self, first: Request, endpoint: &Endpoint) -> bool {
        let Some(earlier) = &mut self.first else {
            self.request = first;
            return true;
        };
        **earlier = first;
        let Request {
            url, method, body, ..
        } = self.request.clone();
        self.go_to(url, method, body.is_some(), endpoint).is_ok()
    }

    /// Whether the current hop is a side effect. After a 302 or 303 it is not: the server has acted, and
    /// the remaining hops only read.
    pub fn has_side_effects(&self, endpoint: &Endpoint) -> bool {
        endpoint.policy.side_effects && !self.only_reads()
    }

    /// Whether a redirect has turned a side effect into a GET.
    pub(super) fn awaits_result(&self, endpoint: &Endpoint) -> bool {
        endpoint.policy.side_effects && self.only_reads() && self.first.is_some()
    }

    /// Whether a side effect has been redirected to a web page, where the step expects none. That is
    /// most likely a login page, and then the service has not acted.
    pub fn has_landed_on_page(&self, page: &Response, endpoint: &Endpoint) -> bool {
        self.awaits_result(endpoint)
            && (200..300).contains(&page.status)
            && media_type(&page.headers).is_some_and(|media| media.contains("html"))
            && endpoint.rules.format == Format::Auto
            && (self.may_not_have_acted || endpoint.rules.needs_json || self.accepts_only_json())
    }

    pub fn accepts_only_json(&self) -> bool {
        let accept = self.request.headers.get(ACCEPT);
        accept.is_some_and(|types| types.as_bytes().ends_with(b"json"))
    }

    pub fn only_reads(&self) -> bool {
        matches!(self.request.method, Method::GET | Method::HEAD)
    }

    pub fn resolve(&self, reference: &str) -> Option<Url> {
        let mut url = self.request.url.join(reference).ok()?;
        url.set_fragment(None);
        take_login(&mut url);
        matches!(url.scheme(), "http" | "https").then_some(url)
    }

    pub(super) fn go_to(
        &mut self,
        mut url: Url,
        method: Method,
        keeps_body: bool,
        endpoint: &Endpoint,
    ) -> Result<(), String> {
        let secrets = endpoint.rules.secrets;
        let first = self
            .first
            .get_or_insert_with(|| self.request.clone().into());
        self.has_crossed_origin |= url.origin() != first.url.origin();
        if !self.has_crossed_origin && first.secrets_read_at.is_some() {
            update_query_secrets(&first.url, &mut url, secrets);
        }
        let mut request = Request {
            method,
            shown: secrets.scrub(url.as_str()),
            url,
            ..(**first).clone()
        };
        if !keeps_body {
            request.body = None;
            request.headers.remove(CONTENT_TYPE);
        }
        if self.has_crossed_origin {
            if keeps_body && endpoint.template.body_holds_secret() {
                return Err(format!(
                    "the body holds a secret, and is not sent on to {}",
                    request.shown
                ));
            }
            if carries_secret_away(&first.url, &request.url, secrets) {
                return Err(format!(
                    "the URL holds a secret, and is not sent on to {}",
                    request.shown
                ));
            }
            let harmless = |(name, value): &(&HeaderName, &HeaderValue)| {
                HARMLESS.contains(name) && !secrets.found_in(value.as_bytes())
            };
            request.headers = request
                .headers
                .iter()
                .filter(harmless)
                .map(|(name, value)| (name.clone(), value.clone()))
                .collect();
            request.credentials = None;
            request.secrets_read_at = None;
        }
        if let Some(jar) = &self.cookies {
            add_cookies(jar, &mut request);
        }
        self.request = request;
        Ok(())
    }

    fn keep_cookies(&mut self, headers: &HeaderMap) {
        let set = headers
            .get_all(SET_COOKIE)
            .iter()
            .filter_map(|value| RawCookie::parse(value.to_str().ok()?.to_owned()).ok());
        // A cookie for a whole top-level domain would reach strangers.
        let host = self.request.url.host_str();
        let set = set.filter(|cookie| {
            cookie
                .domain()
                .is_none_or(|domain| domain.contains('.') || Some(domain) == host)
        });
        self.cookies
            .get_or_insert_default()
            .store_response_cookies(set, &self.request.url);
    }
}

/// Whether following a redirect or link to `to` would show a secret in the URL to another origin.
/// An upgrade from HTTP to HTTPS on the same host is allowed.
fn carries_secret_away(home: &Url, to: &Url, secrets: &Secrets) -> bool {
    let upgraded = home.host() == to.host() && (home.scheme(), to.scheme()) == ("http", "https");
    home.origin() != to.origin()
        && !upgraded
        && secrets.found_in(to[url::Position::BeforePath..].as_bytes())
}

/// Copies to `next` the query parameters of `first` that hold a secret, if `next` lacks them. Many
/// services leave the API key out of their links to the next page.
fn carry_query_secrets(first: &Url, next: &mut Url, secrets: &Secrets) {
    let present: HashSet<String> = next
        .query_pairs()
        .map(|(name, _)| name.into_owned())
        .collect();
    for (name, value) in first.query_pairs() {
        if secrets.found_in(value.as_bytes()) && !present.contains(&*name) {
            next.query_pairs_mut().append_pair(&name, &value);
        }
    }
}

/// Replaces outdated secrets in the query of `next` with those of `first`. A service may copy the
/// API key of a request into its links, and the key may have been renewed since.
fn update_query_secrets(first: &Url, next: &mut Url, secrets: &Secrets) {
    fn name(pair: &str) -> Option<&str> {
        pair.split_once('=').map(|(name, _)| name)
    }
    let (Some(current), Some(query)) = (first.query(), next.query()) else {
        return;
    };
    let holds_secret = |pair: &&str| secrets.found_in(pair.as_bytes());
    let current = Vec::from_iter(current.split('&').filter(holds_secret));
    let pairs = query.split('&').map(|pair| {
        let is_old = holds_secret(&pair) && !current.contains(&pair);
        let newer = current
            .iter()
            .find(|newer| is_old && name(newer) == name(pair));
        newer.copied().unwrap_or(pair)
    });
    next.set_query(Some(&Vec::from_iter(pairs).join("&")));
}

/// Sets the Cookie header. The cookies that earlier hops were given come first, with longer paths
/// before shorter. The user's own cookies follow, unless one of the same name has been set.
fn add_cookies(jar: &CookieStore, request: &mut Request) {
    let mut set = jar.matches(&request.url);
    if set.is_empty() {
        return;
    }
    set.sort_by_key(|cookie| (std::cmp::Reverse(cookie.path.len()), cookie.name()));
    let mut pairs: Vec<String> = set
        .iter()
        .map(|cookie| format!("{}={}", cookie.name(), cookie.value()))
        .collect();
    let given = request
        .headers
        .get_all(COOKIE)
        .iter()
        .filter_map(|value| value.to_str().ok());
    let given = given.flat_map(|value| value.split(';')).map(str::trim);
    pairs.extend(
        given
            .filter(|pair| {
                !set.iter()
                    .any(|cookie| pair.split('=').next() == Some(cookie.name()))
            })
            .map(str::to_owned),
    );
    if let Ok(value) = HeaderValue::try_from(pairs.join("; ")) {
        request.headers.insert(COOKIE, value);
    }
}
