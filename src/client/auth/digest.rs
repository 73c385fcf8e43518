//! Digest authentication (RFC 7616). Each connection has its own nonce. If connections shared a
//! nonce, its counts could arrive out of order, and a server may refuse that as a replay.

use sha2::Digest;
use url::Position;

use super::challenge::{Challenge, bytes_of, latin1, offered};
use crate::client::body;
use crate::client::credentials::{Login, authorization, random};
use crate::client::error::{Cause, TransportError};
use crate::client::hop::Hop;
use crate::client::link::{Link, RawResponse, is_challenge};
use crate::client::payload::Payload;
use crate::header::{self, split_list};

/// A server's challenge that this client can answer, with the count of requests that have answered
/// it.
pub struct Nonce {
    challenge: Challenge,
    value: String,
    /// The algorithm's index in [`HASHES`].
    strength: usize,
    /// Whether the algorithm's name ends in `-sess`.
    session: bool,
    qop: Option<&'static str>,
    count: u32,
    /// The client's nonce. It stays the same for every request, because the key of a `-sess`
    /// algorithm is made from the first client nonce.
    cnonce: String,
}

type HexHash = fn(&[u8]) -> String;

/// The supported algorithms, from the weakest to the strongest.
const HASHES: [(&str, HexHash); 3] = [
    ("md5", |data| hex::encode(md5::Md5::digest(data))),
    ("sha-256", |data| hex::encode(sha2::Sha256::digest(data))),
    ("sha-512-256", |data| {
        hex::encode(sha2::Sha512_256::digest(data))
    }),
];

pub fn exchange(
    link: &mut Link,
    hop: &Hop,
    login: &Login,
    kept: &mut Option<Nonce>,
) -> Result<RawResponse, TransportError> {
    let mut challenges = 0;
    loop {
        let target = &hop.url[Position::BeforePath..];
        let body = hop.body.map_or(Some(&[][..]), Payload::in_memory);
        if body.is_none()
            && kept
                .as_ref()
                .is_some_and(|nonce| nonce.qop == Some("auth-int"))
        {
            let message = "the server takes only Digest's auth-int, which cannot cover an upload";
            return Err(TransportError::unsent(Cause::Unsendable, message));
        }
        let answer = kept.as_mut().map(|nonce| {
            nonce.answer(login, hop.method.as_str(), target, body.unwrap_or_default())
        });
        let header = answer
            .map(|answer| authorization("Digest", bytes_of(&answer)))
            .transpose()?;
        let response = link.exchange(hop, header.as_ref())?;
        if !is_challenge(&response) {
            if let (Some(nonce), Some(next)) = (kept, next_nonce(&response)) {
                nonce.renew(next);
            }
            return Ok(response);
        }
        *kept = None;
        let cnonce = hex::encode(random::<16>()?);
        let usable = offered(response.headers())
            .into_iter()
            .filter_map(|challenge| Nonce::new(challenge, &cnonce));
        // Many servers do not say that a kept nonce is stale, so the first challenge is always
        // answered. After that a 401 means a wrong password, unless it says "stale".
        let strongest = usable.max_by_key(|nonce| nonce.strength);
        match strongest {
            Some(nonce) if challenges == 0 || challenges < 3 && nonce.says("stale") => {
                *kept = Some(nonce)
            }
            _ => return Ok(response),
        }
        challenges += 1;
        body::discard(response);
    }
}

fn next_nonce(response: &RawResponse) -> Option<String> {
    let info = response.headers().get("authentication-info")?;
    header::parameter(&latin1(info.as_bytes()), ',', "nextnonce")
}

impl Nonce {
    fn new(challenge: Challenge, cnonce: &str) -> Option<Nonce> {
        if challenge.scheme != "digest" {
            return None;
        }
        let algorithm = challenge
            .parameter("algorithm")
            .unwrap_or("md5")
            .to_ascii_lowercase();
        let name = algorithm.trim_end_matches("-sess");
        let strength = HASHES.iter().position(|(known, _)| *known == name)?;
        let qop = match challenge.parameter("qop") {
            Some(list) => {
                let listed =
                    |qop: &&str| split_list(list, ',').any(|offer| offer.eq_ignore_ascii_case(qop));
                Some(["auth", "auth-int"].into_iter().find(listed)?)
            }
            None => None,
        };
        let value = challenge.parameter("nonce")?.to_owned();
        let session = algorithm.ends_with("-sess");
        Some(Nonce {
            challenge,
            value,
            strength,
            session,
            qop,
            count: 0,
            cnonce: cnonce.to_owned(),
        })
    }

    fn says(&self, flag: &str) -> bool {
        self.challenge
            .parameter(flag)
            .is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }

    fn renew(&mut self, value: String) {
        if value != self.value {
            self.value = value;
            self.count = 0;
        }
    }

    /// The parameters of an `Authorization` header.
    fn answer(&mut self, login: &Login, method: &str, target: &str, body: &[u8]) -> String {
        self.count = self.count.wrapping_add(1);
        let Nonce {
            value: nonce,
            cnonce,
            count,
            ..
        } = &*self;
        let [user, password] = &[&login.user, &login.password].map(|text| latin1(text.as_bytes()));
        let realm = self.challenge.parameter("realm").unwrap_or_default();

        let hash_bytes = HASHES[self.strength].1;
        let hash = |text: String| hash_bytes(&bytes_of(&text));

        let mut key = hash(format!("{user}:{realm}:{password}"));
        if self.session {
            key = hash(format!("{key}:{nonce}:{cnonce}"));
        }
        let request = match self.qop {
            Some("auth-int") => hash(format!("{method}:{target}:{}", hash_bytes(body))),
            _ => hash(format!("{method}:{target}")),
        };
        let response = match self.qop {
            Some(qop) => hash(format!(
                "{key}:{nonce}:{count:08x}:{cnonce}:{qop}:{request}"
            )),
            None => hash(format!("{key}:{nonce}:{request}")),
        };

        let hashed_user = self
            .says("userhash")
            .then(|| hash(format!("{user}:{realm}")));
        let mut parameters = vec![
            quoted("username", hashed_user.as_ref().unwrap_or(user)),
            quoted("realm", realm),
            quoted("nonce", nonce),
            quoted("uri", target),
            quoted("response", &response),
        ];
        if let Some(qop) = self.qop {
            parameters.push(format!("qop={qop}, nc={count:08x}, cnonce=\"{cnonce}\""));
        }
        if let Some(name) = self.challenge.parameter("algorithm") {
            parameters.push(format!("algorithm={name}"));
        }
        if let Some(opaque) = self.challenge.parameter("opaque") {
            parameters.push(quoted("opaque", opaque));
        }
        if hashed_user.is_some() {
            parameters.push("userhash=true".to_owned());
        }
        parameters.join(", ")
    }
}

fn quoted(name: &str, value: &str) -> String {
    format!(
        "{name}=\"{}\"",
        value.replace('\\', r"\\").replace('"', "\\\"")
    )
}

#[cfg(test)]
mod tests {
    use super::super::challenge::parse_challenges;
    use super::*;

    fn answer(challenge: &str, user: &str, password: &str, cnonce: &str) -> Challenge {
        let login = Login {
            user: user.to_owned(),
            password: password.to_owned(),
        };
        let mut nonce = Nonce::new(parse_challenges(challenge).remove(0), cnonce).unwrap();
        parse_challenges(&format!(
            "Digest {}",
            nonce.answer(&login, "GET", "/dir/index.html", b"")
        ))
        .remove(0)
    }

    #[test]
    fn matches_the_examples_of_rfc_7616() {
        for (algorithm, response) in [
            ("MD5", "8ca523f5e9506fed4657c9700eebdbec"),
            (
                "SHA-256",
                "753927fa0e85d155564e2e272a28d1802ca10daf4496794697cf8db5856cb6c1",
            ),
        ] {
            let challenge = format!(
                r#"Digest realm="http-auth@example.org", qop="auth, auth-int", algorithm={algorithm}, nonce="7ypf/xlj9XXwfDPEoM4URrv/xwf94BcCAzFZH4GiTo0v", opaque="o""#
            );
            let answer = answer(
                &challenge,
                "Mufasa",
                "Circle of Life",
                "f2/wE4q74E6zIJEtWaHKaf5wv/H5QzzpXusqGemxURZJ",
            );
            assert_eq!(answer.parameter("response"), Some(response));
            assert_eq!(answer.parameter("opaque"), Some("o"));
        }
    }

    #[test]
    fn a_user_name_stays_one_parameter() {
        let user = r#"CORP\a", realm="other"#;
        let answer = answer(r#"Digest realm="r", nonce="n""#, user, "p", "c");
        assert_eq!(answer.parameter("username"), Some(user));
        assert_eq!(answer.parameter("realm"), Some("r"));
    }
}
