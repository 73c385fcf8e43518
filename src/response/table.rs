//! Reads a CSV or TSV body as an array of objects, with the same code that reads a table on the
//! input.

use std::io::Cursor;

use anyhow::{Result, bail, ensure};
use bytes::Bytes;

use crate::capsule::{Capsule, Location};
use crate::input::{Columns, FrameKind, Framing, Input, InputSettings, RowDecoder, TableOptions};

/// The rows of `text`, which must be UTF-8, as a JSON array with an object for each.
pub fn rows(text: Bytes, is_tsv: bool) -> Result<Bytes> {
    // Any text can be read as a table of one column, so a login page would give rows or an empty list.
    let start = text.trim_ascii_start();
    let start = start[..start.len().min(16)].to_ascii_lowercase();
    ensure!(
        ![&b"<!"[..], b"<html", b"<?xml"]
            .iter()
            .any(|sign| start.starts_with(sign)),
        "the body is HTML or XML, and no table"
    );
    let options = TableOptions {
        is_tsv,
        pads_rows: true,
        ..TableOptions::default()
    };
    let settings = InputSettings::new(Framing::Table(options), text.len());
    let mut out = Vec::with_capacity(2 * text.len());
    let mut input = Input::from_reader("the table", Cursor::new(text), settings);
    let Some(header) = input.header()? else {
        return Ok(Bytes::from_static(b"[]"));
    };
    let mut decoder = RowDecoder::new(&Columns::new(header, None, |_| true));
    out.push(b'[');
    while let Some(chunk) = input.next_chunk()? {
        let mut capsule = Capsule::new(Location::new(chunk.file, 0, 0), chunk.bytes);
        for frame in chunk.frames {
            match frame.kind {
                FrameKind::Blank => continue,
                FrameKind::Broken(cause) => bail!("line {} of the table: {cause}", frame.line),
                _ => capsule.reset(frame.range),
            }
            decoder.decode(&mut capsule)?;
            if out.len() > 1 {
                out.push(b',');
            }
            out.extend_from_slice(capsule.data.text());
        }
    }
    out.push(b']');
    Ok(out.into())
}
