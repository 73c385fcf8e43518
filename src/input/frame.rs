//! What every input format gives: chunks of bytes, with a frame that says where each record is.

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use bytes::Bytes;

pub const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";

#[derive(Debug, Default)]
pub struct Chunk {
    /// The file's name as the user typed it, or `stdin`.
    pub file: Arc<str>,
    pub bytes: Bytes,
    /// The records in `bytes`. [`super::Input`] never returns a chunk that has none.
    pub frames: Vec<Frame>,
    /// How much of [`super::Input::size`] has been read.
    pub consumed: u64,
}

#[derive(Clone, Debug)]
pub struct Frame {
    /// The record's bytes in [`Chunk::bytes`], without a line ending.
    pub range: Range<usize>,
    /// The line on which the record starts, from 1.
    pub line: u64,
    pub kind: FrameKind,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FrameKind {
    Whole,
    /// A table's row that leaves out its last cells, which then count as empty.
    Short,
    /// A table's row that is empty or repeats the header. No step runs on it, and it is written as
    /// it was read.
    Blank,
    /// Text that the format cannot take, with the cause.
    Broken(&'static str),
    /// A piece of a record that is over `--max-record`. Such a record is never held in memory whole.
    Oversized {
        first: bool,
        last: bool,
    },
}

impl FrameKind {
    /// Whether the frame becomes a record that the steps work on.
    #[inline]
    pub fn is_decoded(self) -> bool {
        matches!(self, Self::Whole | Self::Short)
    }

    pub fn starts_record(self) -> bool {
        !matches!(self, Self::Oversized { first: false, .. })
    }

    pub fn ends_record(self) -> bool {
        !matches!(self, Self::Oversized { last: false, .. })
    }
}

/// Finds the records of one format.
pub trait Framer: Send {
    /// Frames what stands at the front of `text`, which is not empty, and returns how many bytes are
    /// done with. `None` asks for more input: the next call has the same text with more behind it.
    fn advance(&mut self, text: &[u8], ended: bool, frames: &mut Frames) -> Result<Option<usize>>;

    /// Fails if the input has ended in the middle of something, such as an array.
    fn check_end(&self) -> Result<()> {
        Ok(())
    }
}

/// The frames of the chunk that is being made.
#[derive(Default)]
pub struct Frames {
    /// The number of the line that the framer has come to.
    pub line: u64,
    /// How many bytes of the read buffer the framer is done with.
    pub passed: usize,
    list: Vec<Frame>,
    /// The text of the records that were rewritten, and so are no slice of the input.
    copies: Vec<u8>,
    /// The indexes in `list` of the frames whose ranges are in `copies`.
    copied: Vec<usize>,
}

impl Frames {
    pub fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    /// `range` is in the text that the framer was given.
    #[inline]
    pub fn push(&mut self, range: Range<usize>, kind: FrameKind) {
        let range = self.passed + range.start..self.passed + range.end;
        self.list.push(Frame {
            range,
            line: self.line,
            kind,
        });
    }

    pub fn push_copy(&mut self, record: &[u8], line: u64, kind: FrameKind) {
        let range = self.copies.len()..self.copies.len() + record.len();
        self.copies.extend_from_slice(record);
        self.copied.push(self.list.len());
        self.list.push(Frame { range, line, kind });
    }

    /// Makes a chunk of the frames so far. `passed` is the input that they were found in. The caller
    /// fills in the chunk's `file` and `consumed`.
    pub fn finish(&mut self, passed: Bytes) -> Chunk {
        let next = Vec::with_capacity(self.list.len() + self.list.len() / 8);
        let mut list = std::mem::replace(&mut self.list, next);
        if self.copied.is_empty() {
            return Chunk {
                bytes: passed,
                frames: list,
                ..Chunk::default()
            };
        }
        let kept = if self.copied.len() == list.len() {
            &[][..]
        } else {
            &passed
        };
        for index in self.copied.drain(..) {
            let range = &mut list[index].range;
            *range = kept.len() + range.start..kept.len() + range.end;
        }
        let bytes = [kept, &self.copies].concat();
        self.copies.clear();
        Chunk {
            bytes: bytes.into(),
            frames: list,
            ..Chunk::default()
        }
    }
}

/// The length of what may stand before a record and is no part of it: the NULs of a log that was
/// truncated in place, or the byte order mark that `cat a b` leaves. `None` if more input is needed to tell.
#[inline]
pub fn padding(text: &[u8], ended: bool) -> Option<usize> {
    match text {
        [0, ..] => Some(text.iter().take_while(|byte| **byte == 0).count()),
        [0xEF, 0xBB, 0xBF, ..] => Some(BYTE_ORDER_MARK.len()),
        [0xEF] | [0xEF, 0xBB] if !ended => None,
        _ => Some(0),
    }
}

pub fn is_space(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\r' | b'\n')
}
