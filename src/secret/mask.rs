//! Finds the secrets of a run in text that a server sends back.

#![expect(
    clippy::disallowed_methods,
    reason = "the lock is held only to match or to compile a pattern, which every worker needs"
)]

use crate::digest;
use std::collections::{BTreeMap, VecDeque};
use std::fmt::Write;
use std::sync::{OnceLock, PoisonError, RwLock};

use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use regex::bytes::Captures;
use regex::bytes::{Regex, RegexBuilder};

pub const MASK: &str = "***";
/// Shorter secrets turn up in any text by chance, so they count only as whole words.
const DISTINCTIVE: usize = 4;

/// The least length of a part of a secret that is masked by itself: with a digit, and without.
const PART: usize = 6;

const LONG_PART: usize = 12;

/// A shorter credential could turn up in an answer by chance, and is left as it is there.
const MASKED_IN_RECORDS: usize = 12;

/// Tokens that are renewed through a long run must not pile up.
const MOST_LEARNED: usize = 64;
/// Likewise the values of each renewed secret, besides its first.
const MOST_RENEWED: usize = 16;

/// Every secret of the run.
#[derive(Default)]
pub struct Secrets {
    all: SecretSet,
    /// Those that are masked in records too.
    credentials: SecretSet,
}

#[derive(Default)]
struct SecretSet(RwLock<Known>);

#[derive(Default)]
struct Known {
    configured: Vec<String>,
    learned: VecDeque<String>,
    /// By source, the forms of each value. Kept apart, so that no other secret displaces a current one.
    renewed: BTreeMap<String, VecDeque<Vec<String>>>,
    /// Built on first use, since most runs never need it.
    pattern: OnceLock<Option<Regex>>,
}

impl Secrets {
    pub fn add(&self, secret: &str) {
        self.all.add(secret);
    }

    pub fn add_credential(&self, secret: &str) {
        self.all.add(secret);
        if secret.trim().len() >= MASKED_IN_RECORDS {
            self.credentials.add(secret);
        }
    }

    /// Adds a secret such as `SSWS abc...` or a webhook's URL, of which a server may echo a part.
    pub fn add_with_parts(&self, secret: &str) {
        self.add(secret);
        parts(secret).for_each(|part| self.add(part));
    }

    /// Adds the forms of a secret's new value, each with whether it is a credential.
    pub(super) fn add_renewed(&self, source: &str, forms: &[(String, bool)]) {
        let whole = forms.iter().map(|(form, _)| form.trim());
        self.all
            .add_renewed(source, whole.clone().chain(whole.flat_map(parts)));
        let credentials = forms.iter().filter(|(_, is_credential)| *is_credential);
        let credentials = credentials.map(|(form, _)| form.trim());
        self.credentials.add_renewed(
            source,
            credentials.filter(|form| form.len() >= MASKED_IN_RECORDS),
        );
    }

    /// Adds a credential that came up during the run, such as a token.
    pub fn learn(&self, secret: &str) {
        self.all.learn(secret);
        if secret.len() >= MASKED_IN_RECORDS {
            self.credentials.learn(secret);
        }
    }

    pub fn has_credential(&self, text: &[u8]) -> bool {
        self.credentials
            .with_pattern(|pattern| pattern.is_match(text))
            .unwrap_or(false)
    }

    /// `None` if the text holds no credential. What is in `own` too came with the input, and stays.
    /// JSON stays JSON, even where a credential was a number.
    pub fn mask_credentials(
        &self,
        text: &[u8],
        own: &[u8],
        is_json: impl Fn(&[u8]) -> bool,
    ) -> Option<Vec<u8>> {
        let replaced = |pattern: &Regex, mask: &[u8]| {
            let is_own = |found: &[u8]| memchr::memmem::find(own, found).is_some();
            pattern
                .replace_all(text, |found: &Captures| {
                    if is_own(&found[0]) { &found[0] } else { mask }.to_vec()
                })
                .into_owned()
        };
        self.credentials
            .with_pattern(|pattern| match replaced(pattern, MASK.as_bytes()) {
                masked if masked == text => None,
                masked if is_json(&masked) || !is_json(text) => Some(masked),
                _ => Some(replaced(pattern, b"0")),
            })?
    }

    /// Puts a hash in place of each secret, which [`Self::reveal`] undoes in a run that has it too.
    pub fn conceal(&self, text: &[u8], salt: &[u8]) -> Vec<u8> {
        let hashes = self.hashes(salt);
        hashes.iter().fold(text.to_vec(), |text, (secret, hash)| {
            replace(&text, secret, hash)
        })
    }

    pub fn reveal(&self, text: &[u8], salt: &[u8]) -> Vec<u8> {
        let hashes = self.hashes(salt);
        hashes
            .iter()
            .rev()
            .fold(text.to_vec(), |text, (secret, hash)| {
                replace(&text, hash, secret)
            })
    }

    /// The longest secret first, since it may hold another.
    fn hashes(&self, salt: &[u8]) -> Vec<(String, String)> {
        let known = self.all.0.read().unwrap_or_else(PoisonError::into_inner);
        let hash = |secret: &str| {
            format!(
                "{MASK}{}",
                hex::encode(&digest::short(&digest::of([salt, secret.as_bytes()]))[..8])
            )
        };
        let secrets = known.given().filter(|secret| secret.len() >= DISTINCTIVE);
        let mut hashes = Vec::from_iter(secrets.map(|secret| (secret.clone(), hash(secret))));
        hashes.sort_by_key(|(secret, _)| std::cmp::Reverse(secret.len()));
        hashes
    }

    pub fn found_in(&self, text: &[u8]) -> bool {
        self.all
            .with_pattern(|pattern| {
                pattern
                    .find_iter(text)
                    .any(|found| found.len() >= DISTINCTIVE)
            })
            .unwrap_or(false)
    }

    pub fn scrub(&self, text: impl AsRef<[u8]>) -> String {
        let text = text.as_ref();
        let scrubbed = self
            .all
            .with_pattern(|pattern| pattern.replace_all(text, MASK.as_bytes()));
        String::from_utf8_lossy(scrubbed.as_deref().unwrap_or(text)).into_owned()
    }
}

/// The parts of a secret that a server may echo by themselves.
fn parts(secret: &str) -> impl Iterator<Item = &str> {
    let after_host = secret.split_once("://").map_or(secret, |(_, rest)| {
        rest.trim_start_matches(|next| next != '/')
    });
    let looks_random = |part: &&str| {
        part.len() >= LONG_PART || part.len() >= PART && part.contains(char::is_numeric)
    };
    after_host
        .split([' ', ',', ';', '=', '"', '/', '?', '&', ':'])
        .filter(looks_random)
}

fn replace(text: &[u8], old: &str, new: &str) -> Vec<u8> {
    let (mut out, mut from) = (Vec::with_capacity(text.len()), 0);
    for at in memchr::memmem::find_iter(text, old) {
        out.extend([&text[from..at], new.as_bytes()].concat());
        from = at + old.len();
    }
    out.extend_from_slice(&text[from..]);
    out
}

impl SecretSet {
    fn add(&self, secret: &str) {
        // Servers trim what they echo.
        let secret = secret.trim();
        self.change(secret, |known| known.configured.push(secret.to_owned()));
    }

    fn learn(&self, secret: &str) {
        self.change(secret, |known| {
            if known.learned.len() == MOST_LEARNED {
                known.learned.pop_front();
            }
            known.learned.push_back(secret.to_owned());
        });
    }

    fn add_renewed<'a>(&self, source: &str, forms: impl Iterator<Item = &'a str>) {
        let mut forms = Vec::from_iter(forms.filter(|form| !form.is_empty()).map(str::to_owned));
        forms.sort();
        forms.dedup();
        let mut known = self.0.write().unwrap_or_else(PoisonError::into_inner);
        let values = known.renewed.entry(source.to_owned()).or_default();
        values.truncate(MOST_RENEWED - 1);
        values.push_front(forms);
        known.pattern = OnceLock::new();
    }

    fn change(&self, secret: &str, add: impl FnOnce(&mut Known)) {
        let mut known = self.0.write().unwrap_or_else(PoisonError::into_inner);
        if !secret.is_empty() && !known.all().any(|other| other == secret) {
            add(&mut known);
            known.pattern = OnceLock::new();
        }
    }

    fn with_pattern<T>(&self, work: impl FnOnce(&Regex) -> T) -> Option<T> {
        let known = self.0.read().unwrap_or_else(PoisonError::into_inner);
        known
            .pattern
            .get_or_init(|| known.compile())
            .as_ref()
            .map(work)
    }
}

impl Known {
    /// Those that the user's settings gave, at start or since.
    fn given(&self) -> impl Iterator<Item = &String> {
        self.configured
            .iter()
            .chain(self.renewed.values().flatten().flatten())
    }

    fn all(&self) -> impl Iterator<Item = &String> {
        self.given().chain(&self.learned)
    }

    fn compile(&self) -> Option<Regex> {
        let mut forms: Vec<String> = self.all().flat_map(|secret| base64_forms(secret)).collect();
        forms.extend(self.all().cloned());
        // Many servers read headers as Latin-1.
        let misread = self.all().filter(|secret| !secret.is_ascii());
        forms.extend(misread.map(|secret| secret.bytes().map(char::from).collect::<String>()));
        // Longest first, so that a secret inside another leaves no remainder.
        forms.sort_by_key(|form| std::cmp::Reverse(form.len()));
        let alternatives: Vec<String> = forms.iter().map(|form| any_spelling(form)).collect();
        (!alternatives.is_empty()).then(|| {
            RegexBuilder::new(&alternatives.join("|"))
                .size_limit(usize::MAX)
                .build()
                .expect("the pattern is escaped text, with no size limit")
        })
    }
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
