//! Finds the secrets of a run in text that a server sends back.

use std::cmp::Reverse;
use std::io::{self, Read};
use std::ops::Range;
use std::sync::{Arc, Mutex};

use bstr::{ByteSlice, ByteVec};

use super::pattern::{DISTINCTIVE, SecretPattern};
use crate::digest;
use crate::threads::lock;

pub const MASK: &str = "***";

/// The least length at which a part of a secret is masked by itself, if the part holds a digit.
const PART: usize = 6;

/// The least length at which a part of a secret is masked by itself, if the part holds no digit.
const LONG_PART: usize = 12;

/// The least length of a credential that is masked in records. A shorter credential could occur in
/// an answer by chance, and masking it would damage the data. The same holds, in messages too, for
/// a literal that is secret only by its name, such as the `1` of `max-keys=1`.
const MASKED_IN_RECORDS: usize = 8;

/// The most learned secrets that are remembered, so that tokens do not pile up through a long run.
const MOST_LEARNED: usize = 64;
/// The most values that are remembered for each renewed secret, besides its value at start.
const MOST_RENEWED: usize = 16;

const EXCERPT_CHARACTERS: usize = 300;

/// Every secret of the run.
#[derive(Default)]
pub struct Secrets {
    all: SecretSet,
    /// The credentials, which are masked in records as well as in messages.
    credentials: SecretSet,
    /// The real paths of the files that settings and secrets were read from, which no record may upload.
    pub files: std::sync::OnceLock<Vec<std::path::PathBuf>>,
}

/// A list of secrets, with the oldest first. A search works on a clone of the `Arc`, so it holds no
/// lock while it runs.
#[derive(Default)]
struct SecretSet(Mutex<Arc<Vec<Entry>>>);

type Entry = (Origin, Arc<SecretPattern>);

/// Where a secret came from. Each origin has its own limit on the number of secrets, so a new
/// secret displaces only an old secret of the same origin.
#[derive(Clone, PartialEq)]
enum Origin {
    Configured,
    /// A short literal that is secret only by its name. It is masked where it stands in a request,
    /// and is not sent on to another host in a redirect. But it is not searched for in what a
    /// server sends, where it would match by chance.
    ShortLiteral,
    Learned,
    /// A new value of a renewable secret. The field names the secret's source.
    Renewed(String),
}

impl Secrets {
    pub fn add(&self, secret: &str) {
        self.all.add(Origin::Configured, [secret]);
    }

    /// Adds a literal (a value written out in the command) that is secret only because of the name
    /// of its header or parameter.
    pub fn add_literal(&self, literal: &str) {
        if is_masked_in_records(literal) {
            self.add_with_parts(literal);
        } else {
            self.all.add(Origin::ShortLiteral, [literal]);
        }
    }

    /// Adds a URL that is secret as a whole, such as a webhook's. Its random parts are as good as
    /// the URL, so they are masked in records too.
    pub fn add_url(&self, url: &str) {
        self.add_credential(url);
        for part in parts(url) {
            self.add_credential(part);
        }
    }

    pub fn add_credential(&self, secret: &str) {
        self.add_credential_from(Origin::Configured, secret);
    }

    /// Adds a literal whose name says that it is a credential, unless it is so short that masking
    /// it could damage the data.
    pub fn add_literal_credential(&self, literal: &str) {
        if is_masked_in_records(literal) {
            self.add_credential(literal);
        }
    }

    /// Adds a credential that came up during the run, such as a token.
    pub fn learn(&self, secret: &str) {
        self.add_credential_from(Origin::Learned, secret);
    }

    fn add_credential_from(&self, origin: Origin, secret: &str) {
        self.all.add(origin.clone(), [secret]);
        if is_masked_in_records(secret) {
            self.credentials.add(origin, [secret]);
        }
    }

    /// Adds a secret and also its longer parts. A server may echo only a part of a secret such as
    /// `SSWS abc...` or a webhook's URL.
    pub fn add_with_parts(&self, secret: &str) {
        self.add(secret);
        for part in parts(secret) {
            self.add(part);
        }
    }

    /// Adds the texts that are made from a secret's new value. Each comes with a flag that says
    /// whether it is a credential.
    pub(super) fn add_renewed(&self, source: &str, forms: &[(String, bool)]) {
        let origin = Origin::Renewed(source.to_owned());
        let whole = forms.iter().map(|(form, _)| form.trim());
        self.all
            .add(origin.clone(), whole.clone().chain(whole.flat_map(parts)));
        let credentials = forms
            .iter()
            .filter(|(form, is_credential)| *is_credential && is_masked_in_records(form));
        self.credentials
            .add(origin, credentials.map(|(form, _)| form.as_str()));
    }

    pub fn has_any_credential(&self) -> bool {
        !lock(&self.credentials.0).is_empty()
    }

    pub fn has_credential(&self, text: &[u8]) -> bool {
        !self.credentials.find_all(text).is_empty()
    }

    /// Whether a text of any length holds a credential, or one of the `other` secrets.
    pub fn has_credential_in(&self, mut reader: impl Read, other: &[&str]) -> io::Result<bool> {
        /// A secret up to this long is found even where it lies across two blocks.
        const OVERLAP: usize = 16 << 10;
        const BLOCK: u64 = 512 << 10;
        let mut text = Vec::new();
        while reader.by_ref().take(BLOCK).read_to_end(&mut text)? > 0 {
            if self.has_credential(&text) || other.iter().any(|secret| text.contains_str(secret)) {
                return Ok(true);
            }
            text.drain(..text.len().saturating_sub(OVERLAP));
        }
        Ok(false)
    }

    /// Masks the credentials in `text`, or returns `None` if there is nothing to mask. A credential
    /// that also occurs in `own`, the record as it was read, is left alone. If `***` would make
    /// valid JSON invalid, as where a credential is a number, the mask is `0`.
    pub fn mask_credentials(
        &self,
        text: &[u8],
        own: &[u8],
        is_json: impl Fn(&[u8]) -> bool,
    ) -> Option<Vec<u8>> {
        let mut found = self.credentials.find_all(text);
        found.retain(|range| !own.contains_str(&text[range.clone()]));
        if found.is_empty() {
            return None;
        }
        let masked = replace_ranges(text, &found, MASK);
        if is_json(&masked) || !is_json(text) {
            Some(masked)
        } else {
            Some(replace_ranges(text, &found, "0"))
        }
    }

    /// Replaces each secret that [`Self::hashes`] lists by a salted hash, so that the text can be
    /// stored. [`Self::reveal`] puts the secrets back, in any run that has the same secrets.
    pub fn conceal(&self, text: &[u8], salt: &[u8]) -> Vec<u8> {
        let hashes = self.hashes(salt);
        hashes.iter().fold(text.to_vec(), |text, (secret, hash)| {
            text.replace(secret, hash)
        })
    }

    pub fn reveal(&self, text: &[u8], salt: &[u8]) -> Vec<u8> {
        let hashes = self.hashes(salt);
        hashes
            .iter()
            .rev()
            .fold(text.to_vec(), |text, (secret, hash)| {
                text.replace(hash, secret)
            })
    }

    /// Each secret with its hash, except those that were learned during the run, which another run
    /// would not know, and those short enough to match by chance. The longest secret comes first,
    /// since it may contain a shorter one.
    fn hashes(&self, salt: &[u8]) -> Vec<(String, String)> {
        let known = self.all.entries();
        let hash = |secret: &str| {
            format!(
                "{MASK}{}",
                hex::encode(&digest::short(&digest::of([salt, secret.as_bytes()]))[..8])
            )
        };
        let given = known
            .iter()
            .filter(|(origin, _)| *origin != Origin::Learned);
        let secrets = given
            .flat_map(|(_, pattern)| &pattern.secrets)
            .filter(|secret| secret.len() >= DISTINCTIVE);
        let mut hashes = Vec::from_iter(secrets.map(|secret| (secret.clone(), hash(secret))));
        hashes.sort_by_key(|(secret, _)| Reverse(secret.len()));
        hashes
    }

    /// Whether a part of a request holds a secret, which may be a short literal.
    pub fn found_in(&self, text: &[u8]) -> bool {
        has_distinctive(&self.all.find_all(text))
    }

    /// Whether a server's text repeats a secret.
    pub fn is_echoed_in(&self, text: &[u8]) -> bool {
        has_distinctive(&self.find_echoes(text))
    }

    fn find_echoes(&self, text: &[u8]) -> Vec<Range<usize>> {
        self.all
            .find(text, |origin| *origin != Origin::ShortLiteral)
    }

    pub fn scrub(&self, text: impl AsRef<[u8]>) -> String {
        let text = text.as_ref();
        replace_ranges(text, &self.find_echoes(text), MASK).into_string_lossy()
    }

    /// A short, printable piece of a body, for a message. The secrets are masked before the text is
    /// cut, since a secret that was cut in half would no longer be recognised.
    pub fn excerpt(&self, body: &[u8]) -> String {
        let text = self.scrub(body);
        let words =
            text.split(|character: char| character.is_whitespace() || character.is_control());
        let mut characters = words
            .filter(|word| !word.is_empty())
            .flat_map(|word| " ".chars().chain(word.chars()))
            .skip(1);
        let mut excerpt: String = characters.by_ref().take(EXCERPT_CHARACTERS).collect();
        if characters.next().is_some() {
            excerpt.push_str("...");
        }
        excerpt
    }
}

fn has_distinctive(found: &[Range<usize>]) -> bool {
    found.iter().any(|range| range.len() >= DISTINCTIVE)
}

fn is_masked_in_records(credential: &str) -> bool {
    credential.trim().len() >= MASKED_IN_RECORDS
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

/// Replaces each range of `text` by `mask`. The ranges must be in order, and must not overlap.
fn replace_ranges(text: &[u8], ranges: &[Range<usize>], mask: &str) -> Vec<u8> {
    let mut out = Vec::with_capacity(text.len());
    let mut from = 0;
    for range in ranges {
        out.extend_from_slice(&text[from..range.start]);
        out.extend_from_slice(mask.as_bytes());
        from = range.end;
    }
    out.extend_from_slice(&text[from..]);
    out
}

impl SecretSet {
    /// Adds a secret, given as its `forms`. If the secret is already known, it becomes the newest
    /// entry, and keeps its compiled pattern.
    fn add<'a>(&self, origin: Origin, forms: impl IntoIterator<Item = &'a str>) {
        // The forms are trimmed, because a server strips white space from a value before it echoes
        // it.
        let mut forms = Vec::from_iter(forms.into_iter().map(|form| form.trim().to_owned()));
        forms.retain(|form| !form.is_empty());
        forms.sort();
        forms.dedup();
        let most = match origin {
            Origin::Configured | Origin::ShortLiteral => usize::MAX,
            Origin::Learned => MOST_LEARNED,
            Origin::Renewed(_) => MOST_RENEWED,
        };
        let mut shared = lock(&self.0);
        let entries = Arc::make_mut(&mut shared);
        let peers = Vec::from_iter((0..entries.len()).filter(|&at| entries[at].0 == origin));
        if let Some(&known) = peers.iter().find(|&&at| entries[at].1.secrets == forms) {
            entries[known..].rotate_left(1);
            return;
        }
        if peers.len() == most {
            entries.remove(peers[0]);
        }
        entries.push((origin, Arc::new(SecretPattern::new(forms))));
    }

    fn entries(&self) -> Arc<Vec<Entry>> {
        lock(&self.0).clone()
    }

    /// Returns the ranges of all secrets in `text`, in order. Ranges that overlap are merged, so
    /// that masking leaves no piece of either secret.
    fn find_all(&self, text: &[u8]) -> Vec<Range<usize>> {
        self.find(text, |_| true)
    }

    fn find(&self, text: &[u8], is_wanted: impl Fn(&Origin) -> bool) -> Vec<Range<usize>> {
        let mut found = Vec::new();
        for (origin, pattern) in self.entries().iter() {
            if is_wanted(origin) {
                found.extend(pattern.find_all(text));
            }
        }
        found.sort_by_key(|range| range.start);
        found.dedup_by(|next, previous| {
            let overlaps = next.start < previous.end;
            if overlaps {
                previous.end = previous.end.max(next.end);
            }
            overlaps
        });
        found
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_that_overlap_leave_no_remainder() {
        let secrets = Secrets::default();
        secrets.add("first-shared");
        secrets.learn("shared-second");
        secrets.add("irst");
        let text = "a first-shared-second b shared-secondfirst-shared c";
        assert_eq!(secrets.scrub(text), "a *** b ****** c");
    }

    #[test]
    fn a_new_token_displaces_only_the_token_that_was_learned_longest_ago() {
        let secrets = Secrets::default();
        secrets.add("configured");
        for number in 0..=MOST_LEARNED {
            secrets.learn("in-use");
            secrets.learn(&format!("token{number}x"));
        }
        let text = "configured in-use token1x token2x";
        assert_eq!(secrets.scrub(text), "*** *** token1x ***");
    }

    #[test]
    fn a_new_token_leaves_the_other_patterns_compiled() {
        let secrets = Secrets::default();
        secrets.learn("first");
        let before = secrets.all.entries();
        secrets.learn("second");
        secrets.learn("first");
        assert!(Arc::ptr_eq(&before[0].1, &secrets.all.entries()[1].1));
    }
}
