//! The kinds of address that the `ip` inspector knows, with the meanings of Go's `net` package,
//! since the inspector comes from Substation, a tool written in Go.

use std::net::{IpAddr, Ipv4Addr};

use serde::Deserialize;

#[derive(Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum IpKind {
    Valid,
    Loopback,
    Multicast,
    MulticastLinkLocal,
    Private,
    UnicastGlobal,
    UnicastLinkLocal,
    Unspecified,
}

impl IpKind {
    pub fn includes(&self, text: &[u8]) -> bool {
        let address = str::from_utf8(text)
            .ok()
            .and_then(|text| text.parse::<IpAddr>().ok());
        address.is_some_and(|address| self.has(address.to_canonical()))
    }

    fn has(&self, address: IpAddr) -> bool {
        use IpKind::*;
        match (self, address) {
            (Valid, _) => true,
            (Loopback, _) => address.is_loopback(),
            (Multicast, _) => address.is_multicast(),
            (Unspecified, _) => address.is_unspecified(),
            (MulticastLinkLocal, IpAddr::V4(v4)) => matches!(v4.octets(), [224, 0, 0, _]),
            (MulticastLinkLocal, IpAddr::V6(v6)) => v6.segments()[0] & 0xff0f == 0xff02,
            (Private, IpAddr::V4(v4)) => v4.is_private(),
            (Private, IpAddr::V6(v6)) => v6.is_unique_local(),
            (UnicastLinkLocal, IpAddr::V4(v4)) => v4.is_link_local(),
            (UnicastLinkLocal, IpAddr::V6(v6)) => v6.is_unicast_link_local(),
            // Go's `IsGlobalUnicast` includes private addresses, despite its name, and so does this
            // kind.
            (UnicastGlobal, _) => {
                let others = [Unspecified, Loopback, Multicast, UnicastLinkLocal];
                address != Ipv4Addr::BROADCAST && !others.iter().any(|kind| kind.has(address))
            }
        }
    }
}
