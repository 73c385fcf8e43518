//! Finds where a broken value ends, so that it costs one record and not the rest of the file.
//!
//! Its quotes cannot be trusted. A pretty-printed value ends where the indentation says so; any
//! other also ends where its braces balance.

use super::frame::is_space;

pub struct Recovery {
    /// The indentation of the line on which the value starts.
    indent: usize,
    /// The value's first line is a lone bracket.
    pretty: bool,
    /// Where the next record is known to start, in bytes from where this began.
    next_record: Option<usize>,
    seen: usize,
    open_braces: isize,
    /// The last byte that was not white space.
    previous: u8,
    /// The indentation so far, while nothing else has come on a new line.
    new_line: Option<usize>,
}

impl Recovery {
    pub fn new(
        indent: usize,
        pretty: bool,
        open_braces: usize,
        next_record: Option<usize>,
    ) -> Recovery {
        Recovery {
            indent,
            pretty,
            next_record,
            seen: 0,
            open_braces: open_braces as isize,
            previous: 0,
            new_line: None,
        }
    }

    /// Copies `text` with each line break and its indentation folded into a space.
    /// Says how far it went, and whether the broken value ends there.
    pub fn scan(&mut self, text: &[u8], folded: &mut Vec<u8>) -> (usize, bool) {
        for (at, &byte) in text.iter().enumerate() {
            let outdented = self.new_line.is_some_and(|indent| indent <= self.indent);
            if self.seen > 0 && self.ends_before(byte, outdented) {
                return (at, true);
            }
            self.seen += 1;
            match (byte, &mut self.new_line) {
                (b'\n', _) => self.new_line = Some(0),
                (b'\r', _) => {}
                (_, Some(indent)) if is_space(byte) => *indent += 1,
                _ => {
                    folded.extend(self.new_line.take().map(|_| b' '));
                    folded.push(byte);
                    self.open_braces += isize::from(byte == b'{') - isize::from(byte == b'}');
                    if !is_space(byte) {
                        self.previous = byte;
                    }
                    if outdented && byte == b'}' {
                        return (at + 1, true);
                    }
                }
            }
        }
        (text.len(), false)
    }

    fn ends_before(&self, byte: u8, outdented: bool) -> bool {
        if outdented && matches!(byte, b'{' | b']') {
            return true;
        }
        if self.pretty {
            return false;
        }
        let between_records = match byte {
            b'\n' => true,
            b'{' => matches!(self.previous, b',' | b'}'),
            b']' => self.previous == b'}',
            _ => false,
        };
        (between_records && self.open_braces <= 0) || self.next_record == Some(self.seen)
    }
}
