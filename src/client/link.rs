//! A link: one connection to one origin, reopened as needed, over which requests are sent singly.
//!
//! NTLM must send several requests on the same connection, and ureq has no way to choose a
//! connection. So each link has its own ureq agent, whose pool holds only one connection.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use http::header::{ACCEPT, ACCEPT_ENCODING, AUTHORIZATION, CONTENT_LENGTH, USER_AGENT};
use http::{HeaderValue, Method, Request, StatusCode};
use ureq::{Agent, Error, SendBody, Timeout};
use url::{Position, Url};

use super::context::ClientContext;
use super::error::{Cause, TransportError, cause};
use super::hop::Hop;
use super::net::{AUTHORIZATION_ALIAS, Activity, Dialer, MAX_RESPONSE_HEAD, ResolveOnConnect};
use super::payload::Payload;
use super::proxy::is_socks;
use crate::duration;

/// The value of the Accept-Encoding header.
const ENCODINGS: &str = "gzip, br";

pub type RawResponse = http::Response<ureq::Body>;

pub struct Link {
    pub context: Arc<ClientContext>,
    origin: String,
    agent: Agent,
    activity: Arc<Activity>,
    /// The number of responses received for the current hop, which is one request and what its
    /// authentication adds. The session resets it for each hop.
    pub exchanges: u32,
    pub uses_socks: bool,
    /// An upper bound on the length of the proxy's login, which ureq adds to a forwarded request.
    proxy_login_length: usize,
}

impl Link {
    pub fn new(context: &Arc<ClientContext>, url: &Url) -> Link {
        let settings = &context.settings;
        let proxy = context.proxies.for_url(url);
        // ureq leaves out a header whose default is empty.
        let default = |name, value| {
            if settings.removed_headers.contains(&name) {
                ""
            } else {
                value
            }
        };
        let config = Agent::config_builder()
            .http_status_as_error(false)
            .max_redirects(0)
            .allow_non_standard_methods(true)
            .proxy(proxy.cloned())
            .user_agent(default(
                USER_AGENT,
                concat!("enrich/", env!("CARGO_PKG_VERSION")),
            ))
            .accept(default(ACCEPT, "*/*"))
            .accept_encoding(default(ACCEPT_ENCODING, ENCODINGS))
            .timeout_global(settings.timeout)
            .timeout_connect(Some(settings.connect_timeout))
            .timeout_per_read(Some(settings.read_timeout))
            .timeout_per_write(Some(settings.read_timeout))
            .max_response_header_size(MAX_RESPONSE_HEAD)
            .input_buffer_size(16 << 10)
            .output_buffer_size(16 << 10)
            .max_idle_connections(1)
            .max_idle_age(Duration::from_secs(60))
            .build();
        let activity = Arc::<Activity>::default();
        let dialer = Dialer {
            context: Arc::clone(context),
            activity: Arc::clone(&activity),
        };
        Link {
            context: Arc::clone(context),
            origin: url[..Position::BeforePath].to_owned(),
            agent: Agent::with_parts(config, dialer, ResolveOnConnect),
            activity,
            exchanges: 0,
            uses_socks: proxy.is_some_and(is_socks),
            proxy_login_length: proxy.map_or(0, |proxy| {
                let parts = [proxy.username(), proxy.password()].into_iter().flatten();
                // Base64 makes the login longer by a third, so twice its length is a safe bound.
                2 * parts.map(str::len).sum::<usize>()
            }),
        }
    }

    pub fn serves(&self, url: &Url) -> bool {
        self.origin == url[..Position::BeforePath]
    }

    /// Sends the request on the open connection, or on a new connection if none is open. A lookup
    /// (a request that may be repeated) is sent once more if the kept connection turns out to have
    /// been closed.
    pub fn exchange(
        &mut self,
        hop: &Hop,
        authorization: Option<&HeaderValue>,
    ) -> Result<RawResponse, TransportError> {
        self.activity.may_connect.set(true);
        self.activity
            .needs_recent
            .set(self.context.settings.side_effects);
        match self.run(hop, authorization) {
            Err(error) if self.found_dead(&error) => self.run(hop, authorization),
            result => result,
        }
    }

    /// Sends the request on the open connection, and never opens another. Returns `None` if that
    /// connection has been closed, in which case the request may safely be sent on a new one.
    pub fn exchange_in_place(
        &mut self,
        hop: &Hop,
        authorization: Option<&HeaderValue>,
    ) -> Result<Option<RawResponse>, TransportError> {
        self.activity.may_connect.set(false);
        // A side effect (a request that may not be repeated) normally avoids a connection that has
        // been idle. A request with `authorization` completes an NTLM handshake, which is valid
        // only on this connection, so it is exempt.
        let needs_recent = self.context.settings.side_effects && authorization.is_none();
        self.activity.needs_recent.set(needs_recent);
        match self.run(hop, authorization) {
            Ok(response) => Ok(Some(response)),
            Err(error) if error.kind == Cause::Connect || self.found_dead(&error) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Whether a lookup failed only because the server had closed a kept connection.
    fn found_dead(&self, error: &TransportError) -> bool {
        let seen = &self.activity;
        error.kind == Cause::Connection
            && !self.context.settings.side_effects
            && !seen.connected.get()
            && !seen.received.get()
    }

    fn run(
        &mut self,
        hop: &Hop,
        authorization: Option<&HeaderValue>,
    ) -> Result<RawResponse, TransportError> {
        if !(hop.may_send)() {
            return Err(TransportError::unsent(
                Cause::Denied,
                "not sent, since no more requests are allowed",
            ));
        }
        let mut request = Request::new(());
        *request.method_mut() = hop.method.clone();
        *request.uri_mut() = hop.url.as_str().parse().map_err(|error| {
            TransportError::unsent(
                Cause::Unsendable,
                format!("the URL cannot be sent: {error}"),
            )
        })?;
        let headers = request.headers_mut();
        headers.clone_from(hop.headers);
        if let Some(value) = authorization {
            headers.insert(AUTHORIZATION, value.clone());
        }
        // ureq refuses an Authorization header that is not ASCII. Such a header goes to ureq under
        // another name, and the connection restores the name when it writes the request.
        let has_alias = headers
            .get(AUTHORIZATION)
            .is_some_and(|value| value.to_str().is_err());
        if has_alias && let Some(value) = headers.remove(AUTHORIZATION) {
            headers.insert(AUTHORIZATION_ALIAS, value);
        }
        let longest_header = headers
            .iter()
            .map(|(name, value)| name.as_str().len() + value.len())
            .fold(self.proxy_login_length, usize::max);
        let longest_line = longest_header.max(hop.url.as_str().len());
        self.activity.begin();
        self.activity.longest_line.store(longest_line, Relaxed);
        self.activity.has_alias.set(has_alias);

        // If these methods have no body, ureq sends them with chunked encoding, which many servers
        // refuse. An empty body makes ureq send `Content-Length: 0`.
        let needs_length = matches!(
            *hop.method,
            Method::POST | Method::PUT | Method::PATCH | Method::QUERY
        );
        let result = match hop.body {
            Some(Payload::Bytes(body)) => self.agent.run(request.map(|()| &body[..])),
            Some(body) => {
                request
                    .headers_mut()
                    .insert(CONTENT_LENGTH, body.length().into());
                let mut reader = body.reader();
                self.agent
                    .run(request.map(|()| SendBody::from_reader(&mut reader)))
            }
            None if needs_length => self.agent.run(request.map(|()| &b""[..])),
            None => self.agent.run(request),
        };
        let response = result.map_err(|error| self.error(error))?;
        self.exchanges += 1;
        // A success would otherwise be reported for a file of which the server has only the start.
        if response.status().is_success() && self.activity.cut_short.get() {
            let status = response.status().as_u16();
            let message = format!("the server answered {status} without reading the whole request");
            return Err(TransportError::sent(Cause::Connection, message));
        }
        Ok(response)
    }

    /// Explains an error of the current exchange.
    pub fn error(&self, error: Error) -> TransportError {
        if let Some(error) = TransportError::inside(&error) {
            return error;
        }
        let seen = &self.activity;
        let settings = &self.context.settings;
        let (kind, message) = match error {
            Error::Timeout(Timeout::PerRead | Timeout::PerWrite) => {
                let limit = duration::show(settings.read_timeout);
                (
                    Cause::Timeout,
                    format!("timed out: the server was silent for {limit} (--read-timeout)"),
                )
            }
            Error::Timeout(_) => {
                let limit = duration::show(settings.timeout.unwrap_or_default());
                (
                    Cause::Timeout,
                    format!("timed out after {limit} (--timeout)"),
                )
            }
            Error::LargeResponseHeader(..) => {
                let limit = MAX_RESPONSE_HEAD >> 10;
                (
                    Cause::Unreadable,
                    format!("the response's headers are larger than {limit} KiB"),
                )
            }
            Error::Protocol(error) if !seen.written.get() => (
                Cause::Unsendable,
                format!("the request cannot be sent: {error}"),
            ),
            // Bad headers are not worth a retry, since the server would send the same headers
            // again. The error is recognised by its text, because ureq does not export its type.
            Error::Protocol(error) if error.to_string().contains("header") => (
                Cause::Unreadable,
                format!("the response's headers cannot be read: {error}"),
            ),
            Error::Protocol(error) => (
                Cause::Connection,
                format!("the response is not valid HTTP: {error}"),
            ),
            _ if seen.ended.get() && seen.received.get() => (
                Cause::Connection,
                "the response was cut off: the server closed the connection".to_owned(),
            ),
            _ if seen.ended.get() => (
                Cause::Connection,
                "the server closed the connection without a response".to_owned(),
            ),
            Error::Io(error) => (Cause::Connection, cause(&error)),
            other => (Cause::Connection, other.to_string()),
        };
        TransportError {
            kind,
            sent: seen.written.get(),
            message,
        }
    }
}

pub fn is_challenge(response: &RawResponse) -> bool {
    response.status() == StatusCode::UNAUTHORIZED
}
