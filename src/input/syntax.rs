//! Follows one JSON value's structure across reads, and copies it without its whitespace.
//!
//! Tokens are copied as they are and not checked. The structure is checked, so that a broken value
//! is noticed before it swallows its neighbours, and so that `1 2` never becomes `12`.

use super::frame::is_space;

/// This is far deeper than a record may nest. So the end of a record that is too deep is still found,
/// and the record fails by itself later, where an error here would stop the run.
const MAX_DEPTH: usize = 1 << 20;

pub enum Completeness {
    Complete,
    Unfinished,
    Fault(&'static str),
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Expect {
    #[default]
    Value,
    ValueOrClose,
    Key,
    KeyOrClose,
    Colon,
    CommaOrClose,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Lexeme {
    #[default]
    None,
    String,
    Escape,
    /// A number or a literal.
    Bare,
}

#[derive(Default)]
pub struct Syntax {
    /// The closing bracket of each open container.
    open: Vec<u8>,
    expect: Expect,
    token: Lexeme,
}

impl Syntax {
    /// Scans `text`, which continues the text of the last call, and appends its tokens to `compact`. Returns
    /// how many bytes were scanned: all of them, or those up to the end of the value or up to a fault.
    pub fn scan(&mut self, text: &[u8], compact: &mut Vec<u8>) -> (usize, Completeness) {
        let mut at = 0;
        while let Some(&byte) = text.get(at) {
            match self.token {
                Lexeme::String | Lexeme::Escape if byte == b'\n' => {
                    return (
                        at,
                        Completeness::Fault("a string is not closed on its line"),
                    );
                }
                Lexeme::Escape => self.token = Lexeme::String,
                Lexeme::String if byte == b'\\' => self.token = Lexeme::Escape,
                Lexeme::String if byte == b'"' => self.token = Lexeme::None,
                Lexeme::String => {
                    let rest = &text[at..];
                    let plain = memchr::memchr3(b'"', b'\\', b'\n', rest).unwrap_or(rest.len());
                    compact.extend_from_slice(&rest[..plain]);
                    at += plain;
                    continue;
                }
                Lexeme::Bare if is_bare(byte) => {}
                Lexeme::Bare | Lexeme::None => {
                    self.token = Lexeme::None;
                    if self.is_whole_scalar() && matches!(byte, b'\n' | b',' | b']') {
                        return (at, Completeness::Complete);
                    }
                    if is_space(byte) {
                        at += 1;
                        continue;
                    }
                    if let Err(cause) = self.start_token(byte) {
                        return (at, Completeness::Fault(cause));
                    }
                    if self.open.is_empty() && self.token == Lexeme::None {
                        compact.push(byte);
                        return (at + 1, Completeness::Complete);
                    }
                }
            }
            compact.push(byte);
            at += 1;
        }
        (at, Completeness::Unfinished)
    }

    /// A scalar has no bracket to close it, so it is complete only at a separator.
    fn is_whole_scalar(&self) -> bool {
        self.open.is_empty()
            && self.expect == Expect::CommaOrClose
            && matches!(self.token, Lexeme::None | Lexeme::Bare)
    }

    fn start_token(&mut self, byte: u8) -> Result<(), &'static str> {
        use Expect::*;
        let close = self.open.last().copied();
        self.expect = match (self.expect, byte) {
            (ValueOrClose | KeyOrClose | CommaOrClose, _) if Some(byte) == close => {
                self.open.pop();
                CommaOrClose
            }
            (Value | ValueOrClose, b'{' | b'[') if self.open.len() == MAX_DEPTH => {
                return Err("it nests too deeply");
            }
            (Value | ValueOrClose, b'{') => {
                self.open.push(b'}');
                KeyOrClose
            }
            (Value | ValueOrClose, b'[') => {
                self.open.push(b']');
                ValueOrClose
            }
            (Value | ValueOrClose, b'"') => {
                self.token = Lexeme::String;
                CommaOrClose
            }
            (Value | ValueOrClose, _) if is_bare(byte) => {
                self.token = Lexeme::Bare;
                CommaOrClose
            }
            (Key | KeyOrClose, b'"') => {
                self.token = Lexeme::String;
                Colon
            }
            (Colon, b':') => Value,
            (CommaOrClose, b',') if close == Some(b'}') => Key,
            (CommaOrClose, b',') => Value,
            (Value | ValueOrClose, _) => return Err("a value is missing"),
            (Key | KeyOrClose, _) => return Err("a member's name in double quotes is missing"),
            (Colon, _) => return Err("a `:` is missing after a member's name"),
            (CommaOrClose, _) => {
                return Err(match close {
                    Some(b'}') => "a `,` or `}` is missing",
                    Some(_) => "a `,` or `]` is missing",
                    None => "this text is not a JSON value",
                });
            }
        };
        Ok(())
    }
}

fn is_bare(byte: u8) -> bool {
    !is_space(byte) && !matches!(byte, b'{' | b'}' | b'[' | b']' | b',' | b':' | b'"')
}
