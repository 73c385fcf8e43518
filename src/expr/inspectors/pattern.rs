//! The `regexp` inspector's expression, read as Go reads it, since the inspector comes from
//! Substation, a tool written in Go.

use regex::bytes::Regex;
use serde::Deserialize;

#[derive(Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Pattern(Regex);

impl Pattern {
    pub fn is_match(&self, text: &[u8]) -> bool {
        self.0.is_match(text)
    }
}

impl TryFrom<String> for Pattern {
    type Error = regex::Error;

    fn try_from(expression: String) -> Result<Self, regex::Error> {
        let mut translated = String::new();
        let mut characters = expression.chars();
        while let Some(character) = characters.next() {
            let escaped = if character == '\\' {
                characters.next()
            } else {
                None
            };
            match escaped.and_then(ascii_meaning) {
                Some(meaning) => translated.push_str(meaning),
                None => translated.extend(std::iter::once(character).chain(escaped)),
            }
        }
        Regex::new(&translated).map(Pattern)
    }
}

/// What a backslash and this character mean in Go, where that differs from the regex crate. Go's
/// classes and word boundaries are ASCII, and the crate's are Unicode.
fn ascii_meaning(escaped: char) -> Option<&'static str> {
    Some(match escaped {
        'd' => "[0-9]",
        'D' => "[^0-9]",
        'w' => "[0-9A-Za-z_]",
        'W' => "[^0-9A-Za-z_]",
        's' => r"[\t\n\f\r\x20]",
        'S' => r"[^\t\n\f\r\x20]",
        'b' => r"(?-u:\b)",
        'B' => r"(?-u:\B)",
        '<' => "<",
        '>' => ">",
        _ => return None,
    })
}
