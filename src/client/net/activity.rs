//! What a link and its connection, which ureq holds, tell each other about an exchange.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

/// ureq refuses an Authorization header that is not ASCII, as a Digest realm can make it. Such a one
/// is handed over under this name, and the connection puts the right one back.
pub const AUTHORIZATION_ALIAS: &str = "authorizatio!";

/// When a kept connection may carry another request.
#[derive(Clone, Copy, Debug)]
pub struct KeepAlive {
    /// False for a connection that carries another, and so is not told where an exchange begins.
    pub sees_exchanges: bool,
    pub max_idle: Option<Duration>,
}

impl KeepAlive {
    /// A lookup that meets a dead connection is simply sent again.
    pub const LOOKUPS: KeepAlive = KeepAlive {
        sees_exchanges: true,
        max_idle: None,
    };
    /// Well below any server's keep-alive time, so that its close cannot cross the request.
    pub const SIDE_EFFECTS: KeepAlive = KeepAlive {
        sees_exchanges: true,
        max_idle: Some(Duration::from_millis(100)),
    };
    /// A connection to a proxy, which leaves the decision to the connection that it carries.
    pub const TUNNEL: KeepAlive = KeepAlive {
        sees_exchanges: false,
        max_idle: None,
    };
}

/// Which connection an exchange may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    Any,
    /// Only the open one, if it is fit for reuse.
    Open,
    /// Only the open one, however long it has been idle.
    Pinned,
}

/// One worker uses it at a time. Its fields are atomic only because ureq asks for `Sync`.
#[derive(Debug, Default)]
pub struct Activity {
    pub may_connect: Flag,
    /// The open connection is used however long it has been idle.
    pub is_pinned: Flag,
    /// ureq needs room to write each line of the request's head whole.
    longest_line: AtomicUsize,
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
    pub fn begin(&self, reach: Reach, longest_line: usize, has_alias: bool) {
        self.may_connect.set(reach == Reach::Any);
        self.is_pinned.set(reach == Reach::Pinned);
        self.longest_line.store(longest_line, Relaxed);
        self.has_alias.set(has_alias);
        for flag in [&self.connected, &self.written, &self.received, &self.ended] {
            flag.set(false);
        }
    }

    pub fn longest_line(&self) -> usize {
        self.longest_line.load(Relaxed)
    }
}
