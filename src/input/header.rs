//! The start of a table: what stands above its header, its separator, and the names of its columns.

use std::collections::{HashMap, HashSet};

use anyhow::{Result, anyhow, bail, ensure};
use memchr::memchr;

use super::cell::{CellReader, Dialect, Quoting};
use super::row::{RowScan, after_returns, is_blank, without_returns};

pub const SEPARATORS: &[u8] = b",;\t|";
/// A header must end within this many bytes, or a quote that is never closed would fill the memory.
const LARGEST: usize = 4 << 20;
/// This much of the rows is kept, to tell the user where the real header is.
const SAMPLE: usize = 16 << 10;
/// If the first line lacks a column that is needed, the header is looked for among this many lines.
const LINES_TO_TRY: u64 = 20;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct TableOptions {
    pub is_tsv: bool,
    pub delimiter: Option<u8>,
    pub quoting: Quoting,
    /// The names of the columns, if the table has no header.
    pub names: &'static [String],
    /// For each value that the steps need, the names of the columns that could hold it.
    pub needed: &'static [Vec<String>],
    /// A row may leave out its last cells.
    pub pads_rows: bool,
}

impl TableOptions {
    fn dialect(self, separator: u8, terminator: u8) -> Dialect {
        Dialect {
            separator,
            terminator,
            quoting: self.quoting,
        }
    }

    fn usual_separator(self) -> u8 {
        if self.is_tsv { b'\t' } else { b',' }
    }
}

#[derive(Clone, Debug)]
pub struct Header {
    pub file: String,
    /// An output of this table starts with a byte order mark.
    pub has_bom: bool,
    /// The file's text up to the end of the header's last cell. It is empty if only `--names` gives the header.
    pub text: Vec<u8>,
    /// Where in `text` the header's first cell starts. Title lines may stand before it.
    pub start: usize,
    pub line_end: &'static [u8],
    pub dialect: Dialect,
    /// The names of the columns. One that differs only in case or spaces from a name that the steps
    /// need is spelt as the steps spell it.
    pub names: Vec<String>,
    /// The indexes of the needed columns that have spaces around their names, and so around their cells.
    pub padded: Vec<usize>,
    /// How many lines the header and the lines above it take.
    pub lines: u64,
    /// How many bytes those lines take, with the last line ending.
    pub length: usize,
    /// The first bytes of the rows, from which an error can tell the user where the real header is.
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
        let header = if options.names.is_empty() {
            Self::find_fitting(near, ended && is_all, options, skip_lines)?
        } else {
            Self::of_names(near, ended && is_all, options, skip_lines)
        };
        ensure!(
            header.is_some() || is_all,
            "no header ends within the first 4 MiB; is a quote not closed?"
        );
        Ok(header)
    }

    /// Takes the first line after `skip_lines` as the header. If that line lacks a needed column
    /// and no lines are skipped, takes the only later line that has them all, since titles often
    /// stand above a header.
    fn find_fitting(
        text: &[u8],
        ended: bool,
        options: TableOptions,
        skip_lines: u64,
    ) -> Result<Option<Self>> {
        let first = Self::find(text, ended, options, skip_lines);
        let is_settled = match &first {
            Ok(Some(header)) => header.has_all(options.needed),
            Ok(None) => true,
            Err(_) => options.needed.is_empty(),
        };
        if is_settled || skip_lines > 0 {
            return first;
        }
        let mut fitting = Vec::new();
        for skipped in 1..LINES_TO_TRY {
            match Self::find(text, ended, options, skipped) {
                Ok(None) if !ended && text.len() < LARGEST => return Ok(None),
                Ok(Some(header)) if header.has_all(options.needed) => fitting.push(header),
                _ => {}
            }
        }
        // Blank lines are passed over, so several tries may have found the same line.
        fitting.dedup_by_key(|header| header.start);
        if fitting.len() == 1 {
            Ok(fitting.pop())
        } else {
            first
        }
    }

    /// The header that `--names` stands for. Its separator is the one that gives the first row a cell
    /// for each name. A file of failed rows that has gained columns names those in a header of its own.
    fn of_names(text: &[u8], ended: bool, options: TableOptions, skip_lines: u64) -> Option<Self> {
        let terminator = find_terminator(text, ended, options)?;
        let mut lines = text.split_inclusive(|byte| *byte == terminator);
        let length = lines
            .by_ref()
            .take(skip_lines as usize)
            .map(<[u8]>::len)
            .sum();
        let line = lines.next().unwrap_or_default();
        if !ended && !line.ends_with(&[terminator]) {
            return None;
        }
        let row = without_returns(line.strip_suffix(b"\n").unwrap_or(line));
        let cells = |separator| CellReader::new(options.dialect(separator, terminator)).cells(row);
        let given = Vec::from_iter(options.names.iter().map(|name| name.clone().into_bytes()));
        let is_header = |cells: &[Vec<u8>]| cells.len() > given.len() && cells.starts_with(&given);
        let usual = options.usual_separator();
        // The first row may be short or broken, as is common in a file of failed rows. A separator
        // that it has is then a better guess than one that it lacks.
        let rank = |separator: &u8| {
            let cells = cells(*separator);
            let is_there = cells.len() > 1 && !options.is_tsv;
            (
                is_header(&cells),
                cells.len() == given.len(),
                is_there,
                *separator == usual,
            )
        };
        let found = SEPARATORS.iter().copied().rev().max_by_key(rank);
        let separator = options.delimiter.or(found).unwrap_or(usual);
        let mut header = Self {
            file: String::new(),
            has_bom: false,
            text: Vec::new(),
            start: 0,
            line_end: line_end(line.strip_suffix(b"\n").unwrap_or(line), terminator),
            dialect: options.dialect(separator, terminator),
            names: options.names.to_vec(),
            padded: Vec::new(),
            lines: skip_lines,
            length,
            sample: Vec::new(),
        };
        let first = cells(separator);
        if is_header(&first) {
            let names = first
                .iter()
                .map(|name| String::from_utf8_lossy(name).into());
            header.names = names.collect();
            header.text = row.to_vec();
            header.lines += 1;
            header.length += line.len();
        }
        Some(header)
    }

    fn find(
        text: &[u8],
        ended: bool,
        options: TableOptions,
        mut skip_lines: u64,
    ) -> Result<Option<Self>> {
        let Some(terminator) = find_terminator(text, ended, options) else {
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
            find_dialect(&text[start..], ended, separator, terminator, options)?
        else {
            return Ok(None);
        };
        let (written, rest) = text.split_at(start + end);
        let line_end = line_end(written, terminator);
        let written = without_returns(written);
        ensure!(
            !written.contains(&0),
            "the header has NULs in it; for UTF-16 with no byte order mark, give --encoding utf-16le"
        );
        let names = CellReader::new(dialect)
            .cells(&written[start..])
            .into_iter()
            .map(String::from_utf8);
        let mut names = names.collect::<Result<Vec<_>, _>>().map_err(|_| {
            anyhow!("the header is not UTF-8; name the encoding, as in --encoding windows-1252")
        })?;
        let padded = respell(&mut names, options.needed);
        let rest = rest.get(1..).unwrap_or_default();
        Ok(Some(Self {
            file: String::new(),
            has_bom: false,
            text: written.to_vec(),
            start,
            line_end,
            dialect,
            names,
            padded,
            lines: 1 + memchr::memchr_iter(terminator, written).count() as u64,
            length: text.len() - rest.len(),
            sample: rest[..rest.len().min(SAMPLE)].to_vec(),
        }))
    }

    fn has_all(&self, needed: &[Vec<String>]) -> bool {
        let names = HashSet::<_>::from_iter(self.member_names());
        let is_there = |choices: &Vec<String>| choices.iter().any(|name| names.contains(name));
        needed.iter().all(is_there)
    }

    /// The name of each column's member in a record. A second `year` becomes `year_2`, since an object
    /// with two members of one name would lose the first.
    pub fn member_names(&self) -> Vec<String> {
        let written = HashSet::<_>::from_iter(&self.names);
        let mut last_numbers = HashMap::new();
        let mut members = Vec::new();
        for name in &self.names {
            let number = last_numbers.entry(name).or_insert(0);
            *number += 1;
            if *number == 1 {
                members.push(name.clone());
                continue;
            }
            while written.contains(&format!("{name}_{number}")) {
                *number += 1;
            }
            members.push(format!("{name}_{number}"));
        }
        members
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

/// Gives a column the name that is needed, if it is the only one whose name differs from that just in
/// case or spaces. Returns the indexes of those that had spaces.
fn respell(names: &mut [String], needed: &[Vec<String>]) -> Vec<usize> {
    let mut padded = Vec::new();
    for choices in needed {
        if choices.iter().any(|choice| names.contains(choice)) {
            continue;
        }
        let mut alike = Vec::new();
        for (index, name) in names.iter().enumerate() {
            let is_like = |choice: &&String| choice.to_lowercase() == name.trim().to_lowercase();
            if let Some(choice) = choices.iter().find(is_like) {
                alike.push((index, choice));
            }
        }
        if let [(index, choice)] = alike[..]
            && !needed.iter().any(|other| other.contains(&names[index]))
        {
            if names[index].trim() != names[index] {
                padded.push(index);
            }
            names[index] = choice.clone();
        }
    }
    padded
}

/// The line ending of a file, given one of its lines without its terminator.
fn line_end(line: &[u8], terminator: u8) -> &'static [u8] {
    match terminator {
        b'\r' => b"\r",
        _ if line.ends_with(b"\r") => b"\r\n",
        _ => b"\n",
    }
}

/// The byte that ends the first line. A line break inside quotes is passed over, since a cell may
/// break its lines in another way than the file does.
fn find_terminator(text: &[u8], ended: bool, options: TableOptions) -> Option<u8> {
    let has_quotes = options.quoting == Quoting::Double;
    let mut in_quotes = false;
    let mut may_open = true;
    for (at, &byte) in text.iter().enumerate() {
        match byte {
            b'"' if may_open && has_quotes => in_quotes = !in_quotes,
            _ if in_quotes => {}
            b'\r' | b'\n' => {
                return match after_returns(&text[at..]) {
                    None if !ended => None,
                    Some(b'\n') => Some(b'\n'),
                    _ => Some(b'\r'),
                };
            }
            _ => may_open = SEPARATORS.contains(&byte) || Some(byte) == options.delimiter,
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
    options: TableOptions,
) -> Result<Option<(Dialect, usize)>> {
    let mut found = Vec::new();
    let mut fault = "";
    let usual = options.usual_separator();
    for &separator in separator.as_ref().map_or(SEPARATORS, std::slice::from_ref) {
        let dialect = options.dialect(separator, terminator);
        let mut scan = RowScan::spanning_lines();
        if !scan.go_on(text, ended, dialect) {
            return Ok(None);
        }
        if let Some(cause) = scan.fault {
            fault = cause;
        } else if options.is_tsv && separator == usual && scan.separators > 0 {
            return Ok(Some((dialect, scan.at)));
        } else if scan.separators > 0 || fault.is_empty() {
            // A separator that leaves a quote inside a cell has likely been counted inside a quoted name.
            let is_clean = scan.separators > 0 && !scan.has_stray_quote;
            found.push(((is_clean, scan.separators), dialect, scan.at));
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
