//! The state that a link (which sends a worker's requests to one origin) shares with its
//! connection. ureq owns the connection, so this is the link's only way to steer an exchange and to
//! learn how far it got.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

/// ureq refuses an Authorization header that is not ASCII, which a Digest realm can cause. Such a
/// header is given to ureq under this name, and the connection restores the real name as it writes.
/// The two names have the same length.
pub const AUTHORIZATION_ALIAS: &str = "authorizatio!";

/// Only one worker uses an activity at a time. The fields are atomic only because ureq requires
/// `Sync`.
#[derive(Debug, Default)]
pub struct Activity {
    /// Whether this connection goes to a proxy and carries a tunnel. The link shares its activity
    /// with the connection inside the tunnel, so the other fields here say nothing about its
    /// exchanges.
    pub is_to_proxy: bool,
    pub may_connect: Flag,
    /// Whether the open connection may be used only if it was active a moment ago. A request that
    /// may not be repeated needs that, since a server may close an idle connection just as the
    /// request is sent.
    pub needs_recent: Flag,
    /// The length of the longest line in the request's head. ureq writes each line whole, so the
    /// output buffer must have room for that many bytes.
    pub longest_line: AtomicUsize,
    /// Whether the request's head holds [`AUTHORIZATION_ALIAS`], and the real name is yet to be
    /// restored.
    pub has_alias: Flag,
    /// A new connection was opened for the exchange.
    pub connected: Flag,
    pub written: Flag,
    /// The server stopped reading before the whole request was written.
    pub cut_short: Flag,
    pub received: Flag,
    /// The server closed the connection.
    pub ended: Flag,
}

#[derive(Debug, Default)]
pub struct Flag(AtomicBool);

impl Flag {
    pub fn get(&self) -> bool {
        self.0.load(Relaxed)
    }

    pub fn set(&self, value: bool) {
        self.0.store(value, Relaxed);
    }
}

impl Activity {
    /// Forgets what happened in the last exchange.
    pub fn begin(&self) {
        for flag in [
            &self.connected,
            &self.written,
            &self.cut_short,
            &self.received,
            &self.ended,
        ] {
            flag.set(false);
        }
    }
}
