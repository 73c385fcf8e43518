//! NTLMv2 (MS-NLMP), which logs in a connection rather than a request.

use std::time::{SystemTime, UNIX_EPOCH};

use base64::prelude::{BASE64_STANDARD, Engine};
use hmac::{Hmac, KeyInit, Mac};
use md4::{Digest, Md4};

use super::challenge::offered;
use crate::client::body;
use crate::client::credentials::{Login, authorization, random};
use crate::client::error::{Cause, TransportError};
use crate::client::hop::Hop;
use crate::client::link::{Link, RawResponse, is_challenge};

const SIGNATURE: &[u8] = b"NTLMSSP\0";
const UNICODE: u32 = 0x1;
const OEM: u32 = 0x2;
const REQUEST_TARGET: u32 = 0x4;
const NTLM: u32 = 0x200;
const ALWAYS_SIGN: u32 = 0x8000;
const EXTENDED_SESSION_SECURITY: u32 = 0x8_0000;
/// The flag for 128-bit keys. Windows can be set to refuse a client that does not offer them.
const KEY_128: u32 = 0x2000_0000;
const FLAGS: u32 =
    UNICODE | OEM | REQUEST_TARGET | NTLM | ALWAYS_SIGN | EXTENDED_SESSION_SECURITY | KEY_128;
const TIMESTAMP_ATTRIBUTE: u16 = 7;

pub fn exchange(
    link: &mut Link,
    hop: &Hop,
    login: &Login,
    logged_in: &mut bool,
) -> Result<RawResponse, TransportError> {
    if std::mem::take(logged_in) {
        match link.exchange_in_place(hop, None)? {
            Some(response) if is_challenge(&response) => body::discard(response),
            Some(response) => {
                *logged_in = true;
                return Ok(response);
            }
            None => {}
        }
    }
    let header = |message: &[u8]| authorization("NTLM", BASE64_STANDARD.encode(message));
    // The handshake takes two requests on one connection. The server may close a kept connection
    // between them, when it reaches its limit on requests, so the handshake gets a second try.
    for _ in 0..2 {
        // The first request already carries the body, because a server that wants no login acts on
        // that request at once.
        let response = link.exchange(hop, Some(&header(&negotiate())?))?;
        let Some(challenge) = server_challenge(&response) else {
            return Ok(response);
        };
        let Some(answer) = authenticate(&challenge, login, random()?, now()) else {
            return Ok(response);
        };
        body::discard(response);
        if let Some(response) = link.exchange_in_place(hop, Some(&header(&answer)?))? {
            *logged_in = !is_challenge(&response);
            return Ok(response);
        }
    }
    let message = "the connection was closed in the middle of the NTLM handshake; --auth ntlm needs it kept alive";
    Err(TransportError::unsent(Cause::Connect, message))
}

fn server_challenge(response: &RawResponse) -> Option<Vec<u8>> {
    if !is_challenge(response) {
        return None;
    }
    let ntlm = offered(response.headers())
        .into_iter()
        .filter(|challenge| challenge.scheme == "ntlm");
    BASE64_STANDARD
        .decode(ntlm.filter_map(|challenge| challenge.token).next()?)
        .ok()
}

fn negotiate() -> Vec<u8> {
    // The domain and workstation fields are empty.
    [
        SIGNATURE,
        &1u32.to_le_bytes(),
        &FLAGS.to_le_bytes(),
        &[0; 16],
    ]
    .concat()
}

/// Builds the message that answers the server's challenge. Returns `None` if the challenge is
/// malformed.
fn authenticate(
    challenge: &[u8],
    login: &Login,
    client_nonce: [u8; 8],
    now: u64,
) -> Option<Vec<u8>> {
    if challenge.get(..12)? != [SIGNATURE, &2u32.to_le_bytes()].concat() {
        return None;
    }
    let flags = u32::from_le_bytes(bytes_at(challenge, 20)?) & FLAGS;
    let server_nonce: [u8; 8] = bytes_at(challenge, 24)?;
    let target_info = field(challenge, 40).unwrap_or_default();
    let (domain, user) = login
        .user
        .split_once(['\\', '/'])
        .unwrap_or(("", &login.user));

    let key = hmac_md5(
        &Md4::digest(utf16(&login.password)),
        &[&utf16(&upper_case(user)), &utf16(domain)],
    );
    let server_time = timestamp(target_info);
    let time = server_time.unwrap_or(now.to_le_bytes());
    let blob = [
        &[1, 1, 0, 0, 0, 0, 0, 0],
        &time[..],
        &client_nonce,
        &[0; 4],
        target_info,
        &[0; 4],
    ]
    .concat();
    let nt_response = [&hmac_md5(&key, &[&server_nonce, &blob]), &blob[..]].concat();
    let lm_response = match server_time {
        Some(_) => vec![0; 24],
        None => [
            &hmac_md5(&key, &[&server_nonce, &client_nonce])[..],
            &client_nonce,
        ]
        .concat(),
    };

    let text = |text: &str| {
        if flags & UNICODE == 0 {
            text.as_bytes().to_vec()
        } else {
            utf16(text)
        }
    };
    // The last field is the session key, which HTTP has no use for.
    let fields = [
        lm_response,
        nt_response,
        text(domain),
        text(user),
        text("WORKSTATION"),
        Vec::new(),
    ];
    let mut message = [SIGNATURE, &3u32.to_le_bytes()].concat();
    let mut offset = 64u32;
    for field in &fields {
        let length = u16::try_from(field.len()).ok()?;
        message.extend([length.to_le_bytes(), length.to_le_bytes()].as_flattened());
        message.extend(offset.to_le_bytes());
        offset += u32::from(length);
    }
    message.extend(flags.to_le_bytes());
    message.extend(fields.concat());
    Some(message)
}

fn bytes_at<const N: usize>(message: &[u8], offset: usize) -> Option<[u8; N]> {
    message.get(offset..)?.first_chunk().copied()
}

/// The bytes that the length and offset at `position` point to.
fn field(message: &[u8], position: usize) -> Option<&[u8]> {
    let length = u16::from_le_bytes(bytes_at(message, position)?);
    let offset = u32::from_le_bytes(bytes_at(message, position + 4)?);
    message.get(offset as usize..)?.get(..length.into())
}

fn timestamp(mut attributes: &[u8]) -> Option<[u8; 8]> {
    while u16::from_le_bytes(bytes_at(attributes, 0)?) != TIMESTAMP_ATTRIBUTE {
        let length = u16::from_le_bytes(bytes_at(attributes, 2)?);
        attributes = attributes.get(4 + usize::from(length)..)?;
    }
    bytes_at(attributes, 4)
}

/// The time as Windows counts it, in tenths of a microsecond since 1601.
fn now() -> u64 {
    let seconds = SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap_or_default()
        .as_secs();
    (seconds + 11_644_473_600) * 10_000_000
}

/// Converts a name to upper case as Windows does, one letter to one letter. So `ß` stays, and does
/// not become `SS`.
fn upper_case(name: &str) -> String {
    let upper = |letter: char| {
        let mut mapped = letter.to_uppercase();
        if mapped.len() == 1 {
            mapped.next().unwrap_or(letter)
        } else {
            letter
        }
    };
    name.chars().map(upper).collect()
}

fn utf16(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

fn hmac_md5(key: &[u8], parts: &[&[u8]]) -> [u8; 16] {
    let mut mac = Hmac::<md5::Md5>::new_from_slice(key).expect("HMAC takes a key of any length");
    for part in parts {
        mac.update(part);
    }
    mac.finalize().into_bytes().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The challenge message of MS-NLMP, section 4.2.4.3.
    const CHALLENGE: &str = "4e544c4d53535000020000000c000c003800000033828ae20123456789abcdef\
        00000000000000002400240044000000060070170000000f53006500720076006500720002000c00\
        44006f006d00610069006e0001000c0053006500720076006500720000000000";

    fn login() -> Login {
        Login {
            user: r"Domain\User".to_owned(),
            password: "Password".to_owned(),
        }
    }

    #[test]
    fn matches_the_example_of_ms_nlmp() {
        let message =
            authenticate(&hex::decode(CHALLENGE).unwrap(), &login(), [0xaa; 8], 0).unwrap();
        let field = |position| field(&message, position).unwrap();
        assert_eq!(
            hex::encode(field(12)),
            "86c35097ac9cec102554764a57cccc19aaaaaaaaaaaaaaaa"
        );
        assert_eq!(
            hex::encode(&field(20)[..16]),
            "68cd0ab851e51c96aabc927bebef6a1c"
        );
        assert_eq!(field(28), utf16("Domain"));
        assert_eq!(field(36), utf16("User"));
    }

    #[test]
    fn a_damaged_challenge_gives_a_sound_answer_or_none() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let mut challenge = hex::decode(CHALLENGE).unwrap();
            let position = random.usize(12..challenge.len());
            challenge[position] = random.u8(..);
            challenge.truncate(random.usize(..2 * challenge.len()));
            match authenticate(&challenge, &login(), [0; 8], 0) {
                Some(message) => assert!(field(&message, 20).unwrap().len() >= 48),
                None => assert!(challenge.len() < 32),
            }
        }
    }
}
