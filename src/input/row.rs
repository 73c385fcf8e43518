//! One row of a table: where it ends, what its cells hold, and how a cell is written.

use std::ops::Range;

use csv_core::{ReadFieldResult, Reader, ReaderBuilder, Terminator};
use memchr::{memchr, memchr_iter, memchr2};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Dialect {
    pub separator: u8,
    /// The byte that ends a line. CRs may stand before an LF.
    pub terminator: u8,
}

/// Finds the end of a row across reads. csv-core is not used for this, since after a stray quote it
/// would silently take all the following rows for one cell.
#[derive(Default)]
pub struct RowScan {
    /// How far the scan has come. Once the row has ended, this is the offset of its terminator.
    pub at: usize,
    pub separators: usize,
    in_quotes: bool,
    pub has_quotes: bool,
    /// A quote stands inside a cell that does not start with one.
    pub has_stray_quote: bool,
}

impl RowScan {
    /// Says whether the row has ended, or what is wrong with its quotes.
    #[inline]
    pub fn go_on(
        &mut self,
        text: &[u8],
        ended: bool,
        dialect: Dialect,
    ) -> Result<bool, &'static str> {
        let Dialect {
            separator,
            terminator,
        } = dialect;
        loop {
            let rest = &text[self.at..];
            if !self.in_quotes {
                let found = memchr2(b'"', terminator, rest);
                let plain = &rest[..found.unwrap_or(rest.len())];
                self.separators += memchr_iter(separator, plain).count();
                self.at += plain.len();
                if text.get(self.at) != Some(&b'"') {
                    return Ok(found.is_some() || ended);
                }
                self.in_quotes = self.at == 0 || text[self.at - 1] == separator;
                self.has_stray_quote |= !self.in_quotes;
                self.has_quotes = true;
                self.at += 1;
                continue;
            }
            self.at += memchr(b'"', rest).unwrap_or(rest.len());
            match text[self.at..] {
                [] if ended => return Err("a quote is not closed"),
                [] => return Ok(false),
                [_, b'"', ..] => self.at += 2,
                [_, next, b'"', ..] if next == separator => {
                    self.at += 3;
                    self.separators += 1;
                }
                [_, next, ..] if next == separator || next == terminator => {
                    self.at += 1;
                    self.in_quotes = false;
                }
                [_, ref rest @ ..] => match after_returns(rest) {
                    None if !ended => return Ok(false),
                    Some(next) if next != terminator => {
                        return Err("a quote is not closed at the end of its cell");
                    }
                    _ => {
                        self.at += 1;
                        self.in_quotes = false;
                    }
                },
            }
        }
    }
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

/// Reads the cells of rows that [`RowScan`] has passed.
pub struct CellReader {
    reader: Box<Reader>,
    separator: u8,
    text: Vec<u8>,
}

impl CellReader {
    pub fn new(dialect: Dialect) -> Self {
        let mut builder = ReaderBuilder::new();
        let reader = builder
            .delimiter(dialect.separator)
            .terminator(Terminator::Any(dialect.terminator))
            .build();
        Self {
            reader: reader.into(),
            separator: dialect.separator,
            text: Vec::new(),
        }
    }

    /// Calls `visit` for each of the first `count` cells, with its index, its range in `row` and its text.
    #[inline]
    pub fn read(
        &mut self,
        row: &[u8],
        count: usize,
        mut visit: impl FnMut(usize, Range<usize>, &[u8]),
    ) {
        let mut start = 0;
        for index in 0..count {
            let rest = &row[start..];
            let (length, text) = if rest.starts_with(b"\"") {
                self.reader.reset();
                self.text.resize(self.text.len().max(rest.len()), 0);
                let (result, read, written) = self.reader.read_field(rest, &mut self.text);
                let took_separator = result == ReadFieldResult::Field { record_end: false };
                let length = if took_separator { read - 1 } else { read };
                (length, &self.text[..written])
            } else {
                // With no quotes to take off, the cell need not be copied.
                let length = memchr(self.separator, rest).unwrap_or(rest.len());
                (length, &rest[..length])
            };
            visit(index, start..start + length, text);
            if length == rest.len() {
                break;
            }
            start += length + 1;
        }
    }

    pub fn cells(&mut self, row: &[u8]) -> Vec<Vec<u8>> {
        let mut cells = Vec::new();
        self.read(row, usize::MAX, |_, _, text| cells.push(text.to_vec()));
        cells
    }
}

/// Writes a cell, in quotes if it needs them.
pub fn write_cell(text: &[u8], separator: u8, out: &mut Vec<u8>) {
    if !text
        .iter()
        .any(|&byte| byte == separator || matches!(byte, b'"' | b'\r' | b'\n'))
    {
        return out.extend_from_slice(text);
    }
    let start = out.len() + 1;
    out.resize(start + 2 * text.len() + 1, b'"');
    let room = &mut out[start..];
    // The text goes in blocks, for which the compiler unrolls the loop and checks the bounds once.
    let (blocks, rest) = text.as_chunks::<16>();
    let mut at = 0;
    for block in blocks {
        at += double_quotes(block, &mut room[at..][..2 * block.len()]);
    }
    at += double_quotes(rest, &mut room[at..]);
    out.truncate(start + at + 1);
}

/// Copies `text` into `room`, and returns its new length. `room` is full of quotes, so a quote in the
/// text is doubled by stepping over one of them.
#[inline(always)]
fn double_quotes(text: &[u8], room: &mut [u8]) -> usize {
    let mut quotes = 0;
    for (index, &byte) in text.iter().enumerate() {
        room[index + quotes] = byte;
        if byte == b'"' {
            quotes += 1;
        }
    }
    text.len() + quotes
}

#[test]
fn a_cell_of_any_length_has_its_quotes_doubled() {
    let mut rng = fastrand::Rng::with_seed(1);
    for length in 0..200 {
        let rest = String::from_iter((0..length).map(|_| if rng.bool() { '"' } else { 'a' }));
        let text = format!(",{rest}");
        let mut out = b"before,".to_vec();
        write_cell(text.as_bytes(), b',', &mut out);
        let expected = format!("before,\"{}\"", text.replace('"', "\"\""));
        assert_eq!(out, expected.as_bytes());
    }
}
