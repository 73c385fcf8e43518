//! Writes a record as the row that it was read from, with its new cells.

use super::cell::{cell_text, write_value};
use crate::capsule::{Document, Place, json};
use crate::input::{BYTE_ORDER_MARK, CellReader, Dialect, FrameKind, Header};

/// A column that steps may write.
#[derive(Clone)]
pub struct Column {
    pub name: String,
    /// Where the record has the column's value. It is `None` for the column of receipts, `_enrich`, in which a
    /// failed row keeps what its requests got.
    pub place: Option<Place>,
    /// Text that would start a formula is written as it is.
    pub is_raw: bool,
}

/// What stands above the rows of an output.
#[derive(Clone, Copy)]
pub enum TableStart {
    /// The input's titles and header.
    AsRead,
    /// Nothing, since the table was read with `--names`. Only the first `width` columns of the input are
    /// written. With no header to name them, any columns that were added in a file of failed rows would
    /// shift the new cells.
    Bare { width: usize },
    /// Only what the same command needs in order to read the rows again with `--names`. That includes
    /// a header if there are more columns than names.
    ToFeedBack { given_names: usize },
}

pub struct TableEncoder {
    pub header: Vec<u8>,
    pub line_end: &'static [u8],
    pub dialect: Dialect,
    /// The dialect of the input. If it is another, every cell is written anew.
    input_dialect: Dialect,
    /// How many of the input's columns are written.
    width: usize,
    /// The input has further columns, which are left out.
    is_narrowed: bool,
    /// By the index of the input's columns, those that steps fill in place. The list ends at the last such column.
    filled: Vec<Option<Column>>,
    /// The columns that follow those of the input.
    added: Vec<Column>,
}

impl TableEncoder {
    pub fn new(
        header: &Header,
        columns: &[Column],
        separator: u8,
        has_bom: bool,
        start: TableStart,
    ) -> Self {
        let named = |name: &String| columns.iter().find(|column| column.name == *name).cloned();
        let mut names = header.member_names();
        if let TableStart::Bare { width } = start {
            names.truncate(width);
        }
        let mut filled = Vec::from_iter(names.iter().map(named));
        while filled.pop_if(|column| column.is_none()).is_some() {}
        let added = Vec::from_iter(
            columns
                .iter()
                .filter(|column| !names.contains(&column.name))
                .cloned(),
        );
        let mut table = Self {
            header: Vec::new(),
            line_end: header.line_end,
            dialect: Dialect {
                separator,
                ..header.dialect
            },
            input_dialect: header.dialect,
            width: names.len(),
            is_narrowed: names.len() < header.names.len(),
            filled,
            added,
        };
        let mut text = Vec::new();
        if has_bom {
            text.extend_from_slice(BYTE_ORDER_MARK);
        }
        match start {
            TableStart::AsRead => {
                // If the separator changes, the title lines above the header are dropped, since a
                // `sep=` line among them would be wrong.
                let start = if table.converts() { header.start } else { 0 };
                table.write_unchanged(&header.text[start..], &mut text);
                table.end_header(&mut text);
            }
            TableStart::Bare { .. } => {}
            TableStart::ToFeedBack { given_names } => {
                let mut skipped = header.lines;
                if !header.text.is_empty() {
                    skipped -= 1;
                }
                // `--skip-lines` would drop the first rows if no lines stood above them.
                text.extend(header.line_end.repeat(skipped as usize));
                if table.width + table.added.len() > given_names {
                    let names = header.names.iter().map(|name| Some(name.as_bytes()));
                    table.dialect.write_cells(names, &mut text);
                    table.end_header(&mut text);
                }
            }
        }
        table.header = text;
        table
    }

    /// Writes the names of the added columns, and the line ending.
    fn end_header(&self, out: &mut Vec<u8>) {
        for column in &self.added {
            out.push(self.dialect.separator);
            self.dialect.write_cell(Some(column.name.as_bytes()), out);
        }
        out.extend_from_slice(self.line_end);
    }

    /// How many columns the input has, if this table adds any column but that of receipts. A failed
    /// row stores the count, so that a later run can tell the added columns from the row's own.
    pub fn width_before_added_values(&self) -> Option<u32> {
        let adds_values = self.added.iter().any(|column| column.place.is_some());
        adds_values.then_some(self.width as u32)
    }

    /// The header as it would be if the column of receipts had not been added.
    pub fn header_without_receipts(&self) -> Vec<u8> {
        match self.added.last() {
            Some(last) if last.place.is_none() && !self.header.is_empty() => {
                let end = self.header.len() - self.line_end.len() - last.name.len() - 1;
                [&self.header[..end], self.line_end].concat()
            }
            _ => self.header.clone(),
        }
    }

    fn converts(&self) -> bool {
        self.dialect.separator != self.input_dialect.separator
    }

    /// Writes a row, or a piece of an oversized one, without its line ending. `values` is the record
    /// as the steps have left it. The caller keeps `reader` only so that its memory is reused.
    pub fn write_row(
        &self,
        mut row: &[u8],
        kind: FrameKind,
        values: Option<&Document>,
        receipts: Option<&[u8]>,
        reader: &mut Option<CellReader>,
        out: &mut Vec<u8>,
    ) {
        let scanned = values.and_then(|values| Some((values.text(), values.outline().ok()?)));
        let value_of = |column: &Column| match &column.place {
            Some(place) => scanned.and_then(|(text, outline)| place.read(text, outline)),
            None => receipts,
        };
        let reader = reader.get_or_insert_with(|| CellReader::new(self.input_dialect));
        if self.is_narrowed && kind.is_decoded() {
            let mut end = 0;
            reader.read(row, self.width, |_, range, _| end = range.end);
            row = &row[..end];
        }
        let start = out.len();
        match kind {
            FrameKind::Whole => self.write_filled(row, value_of, reader, out),
            FrameKind::Short => {
                let mut padded = row.to_vec();
                let missing = self.width - reader.cells(row).len().min(self.width);
                padded.resize(row.len() + missing, self.input_dialect.separator);
                self.write_filled(&padded, value_of, reader, out);
            }
            // In a table of one column, an empty line is a row whose only cell is empty.
            FrameKind::Blank if row.is_empty() && (self.width > 1 || self.added.is_empty()) => {
                return;
            }
            FrameKind::Blank | FrameKind::Broken(_) => self.write_unchanged(row, out),
            FrameKind::Oversized { last: true, .. } => out.extend_from_slice(row),
            FrameKind::Oversized { last: false, .. } => return out.extend_from_slice(row),
        }
        // A broken row gets its new cells too. Without them, a row with a cell too many could fit the
        // wider header, and be misread when it is fed back in.
        for column in &self.added {
            out.push(self.dialect.separator);
            write_value(value_of(column), self.dialect, column.is_raw, out);
        }
        self.dialect.keep_empty_row(start, out);
    }

    fn write_unchanged(&self, row: &[u8], out: &mut Vec<u8>) {
        if self.converts() {
            let cells = CellReader::new(self.input_dialect).values(row);
            self.dialect
                .write_cells(cells.iter().map(Option::as_deref), out);
        } else {
            out.extend_from_slice(row);
        }
    }

    /// Writes the input's columns, with the new values of those that steps fill.
    #[inline]
    fn write_filled<'a>(
        &self,
        row: &[u8],
        value_of: impl Fn(&Column) -> Option<&'a [u8]>,
        reader: &mut CellReader,
        out: &mut Vec<u8>,
    ) {
        let converts = self.converts();
        let count = if converts {
            self.width
        } else {
            self.filled.len()
        };
        // The row's bytes before this offset have been written or replaced.
        let mut from = 0;
        reader.read(row, count, |index, range, old| {
            if converts {
                if index > 0 {
                    out.push(self.dialect.separator);
                }
                from = range.start;
            }
            let column = self.filled.get(index).and_then(Option::as_ref);
            let value = column.and_then(&value_of);
            let keeps_receipts = |column: &Column| column.place.is_none() && value.is_none();
            let column = column.filter(|column| !keeps_receipts(column));
            let value = value.filter(|value| *value != json::NULL);
            match column {
                // A cell that no step has changed keeps its bytes.
                Some(column)
                    if *cell_text(value.unwrap_or_default()) != *old.unwrap_or_default() =>
                {
                    out.extend_from_slice(&row[from..range.start]);
                    write_value(value, self.dialect, column.is_raw, out);
                }
                _ if converts => self.dialect.write_cell(old, out),
                _ => return,
            }
            from = range.end;
        });
        out.extend_from_slice(&row[from..]);
    }
}
