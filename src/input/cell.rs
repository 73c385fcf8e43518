//! The cells of a table: how each dialect reads and writes them.

use std::ops::Range;

use hex::FromHex;
use memchr::{memchr, memchr2};

#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum)]
pub enum Quoting {
    /// A cell may be in quotes, and a quote inside it is doubled
    #[default]
    Double,
    /// A backslash escapes the next character, and \N is null, as in PostgreSQL's and MySQL's dumps
    Backslash,
    /// Quotes and backslashes are text
    None,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Dialect {
    pub separator: u8,
    /// The byte that ends a line. CRs may stand before an LF.
    pub terminator: u8,
    pub quoting: Quoting,
}

const NULL_CELL: &[u8] = b"\\N";

impl Dialect {
    /// Whether a cell may be enclosed in quotes.
    pub fn has_quotes(self) -> bool {
        match self.quoting {
            Quoting::Double => true,
            Quoting::Backslash => self.separator != b'\t',
            Quoting::None => false,
        }
    }

    /// Whether spaces may stand between a separator and a cell's quotes, as people type them.
    pub fn allows_spaces(self) -> bool {
        !matches!(self.separator, b'\t' | b' ')
    }

    /// How many spaces at the start of `text` may be passed over beside a quote.
    #[inline]
    pub fn spaces(self, text: &[u8]) -> usize {
        if text.first() != Some(&b' ') || !self.allows_spaces() {
            return 0;
        }
        text.iter().take_while(|byte| **byte == b' ').count()
    }

    /// The offset of the first `wanted`, or of an earlier backslash that starts an escape.
    #[inline]
    fn find(self, wanted: u8, text: &[u8]) -> Option<usize> {
        match self.quoting {
            Quoting::Backslash => memchr2(wanted, b'\\', text),
            _ => memchr(wanted, text),
        }
    }

    /// Writes a cell so that it is read back as `text`. `None` is a missing value.
    #[inline]
    pub fn write_cell(self, text: Option<&[u8]>, out: &mut Vec<u8>) {
        match text {
            Some(text) if self.quoting == Quoting::Double => self.write_quoted(text, out),
            Some(text) => self.write_escaped(text, out),
            None if self.quoting == Quoting::Backslash => out.extend_from_slice(NULL_CELL),
            None => {}
        }
    }

    /// Writes cells with separators between them.
    pub fn write_cells<'a>(self, cells: impl Iterator<Item = Option<&'a [u8]>>, out: &mut Vec<u8>) {
        for (index, cell) in cells.enumerate() {
            if index > 0 {
                out.push(self.separator);
            }
            self.write_cell(cell, out);
        }
    }

    /// Writes `""` if the row that begins at `start` is empty, since most readers would drop an
    /// empty line.
    pub fn keep_empty_row(self, start: usize, out: &mut Vec<u8>) {
        if out.len() == start && self.quoting == Quoting::Double {
            out.extend_from_slice(b"\"\"");
        }
    }

    fn write_quoted(self, text: &[u8], out: &mut Vec<u8>) {
        let is_special =
            |&byte: &u8| byte == self.separator || matches!(byte, b'"' | b'\r' | b'\n');
        if !text.iter().any(is_special) {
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

    /// Writes a cell with no enclosing quotes, which PostgreSQL would take for text. A table with no
    /// quoting cannot hold a separator or a line break in a cell, so those are spelt out there too.
    fn write_escaped(self, text: &[u8], out: &mut Vec<u8>) {
        let has_escapes = self.quoting == Quoting::Backslash;
        for &byte in text {
            let is_separator = byte == self.separator;
            match byte {
                b'\n' => out.extend_from_slice(b"\\n"),
                b'\r' => out.extend_from_slice(b"\\r"),
                b'\t' if is_separator => out.extend_from_slice(b"\\t"),
                _ if is_separator && !has_escapes => out.extend(format!("\\x{byte:02x}").bytes()),
                b'"' if self.has_quotes() => out.extend_from_slice(b"\\\""),
                _ if is_separator || byte == b'\\' && has_escapes => out.extend([b'\\', byte]),
                _ => out.push(byte),
            }
        }
    }
}

/// Reads the cells of rows whose ends [`super::row::RowScan`] has found.
pub struct CellReader {
    dialect: Dialect,
    /// The text of the last cell that had quotes or escapes.
    text: Vec<u8>,
}

impl CellReader {
    pub fn new(dialect: Dialect) -> Self {
        Self {
            dialect,
            text: Vec::new(),
        }
    }

    /// Calls `visit` for each of the first `count` cells, with its index, its range in `row` and its
    /// text, which is `None` for `\N`. Cells that the row leaves out at its end are not visited.
    #[inline]
    pub fn read(
        &mut self,
        row: &[u8],
        count: usize,
        mut visit: impl FnMut(usize, Range<usize>, Option<&[u8]>),
    ) {
        let dialect = self.dialect;
        let mut start = 0;
        for index in 0..count {
            let rest = &row[start..];
            let mut length = None;
            if matches!(rest, [b'"' | b' ', ..]) && dialect.has_quotes() {
                length = self.read_quoted(rest);
            }
            let (length, text) = match length {
                Some(length) => (length, Some(&self.text[..])),
                None => self.read_bare(rest),
            };
            visit(index, start..start + length, text);
            if length == rest.len() {
                break;
            }
            start += length + 1;
        }
    }

    /// The text of each cell, which is `None` for `\N`.
    pub fn values(&mut self, row: &[u8]) -> Vec<Option<Vec<u8>>> {
        let mut cells = Vec::new();
        self.read(row, usize::MAX, |_, _, text| {
            cells.push(text.map(Vec::from))
        });
        cells
    }

    pub fn cells(&mut self, row: &[u8]) -> Vec<Vec<u8>> {
        let values = self.values(row).into_iter();
        values.map(Option::unwrap_or_default).collect()
    }

    /// Puts the text of the cell at the start of `rest` in `self.text`, and returns the cell's
    /// length. `None` if quotes do not enclose the cell, in which case they are part of its text.
    fn read_quoted(&mut self, rest: &[u8]) -> Option<usize> {
        let dialect = self.dialect;
        let spaces = dialect.spaces(rest);
        let mut inside = rest[spaces..].strip_prefix(b"\"")?;
        self.text.clear();
        loop {
            inside = self.copy_until(b'"', inside).strip_prefix(b"\"")?;
            let Some(after_pair) = inside.strip_prefix(b"\"") else {
                break;
            };
            self.text.push(b'"');
            inside = after_pair;
        }
        let length = rest.len() - inside.len() + dialect.spaces(inside);
        let ends_cell = rest
            .get(length)
            .is_none_or(|next| *next == dialect.separator);
        // A quote that follows a space cannot span lines. `RowScan` has the same rule, and the two
        // must agree.
        let spans_wrongly = spaces > 0 && rest[..length].contains(&dialect.terminator);
        (ends_cell && !spans_wrongly).then_some(length)
    }

    /// The length and the text of the cell at the start of `rest`, which is not in quotes.
    #[inline]
    fn read_bare<'a>(&'a mut self, rest: &'a [u8]) -> (usize, Option<&'a [u8]>) {
        let separator = self.dialect.separator;
        let end = self.dialect.find(separator, rest).unwrap_or(rest.len());
        // With no escapes to undo, the cell need not be copied.
        if rest.get(end).is_none_or(|byte| *byte == separator) {
            return (end, Some(&rest[..end]));
        }
        self.text.clear();
        let length = rest.len() - self.copy_until(separator, rest).len();
        if rest[..length] == *NULL_CELL {
            return (length, None);
        }
        (length, Some(&self.text))
    }

    /// Appends `text` to `self.text` with its escapes undone, up to the first `end` that is not
    /// escaped. Returns the rest, from that byte on.
    fn copy_until<'a>(&mut self, end: u8, mut text: &'a [u8]) -> &'a [u8] {
        loop {
            let (plain, rest) = text.split_at(self.dialect.find(end, text).unwrap_or(text.len()));
            self.text.extend_from_slice(plain);
            if rest.first().is_none_or(|byte| *byte == end) {
                return rest;
            }
            let (byte, length) = unescape(&rest[1..]);
            self.text.push(byte);
            text = &rest[1 + length..];
        }
    }
}

/// The byte that the text after a backslash stands for, and how much of that text the escape takes.
/// These are the escapes that PostgreSQL and MySQL write, and the `\xHH` that Zeek writes.
pub fn unescape(after: &[u8]) -> (u8, usize) {
    if let [b'x', high, low, ..] = *after
        && let Ok([byte]) = <[u8; 1]>::from_hex([high, low])
    {
        return (byte, 3);
    }
    let byte = match after.first() {
        None => return (b'\\', 0),
        Some(b'0') => 0,
        Some(b'b') => 0x08,
        Some(b't') => b'\t',
        Some(b'n') => b'\n',
        Some(b'v') => 0x0B,
        Some(b'f') => 0x0C,
        Some(b'r') => b'\r',
        Some(b'Z') => 0x1A,
        Some(other) => *other,
    };
    (byte, 1)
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
        let dialect = Dialect {
            separator: b',',
            terminator: b'\n',
            quoting: Quoting::Double,
        };
        dialect.write_cell(Some(text.as_bytes()), &mut out);
        let expected = format!("before,\"{}\"", text.replace('"', "\"\""));
        assert_eq!(out, expected.as_bytes());
    }
}
