//! Where a row of a table ends.

use memchr::{memchr_iter, memchr2, memchr3};

use super::cell::{Dialect, Quoting};

pub const NOT_CLOSED: &str = "a quote is not closed";
const CLOSED_EARLY: &str = "a quote is not closed at the end of its cell";

/// Finds the end of a row across reads. A CSV crate is not used for this, since after a stray quote
/// it would silently take all the following rows for one cell.
#[derive(Default)]
pub struct RowScan {
    /// How far the scan has come. Once the row has ended, this is the offset of its terminator.
    pub at: usize,
    pub separators: usize,
    /// A quoted cell may hold line breaks. After a fault this is false, so the row ends with its line.
    spans_lines: bool,
    /// The quote that opened the cell which the scan is in.
    open: Option<OpenQuote>,
    /// The row has a quote or an escape, and so may have line breaks.
    pub has_quotes: bool,
    /// A quote stands inside a cell that does not start with one.
    pub has_stray_quote: bool,
    /// A cell's quote was still open at the end of a line. A scan with `spans_lines` might find it
    /// closed on a later line.
    pub was_cut_by_line: bool,
    /// The first thing that is wrong with the row's quotes.
    pub fault: Option<&'static str>,
}

#[derive(Clone, Copy)]
struct OpenQuote {
    at: usize,
    follows_space: bool,
    has_line_break: bool,
}

impl RowScan {
    pub fn spanning_lines() -> Self {
        Self {
            spans_lines: true,
            ..Self::default()
        }
    }

    /// Scans on in `text`, which starts with the row, and says whether the row has ended.
    #[inline]
    pub fn go_on(&mut self, text: &[u8], ended: bool, dialect: Dialect) -> bool {
        let Dialect {
            separator,
            terminator,
            quoting,
        } = dialect;
        let quote = if dialect.has_quotes() {
            b'"'
        } else {
            terminator
        };
        loop {
            let rest = &text[self.at..];
            let found = match quoting {
                Quoting::Backslash => memchr3(quote, terminator, b'\\', rest),
                _ => memchr2(quote, terminator, rest),
            };
            let plain = &rest[..found.unwrap_or(rest.len())];
            if self.open.is_none() {
                self.separators += memchr_iter(separator, plain).count();
            }
            self.at += plain.len();
            match (&text[self.at..], self.open) {
                ([] | [b'\\'], _) if !ended => return false,
                ([b'\\', escaped @ ..], _) => {
                    self.has_quotes = true;
                    self.at += 1 + escaped.len().min(1);
                }
                ([b'"', ..], None) => self.pass_quote(text, dialect),
                (_, None) => return true,
                ([b'"', b'"', ..], Some(_)) => self.at += 2,
                ([b'"', after @ ..], Some(open)) => {
                    let after = &after[dialect.spaces(after)..];
                    let ends_cell = match after {
                        [next, ..] if *next == separator || *next == terminator => true,
                        _ => match after_returns(after) {
                            None if !ended => return false,
                            next => next.is_none_or(|next| next == terminator),
                        },
                    };
                    if ends_cell {
                        self.open = None;
                        self.at += 1;
                    } else {
                        self.give_up_quote(open, CLOSED_EARLY, dialect);
                    }
                }
                ([_, ..], Some(open)) if self.spans_lines && !open.follows_space => {
                    self.open = Some(OpenQuote {
                        has_line_break: true,
                        ..open
                    });
                    self.at += 1;
                }
                (_, Some(open)) => {
                    self.was_cut_by_line |= !open.follows_space;
                    self.give_up_quote(open, NOT_CLOSED, dialect);
                }
            }
        }
    }

    /// Passes a quote that is outside any quoted cell. It opens one if it stands at a cell's start.
    #[inline]
    fn pass_quote(&mut self, text: &[u8], dialect: Dialect) {
        let mut before = &text[..self.at];
        while let [earlier @ .., b' '] = before
            && dialect.allows_spaces()
        {
            before = earlier;
        }
        if starts_cell(before, dialect) {
            self.open = Some(OpenQuote {
                at: self.at,
                follows_space: before.len() < self.at,
                has_line_break: false,
            });
        } else {
            self.has_stray_quote = true;
        }
        self.has_quotes = true;
        self.at += 1;
    }

    /// Leaves a cell whose opening quote has no proper closing one. That quote is text if it follows
    /// a space, or in TSV, which many programs write with no quoting. Elsewhere it is a fault.
    #[cold]
    fn give_up_quote(&mut self, open: OpenQuote, cause: &'static str, dialect: Dialect) {
        self.open = None;
        if !open.has_line_break && (open.follows_space || dialect.separator == b'\t') {
            self.at = open.at + 1;
        } else {
            self.fault.get_or_insert(cause);
            self.spans_lines = false;
        }
    }

    /// Notes that the first `count` bytes of the row will no longer be given to [`Self::go_on`].
    pub fn forget_start(&mut self, count: usize) {
        self.at = self.at.saturating_sub(count);
        if let Some(open) = &mut self.open {
            open.at = open.at.saturating_sub(count);
        }
    }
}

/// Whether a cell starts right after `before`, which is the start of a row.
#[inline]
fn starts_cell(before: &[u8], dialect: Dialect) -> bool {
    let Some((last, earlier)) = before.split_last() else {
        return true;
    };
    let backslashes = || earlier.iter().rev().take_while(|byte| **byte == b'\\');
    *last == dialect.separator
        && (dialect.quoting != Quoting::Backslash || backslashes().count() % 2 == 0)
}

/// The first byte that is no CR.
pub fn after_returns(text: &[u8]) -> Option<u8> {
    text.iter().copied().find(|byte| *byte != b'\r')
}

/// Drops all the CRs at the end of a line. There may be two, as Python's `csv` writes on Windows.
#[inline]
pub fn without_returns(mut line: &[u8]) -> &[u8] {
    while let [rest @ .., b'\r'] = line {
        line = rest;
    }
    line
}

/// Whether no cell has anything but white space in it.
#[inline]
pub fn is_blank(row: &[u8], separators: &[u8]) -> bool {
    let is_filler = |byte: &u8| separators.contains(byte) || b" \t\r\"".contains(byte);
    row.iter().all(is_filler)
        && row
            .split(|byte| separators.contains(byte))
            .all(|cell| matches!(cell.trim_ascii(), b"" | b"\"\""))
}
