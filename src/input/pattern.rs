//! `--match`: finds the named groups of a regular expression in a text line.

use std::borrow::Cow;
use std::ops::Range;

use regex::{CaptureLocations, Regex};

/// Each thread has its own matcher, so that matching shares and allocates nothing.
pub struct LineMatcher {
    pattern: Regex,
    /// The index and the name of each named group.
    names: Vec<(usize, String)>,
    found: CaptureLocations,
}

impl LineMatcher {
    pub fn new(pattern: &Regex) -> Self {
        let names = pattern.capture_names().enumerate();
        Self {
            names: names
                .filter_map(|(index, name)| Some((index, name?.to_owned())))
                .collect(),
            found: pattern.capture_locations(),
            pattern: pattern.clone(),
        }
    }

    /// The name of each group that matches, and its range in `line`.
    pub fn groups<'a>(
        &'a mut self,
        line: &[u8],
    ) -> impl Iterator<Item = (&'a str, Range<usize>)> + use<'a> {
        let text = simdutf8::basic::from_utf8(line)
            .map_or_else(|_| with_stand_ins(line).into(), Cow::Borrowed);
        let is_match = self.pattern.captures_read(&mut self.found, &text).is_some();
        // After a line that does not match, `found` may still hold the groups of an earlier line.
        let names = if is_match { &self.names[..] } else { &[] };
        let found = &self.found;
        names
            .iter()
            .filter_map(|(index, name)| found.get(*index).map(|(start, end)| (&**name, start..end)))
    }
}

/// Replaces each byte that is not UTF-8 by one ASCII character, so that `.` and `\S` match there and
/// the ranges of the groups still fit the line.
fn with_stand_ins(line: &[u8]) -> String {
    let mut text = String::with_capacity(line.len());
    for chunk in line.utf8_chunks() {
        text.push_str(chunk.valid());
        text.extend(chunk.invalid().iter().map(|_| '\u{1a}'));
    }
    text
}
