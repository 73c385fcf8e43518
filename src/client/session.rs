//! One worker's connections, and the course of a hop over them.

use std::sync::Arc;

use http::header::AUTHORIZATION;

use super::auth::{AuthState, Tokens};
use super::body;
use super::context::ClientContext;
use super::error::TransportError;
use super::hop::{Hop, HopResponse};
use super::link::Link;
use crate::coroutine::run_blocking_if;

/// Enough for a service and the hosts it redirects to, with many workers under one limit on
/// open files.
const MAX_LINKS: usize = 3;

pub struct Session {
    context: Arc<ClientContext>,
    tokens: Arc<Tokens>,
    /// The most recently used comes last.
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

    /// Sends one request, answers its challenges, and reads the response. Any status is a response.
    pub fn send(&mut self, hop: &Hop) -> Result<HopResponse, TransportError> {
        let credentials = hop
            .credentials
            .filter(|_| !hop.headers.contains_key(AUTHORIZATION));
        let index = self.link_for(hop);
        let (link, login) = &mut self.links[index];
        if login.as_ref().map(|login| &login.credentials) != credentials {
            if login.as_ref().is_some_and(AuthState::owns_connection) {
                *link = Link::new(&self.context, hop.url);
            }
            *login = credentials.map(AuthState::new);
        }
        link.exchanges = 0;
        // ureq opens the socket to a SOCKS proxy itself, and blocks on it.
        run_blocking_if(link.uses_socks, || {
            let response = match login {
                Some(login) => login.exchange(&self.tokens, link, hop)?,
                None => link.exchange(hop, None)?,
            };
            body::receive(link, hop, response)
        })
    }

    /// Returns the index of the link to the hop's origin, which is made if there is none.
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
