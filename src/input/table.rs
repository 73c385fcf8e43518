//! Frames the rows of CSV and TSV: finds where each is, and whether it fits the header.

use anyhow::Result;
use memchr::{memchr, memchr_iter};

use super::buffer::CHUNK;
use super::cell::{CellReader, Dialect};
use super::frame::{FrameKind, Framer, Frames, padding};
use super::header::{Header, TableOptions};
use super::row::{NOT_CLOSED, RowScan, is_blank, without_returns};

pub struct TableFramer {
    max_record: usize,
    options: TableOptions,
    dialect: Dialect,
    width: usize,
    /// The header's text, which `cat a.csv b.csv` repeats among the rows. It is `None` for a table of one
    /// column, where a row with that text could be a real value.
    header: Option<Vec<u8>>,
    /// Scans the row as if it had only one line.
    line: RowScan,
    /// Scans the row again over several lines, if its first line ends inside quotes.
    spanning: Option<RowScan>,
    /// The line on which a quote that spanned lines last met a fault, and that fault. A quote that is
    /// open at the end of an earlier line would meet it too. Scanning each again would take quadratic time.
    known_fault: (u64, &'static str),
    /// The scan of a row that is over `--max-record`, while its pieces are being framed, and whether
    /// the next piece is its first.
    oversized: Option<(RowScan, bool)>,
    conversion: Option<Conversion>,
}

/// Rewrites the rows of a later file in the dialect and order of the first.
struct Conversion {
    order: Vec<usize>,
    dialect: Dialect,
}

impl TableFramer {
    pub fn new(
        header: &Header,
        first: &Header,
        max_record: usize,
        options: TableOptions,
    ) -> Result<Self> {
        let order = header.order_of(first)?;
        let differs = !order.is_sorted() || header.dialect != first.dialect;
        Ok(Self {
            max_record,
            options,
            dialect: header.dialect,
            width: order.len(),
            header: (order.len() > 1).then(|| header.text[header.start..].to_vec()),
            line: RowScan::default(),
            spanning: None,
            known_fault: (0, ""),
            oversized: None,
            conversion: differs.then_some(Conversion {
                order,
                dialect: first.dialect,
            }),
        })
    }

    fn push(&mut self, row: &[u8], scan: &RowScan, frames: &mut Frames) {
        let cells = scan.separators + 1;
        let kind = match scan.fault {
            Some(cause) => FrameKind::Broken(cause),
            None if is_blank(row, &[self.dialect.separator]) => FrameKind::Blank,
            None if self.header.as_deref() == Some(row) => FrameKind::Blank,
            None if cells == self.width => FrameKind::Whole,
            None if cells > self.width => {
                FrameKind::Broken("the row has more cells than the header")
            }
            // If its quotes were text, the row would have all its cells. So it is refused, and not
            // padded as a short row.
            None if self.is_full_line(row) => FrameKind::Broken(
                "the row has fewer cells than the header; if its quotes are text, give --quoting none",
            ),
            None if self.options.pads_rows => FrameKind::Short,
            None => FrameKind::Broken("the row has fewer cells than the header"),
        };
        let has_cells = kind == FrameKind::Short || cells == self.width && scan.fault.is_none();
        let conversion = match &self.conversion {
            Some(conversion) if has_cells => conversion,
            _ => return frames.push(0..row.len(), kind),
        };
        let mut cells = CellReader::new(self.dialect).values(row);
        cells.resize(self.width, Some(Vec::new()));
        let mut converted = Vec::new();
        let ordered = conversion.order.iter().map(|&from| cells[from].as_deref());
        conversion.dialect.write_cells(ordered, &mut converted);
        frames.push_copy(&converted, frames.line, kind);
    }

    /// Whether this line of a TSV has the header's number of cells if its quotes are only text.
    fn is_full_line(&self, line: &[u8]) -> bool {
        self.options.is_tsv
            && self.dialect.separator == b'\t'
            && memchr_iter(b'\t', line).count() + 1 == self.width
    }

    /// Scans the row at the start of `text`, whose first line ends inside quotes. Returns the scan of
    /// the whole row, which may be just that line, or `None` if more input is needed. `is_all` is false
    /// if `text` was cut at the limit.
    #[cold]
    fn scan_open_quote(
        &mut self,
        text: &[u8],
        ended: bool,
        is_all: bool,
        line: u64,
    ) -> Option<RowScan> {
        if line < self.known_fault.0 {
            return Some(self.first_line_alone(self.known_fault.1));
        }
        let (first, rest) = text.split_at(self.line.at);
        if self.spanning.is_none() && self.is_full_line(first) {
            // Excel puts a TSV's cell in quotes if it has line breaks, and then the lines are not
            // whole rows. If they are, the quote is text.
            let next = rest.get(1..).unwrap_or_default();
            let end = memchr(self.dialect.terminator, next);
            if end.is_none() && is_all && !ended {
                return None;
            }
            if self.is_full_line(&next[..end.unwrap_or(next.len())]) {
                return Some(self.first_line_alone(NOT_CLOSED));
            }
        }
        let scan = self.spanning.get_or_insert_with(RowScan::spanning_lines);
        let has_ended = scan.go_on(text, ended, self.dialect);
        if let Some(cause) = scan.fault
            && (has_ended || !is_all)
        {
            let passed = text[..scan.at].strip_suffix(&[self.dialect.terminator]);
            let breaks = memchr_iter(self.dialect.terminator, passed.unwrap_or(&text[..scan.at]));
            self.known_fault = (line + breaks.count() as u64, cause);
            return Some(self.first_line_alone(cause));
        }
        if !has_ended && is_all {
            return None;
        }
        self.line = RowScan::default();
        self.spanning.take()
    }

    /// Takes the first line for the whole row, since the lines behind it are likely to be rows too.
    /// `cause` is why its quote does not span lines.
    fn first_line_alone(&mut self, cause: &'static str) -> RowScan {
        self.spanning = None;
        let mut scan = std::mem::take(&mut self.line);
        if scan.fault == Some(NOT_CLOSED) {
            scan.fault = Some(cause);
        }
        scan
    }

    /// Frames the next piece of a row that is over `--max-record`. The row goes on to its closing
    /// quote, or the lines of a huge cell would be taken for rows.
    #[cold]
    fn advance_oversized(
        &mut self,
        mut scan: RowScan,
        first: bool,
        text: &[u8],
        ended: bool,
        frames: &mut Frames,
    ) -> Option<usize> {
        // The scan never looks past a fixed window, so that the pieces do not depend on the reads.
        let window = &text[..text.len().min(scan.at.max(2 * CHUNK))];
        let is_all = window.len() == text.len();
        let has_ended = scan.go_on(window, ended && is_all, self.dialect);
        let row = without_returns(&text[..scan.at]);
        let last = has_ended && row.len() <= CHUNK;
        if !has_ended && is_all {
            self.oversized = Some((scan, first));
            return None;
        }
        let piece = if last { row } else { &text[..CHUNK] };
        frames.push(0..piece.len(), FrameKind::Oversized { first, last });
        frames.line += memchr_iter(self.dialect.terminator, piece).count() as u64;
        if last {
            frames.line += 1;
            return Some(text.len().min(scan.at + 1));
        }
        scan.forget_start(CHUNK);
        self.oversized = Some((scan, false));
        Some(CHUNK)
    }
}

impl Framer for TableFramer {
    fn advance(&mut self, text: &[u8], ended: bool, frames: &mut Frames) -> Result<Option<usize>> {
        if let Some((scan, first)) = self.oversized.take() {
            return Ok(self.advance_oversized(scan, first, text, ended, frames));
        }
        if let skipped @ (None | Some(1..)) = padding(text, ended) {
            return Ok(skipped);
        }
        // The three more bytes leave room for the longest line ending, which is two CRs and an LF.
        let near = &text[..text.len().min(self.max_record + 3)];
        let is_all = near.len() == text.len();
        let has_ended = self.line.go_on(near, ended && is_all, self.dialect);
        if !has_ended && is_all {
            return Ok(None);
        }
        let scan = if !has_ended {
            // The first line is too long by itself, and may end inside a quoted cell.
            self.line = RowScan::default();
            return Ok(self.advance_oversized(
                RowScan::spanning_lines(),
                true,
                text,
                ended,
                frames,
            ));
        } else if self.line.was_cut_by_line {
            match self.scan_open_quote(near, ended && is_all, is_all, frames.line) {
                Some(scan) => scan,
                None => return Ok(None),
            }
        } else {
            std::mem::take(&mut self.line)
        };
        let row = without_returns(&text[..scan.at]);
        let is_row_end = text
            .get(scan.at)
            .map_or(ended, |byte| *byte == self.dialect.terminator);
        if row.len() > self.max_record || !is_row_end || scan.at == near.len() && !is_all {
            return Ok(self.advance_oversized(scan, true, text, ended, frames));
        }
        self.push(row, &scan, frames);
        frames.line += 1;
        if scan.has_quotes {
            frames.line += memchr_iter(self.dialect.terminator, row).count() as u64;
        }
        Ok(Some(text.len().min(scan.at + 1)))
    }
}
