//! Tells from a file's first bytes how its records are laid out.

use super::syntax::{Completeness, Syntax};

#[derive(Clone, Copy, PartialEq)]
pub enum Layout {
    Lines,
    /// Pretty-printed values, one after another.
    Stream,
    /// The elements of an array.
    Array,
    /// A pretty-printed array of something other than objects. Its lines are not records either.
    OtherArray,
}

pub enum Guess {
    Sure(Layout),
    /// Right unless more input says otherwise.
    Likely(Layout),
    TooEarly,
}

pub fn guess(text: &[u8]) -> Guess {
    let text = text.trim_ascii_start();
    match text {
        [] => Guess::TooEarly,
        [b'{', rest @ ..] => match opens_block(rest) {
            Some(true) => Guess::Sure(Layout::Stream),
            Some(false) => Guess::Sure(Layout::Lines),
            None => Guess::TooEarly,
        },
        [b'[', rest @ ..] => match rest.trim_ascii_start() {
            [] => Guess::TooEarly,
            [b']', ..] => array_or_lines(text),
            [b'{', members @ ..] => match members.trim_ascii_start() {
                [] => Guess::TooEarly,
                [b'"' | b'}', ..] => array_or_lines(text),
                _ if opens_block(rest) == Some(true) => Guess::Sure(Layout::Array),
                _ => Guess::Sure(Layout::Lines),
            },
            _ if opens_block(rest) == Some(true) => Guess::Sure(Layout::OtherArray),
            _ => Guess::Sure(Layout::Lines),
        },
        _ => Guess::Sure(Layout::Lines),
    }
}

/// Whether the line ends right after a bracket, given the text that follows the bracket.
pub fn opens_block(rest: &[u8]) -> Option<bool> {
    let next = rest.iter().find(|byte| !b" \t\r".contains(byte))?;
    Some(*next == b'\n')
}

/// An array that closes on its first line is the whole input only if nothing follows it.
fn array_or_lines(text: &[u8]) -> Guess {
    let Some(newline) = memchr::memchr(b'\n', text) else {
        return Guess::Likely(Layout::Array);
    };
    let (line, rest) = text.split_at(newline);
    match Syntax::default().scan(line, &mut Vec::new()) {
        (end, Completeness::Complete) if !text[end..].trim_ascii().is_empty() => {
            Guess::Sure(Layout::Lines)
        }
        (_, Completeness::Unfinished) => Guess::Sure(Layout::Array),
        (_, Completeness::Fault(_)) if rest.trim_ascii_start().starts_with(b"[") => {
            Guess::Sure(Layout::Lines)
        }
        _ => Guess::Likely(Layout::Array),
    }
}
