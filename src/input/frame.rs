//! What every input format gives: chunks of bytes, with the place of each record in them.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::buffer::ReadBuffer;

#[derive(Debug)]
pub struct Chunk {
    /// As typed, or `stdin`.
    pub file: Arc<str>,
    pub bytes: Bytes,
    /// Never empty.
    pub frames: Vec<Frame>,
    /// How much of [`Input::size`] has been read.
    pub consumed: u64,
}

#[derive(Clone, Debug)]
pub struct Frame {
    /// The place in [`Chunk::bytes`], without a line ending.
    pub range: Range<usize>,
    /// The line on which the record starts, from 1.
    pub line: u64,
    pub kind: FrameKind,
}

impl FrameKind {
    pub fn starts_record(self) -> bool {
        !matches!(self, Self::Oversized { first: false, .. })
    }

    pub fn ends_record(self) -> bool {
        !matches!(self, Self::Oversized { last: false, .. })
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FrameKind {
    Whole,
    /// Text that the framing cannot take, folded onto one line, with the cause.
    Broken(&'static str),
    /// A piece of a record that is over the limit.
    Oversized {
        first: bool,
        last: bool,
    },
}

pub type Framed = (Bytes, Vec<Frame>);

pub trait Framer: Send {
    /// Takes whole records off the front of the buffer; `None` when it needs more input.
    fn frame(&mut self, buffer: &mut ReadBuffer) -> Option<Framed>;
    /// The line of the first record not yet framed.
    fn line(&self) -> u64;
    /// Says whether the input may end here.
    fn check_end(&self) -> anyhow::Result<()> {
        Ok(())
    }
}

pub fn is_space(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\r' | b'\n')
}
