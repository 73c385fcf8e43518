//! The TSV logs of Zeek, a network monitor: makes each row a JSON object, with the names and types
//! that the log declares.

use anyhow::Result;
use bstr::ByteSlice;

use super::cell::unescape;
use super::frame::{FrameKind, Framer, Frames, padding};
use super::lines::LineFramer;
use crate::capsule::json;

/// What the first line of such a log starts with.
pub const SIGNATURE: &[u8] = b"#separator ";

pub struct ZeekFramer {
    max_record: usize,
    /// Frames a line that is over `--max-record`.
    oversized: LineFramer,
    separator: Vec<u8>,
    set_separator: Vec<u8>,
    empty_field: Vec<u8>,
    unset_field: Vec<u8>,
    /// The name of each field, as a JSON string.
    names: Vec<Vec<u8>>,
    types: Vec<Vec<u8>>,
}

impl ZeekFramer {
    pub fn new(max_record: usize) -> Self {
        Self {
            max_record,
            oversized: LineFramer::new(max_record, b'\n'),
            separator: "\t".into(),
            set_separator: ",".into(),
            empty_field: "(empty)".into(),
            unset_field: "-".into(),
            names: Vec::new(),
            types: Vec::new(),
        }
    }

    /// Takes in a line that starts with `#`. Such lines may come again, where logs have been joined.
    fn declare(&mut self, line: &[u8]) {
        if let Some(separator @ [_, ..]) = line.strip_prefix(SIGNATURE) {
            self.separator = unescaped(separator);
        }
        let words = Vec::from_iter(line.split_str(&self.separator).map(Vec::from));
        match (&words[0][..], &words[1..]) {
            (b"#set_separator", [value]) => self.set_separator = value.clone(),
            (b"#empty_field", [value]) => self.empty_field = value.clone(),
            (b"#unset_field", [value]) => self.unset_field = value.clone(),
            (b"#fields", names) => self.names = names.iter().map(json::quote).collect(),
            (b"#types", types) => self.types = types.to_vec(),
            _ => {}
        }
    }

    /// The row as an object, or `None` if it does not have a cell for each field.
    fn object(&self, row: &[u8]) -> Option<Vec<u8>> {
        let mut cells = row.split_str(&self.separator);
        let mut out = Vec::with_capacity(3 * row.len());
        out.push(b'{');
        for (index, name) in self.names.iter().enumerate() {
            let cell = cells.next()?;
            if cell == self.unset_field {
                continue;
            }
            if out.len() > 1 {
                out.push(b',');
            }
            out.extend_from_slice(name);
            out.push(b':');
            self.write_value(
                cell,
                self.types.get(index).map_or(b"", Vec::as_slice),
                &mut out,
            );
        }
        out.push(b'}');
        cells.next().is_none().then_some(out)
    }

    fn write_value(&self, cell: &[u8], declared: &[u8], out: &mut Vec<u8>) {
        // The type of a container is written as `set[addr]` or `vector[count]`.
        let Some((_, [element_type @ .., b']'])) = declared.split_once_str("[") else {
            return self.write_scalar(cell, declared, out);
        };
        out.push(b'[');
        if cell != self.empty_field {
            for (index, element) in cell.split_str(&self.set_separator).enumerate() {
                if index > 0 {
                    out.push(b',');
                }
                self.write_scalar(element, element_type, out);
            }
        }
        out.push(b']');
    }

    fn write_scalar(&self, cell: &[u8], declared: &[u8], out: &mut Vec<u8>) {
        let is_number = || json::spells_number(cell) && json::validate(cell).is_ok();
        let value: &[u8] = match declared {
            _ if cell == self.unset_field => json::NULL,
            _ if cell == self.empty_field => b"\"\"",
            b"bool" if cell == b"T" => b"true",
            b"bool" if cell == b"F" => b"false",
            b"count" | b"int" | b"port" | b"double" | b"time" | b"interval" if is_number() => cell,
            _ => &json::quote(unescaped(cell)),
        };
        out.extend_from_slice(value);
    }
}

/// The text with its `\xHH` and `\\` undone. If that would not be UTF-8, the text stays as it is.
fn unescaped(text: &[u8]) -> Vec<u8> {
    let mut out = Vec::with_capacity(text.len());
    let mut rest = text;
    while let Some((plain, after)) = rest.split_once_str("\\") {
        out.extend_from_slice(plain);
        let (byte, length) = match unescape(after) {
            escape @ ((b'\\', _) | (_, 3)) => escape,
            _ => (b'\\', 0),
        };
        out.push(byte);
        rest = &after[length..];
    }
    out.extend_from_slice(rest);
    if out.is_utf8() { out } else { text.to_vec() }
}

impl Framer for ZeekFramer {
    fn advance(&mut self, text: &[u8], ended: bool, frames: &mut Frames) -> Result<Option<usize>> {
        if !self.oversized.has_begun()
            && let skipped @ (None | Some(1..)) = padding(text, ended)
        {
            return Ok(skipped);
        }
        let end = memchr::memchr(b'\n', text);
        let line = &text[..end.unwrap_or(text.len())];
        let line = line.strip_suffix(b"\r").unwrap_or(line);
        if self.oversized.has_begun() || line.len() > self.max_record {
            return self.oversized.advance(text, ended, frames);
        }
        if end.is_none() && !ended {
            return Ok(None);
        }
        match line {
            [] => {}
            [b'#', ..] => self.declare(line),
            _ => match self.object(line) {
                Some(object) => frames.push_copy(&object, frames.line, FrameKind::Whole),
                None => frames.push(
                    0..line.len(),
                    FrameKind::Broken("the row does not have one cell for each of #fields"),
                ),
            },
        }
        frames.line += 1;
        Ok(Some(end.map_or(text.len(), |end| end + 1)))
    }
}
