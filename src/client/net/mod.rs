//! Opening connections for ureq: the DNS query, the check for addresses that are not public, the
//! proxy, then TLS.

mod activity;
mod buffers;
mod connection;
mod dns;
mod socket;
mod wire;

use std::fmt;
use std::io::ErrorKind;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::Uri;
use rustls::ClientConnection;
use ureq::config::Config;
use ureq::unversioned::resolver::{ResolvedSocketAddrs, Resolver};
use ureq::unversioned::transport::{
    ConnectProxyConnector, ConnectionDetails, Connector, NextTimeout, SocksConnector, Transport,
    TransportAdapter,
};
use ureq::{Error, Proxy, Timeout};

pub use self::activity::{AUTHORIZATION_ALIAS, Activity};
pub use self::connection::MAX_RESPONSE_HEAD;

use self::connection::Connection;
use self::socket::Socket;
use self::wire::Wire;
use super::context::ClientContext;
use super::error::{Cause, TransportError, cause};
use super::proxy::is_socks;
use super::tls;
use crate::address::is_public;
use crate::duration;

/// A resolver that gives no addresses. ureq calls its resolver for every request, even on an open
/// connection, so the real DNS query is left to [`Dialer`], which runs only to connect.
#[derive(Debug)]
pub struct ResolveOnConnect;

impl Resolver for ResolveOnConnect {
    fn resolve(&self, _: &Uri, _: &Config, _: NextTimeout) -> Result<ResolvedSocketAddrs, Error> {
        Ok(self.empty())
    }
}

/// Opens the connections of one link, which is a worker's way to one origin. Each of its errors is
/// a [`TransportError`] that says "not sent".
pub struct Dialer {
    pub context: Arc<ClientContext>,
    pub activity: Arc<Activity>,
}

impl Connector for Dialer {
    type Out = Connection;

    fn connect(
        &self,
        details: &ConnectionDetails,
        _: Option<()>,
    ) -> Result<Option<Connection>, Error> {
        if !self.activity.may_connect.get() {
            return Err(
                TransportError::unsent(Cause::Connect, "the connection has gone").into_ureq(),
            );
        }
        self.activity.connected.set(true);
        self.open(details)
            .map(Some)
            .map_err(|error| self.error(details, error).into_ureq())
    }
}

impl Dialer {
    fn open(&self, details: &ConnectionDetails) -> Result<Connection, Error> {
        let started = Instant::now();
        // This gives the time that is left for connecting. The limits on single reads and writes
        // are left out, since only the connect timeout applies until the connection is open.
        let left = || NextTimeout {
            after: details
                .timeout
                .after
                .saturating_sub(started.elapsed())
                .into(),
            reason: details.timeout.reason,
            ..NextTimeout::default()
        };
        let mut wire: Box<dyn Wire> = match details.config.proxy() {
            Some(proxy) => Box::new(TransportAdapter::new(
                self.through(proxy, details, left())?,
                Arc::clone(&details.current_time),
            )),
            None => {
                let addresses = self.addresses(details.uri, left())?;
                Box::new(Socket::connect(&addresses, left())?)
            }
        };
        let mut session = None;
        if details.needs_tls() {
            wire.set_timeout(left());
            session = Some(self.shake_hands(&mut wire, details.uri)?);
        }
        Ok(Connection::new(wire, session, Arc::clone(&self.activity)))
    }

    fn shake_hands(
        &self,
        wire: &mut Box<dyn Wire>,
        uri: &Uri,
    ) -> Result<Box<ClientConnection>, Error> {
        let started = self.context.tls.start(dns::host(uri));
        let mut tls = started.map_err(TransportError::into_ureq)?;
        while tls.is_handshaking() {
            tls.complete_io(wire)?;
        }
        Ok(tls)
    }

    /// Resolves the host, and drops the addresses that are not public if the settings say so. The
    /// check is on the very addresses that will be dialled, so a name cannot pass it and then
    /// resolve to a private address.
    fn addresses(&self, uri: &Uri, timeout: NextTimeout) -> Result<Vec<SocketAddr>, Error> {
        let mut addresses = dns::resolve(uri, timeout)?;
        if self.context.settings.public_only {
            let first = addresses[0].ip();
            addresses.retain(|address| is_public(address.ip()));
            if addresses.is_empty() {
                let message =
                    format!("{first} is not a public address; --allow-host permits a host");
                return Err(TransportError::unsent(Cause::Blocked, message).into_ureq());
            }
        }
        Ok(addresses)
    }

    /// Opens a tunnel through the proxy, with ureq's own CONNECT or SOCKS handshake. If this
    /// function were inlined, its variables would enlarge every worker's stack.
    #[inline(never)]
    fn through(
        &self,
        proxy: &Proxy,
        details: &ConnectionDetails,
        timeout: NextTimeout,
    ) -> Result<Box<dyn Transport>, Error> {
        let mut addrs = ResolveOnConnect.empty();
        if proxy.resolve_target() {
            // The proxy is given only one address. IPv4 is preferred, since more proxies can reach
            // it.
            let addresses = self.addresses(details.uri, timeout)?;
            addrs.push(
                *addresses
                    .iter()
                    .find(|address| address.is_ipv4())
                    .unwrap_or(&addresses[0]),
            );
        }
        let to_proxy = Dialer {
            context: Arc::clone(&self.context),
            activity: Arc::new(Activity {
                is_to_proxy: true,
                ..Activity::default()
            }),
        };
        let details = ConnectionDetails {
            uri: details.uri,
            addrs,
            config: details.config,
            request_level: details.request_level,
            resolver: &dns::Cached,
            now: details.now,
            timeout,
            current_time: Arc::clone(&details.current_time),
            run_connector: Arc::new(move |details: &ConnectionDetails| {
                Ok(to_proxy.open(details)?.boxed())
            }),
            register_shutdown: Arc::clone(&details.register_shutdown),
        };
        let transport = if is_socks(proxy) {
            SocksConnector::default()
                .connect(&details, None::<()>)
                .map(|made| made.map(Transport::boxed))
        } else {
            ConnectProxyConnector::default()
                .connect(&details, None::<()>)
                .map(|made| made.map(Transport::boxed))
        };
        let transport = transport.map_err(|error| {
            let error = proxy_refusal(proxy, &error).unwrap_or_else(|| self.error(&details, error));
            let message = format!("proxy {}:{}: {error}", proxy.host(), proxy.port());
            TransportError { message, ..error }.into_ureq()
        })?;
        transport.ok_or(Error::ConnectionFailed)
    }

    fn error(&self, details: &ConnectionDetails, error: Error) -> TransportError {
        if let Some(error) = TransportError::inside(&error) {
            return error;
        }
        let settings = &self.context.settings;
        let cause = match error {
            Error::Timeout(_) => {
                let (limit, flag) = match details.timeout.reason {
                    Timeout::Global => (settings.timeout.unwrap_or(Duration::ZERO), "--timeout"),
                    _ => (settings.connect_timeout, "--connect-timeout"),
                };
                format!("timed out after {} ({flag})", duration::show(limit))
            }
            Error::Io(error) => match tls::refusal(&error) {
                Some(error) => return error,
                None if error.kind() == ErrorKind::UnexpectedEof => {
                    "closed during the handshake".to_owned()
                }
                None => cause(&error),
            },
            Error::ConnectProxyFailed(reason) => match connect_status(&reason) {
                Some(status) => format!("it answered CONNECT with {status}"),
                None => reason,
            },
            other => other.to_string(),
        };
        TransportError::unsent(Cause::Connect, format!("cannot connect: {cause}"))
    }
}

impl fmt::Debug for Dialer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Dialer")
    }
}

/// Recognises a proxy's refusal of the login or of the destination. ureq has no error type for
/// these refusals, so its messages are matched.
fn proxy_refusal(proxy: &Proxy, error: &Error) -> Option<TransportError> {
    let login = match proxy.username() {
        Some(_) => {
            "it refused the login; check the user and password in --proxy or the proxy variable"
        }
        None => "it wants a login; give one as --proxy SCHEME://USER:PASSWORD@HOST:PORT",
    };
    let message = match error {
        Error::ConnectProxyFailed(reason) => match connect_status(reason)? {
            407 => format!("407: {login}"),
            status @ (400..=407 | 451) => {
                format!("{status}: it does not allow this destination; see --proxy and NO_PROXY")
            }
            _ => return None,
        },
        Error::Io(error) if error.raw_os_error().is_none() => match error.to_string().as_str() {
            "password authentication failed"
            | "no acceptable auth methods"
            | "invalid password" => login.to_owned(),
            "connection not allowed by ruleset" => {
                "it does not allow this destination; see --proxy and NO_PROXY".to_owned()
            }
            _ => return None,
        },
        _ => return None,
    };
    Some(TransportError::unsent(Cause::ProxyRefused, message))
}

/// The proxy's status, which is at the end of ureq's message about a failed CONNECT.
fn connect_status(reason: &str) -> Option<u16> {
    reason.rsplit_once('/')?.1.parse().ok()
}
