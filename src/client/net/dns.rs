//! DNS queries, remembered for a minute and shared by the whole process.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::{Duration, Instant};

use http::Uri;
use http::uri::Scheme;
use ureq::Error;
use ureq::config::Config;
use ureq::unversioned::resolver::{ResolvedSocketAddrs, Resolver};
use ureq::unversioned::transport::NextTimeout;

use crate::client::error::{Cause, TransportError};
use crate::coroutine::Condvar;
use crate::threads::lock;

const TTL: Duration = Duration::from_secs(60);
/// The most names that are remembered. Without a limit, records that name many hosts would fill
/// memory.
const MAX_NAMES: usize = 4096;
/// The most addresses that are kept for a name, which is as many as ureq's list can hold.
const MAX_ADDRESSES: usize = 16;

static NAMES: LazyLock<Mutex<HashMap<String, Arc<Query>>>> = LazyLock::new(Mutex::default);

type Resolved = Result<Vec<IpAddr>, TransportError>;

/// One call to the system's resolver. That call has no timeout, so it runs on its own thread, and
/// workers wait for it only as long as they may.
struct Query {
    started: Instant,
    resolved_before: bool,
    found: Mutex<Option<Resolved>>,
    done: Condvar,
}

/// A resolver that lets ureq look up a proxy's name through this file's cache.
#[derive(Debug)]
pub struct Cached;

impl Resolver for Cached {
    fn resolve(
        &self,
        uri: &Uri,
        _: &Config,
        timeout: NextTimeout,
    ) -> Result<ResolvedSocketAddrs, Error> {
        let mut addresses = self.empty();
        for address in resolve(uri, timeout)? {
            addresses.push(address);
        }
        Ok(addresses)
    }
}

/// A URI's host, without the brackets of an IPv6 address.
pub fn host(uri: &Uri) -> &str {
    uri.host().unwrap_or_default().trim_matches(['[', ']'])
}

/// The addresses of the URI's host. The list is never empty.
pub fn resolve(uri: &Uri, timeout: NextTimeout) -> Result<Vec<SocketAddr>, Error> {
    let host = host(uri);
    let is_https = uri.scheme() == Some(&Scheme::HTTPS);
    let port = uri.port_u16().unwrap_or(if is_https { 443 } else { 80 });
    let addresses = if let Ok(address) = host.parse() {
        vec![address]
    } else if host == "localhost" || host.ends_with(".localhost") {
        // As RFC 6761 asks and curl does, these names are never sent to a name server.
        vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()]
    } else {
        let found = current_query(host)?.wait(*timeout.after);
        found
            .ok_or(Error::Timeout(timeout.reason))?
            .map_err(TransportError::into_ureq)?
    };
    Ok(addresses
        .into_iter()
        .map(|address| SocketAddr::new(address, port))
        .collect())
}

/// Returns the query for `host` that is running or has a fresh result. Otherwise starts a new
/// query.
fn current_query(host: &str) -> Result<Arc<Query>, Error> {
    let mut names = lock(&NAMES);
    let mut resolved_before = false;
    if let Some(query) = names.get(host) {
        resolved_before = match *lock(&query.found) {
            Some(Err(_)) => query.resolved_before,
            Some(Ok(_)) if query.started.elapsed() > TTL => true,
            _ => return Ok(Arc::clone(query)),
        };
    } else if names.len() >= MAX_NAMES {
        names.clear();
    }
    let query = Arc::new(Query {
        started: Instant::now(),
        resolved_before,
        found: Mutex::new(None),
        done: Condvar::default(),
    });
    let running = Arc::clone(&query);
    let name = host.to_owned();
    std::thread::Builder::new().spawn(move || running.run(&name))?;
    names.insert(host.to_owned(), Arc::clone(&query));
    Ok(query)
}

impl Query {
    #[expect(clippy::disallowed_methods, reason = "it has a thread of its own")]
    fn run(&self, host: &str) {
        let addresses = (host, 0)
            .to_socket_addrs()
            .map(|found| found.map(|address| address.ip()).collect());
        let found = self.classify(host, addresses);
        *lock(&self.found) = Some(found);
        self.done.notify_all();
    }

    fn classify(&self, host: &str, addresses: std::io::Result<Vec<IpAddr>>) -> Resolved {
        let cause = match addresses {
            Ok(addresses) if !addresses.is_empty() => return Ok(alternate_families(addresses)),
            Ok(_) => "it has no address".to_owned(),
            Err(error) => error
                .to_string()
                .rsplit(": ")
                .next()
                .unwrap_or_default()
                .to_lowercase(),
        };
        // The standard library hides the code EAI_AGAIN, so a temporary failure is recognised by
        // its text. glibc and the BSDs say "temporary failure", and musl says "try again".
        let is_temporary = cause.contains("temporar") || cause.contains("try again");
        let kind = if self.resolved_before || is_temporary {
            Cause::Connect
        } else {
            Cause::UnknownHost
        };
        Err(TransportError::unsent(
            kind,
            format!("cannot resolve {host}: {cause}"),
        ))
    }

    fn wait(&self, limit: Duration) -> Option<Resolved> {
        let deadline = Instant::now().checked_add(limit);
        let found = lock(&self.found);
        let found = self
            .done
            .wait_while(found, deadline, |found| found.is_none());
        found.clone()
    }
}

/// Orders the addresses so that IPv4 and IPv6 take turns, starting with the system's first choice
/// (RFC 8305).
fn alternate_families(addresses: Vec<IpAddr>) -> Vec<IpAddr> {
    let first_is_v4 = addresses[0].is_ipv4();
    let (preferred, other): (Vec<_>, Vec<_>) = addresses
        .into_iter()
        .partition(|address| address.is_ipv4() == first_is_v4);
    (0..MAX_ADDRESSES)
        .flat_map(|rank| [preferred.get(rank), other.get(rank)])
        .flatten()
        .copied()
        .take(MAX_ADDRESSES)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_resolved_before_or_a_temporary_failure_is_worth_another_try() {
        for (resolved_before, cause, kind) in [
            (false, "Name or service not known", Cause::UnknownHost),
            (true, "Name or service not known", Cause::Connect),
            (
                false,
                "Temporary failure in name resolution",
                Cause::Connect,
            ),
            (false, "Try again", Cause::Connect),
        ] {
            let query = Query {
                started: Instant::now(),
                resolved_before,
                found: Mutex::new(None),
                done: Condvar::default(),
            };
            let error =
                std::io::Error::other(format!("failed to lookup address information: {cause}"));
            let error = query.classify("api.test", Err(error)).unwrap_err();
            assert_eq!(error.kind, kind);
            assert_eq!(
                error.message,
                format!("cannot resolve api.test: {}", cause.to_lowercase())
            );
        }
    }

    #[test]
    fn families_take_turns() {
        let parse = |list: &str| {
            list.split(' ')
                .map(|address| address.parse().unwrap())
                .collect::<Vec<IpAddr>>()
        };
        assert_eq!(
            alternate_families(parse("::1 ::2 ::3 127.0.0.1")),
            parse("::1 127.0.0.1 ::2 ::3")
        );
    }
}
