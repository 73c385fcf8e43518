//! The start of a table: what stands above its header, its separator, and the names of its columns.

use anyhow::{Result, anyhow, bail, ensure};
use memchr::{memchr, memchr2};

use super::row::{CellReader, Dialect, RowScan};

pub const SEPARATORS: &[u8] = b",;\t|";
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
    pub has_mark: bool,
    /// The file's text up to the end of the header's last cell.
    pub text: Vec<u8>,
    pub line_end: &'static [u8],
    pub dialect: Dialect,
    pub names: Vec<String>,
    /// The lines that it takes, with those above it.
    pub lines: u64,
    /// The same in bytes.
    pub length: usize,
    pub sample: Vec<u8>,
}

impl Header {
    /// `None` if the text so far has no whole header.
    pub fn parse(
        text: &[u8],
        ended: bool,
        options: TableOptions,
        mut skip_lines: u64,
    ) -> Result<Option<Self>> {
        ensure!(
            text.len() <= LARGEST,
            "no header ends within the first 4 MiB; is a quote not closed?"
        );
        let terminator = match memchr2(b'\r', b'\n', text).map(|at| &text[at..]) {
            Some([b'\r']) if !ended => return Ok(None),
            Some([b'\r', next, ..]) if !b"\r\n".contains(next) || !text.contains(&b'\n') => b'\r',
            _ => b'\n',
        };
        let (mut start, mut declared) = (0, None);
        loop {
            let end = memchr(terminator, &text[start..]).map(|at| start + at);
            if end.is_none() && !ended || start == text.len() {
                return Ok(None);
            }
            let line = text[start..end.unwrap_or(text.len())].trim_ascii_start();
            match line.strip_suffix(b"\r").unwrap_or(line) {
                [b's', b'e', b'p', b'=', separator]
                | [b'"', b's', b'e', b'p', b'=', separator, b'"'] => declared = Some(*separator),
                line if skip_lines == 0 && !is_blank(line, SEPARATORS) => break,
                _ => {}
            }
            (start, skip_lines) = (
                end.map_or(text.len(), |end| end + 1),
                skip_lines.saturating_sub(1),
            );
        }
        let separator = options.delimiter.or(declared);
        let Some((dialect, end)) =
            find_dialect(&text[start..], ended, separator, terminator, options.is_tsv)?
        else {
            return Ok(None);
        };
        let (written, rest) = text.split_at(start + end);
        let (written, line_end): (_, &[u8]) = match written.strip_suffix(b"\r") {
            Some(written) => (written, b"\r\n"),
            None => (written, if terminator == b'\r' { b"\r" } else { b"\n" }),
        };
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
            has_mark: false,
            text: written.to_vec(),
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
        let shown = self
            .names
            .iter()
            .take(MOST)
            .map(|name| format!("{:?}", &name[..name.floor_char_boundary(100)]));
        Vec::from_iter(shown.chain((self.names.len() > MOST).then(|| "...".into()))).join(", ")
    }

    /// For each of the columns of `first`, its index here.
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

pub fn is_blank(row: &[u8], separators: &[u8]) -> bool {
    row.iter()
        .all(|byte| separators.contains(byte) || b" \t\r".contains(byte))
}

/// The separator that makes the most cells of the header, and where the header ends with it.
fn find_dialect(
    text: &[u8],
    ended: bool,
    separator: Option<u8>,
    terminator: u8,
    is_tsv: bool,
) -> Result<Option<(Dialect, usize)>> {
    let (mut found, mut fault) = (Vec::new(), "");
    let usual = if is_tsv { b'\t' } else { b',' };
    for &separator in separator.as_ref().map_or(SEPARATORS, std::slice::from_ref) {
        let (dialect, mut scan) = (
            Dialect {
                separator,
                terminator,
            },
            RowScan::default(),
        );
        match scan.go_on(text, ended, dialect) {
            Ok(true) if is_tsv && separator == usual && scan.separators > 0 => {
                return Ok(Some((dialect, scan.at)));
            }
            Ok(true) => found.push((scan.separators, dialect, scan.at)),
            Ok(false) => return Ok(None),
            Err(cause) => fault = cause,
        }
    }
    found.sort_by_key(|(count, dialect, _)| (*count, dialect.separator == usual));
    match found[..] {
        [] => bail!("in the header, {fault}"),
        [.., (count @ 1.., one, _), (most, other, _)] if count == most => bail!(
            "the header could be separated by {:?} or by {:?}; say which with --delimiter",
            char::from(one.separator),
            char::from(other.separator)
        ),
        [.., (_, dialect, end)] => Ok(Some((dialect, end))),
    }
}
