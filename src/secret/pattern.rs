//! Finds a secret in a text, in each of the encodings in which a server may echo it.

use std::cmp::Reverse;
use std::fmt::Write;
use std::ops::Range;
use std::sync::OnceLock;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use regex::bytes::{Regex, RegexBuilder};

/// Shorter secrets turn up in any text by chance, so they count only as whole words.
pub const DISTINCTIVE: usize = 4;
/// A secret's base64 inside a longer text is matched without up to two bytes at each end.
const MOST_LEFT_OUT: usize = 4;

/// One secret, or the forms of one value of a renewed secret.
///
/// Each has its own regex, which takes about two milliseconds to compile for a token of 1 KB. One
/// regex for all secrets would be compiled again for each new token, and every worker would wait.
pub struct SecretPattern {
    pub secrets: Vec<String>,
    /// Compiled on first use, since most runs never need it.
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
            // Many servers read headers as Latin-1.
            forms.push(secret.bytes().map(char::from).collect());
        }
    }
    // Longest first, so that a secret inside another leaves no remainder.
    forms.sort_by_key(|form| Reverse(form.len()));
    let alternatives: Vec<String> = forms.iter().map(|form| any_spelling(form)).collect();
    RegexBuilder::new(&alternatives.join("|"))
        .size_limit(usize::MAX)
        .build()
        .expect("the pattern is escaped text, with no size limit")
}

/// The secret's base64, alone and at each alignment inside a longer text.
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
