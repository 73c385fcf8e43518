//! The functions `ips` and `host`, which find addresses and host names in text.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// Every address in a text, as it is written there.
pub fn addresses(text: &str) -> impl Iterator<Item = &str> {
    let words = text
        .split(|character: char| !character.is_ascii_alphanumeric() && !":.".contains(character));
    words.flat_map(|word| {
        let ipv6 = ipv6_in(word.trim_matches('.'));
        let parts = word.split(':').map(|part| part.trim_matches('.'));
        let ipv4 = parts
            .map(|part| before_dotted_port(part).filter(is_ipv4).unwrap_or(part))
            .filter(move |part| ipv6.is_none() && is_ipv4(part));
        ipv6.into_iter().chain(ipv4)
    })
}

fn is_ipv4(text: &&str) -> bool {
    text.parse::<Ipv4Addr>().is_ok()
}

/// The text before a last dot and a port, as tcpdump writes `10.0.0.1.443`. A number below any port
/// in common use is not taken for a port, since it more likely ends a version such as `1.2.3.4.5`.
fn before_dotted_port(text: &str) -> Option<&str> {
    const LOWEST_PORT: u16 = 20;
    let (address, port) = text.rsplit_once('.')?;
    (port.parse::<u16>().ok()? >= LOWEST_PORT).then_some(address)
}

/// The IPv6 address in a word, which may have a label before the address, or a colon or a port
/// after it.
fn ipv6_in(word: &str) -> Option<&str> {
    // A valid address with no digit, such as `a::b`, is more likely source code, and is left out.
    let is_address = |text: &&str| {
        text.parse::<Ipv6Addr>().is_ok()
            && text.contains(|character: char| character.is_ascii_digit())
    };
    let starts = [Some(word), word.split_once(':').map(|(_, rest)| rest)];
    let candidates = starts.into_iter().flatten().flat_map(|text| {
        let without_port = text
            .rsplit_once(':')
            .filter(|(_, port)| port.bytes().all(|byte| byte.is_ascii_digit()));
        [
            Some(text),
            without_port.map(|(address, _)| address),
            before_dotted_port(text.trim_end_matches(':')),
        ]
    });
    candidates.flatten().find(is_address)
}

/// The host of a URL, of an address with a port, or of an email address, in lower case.
pub fn host(text: &str) -> Option<String> {
    let text = text.trim();
    let scheme = text
        .split_once("//")
        .filter(|(scheme, _)| !scheme.contains(['/', '?', '#', '.']));
    let authority = scheme
        .map_or(text, |(_, rest)| rest)
        .split(['/', '\\', '?', '#'])
        .next()?;
    let with_port = authority.rsplit('@').next()?.trim_end_matches('>');
    let host = match with_port.strip_prefix('[') {
        Some(bracketed) => bracketed.split(']').next()?,
        None if with_port.parse::<IpAddr>().is_ok() => with_port,
        None => with_port.split(':').next()?.trim_end_matches('.'),
    };
    (!host.is_empty() && !host.contains(char::is_whitespace)).then(|| host.to_lowercase())
}
