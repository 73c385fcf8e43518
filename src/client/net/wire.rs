//! What carries a connection's bytes, below TLS: a socket, or a connection to a proxy.

use std::io::{Read, Write};

use ureq::unversioned::transport::{NextTimeout, TransportAdapter};

pub trait Wire: Read + Write + Send + Sync {
    fn set_timeout(&mut self, timeout: NextTimeout);

    /// Whether the peer has neither closed the wire nor sent anything that is still unread.
    fn is_quiet(&mut self) -> bool;
}

impl Wire for TransportAdapter {
    fn set_timeout(&mut self, timeout: NextTimeout) {
        TransportAdapter::set_timeout(self, timeout);
    }

    fn is_quiet(&mut self) -> bool {
        let carrier = self.get_mut();
        carrier.buffers().input().is_empty() && carrier.is_open()
    }
}
