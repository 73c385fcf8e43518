//! What a link and its connection, which ureq holds, tell each other about an exchange.

use std::sync::Mutex;
use std::time::Duration;

use crate::threads::lock;

/// ureq refuses an Authorization header that is not ASCII, as a Digest realm can make it. Such a one
/// is handed over under this name, and the connection puts the right one back.
pub const AUTHORIZATION_ALIAS: &str = "authorizatio!";

/// When a kept connection may carry another request.
#[derive(Clone, Copy, Debug)]
pub struct KeepAlive {
    /// False for a connection that carries another, and so is not told where an exchange begins.
    pub sees_exchanges: bool,
    pub max_idle: Duration,
}

impl KeepAlive {
    /// A lookup that meets a dead connection is simply sent again.
    pub const LOOKUPS: KeepAlive = KeepAlive {
        sees_exchanges: true,
        max_idle: Duration::MAX,
    };
    /// Well below any server's keep-alive time, so that its close cannot cross the request.
    pub const SIDE_EFFECTS: KeepAlive = KeepAlive {
        sees_exchanges: true,
        max_idle: Duration::from_millis(100),
    };
    /// A connection to a proxy, which leaves the decision to the connection that it carries.
    pub const TUNNEL: KeepAlive = KeepAlive {
        sees_exchanges: false,
        max_idle: Duration::MAX,
    };
}

/// Which connection an exchange may use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Reach {
    #[default]
    Any,
    /// Only the open one, if it is fit for reuse.
    Open,
    /// Only the open one, however long it has been idle.
    Pinned,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Exchange {
    pub reach: Reach,
    /// ureq needs room to write each line of the request's head whole.
    pub longest_line: usize,
    /// The head has [`AUTHORIZATION_ALIAS`], which has not yet been written.
    pub has_alias: bool,
    /// A new connection was opened for it.
    pub connected: bool,
    pub written: bool,
    pub received: bool,
    /// The server closed the connection.
    pub ended: bool,
}

/// Used by one thread at a time; the lock is there because ureq asks for `Sync`.
#[derive(Debug)]
pub struct Activity {
    pub reuse: KeepAlive,
    exchange: Mutex<Exchange>,
}

impl Activity {
    pub fn new(reuse: KeepAlive) -> Activity {
        Activity {
            reuse,
            exchange: Mutex::default(),
        }
    }

    pub fn begin(&self, reach: Reach, longest_line: usize, has_alias: bool) {
        self.update(|seen| {
            *seen = Exchange {
                reach,
                longest_line,
                has_alias,
                ..Exchange::default()
            }
        });
    }

    pub fn get(&self) -> Exchange {
        *lock(&self.exchange)
    }

    pub fn update(&self, change: impl FnOnce(&mut Exchange)) {
        change(&mut lock(&self.exchange));
    }
}
