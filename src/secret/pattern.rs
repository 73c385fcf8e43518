//! Finds a secret in a text, in each of the encodings in which a server may echo it.

use std::cmp::Reverse;
use std::fmt::Write;
use std::ops::Range;
use std::sync::OnceLock;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use regex::bytes::{Regex, RegexBuilder};

/// The least length at which a secret is matched anywhere in a text. A shorter secret would often
/// match by chance, so it is matched only as a whole word.
pub const DISTINCTIVE: usize = 4;
/// The most bytes of a secret that a match may lack. Inside a longer base64 text, up to two bytes
/// at each end of the secret are encoded together with their neighbours, and cannot be matched.
const MOST_LEFT_OUT: usize = 4;

/// One secret, or the forms of one value of a renewed secret.
///
/// Each pattern has its own regex, which takes about two milliseconds to compile for a token of 1
/// KB. A single regex for all secrets would have to be compiled again for each new token, while
/// every worker waited.
pub struct SecretPattern {
    pub secrets: Vec<String>,
    /// The regex, which is compiled on first use, since most runs never need it.
    regex: OnceLock<Regex>,
}

impl SecretPattern {
    pub fn new(secrets: Vec<String>) -> Self {
        Self {
            secrets,
            regex: OnceLock::new(),
        }
    }

    pub fn find_all(&self, text: &[u8]) -> Vec<Range<usize>> {
        let may_fit = |secret: &String| secret.len() <= text.len() + MOST_LEFT_OUT;
        if !self.secrets.iter().any(may_fit) {
            return Vec::new();
        }
        let regex = self.regex.get_or_init(|| compile(&self.secrets));
        regex.find_iter(text).map(|found| found.range()).collect()
    }
}

fn compile(secrets: &[String]) -> Regex {
    let mut forms = secrets.to_vec();
    for secret in secrets {
        forms.extend(base64_forms(secret));
        if !secret.is_ascii() {
            // Many servers read a header's bytes as Latin-1, and so echo other characters than were
            // sent.
            forms.push(secret.bytes().map(char::from).collect());
        }
    }
    // The regex takes the first alternative that matches. The longest forms come first, or a short
    // form would match the start of a longer one and leave the rest unmasked.
    forms.sort_by_key(|form| Reverse(form.len()));
    let alternatives: Vec<String> = forms.iter().map(|form| any_spelling(form)).collect();
    RegexBuilder::new(&alternatives.join("|"))
        .size_limit(usize::MAX)
        .build()
        .expect("the pattern is escaped text, with no size limit")
}

/// The texts by which the secret shows in base64. Base64 encodes groups of three bytes, so a secret
/// inside a longer text has three possible encodings, depending on its offset.
fn base64_forms(secret: &str) -> Vec<String> {
    let mut forms = Vec::new();
    for engine in [STANDARD_NO_PAD, URL_SAFE_NO_PAD] {
        if secret.len() >= DISTINCTIVE {
            forms.push(engine.encode(secret));
        }
        for skipped in 0..3 {
            let rest = secret.as_bytes().get(skipped..).unwrap_or_default();
            if rest.len() >= 6 {
                forms.push(engine.encode(&rest[..rest.len() / 3 * 3]));
            }
        }
    }
    forms.sort();
    forms.dedup();
    forms
}

/// A pattern for `text` however a URL, JSON or XML has escaped each of its characters.
fn any_spelling(text: &str) -> String {
    let mut pattern = String::new();
    for character in text.chars() {
        if character.is_ascii_alphanumeric() {
            pattern.push(character);
            continue;
        }
        let literal = character.to_string();
        let percent: String = literal
            .bytes()
            .map(|byte| format!("%(?:25)?{byte:02x}"))
            .collect();
        let unicode: String = literal
            .encode_utf16()
            .map(|unit| format!(r"\\+u{unit:04x}"))
            .collect();
        let code = u32::from(character);
        let named = match character {
            ' ' => r"|\+",
            '\n' => r"|\\+n",
            '\r' => r"|\\+r",
            '\t' => r"|\\+t",
            '&' => "|&amp;",
            '<' => "|&lt;",
            '>' => "|&gt;",
            '"' => "|&quot;",
            '\'' => "|&apos;",
            _ => "",
        };
        let literal = regex::escape(&literal);
        write!(
            pattern,
            r"(?:(?i-u:{percent}|{unicode}|&#0*{code};|&#x0*{code:x};){named}|\\*{literal})"
        )
        .expect("a String takes any text");
    }
    if text.len() < DISTINCTIVE {
        format!(r"(?-u:\b{{start-half}}){pattern}(?-u:\b{{end-half}})")
    } else {
        pattern
    }
}
