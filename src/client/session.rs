//! One worker's connections, and the course of a hop (one HTTP request) over them.

use std::sync::Arc;

use http::header::AUTHORIZATION;

use super::auth::{AuthState, Tokens};
use super::body;
use super::context::ClientContext;
use super::error::TransportError;
use super::hop::{Hop, HopResponse};
use super::link::Link;
use crate::coroutine::run_blocking_if;

/// The most connections that a worker keeps open. Three are enough for a service and the hosts that
/// it redirects to, and few enough that many workers stay under the limit on open files.
const MAX_LINKS: usize = 3;

pub struct Session {
    context: Arc<ClientContext>,
    tokens: Arc<Tokens>,
    /// Each link (a connection to one origin) with the state of its authentication. The most
    /// recently used link comes last.
    links: Vec<(Link, Option<AuthState>)>,
}

impl Session {
    pub(super) fn new(context: Arc<ClientContext>, tokens: Arc<Tokens>) -> Session {
        Session {
            context,
            tokens,
            links: Vec::new(),
        }
    }

    /// Sends one request, answers any challenges to authenticate, and reads the response. An error
    /// status is returned as a response, not as an error.
    pub fn send(&mut self, hop: &Hop) -> Result<HopResponse, TransportError> {
        let credentials = if hop.headers.contains_key(AUTHORIZATION) {
            None
        } else {
            hop.credentials
        };
        let index = self.link_for(hop);
        let (link, login) = &mut self.links[index];
        if login.as_ref().map(|login| &login.credentials) != credentials {
            // NTLM logs in the connection itself, so other credentials need a new connection.
            if login.as_ref().is_some_and(AuthState::owns_connection) {
                *link = Link::new(&self.context, hop.url);
            }
            *login = credentials.map(AuthState::new);
        }
        link.exchanges = 0;
        // ureq opens the socket to a SOCKS proxy itself, and that socket blocks. On a thread that
        // runs coroutines it would stall the other workers, so the hop runs on a thread that may
        // block.
        run_blocking_if(link.uses_socks, || {
            let response = match login {
                Some(login) => login.exchange(&self.tokens, link, hop)?,
                None => link.exchange(hop, None)?,
            };
            body::receive(link, hop, response)
        })
    }

    /// Returns the index of the link to the hop's origin, and makes that link if there is none. The
    /// link is moved to the end of the list, as the most recently used.
    fn link_for(&mut self, hop: &Hop) -> usize {
        let found = self
            .links
            .iter()
            .rposition(|(link, _)| link.serves(hop.url));
        match found {
            Some(index) => self.links[index..].rotate_left(1),
            None => {
                if self.links.len() == MAX_LINKS {
                    self.links.remove(0);
                }
                self.links.push((Link::new(&self.context, hop.url), None));
            }
        }
        self.links.len() - 1
    }
}
