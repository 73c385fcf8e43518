//! The start of a table: what stands above its header, its separator, and the names of its columns.

use anyhow::{Result, anyhow, bail, ensure};
use memchr::memchr;

use super::row::{CellReader, Dialect, RowScan, after_returns, is_blank, without_returns};

pub const SEPARATORS: &[u8] = b",;\t|";
/// A header must end within this many bytes, or a quote that is never closed would fill the memory.
const LARGEST: usize = 4 << 20;
/// This much of the rows is kept, to tell the user where the real header is.
const SAMPLE: usize = 16 << 10;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct TableOptions {
    pub is_tsv: bool,
    pub delimiter: Option<u8>,
}

#[derive(Clone, Debug)]
pub struct Header {
    pub file: String,
    /// An output of this table starts with a byte order mark.
    pub has_bom: bool,
    /// The file's text up to the end of the header's last cell.
    pub text: Vec<u8>,
    /// Where in `text` the header's first cell starts. Title lines may stand before it.
    pub start: usize,
    pub line_end: &'static [u8],
    pub dialect: Dialect,
    pub names: Vec<String>,
    /// How many lines the header and the lines above it take.
    pub lines: u64,
    /// How many bytes those lines take, with the last line ending.
    pub length: usize,
    /// The start of the rows.
    pub sample: Vec<u8>,
}

impl Header {
    /// `None` if the text so far has no whole header.
    pub fn parse(
        text: &[u8],
        ended: bool,
        options: TableOptions,
        skip_lines: u64,
    ) -> Result<Option<Self>> {
        let near = &text[..text.len().min(LARGEST)];
        let is_all = text.len() <= LARGEST;
        let header = Self::find(near, ended && is_all, options, skip_lines)?;
        ensure!(
            header.is_some() || is_all,
            "no header ends within the first 4 MiB; is a quote not closed?"
        );
        Ok(header)
    }

    fn find(
        text: &[u8],
        ended: bool,
        options: TableOptions,
        mut skip_lines: u64,
    ) -> Result<Option<Self>> {
        let Some(terminator) = find_terminator(text, ended, options.delimiter) else {
            return Ok(None);
        };
        let mut start = 0;
        let mut declared = None;
        loop {
            let end = memchr(terminator, &text[start..]).map(|at| start + at);
            if end.is_none() && !ended || start == text.len() {
                return Ok(None);
            }
            let line = without_returns(&text[start..end.unwrap_or(text.len())]);
            match declared_separator(line) {
                None if skip_lines == 0 && !is_blank(line, SEPARATORS) => break,
                separator => declared = separator.or(declared),
            }
            start = end.map_or(text.len(), |end| end + 1);
            skip_lines = skip_lines.saturating_sub(1);
        }
        let separator = options.delimiter.or(declared);
        let Some((dialect, end)) =
            find_dialect(&text[start..], ended, separator, terminator, options.is_tsv)?
        else {
            return Ok(None);
        };
        let (written, rest) = text.split_at(start + end);
        let line_end: &[u8] = match terminator {
            b'\r' => b"\r",
            _ if written.ends_with(b"\r") => b"\r\n",
            _ => b"\n",
        };
        let written = without_returns(written);
        ensure!(
            !written.contains(&0),
            "the header has NULs in it; for UTF-16 with no byte order mark, give --encoding utf-16le"
        );
        let names = CellReader::new(dialect)
            .cells(&written[start..])
            .into_iter()
            .map(String::from_utf8);
        let names = names.collect::<Result<_, _>>().map_err(|_| {
            anyhow!("the header is not UTF-8; name the encoding, as in --encoding windows-1252")
        })?;
        let rest = rest.get(1..).unwrap_or_default();
        Ok(Some(Self {
            file: String::new(),
            has_bom: false,
            text: written.to_vec(),
            start,
            line_end,
            dialect,
            names,
            lines: 1 + memchr::memchr_iter(terminator, written).count() as u64,
            length: text.len() - rest.len(),
            sample: rest[..rest.len().min(SAMPLE)].to_vec(),
        }))
    }

    /// The names, for a message.
    pub fn describe(&self) -> String {
        const MOST: usize = 40;
        let mut shown = Vec::new();
        for name in self.names.iter().take(MOST) {
            shown.push(format!("{:?}", &name[..name.floor_char_boundary(100)]));
        }
        if self.names.len() > MOST {
            shown.push("...".into());
        }
        shown.join(", ")
    }

    /// For each column of `first`, the index of the column of that name in this header.
    pub fn order_of(&self, first: &Self) -> Result<Vec<usize>> {
        let by_name = |header: &Self| {
            let mut indexes = Vec::from_iter(0..header.names.len());
            indexes.sort_by_key(|index| &header.names[*index]);
            indexes
        };
        let mut pairs = Vec::from_iter(by_name(first).into_iter().zip(by_name(self)));
        ensure!(
            self.names.len() == first.names.len()
                && pairs
                    .iter()
                    .all(|(theirs, own)| first.names[*theirs] == self.names[*own]),
            "its columns are {}, and those of {} are {}; files that make one table need the same columns",
            self.describe(),
            first.file,
            first.describe()
        );
        pairs.sort();
        Ok(pairs.into_iter().map(|(_, own)| own).collect())
    }
}

/// The byte that ends the first line. A line break inside quotes is passed over, since a cell may
/// break its lines in another way than the file does.
fn find_terminator(text: &[u8], ended: bool, delimiter: Option<u8>) -> Option<u8> {
    let mut in_quotes = false;
    let mut may_open = true;
    for (at, &byte) in text.iter().enumerate() {
        match byte {
            b'"' if may_open => in_quotes = !in_quotes,
            _ if in_quotes => {}
            b'\r' | b'\n' => {
                return match after_returns(&text[at..]) {
                    None if !ended => None,
                    Some(b'\n') => Some(b'\n'),
                    _ => Some(b'\r'),
                };
            }
            _ => may_open = SEPARATORS.contains(&byte) || Some(byte) == delimiter,
        }
    }
    ended.then_some(b'\n')
}

/// The separator that the line names, if it is Excel's `sep=;` or the like.
fn declared_separator(line: &[u8]) -> Option<u8> {
    let ([b'"', line @ .., b'"'] | line) = line.trim_ascii_start();
    let (&separator, word) = line.split_last()?;
    (word.eq_ignore_ascii_case(b"sep=") && is_separator(separator)).then_some(separator)
}

/// Whether a byte can separate cells.
pub fn is_separator(byte: u8) -> bool {
    byte.is_ascii() && !b"\"\r\n".contains(&byte)
}

/// Finds the separator that makes the most cells of the header. Returns its dialect, and the length
/// of the header when it is read in that dialect. `None` if more input is needed to tell.
fn find_dialect(
    text: &[u8],
    ended: bool,
    separator: Option<u8>,
    terminator: u8,
    is_tsv: bool,
) -> Result<Option<(Dialect, usize)>> {
    let mut found = Vec::new();
    let mut fault = "";
    let usual = if is_tsv { b'\t' } else { b',' };
    for &separator in separator.as_ref().map_or(SEPARATORS, std::slice::from_ref) {
        let dialect = Dialect {
            separator,
            terminator,
        };
        let mut scan = RowScan::default();
        match scan.go_on(text, ended, dialect) {
            Ok(true) if is_tsv && separator == usual && scan.separators > 0 => {
                return Ok(Some((dialect, scan.at)));
            }
            Ok(true) => {
                // A separator that leaves a quote inside a cell has likely been counted inside a quoted name.
                let is_clean = scan.separators > 0 && !scan.has_stray_quote;
                found.push(((is_clean, scan.separators), dialect, scan.at));
            }
            Ok(false) => return Ok(None),
            Err(cause) => fault = cause,
        }
    }
    found.sort_by_key(|(rank, dialect, _)| (*rank, dialect.separator == usual));
    match found[..] {
        [] => bail!("in the header, {fault}"),
        [.., (rank @ (_, 1..), one, _), (best, other, _)] if rank == best => bail!(
            "the header could be separated by {:?} or by {:?}; say which with --delimiter",
            char::from(one.separator),
            char::from(other.separator)
        ),
        [.., (_, dialect, end)] => Ok(Some((dialect, end))),
    }
}
