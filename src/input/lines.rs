//! Finds the records of an input that has one on each line. A frame says where one record is.

use anyhow::Result;

use super::buffer::CHUNK;
use super::frame::{FrameKind, Framer, Frames, is_space, padding};

pub struct LineFramer {
    max_record: usize,
    terminator: u8,
    /// How much of the text is known to hold no line ending.
    searched: usize,
    /// What the current line will be framed as, once that is decided.
    kind: Option<FrameKind>,
}

impl LineFramer {
    pub fn new(max_record: usize, terminator: u8) -> Self {
        Self {
            max_record,
            terminator,
            searched: 0,
            kind: None,
        }
    }

    /// Makes `advance` frame the next line as `kind`. The line's first `searched` bytes hold no line ending.
    #[inline]
    pub fn begin(&mut self, kind: FrameKind, searched: usize) {
        self.kind = Some(kind);
        self.searched = searched;
    }

    pub fn has_begun(&self) -> bool {
        self.kind.is_some()
    }
}

/// The line without the CR of a CRLF.
#[inline]
pub fn without_return(line: &[u8]) -> &[u8] {
    line.strip_suffix(b"\r").unwrap_or(line)
}

impl Framer for LineFramer {
    #[inline]
    fn advance(&mut self, text: &[u8], ended: bool, frames: &mut Frames) -> Result<Option<usize>> {
        if self.kind.is_none()
            && let skipped @ (None | Some(1..)) = padding(text, ended)
        {
            return Ok(skipped);
        }
        let kind = *self.kind.get_or_insert(FrameKind::Whole);
        let newline = match text.get(self.searched) {
            Some(&byte) if byte == self.terminator => Some(self.searched),
            _ => {
                memchr::memchr(self.terminator, &text[self.searched..]).map(|at| self.searched + at)
            }
        };
        self.searched = newline.unwrap_or(text.len());
        let line = without_return(&text[..self.searched]);
        let first = kind.starts_record();
        let is_oversized = !first || line.len() > self.max_record;
        if is_oversized && line.len() > CHUNK {
            frames.push(0..CHUNK, FrameKind::Oversized { first, last: false });
            self.begin(
                FrameKind::Oversized {
                    first: false,
                    last: false,
                },
                self.searched - CHUNK,
            );
            return Ok(Some(CHUNK));
        }
        if newline.is_none() && !ended {
            return Ok(None);
        }
        if is_oversized {
            frames.push(0..line.len(), FrameKind::Oversized { first, last: true });
        } else if frames.line == 1 && newline.is_none() && line.trim_ascii().contains(&b'\r') {
            // The whole file is one line with CRs in it. As one record it would get one answer and no complaint.
            frames.push(
                0..line.len(),
                FrameKind::Broken("its lines end in CR alone; convert them to LF"),
            );
        } else if !line.iter().copied().all(is_space) {
            frames.push(0..line.len(), kind);
        }
        frames.line += 1;
        self.kind = None;
        Ok(Some(text.len().min(std::mem::take(&mut self.searched) + 1)))
    }
}
