//! Which IP addresses are public, by IANA's special-purpose address registries.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::{Ipv4Net, Ipv6Net};

const fn v4(a: u8, b: u8, c: u8, d: u8, prefix: u8) -> Ipv4Net {
    Ipv4Net::new_assert(Ipv4Addr::new(a, b, c, d), prefix)
}

const fn v6([a, b, c, d, e, f, g, h]: [u16; 8], prefix: u8) -> Ipv6Net {
    Ipv6Net::new_assert(Ipv6Addr::new(a, b, c, d, e, f, g, h), prefix)
}

const RESERVED_V4: [Ipv4Net; 15] = [
    v4(0, 0, 0, 0, 8),       // this network
    v4(10, 0, 0, 0, 8),      // private
    v4(100, 64, 0, 0, 10),   // carrier-grade NAT
    v4(127, 0, 0, 0, 8),     // loopback
    v4(169, 254, 0, 0, 16),  // link-local
    v4(172, 16, 0, 0, 12),   // private
    v4(192, 0, 0, 0, 24),    // protocol assignments
    v4(192, 0, 2, 0, 24),    // documentation
    v4(192, 88, 99, 0, 24),  // former 6to4 relays
    v4(192, 168, 0, 0, 16),  // private
    v4(198, 18, 0, 0, 15),   // benchmarking
    v4(198, 51, 100, 0, 24), // documentation
    v4(203, 0, 113, 0, 24),  // documentation
    v4(224, 0, 0, 0, 4),     // multicast
    v4(240, 0, 0, 0, 4),     // reserved, and broadcast
];

/// Anycast addresses that are public although they lie inside a reserved block.
const REACHABLE_V4: [Ipv4Net; 2] = [v4(192, 0, 0, 9, 32), v4(192, 0, 0, 10, 32)];

/// The block that holds all public IPv6 addresses. Loopback, link-local, unique-local and multicast
/// addresses lie outside it.
const GLOBAL_UNICAST: Ipv6Net = v6([0x2000, 0, 0, 0, 0, 0, 0, 0], 3);

const RESERVED_V6: [Ipv6Net; 3] = [
    v6([0x2001, 0, 0, 0, 0, 0, 0, 0], 23), // protocol assignments, Teredo among them
    v6([0x2001, 0xdb8, 0, 0, 0, 0, 0, 0], 32), // documentation
    v6([0x3fff, 0, 0, 0, 0, 0, 0, 0], 20), // documentation
];

const REACHABLE_V6: [Ipv6Net; 7] = [
    v6([0x2001, 1, 0, 0, 0, 0, 0, 1], 128),    // PCP anycast
    v6([0x2001, 1, 0, 0, 0, 0, 0, 2], 128),    // TURN anycast
    v6([0x2001, 1, 0, 0, 0, 0, 0, 3], 128),    // DNS-SD anycast
    v6([0x2001, 3, 0, 0, 0, 0, 0, 0], 32),     // AMT
    v6([0x2001, 4, 0x112, 0, 0, 0, 0, 0], 48), // AS112
    v6([0x2001, 0x20, 0, 0, 0, 0, 0, 0], 28),  // ORCHIDv2
    v6([0x2001, 0x30, 0, 0, 0, 0, 0, 0], 28),  // drone remote ID
];

/// Whether `address` is a globally routable unicast address.
///
/// An IPv6 address that embeds an IPv4 address is judged by the IPv4 address, since that is where
/// its packets end up.
pub fn is_public(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => is_public_v4(address),
        IpAddr::V6(address) => {
            embedded_v4(address).map_or_else(|| is_public_v6(address), is_public_v4)
        }
    }
}

fn is_public_v4(address: Ipv4Addr) -> bool {
    let within = |nets: &[Ipv4Net]| nets.iter().any(|net| net.contains(&address));
    !within(&RESERVED_V4) || within(&REACHABLE_V4)
}

fn is_public_v6(address: Ipv6Addr) -> bool {
    let within = |nets: &[Ipv6Net]| nets.iter().any(|net| net.contains(&address));
    GLOBAL_UNICAST.contains(&address) && (!within(&RESERVED_V6) || within(&REACHABLE_V6))
}

/// The IPv4 address inside a mapped, NAT64 or 6to4 address.
fn embedded_v4(address: Ipv6Addr) -> Option<Ipv4Addr> {
    match address.segments() {
        [0, 0, 0, 0, 0, 0xffff, high, low]
        | [0x64, 0xff9b, 0, 0, 0, 0, high, low]
        | [0x2002, high, low, ..] => Some(Ipv4Addr::from(u32::from(high) << 16 | u32::from(low))),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(addresses: &str, expected: bool) {
        for address in addresses.split_whitespace() {
            assert_eq!(is_public(address.parse().unwrap()), expected, "{address}");
        }
    }

    #[test]
    fn reserved_blocks_end_where_the_registry_says() {
        check(
            "0.0.0.0 0.255.255.255 10.0.0.0 10.255.255.255 100.64.0.0 100.127.255.255 127.0.0.1
             169.254.0.0 169.254.255.255 172.16.0.0 172.31.255.255 192.0.0.8 192.0.0.170 192.0.2.1
             192.88.99.2 192.168.0.1 198.18.0.0 198.19.255.255 198.51.100.7 203.0.113.7 224.0.0.1
             239.255.255.255 240.0.0.0 255.255.255.255",
            false,
        );
        check(
            "1.0.0.0 9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 128.0.0.0 172.15.255.255
             172.32.0.0 192.0.0.9 192.0.0.10 192.0.1.0 198.17.255.255 198.20.0.0 223.255.255.255",
            true,
        );
    }

    #[test]
    fn only_global_unicast_ipv6_is_public() {
        check(
            ":: ::1 ::8.8.8.8 100::1 64:ff9b:1::1 2001::1 2001:2::1 2001:db8::1 3fff:fff::1 5f00::1
             fc00::1 fd00::1 fe80::1 fec0::1 ff0e::1",
            false,
        );
        check(
            "2001:1::1 2001:4:112::1 2001:200::1 2001:4860:4860::8888 2a00::1 3fff:1000::1",
            true,
        );
    }

    #[test]
    fn embedded_ipv4_decides() {
        check("::ffff:127.0.0.1 64:ff9b::10.0.0.1 2002:c0a8:1::1", false);
        check("::ffff:8.8.8.8 64:ff9b::8.8.8.8 2002:808:808::1", true);
    }
}
