//! What a link and its connection, which ureq holds, tell each other about an exchange.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

/// ureq refuses an Authorization header that is not ASCII, as a Digest realm can make it. Such a one
/// is handed over under this name, and the connection puts the right one back.
pub const AUTHORIZATION_ALIAS: &str = "authorizatio!";

/// One worker uses it at a time. Its fields are atomic only because ureq asks for `Sync`.
#[derive(Debug, Default)]
pub struct Activity {
    /// The connection goes to a proxy and carries another one, which is told of the exchanges.
    pub is_to_proxy: bool,
    pub may_connect: Flag,
    /// The open connection is used only if it has hardly been idle.
    pub needs_recent: Flag,
    /// ureq needs room to write each line of the request's head whole.
    pub longest_line: AtomicUsize,
    /// The head has [`AUTHORIZATION_ALIAS`], which has not yet been written.
    pub has_alias: Flag,
    /// A new connection was opened for the exchange.
    pub connected: Flag,
    pub written: Flag,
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
        for flag in [&self.connected, &self.written, &self.received, &self.ended] {
            flag.set(false);
        }
    }
}
