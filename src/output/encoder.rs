//! The one place where a record, or a request under `--dry-run`, becomes bytes of output.

use super::export::{self, ExportFormat};
use super::table::TableEncoder;
use crate::capsule::{Capsule, Document, json};
use crate::input::{CellReader, FrameKind};

/// The format of one output.
pub enum Encoder {
    Json,
    /// Rows that were read from a table, with new cells.
    Table(TableEncoder),
    /// A table that is made from any records. The records are encoded here as JSON, and `export.rs`
    /// makes their rows later, since the columns may depend on the first records.
    Export(ExportFormat),
}

/// What is to be written of a record.
#[derive(Clone, Copy)]
pub struct Written<'a> {
    pub capsule: &'a Capsule,
    pub kind: FrameKind,
    /// The record as the steps have left it. `None` writes the record as it was read.
    pub values: Option<&'a Document>,
    /// The text for the `_enrich` column of a table, in which a failed row keeps what its requests
    /// got, so that a later run need not send them again. `None` leaves that cell as it was read.
    pub receipts: Option<&'a [u8]>,
}

impl Encoder {
    /// What the output starts with.
    pub fn header(&self) -> &[u8] {
        match self {
            Self::Json => b"",
            Self::Table(table) => &table.header,
            Self::Export(format) => &format.header,
        }
    }

    pub fn export(&self) -> Option<&ExportFormat> {
        match self {
            Self::Export(format) => Some(format),
            _ => None,
        }
    }

    /// Appends the record to `out`. The caller keeps `reader` between calls only so that its memory is reused.
    #[inline(always)]
    pub fn encode(&self, record: Written, reader: &mut Option<CellReader>, out: &mut Vec<u8>) {
        match self {
            Self::Table(table) => {
                let row = record.capsule.data.original();
                // A row that has not been decoded has no values, even if its text happens to be JSON.
                let values = record
                    .values
                    .filter(|values| values.is_edited() || record.kind.is_decoded());
                table.write_row(row, record.kind, values, record.receipts, reader, out);
                if record.kind.ends_record() {
                    out.extend_from_slice(table.line_end);
                }
            }
            _ if record.kind == FrameKind::Blank => {}
            Self::Json => write_line(record, out),
            Self::Export(_) if record.kind.is_decoded() => {
                let is_edited = record.capsule.data.is_edited();
                export::enclose(is_edited, out, |out| write_line(record, out));
            }
            Self::Export(_) if record.kind.starts_record() => {
                export::enclose(false, out, |out| write_unread(record, out));
            }
            Self::Export(_) => {}
        }
    }
}

#[inline(always)]
fn write_line(record: Written, out: &mut Vec<u8>) {
    match record.values {
        Some(values) if record.kind.is_decoded() => {
            out.extend_from_slice(values.text());
            if record.capsule.is_binary || values.text().ends_with(b"\n") {
                return;
            }
        }
        _ => out.extend_from_slice(record.capsule.data.original()),
    }
    if record.kind.ends_record() {
        out.push(b'\n');
    }
}

/// Writes, for an export, a record that could not be read in the input's format.
#[cold]
fn write_unread(record: Written, out: &mut Vec<u8>) {
    let data = &record.capsule.data;
    match data.text() {
        // An oversized record is never held whole, so no cell can hold it. Its row is empty.
        _ if matches!(record.kind, FrameKind::Oversized { .. }) => out.push(b'\n'),
        // A broken row's only member is that of `--error-key`, and the row's text is put before it.
        [b'{', error @ ..] if record.capsule.is_row && error != b"}" => {
            let row = json::quote(data.original());
            out.extend([b"{\"data\":", &row[..], b",", error, b"\n"].concat());
        }
        _ => write_line(record, out),
    }
}

pub fn encode_preview(request: &serde_json::Value, out: &mut Vec<u8>) {
    out.extend_from_slice(format!("{request}\n").as_bytes());
}
