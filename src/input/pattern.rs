//! `--match`: finds the named groups of a regular expression in a text line.

use std::borrow::Cow;
use std::ops::Range;

use regex::{CaptureLocations, Regex};

/// Each thread has its own, so that matching shares and allocates nothing.
pub struct LineMatcher {
    pattern: Regex,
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

    /// The name and place of each group that matches.
    pub fn groups<'a>(
        &'a mut self,
        line: &[u8],
    ) -> impl Iterator<Item = (&'a str, Range<usize>)> + use<'a> {
        let text = str::from_utf8(line).map_or_else(|_| with_stand_ins(line).into(), Cow::Borrowed);
        let is_match = self.pattern.captures_read(&mut self.found, &text).is_some();
        let (names, found) = (self.names.iter().filter(move |_| is_match), &self.found);
        names
            .filter_map(|(index, name)| found.get(*index).map(|(start, end)| (&**name, start..end)))
    }
}

/// Stray bytes get a stand-in of the same length, so that `.` and `\S` match them.
fn with_stand_ins(line: &[u8]) -> String {
    let mut text = String::with_capacity(line.len());
    for chunk in line.utf8_chunks() {
        text.push_str(chunk.valid());
        text.extend(chunk.invalid().iter().map(|_| '\u{1a}'));
    }
    text
}
