//! The challenges in a `WWW-Authenticate` header (RFC 9110, section 11).

use http::HeaderMap;
use http::header::WWW_AUTHENTICATE;

use crate::header::{name_and_value, split_list};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Challenge {
    /// The scheme's name, in lower case.
    pub scheme: String,
    /// The single token that some schemes, such as NTLM, send instead of parameters.
    pub token: Option<String>,
    /// The parameters, with their names in lower case and their values unquoted.
    pub parameters: Vec<(String, String)>,
}

impl Challenge {
    pub fn parameter(&self, name: &str) -> Option<&str> {
        self.parameters
            .iter()
            .find(|(key, _)| key == name)
            .map(|(_, value)| value.as_str())
    }
}

/// Maps each byte to the character with the same number. A realm's encoding is unknown, and its
/// bytes must be sent back unchanged, which this mapping allows.
pub(super) fn latin1(bytes: &[u8]) -> String {
    bytes.iter().copied().map(char::from).collect()
}

/// Undoes [`latin1`].
pub(super) fn bytes_of(text: &str) -> Vec<u8> {
    text.chars().map(|character| character as u8).collect()
}

/// Every challenge of a response, in order.
pub(super) fn offered(headers: &HeaderMap) -> Vec<Challenge> {
    let values = headers.get_all(WWW_AUTHENTICATE).iter();
    values
        .flat_map(|value| parse_challenges(&latin1(value.as_bytes())))
        .collect()
}

/// Parses the value of one `WWW-Authenticate` header. Malformed parts are skipped.
pub fn parse_challenges(header: &str) -> Vec<Challenge> {
    let mut challenges: Vec<Challenge> = Vec::new();
    for mut element in split_list(header, ',') {
        let (word, rest) =
            element.split_at(element.find([' ', '\t', '=']).unwrap_or(element.len()));
        let rest = rest.trim_ascii_start();
        if !rest.starts_with('=') {
            let is_token = !rest.is_empty() && !rest.trim_end_matches('=').contains('=');
            let token = is_token.then(|| rest.to_owned());
            challenges.push(Challenge {
                scheme: word.to_ascii_lowercase(),
                token,
                parameters: Vec::new(),
            });
            element = if is_token { "" } else { rest };
        }
        if let Some(challenge) = challenges.last_mut()
            && let Some(parameter) = name_and_value(element)
        {
            challenge.parameters.push(parameter);
        }
    }
    challenges
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn several_challenges_share_a_header() {
        let parsed = parse_challenges(
            r#"Negotiate, NTLM TlRM/w==,, DIGEST Realm = "a, \"b\" nonce=c", qop="auth,auth-int", stale=TRUE, opaque="", Basic realm=x"#,
        );
        let schemes: Vec<_> = parsed
            .iter()
            .map(|challenge| challenge.scheme.as_str())
            .collect();
        assert_eq!(schemes, ["negotiate", "ntlm", "digest", "basic"]);
        assert_eq!(parsed[0].token, None);
        assert_eq!(parsed[1].token.as_deref(), Some("TlRM/w=="));
        assert_eq!(parsed[2].parameter("realm"), Some(r#"a, "b" nonce=c"#));
        assert_eq!(parsed[2].parameter("qop"), Some("auth,auth-int"));
        assert_eq!(parsed[2].parameter("stale"), Some("TRUE"));
        assert_eq!(parsed[2].parameter("opaque"), Some(""));
        assert_eq!(parsed[2].parameter("nonce"), None);
        assert_eq!(parsed[3].parameter("realm"), Some("x"));
    }

    #[test]
    fn any_quoted_value_comes_back() {
        let mut random = fastrand::Rng::with_seed(1);
        let alphabet = ['a', 'é', ' ', ',', '=', '"', '\\'];
        for _ in 0..2000 {
            let value: String = (0..random.usize(..12))
                .map(|_| alphabet[random.usize(..alphabet.len())])
                .collect();
            let quoted = value.replace('\\', r"\\").replace('"', "\\\"");
            let parsed = parse_challenges(&format!("Digest realm=\"{quoted}\", Basic x{value}"));
            assert_eq!(parsed[0].parameters, [("realm".to_owned(), value)]);
            assert_eq!(parsed[1].scheme, "basic");
        }
    }
}
