//! `NaN` and `Infinity`, which Python writes although JSON has no such words. The steps see `null` in
//! their place, and the words are put back when the record is written.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ops::Range;

use super::json::{self, Outline, Shape};

const WORDS: [&[u8]; 3] = [b"NaN", b"Infinity", b"-Infinity"];

/// A record with `null` in place of each such word.
pub struct Nulled {
    pub text: Vec<u8>,
    /// The offset in `text` of each such `null`, with the word that stood there.
    words: Vec<(usize, &'static [u8])>,
}

impl Nulled {
    /// `None` unless the record is an object that has such words, and is otherwise valid.
    pub fn of(record: &[u8]) -> Option<Self> {
        let mut rest = Some(record).filter(|record| record.trim_ascii_start().starts_with(b"{"))?;
        let mut text = Vec::new();
        let mut words = Vec::new();
        let mut in_string = false;
        while let Some(&byte) = rest.first() {
            if !in_string && let Some(word) = WORDS.into_iter().find(|word| rest.starts_with(word))
            {
                words.push((text.len(), word));
                text.extend_from_slice(json::NULL);
                rest = &rest[word.len()..];
                continue;
            }
            if byte == b'"' {
                in_string = !in_string;
            }
            let (taken, after) = rest.split_at(if byte == b'\\' { rest.len().min(2) } else { 1 });
            text.extend_from_slice(taken);
            rest = after;
        }
        (!words.is_empty() && json::validate(&text).is_ok()).then_some(Self { text, words })
    }

    /// The edited record, with the words back in each place that is still `null`.
    pub fn restored(&self, edited: &[u8]) -> Vec<u8> {
        let mut found = Vec::new();
        if json::validate(edited).is_ok() {
            self.find(0..self.text.len(), edited, 0, &mut found);
        }
        let mut out = Vec::new();
        let mut from = 0;
        for (at, word) in found {
            out.extend_from_slice(&edited[from..at]);
            out.extend_from_slice(word);
            from = at + json::NULL.len();
        }
        out.extend_from_slice(&edited[from..]);
        out
    }

    /// Compares the value at the range `own` of `self.text` with what the steps have made of it, which is
    /// `edited`, at `offset` in its record. Notes the offset in that record of each `null` that was a
    /// word.
    fn find(
        &self,
        own: Range<usize>,
        edited: &[u8],
        offset: usize,
        found: &mut Vec<(usize, &'static [u8])>,
    ) {
        let first = self.words.partition_point(|(at, _)| *at < own.start);
        let words = &self.words[first..self.words.partition_point(|(at, _)| *at < own.end)];
        let text = &self.text[own.clone()];
        if words.is_empty() || text == edited {
            found.extend(
                words
                    .iter()
                    .map(|(at, word)| (at - own.start + offset, *word)),
            );
            return;
        }
        let before = Outline::of_valid(text);
        let after = Outline::of_valid(edited);
        let origins = match (before.shape, after.shape) {
            (Shape::Array, Shape::Array) => Vec::from_iter((0..after.members.len()).map(Some)),
            (Shape::Object, Shape::Object) => origins(names(text, &before), names(edited, &after)),
            _ => return,
        };
        for (member, earlier) in after.members.iter().zip(origins) {
            if let Some(earlier) = earlier.and_then(|at| before.members.get(at)) {
                let range = own.start + earlier.value().start..own.start + earlier.value().end;
                self.find(
                    range,
                    &edited[member.value()],
                    offset + member.value().start,
                    found,
                );
            }
        }
    }
}

fn names<'a>(text: &'a [u8], outline: &Outline) -> Vec<Cow<'a, [u8]>> {
    let written = outline.members.iter().map(|member| &text[member.name()]);
    written
        .map(|name| json::bytes_of(name).unwrap_or(name.into()))
        .collect()
}

/// For each name in `after`, its index in `before`. Members that share a name are paired from the
/// end, since the last of them is the one that the steps see.
fn origins(before: Vec<Cow<[u8]>>, after: Vec<Cow<[u8]>>) -> Vec<Option<usize>> {
    let mut indexes = HashMap::<&[u8], Vec<usize>>::new();
    for (index, name) in before.iter().enumerate() {
        indexes.entry(name).or_default().push(index);
    }
    let from_end = after.iter().rev();
    let mut origins = Vec::from_iter(from_end.map(|name| indexes.get_mut(&**name)?.pop()));
    origins.reverse();
    origins
}
