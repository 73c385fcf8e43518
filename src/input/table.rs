//! CSV and TSV: frames the rows, and makes each an object whose members are its cells.

use anyhow::Result;

use super::frame::{FrameKind, Framer, Frames, padding};
use super::header::Header;
use super::lines::LineFramer;
use super::row::{CellReader, Dialect, RowScan, is_blank, without_returns, write_cell};
use crate::capsule::{Capsule, json};
use crate::failure::{Failure, Kind};

pub struct TableFramer {
    max_record: usize,
    dialect: Dialect,
    width: usize,
    /// The header's text, which `cat a.csv b.csv` repeats among the rows. It is `None` for a table of one
    /// column, where a row with that text could be a real value.
    header: Option<Vec<u8>>,
    scan: RowScan,
    /// Frames a line that cannot be read as a row.
    lines: LineFramer,
    conversion: Option<Conversion>,
}

/// Rewrites the rows of a later file in the separator and order of the first.
struct Conversion {
    reader: CellReader,
    order: Vec<usize>,
    separator: u8,
}

impl TableFramer {
    pub fn new(header: &Header, first: &Header, max_record: usize) -> Result<Self> {
        let order = header.order_of(first)?;
        let dialect = header.dialect;
        let differs = !order.is_sorted() || dialect != first.dialect;
        Ok(Self {
            max_record,
            dialect,
            width: order.len(),
            header: (order.len() > 1).then(|| header.text[header.start..].to_vec()),
            scan: RowScan::default(),
            lines: LineFramer::new(max_record, dialect.terminator),
            conversion: differs.then(|| Conversion {
                reader: CellReader::new(dialect),
                order,
                separator: first.dialect.separator,
            }),
        })
    }

    fn push(&mut self, row: &[u8], cells: usize, frames: &mut Frames) {
        let kind = match cells.cmp(&self.width) {
            _ if is_blank(row, &[self.dialect.separator]) => FrameKind::Blank,
            _ if self.header.as_deref() == Some(row) => FrameKind::Blank,
            std::cmp::Ordering::Less => {
                FrameKind::Broken("the row has fewer cells than the header")
            }
            std::cmp::Ordering::Greater => {
                FrameKind::Broken("the row has more cells than the header")
            }
            std::cmp::Ordering::Equal => FrameKind::Whole,
        };
        let conversion = match &mut self.conversion {
            Some(conversion) if cells == self.width => conversion,
            _ => return frames.push(0..row.len(), kind),
        };
        let cells = conversion.reader.cells(row);
        let mut converted = Vec::new();
        for (index, &from) in conversion.order.iter().enumerate() {
            if index > 0 {
                converted.push(conversion.separator);
            }
            let cell = cells.get(from).map_or(&[][..], Vec::as_slice);
            write_cell(cell, conversion.separator, &mut converted);
        }
        frames.push_copy(&converted, frames.line, kind);
    }
}

impl Framer for TableFramer {
    fn advance(&mut self, text: &[u8], ended: bool, frames: &mut Frames) -> Result<Option<usize>> {
        if self.lines.has_begun() {
            return self.lines.advance(text, ended, frames);
        }
        if let skipped @ (None | Some(1..)) = padding(text, ended) {
            return Ok(skipped);
        }
        // The three more bytes leave room for the longest line ending, which is two CRs and an LF.
        let near = &text[..text.len().min(self.max_record + 3)];
        let is_all = near.len() == text.len();
        let found = self.scan.go_on(near, ended && is_all, self.dialect);
        if found == Ok(false) && is_all {
            return Ok(None);
        }
        let scan = std::mem::take(&mut self.scan);
        let row = without_returns(&text[..scan.at]);
        if found != Ok(true) || row.len() > self.max_record {
            // Only the first line of the broken row fails, since the lines behind it are likely to be rows.
            self.lines.begin(
                FrameKind::Broken(
                    found
                        .err()
                        .unwrap_or("a quote is not closed within --max-record"),
                ),
                0,
            );
            return self.lines.advance(text, ended, frames);
        }
        self.push(row, scan.separators + 1, frames);
        frames.line += 1;
        if scan.has_quotes {
            frames.line += memchr::memchr_iter(self.dialect.terminator, row).count() as u64;
        }
        Ok(Some(text.len().min(scan.at + 1)))
    }
}

/// Which columns of a table become members of its records.
#[derive(Clone)]
pub struct Columns {
    dialect: Dialect,
    /// Each name as it stands between quotes; `None` for a column that nothing reads.
    names: Vec<Option<Vec<u8>>>,
    /// The column that holds the receipts of a row which is fed back in.
    pub receipts: Option<usize>,
}

impl Columns {
    pub fn new(header: &Header, receipts: Option<usize>, is_read: impl Fn(&str) -> bool) -> Self {
        let escaped = |(index, name): (usize, &String)| {
            let mut out = Vec::new();
            json::escape_into(name.as_bytes(), &mut out);
            (is_read(name) && Some(index) != receipts).then_some(out)
        };
        let mut names = Vec::from_iter(header.names.iter().enumerate().map(escaped));
        while names.pop_if(|name| name.is_none()).is_some() {}
        Self {
            dialect: header.dialect,
            names,
            receipts,
        }
    }
}

pub struct RowDecoder {
    pub columns: Columns,
    pub reader: CellReader,
}

impl RowDecoder {
    pub fn new(columns: &Columns) -> Self {
        Self {
            columns: columns.clone(),
            reader: CellReader::new(columns.dialect),
        }
    }

    pub fn decode(&mut self, capsule: &mut Capsule) -> Result<(), Failure> {
        let names = &self.columns.names;
        capsule.is_row = true;
        capsule.decode(|row, object| {
            self.reader.read(row, names.len(), |index, _, text| {
                if let Some(name) = &names[index] {
                    object.add_string(name, text);
                }
            });
        });
        // New cells are UTF-8, so a row in another encoding would make an output of two encodings.
        match simdutf8::basic::from_utf8(capsule.data.original()) {
            Ok(_) => Ok(()),
            Err(_) => Err(Failure::new(Kind::Input, "the row is not UTF-8")
                .with_hint("name the encoding, as in --encoding windows-1252")),
        }
    }
}
