//! The one place where a record, or a request under `--dry-run`, becomes bytes of output.

use super::table::TableEncoder;
use crate::capsule::{Capsule, Document};
use crate::input::{CellReader, FrameKind};

/// The format of one output.
pub enum Encoder {
    Json,
    Table(TableEncoder),
}

/// What is to be written of a record.
#[derive(Clone, Copy)]
pub struct Written<'a> {
    pub capsule: &'a Capsule,
    pub kind: FrameKind,
    /// The record as the steps have left it. `None` writes the record as it was read.
    pub values: Option<&'a Document>,
    /// The receipts of the record's side effects, for the `_enrich` column of a table.
    pub receipts: &'a [u8],
}

impl Encoder {
    /// What the output starts with.
    pub fn header(&self) -> &[u8] {
        match self {
            Self::Json => b"",
            Self::Table(table) => &table.header,
        }
    }

    /// Appends the record to `out`. The caller keeps `reader` between calls only so that its memory is reused.
    #[inline(always)]
    pub fn encode(&self, record: Written, reader: &mut Option<CellReader>, out: &mut Vec<u8>) {
        let capsule = record.capsule;
        let as_read = capsule.data.original();
        match (self, record.kind, record.values) {
            (Self::Json, FrameKind::Blank, _) => return,
            (Self::Json, FrameKind::Whole, Some(values)) => {
                out.extend_from_slice(values.text());
                if capsule.is_binary || values.text().ends_with(b"\n") {
                    return;
                }
            }
            (Self::Table(_), FrameKind::Blank, _) if as_read.is_empty() => {}
            (Self::Table(table), FrameKind::Whole, Some(values)) => {
                table.write_row(as_read, values, record.receipts, reader, out)
            }
            (Self::Table(table), kind, _) if kind.ends_record() => {
                out.extend_from_slice(as_read);
                table.write_empty_cells(out);
            }
            _ => out.extend_from_slice(as_read),
        }
        match self {
            _ if !record.kind.ends_record() => {}
            Self::Json => out.push(b'\n'),
            Self::Table(table) => out.extend_from_slice(table.line_end),
        }
    }
}

pub fn encode_preview(request: &serde_json::Value, out: &mut Vec<u8>) {
    out.extend_from_slice(format!("{request}\n").as_bytes());
}
