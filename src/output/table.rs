//! Writes a record as the row that it was read from, with its new cells.

use std::borrow::Cow;

use crate::capsule::{Document, Place, json};
use crate::input::{BYTE_ORDER_MARK, CellReader, Dialect, Header, write_cell};

/// A column that steps may write.
#[derive(Clone)]
pub struct Column {
    pub name: String,
    /// Where the record has the column's value. It is `None` for the column of receipts.
    pub place: Option<Place>,
    /// Text that would start a formula is written as it is.
    pub is_raw: bool,
}

pub struct TableEncoder {
    pub header: Vec<u8>,
    pub line_end: &'static [u8],
    pub dialect: Dialect,
    /// By the index of the input's columns, those that steps fill in place. The list ends at the last such column.
    filled: Vec<Option<Column>>,
    /// The columns that follow those of the input.
    added: Vec<Column>,
}

impl TableEncoder {
    pub fn new(header: &Header, columns: &[Column]) -> Self {
        let named = |name: &String| columns.iter().find(|column| column.name == *name).cloned();
        let mut filled = Vec::from_iter(header.names.iter().map(named));
        while filled.pop_if(|column| column.is_none()).is_some() {}
        let added = Vec::from_iter(
            columns
                .iter()
                .filter(|column| !header.names.contains(&column.name))
                .cloned(),
        );
        let mut text = [
            if header.has_bom { BYTE_ORDER_MARK } else { b"" },
            &header.text,
        ]
        .concat();
        for column in &added {
            text.push(header.dialect.separator);
            write_cell(column.name.as_bytes(), header.dialect.separator, &mut text);
        }
        text.extend_from_slice(header.line_end);
        Self {
            header: text,
            line_end: header.line_end,
            dialect: header.dialect,
            filled,
            added,
        }
    }

    /// `row` has as many cells as the header. The caller keeps `reader` only so that its memory is reused.
    pub fn write_row(
        &self,
        row: &[u8],
        values: &Document,
        receipts: &[u8],
        reader: &mut Option<CellReader>,
        out: &mut Vec<u8>,
    ) {
        let text = values.text();
        let outline = values.outline().ok();
        let value_of = |column: &Column| match &column.place {
            Some(place) => outline
                .and_then(|outline| place.read(text, outline))
                .filter(|value| *value != json::NULL),
            None => Some(receipts),
        };
        let start = out.len();
        let mut from = 0;
        if !self.filled.is_empty() {
            let reader = reader.get_or_insert_with(|| CellReader::new(self.dialect));
            reader.read(row, self.filled.len(), |index, range, old| {
                let Some(column) = &self.filled[index] else {
                    return;
                };
                let value = value_of(column).unwrap_or_default();
                // A cell that no step has changed keeps its bytes.
                if *cell_text(value) != *old {
                    out.extend_from_slice(&row[from..range.start]);
                    self.write_value(value, column, out);
                    from = range.end;
                }
            });
        }
        out.extend_from_slice(&row[from..]);
        for column in &self.added {
            out.push(self.dialect.separator);
            self.write_value(value_of(column).unwrap_or_default(), column, out);
        }
        // A row of one empty cell is written as `""`, since most readers would drop an empty line.
        if out.len() == start {
            out.extend_from_slice(b"\"\"");
        }
    }

    /// Ends a row that no step has seen. Without its new cells, a row with a cell too many could
    /// fit the wider header, and be misread when it is fed back in.
    pub fn write_empty_cells(&self, out: &mut Vec<u8>) {
        out.extend(self.added.iter().map(|_| self.dialect.separator));
    }

    #[inline]
    fn write_value(&self, value: &[u8], column: &Column, out: &mut Vec<u8>) {
        let mut text = cell_text(value);
        // An answer may hold half of a surrogate pair, and the table must stay UTF-8.
        if simdutf8::basic::from_utf8(&text).is_err() {
            text = Vec::from(&*String::from_utf8_lossy(&text)).into();
        }
        if value.starts_with(b"\"") && !column.is_raw && starts_formula(&text) {
            text = [b"'", &*text].concat().into();
        }
        write_cell(&text, self.dialect.separator, out);
    }
}

/// A string's content, or any other value as JSON.
#[inline]
fn cell_text(value: &[u8]) -> Cow<'_, [u8]> {
    json::bytes_of(value).unwrap_or(Cow::Borrowed(value))
}

/// Whether a spreadsheet would run the text as a formula. A sign with only a number or a phone number
/// behind it does no harm, and so does not count.
fn starts_formula(text: &[u8]) -> bool {
    match text.trim_ascii_start() {
        _ if matches!(text, [b'\t' | b'\r', ..]) => true,
        [b'+' | b'-', rest @ ..] => !rest
            .iter()
            .all(|byte| byte.is_ascii_digit() || b" ().-".contains(byte)),
        // The second pattern is the full-width `=`, `@`, `+` and `-`, which start a formula in East Asian Excel.
        [b'=' | b'@', ..] | [0xEF, 0xBC, 0x9D | 0xA0 | 0x8B | 0x8D, ..] => true,
        _ => false,
    }
}
