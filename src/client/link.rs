//! One connection to one origin, reopened as needed, and single exchanges over it.
//!
//! ureq cannot pin a connection, so a link is an agent with a pool of one.

use std::sync::Arc;
use std::time::Duration;

use http::header::AUTHORIZATION;
use http::{HeaderValue, Method, Request};
use humantime::format_duration;
use ureq::{Agent, Error, Timeout};
use url::{Position, Url};

use super::decode::ENCODINGS;
use super::fault::cause;
use super::net::{Activity, Dialer, Reach, ResolveOnConnect, Reuse};
use super::{Fault, FaultKind, Hop, Shared};

pub type Response = http::Response<ureq::Body>;

pub const MAX_RESPONSE_HEAD: usize = 256 << 10;

pub struct Link {
    shared: Arc<Shared>,
    origin: String,
    agent: Agent,
    activity: Arc<Activity>,
    /// Responses received since the session last took the count.
    pub exchanges: u32,
}

impl Link {
    pub fn new(shared: &Arc<Shared>, url: &Url) -> Link {
        let settings = &shared.settings;
        let config = Agent::config_builder()
            .http_status_as_error(false)
            .max_redirects(0)
            .allow_non_standard_methods(true)
            .proxy(shared.proxies.for_url(url).cloned())
            .user_agent(concat!("enrich/", env!("CARGO_PKG_VERSION")))
            .accept_encoding(ENCODINGS)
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
        let reuse = if settings.side_effects {
            Reuse::SIDE_EFFECTS
        } else {
            Reuse::LOOKUPS
        };
        let activity = Arc::new(Activity::new(reuse));
        let dialer = Dialer::new(Arc::clone(shared), Arc::clone(&activity));
        Link {
            shared: Arc::clone(shared),
            origin: url[..Position::BeforePath].to_owned(),
            agent: Agent::with_parts(config, dialer, ResolveOnConnect),
            activity,
            exchanges: 0,
        }
    }

    pub fn serves(&self, url: &Url) -> bool {
        self.origin == url[..Position::BeforePath]
    }

    /// Sends the request on the open connection, or else on a new one.
    pub fn exchange(
        &mut self,
        hop: &Hop,
        authorization: Option<&HeaderValue>,
    ) -> Result<Response, Fault> {
        match self.run(hop, authorization, Reach::Any) {
            Err(fault) if self.found_dead(&fault) => self.run(hop, authorization, Reach::Any),
            result => result,
        }
    }

    /// Sends the request on the open connection alone. `None`: that has gone, and the request
    /// may be sent on another.
    pub fn exchange_in_place(
        &mut self,
        hop: &Hop,
        authorization: Option<&HeaderValue>,
    ) -> Result<Option<Response>, Fault> {
        // The last leg of a handshake has no other connection to go on, however long it took.
        let reach = if authorization.is_some() {
            Reach::Pinned
        } else {
            Reach::Open
        };
        match self.run(hop, authorization, reach) {
            Ok(response) => Ok(Some(response)),
            Err(fault) if fault.kind == FaultKind::Connect || self.found_dead(&fault) => Ok(None),
            Err(fault) => Err(fault),
        }
    }

    /// Whether a lookup failed only because the server had closed a kept connection.
    fn found_dead(&self, fault: &Fault) -> bool {
        let seen = self.activity.get();
        fault.kind == FaultKind::Connection
            && !self.shared.settings.side_effects
            && !seen.connected
            && !seen.received
    }

    fn run(
        &mut self,
        hop: &Hop,
        authorization: Option<&HeaderValue>,
        reach: Reach,
    ) -> Result<Response, Fault> {
        let mut request = Request::new(());
        *request.method_mut() = hop.method.clone();
        *request.uri_mut() = hop.url.as_str().parse().map_err(|error| {
            Fault::unsent(
                FaultKind::Unsendable,
                format!("the URL cannot be sent: {error}"),
            )
        })?;
        let headers = request.headers_mut();
        headers.clone_from(hop.headers);
        if let Some(value) = authorization {
            headers.insert(AUTHORIZATION, value.clone());
        }
        let longest_header = headers
            .iter()
            .map(|(name, value)| name.as_str().len() + value.len())
            .max();
        self.activity.begin(
            reach,
            longest_header.unwrap_or(0).max(hop.url.as_str().len()),
        );

        // Without a body ureq would send these chunked, which many servers refuse.
        let needs_length = matches!(
            *hop.method,
            Method::POST | Method::PUT | Method::PATCH | Method::QUERY
        );
        let result = match hop.body.or(needs_length.then_some(&[])) {
            Some(body) => self.agent.run(request.map(|()| body)),
            None => self.agent.run(request),
        };
        self.exchanges += u32::from(result.is_ok());
        result.map_err(|error| self.fault(error))
    }

    /// Explains an error of the current exchange.
    pub fn fault(&self, error: Error) -> Fault {
        if let Some(fault) = Fault::inside(&error) {
            return fault;
        }
        let seen = self.activity.get();
        let settings = &self.shared.settings;
        let (kind, message) = match error {
            Error::Timeout(Timeout::PerRead | Timeout::PerWrite) => {
                let limit = format_duration(settings.read_timeout);
                (
                    FaultKind::Timeout,
                    format!("timed out: the server was silent for {limit} (--read-timeout)"),
                )
            }
            Error::Timeout(_) => {
                let limit = format_duration(settings.timeout.unwrap_or_default());
                (
                    FaultKind::Timeout,
                    format!("timed out after {limit} (--timeout)"),
                )
            }
            Error::LargeResponseHeader(..) => {
                let limit = MAX_RESPONSE_HEAD >> 10;
                (
                    FaultKind::Connection,
                    format!("the response's headers are larger than {limit} KiB"),
                )
            }
            Error::Protocol(error) if !seen.written => (
                FaultKind::Unsendable,
                format!("the request cannot be sent: {error}"),
            ),
            Error::Protocol(error) => (
                FaultKind::Connection,
                format!("the response is not valid HTTP: {error}"),
            ),
            _ if seen.ended && seen.received => (
                FaultKind::Connection,
                "the response was cut off: the server closed the connection".to_owned(),
            ),
            _ if seen.ended => (
                FaultKind::Connection,
                "the server closed the connection without a response".to_owned(),
            ),
            Error::Io(error) => (FaultKind::Connection, cause(&error)),
            other => (FaultKind::Connection, other.to_string()),
        };
        Fault {
            kind,
            sent: seen.written,
            message,
        }
    }
}
