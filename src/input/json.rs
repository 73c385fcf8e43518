//! Frames JSON (finds where each record is) as jq reads it: objects on lines, side by side or
//! pretty-printed, and the elements of arrays. Any other line is a record as it stands, so that a
//! broken line fails no other record.

use anyhow::{Result, bail, ensure};

use super::buffer::CHUNK;
use super::frame::{FrameKind, Framer, Frames, is_space, padding};
use super::lines::{LineFramer, without_return};
use super::syntax::{Completeness, Syntax};

/// A JSON text sequence (RFC 7464) has this byte before each value.
const RECORD_SEPARATOR: u8 = 0x1E;
/// How many bytes are looked at to tell what kind of value a line starts.
const LOOK_AHEAD: usize = 4096;

/// What becomes of an array whose first element is no object.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OtherArrays {
    /// Each element is a record.
    Elements,
    /// The array is one record.
    Whole,
    /// The array is one record too, but a file that starts with a pretty-printed array is refused,
    /// since the user most likely wants its elements.
    Refused,
}

pub struct JsonFramer {
    max_record: usize,
    other_arrays: OtherArrays,
    lines: LineFramer,
    /// How much of the line at the front is known to hold neither its end nor a second object.
    searched: usize,
    in_array: bool,
    /// A value of several lines has just ended, and a comma may follow it.
    after_value: bool,
    value: Option<PartialValue>,
    /// The text of `value` so far, without its white space.
    compact: Vec<u8>,
}

/// A value whose end has not been found yet. Unless the value is oversized, its text stays in the read
/// buffer, so that the first line can be framed by itself if the text proves not to be JSON.
struct PartialValue {
    line: u64,
    scanned: usize,
    syntax: Syntax,
    /// The value's first line is a lone bracket.
    is_pretty: bool,
    is_oversized: bool,
    /// A piece of the oversized value has been framed already.
    has_pieces: bool,
}

impl JsonFramer {
    pub fn new(max_record: usize, other_arrays: OtherArrays) -> Self {
        Self {
            max_record,
            other_arrays,
            lines: LineFramer::new(max_record, b'\n'),
            searched: 0,
            in_array: false,
            after_value: false,
            value: None,
            compact: Vec::new(),
        }
    }

    /// Frames the line at the front as one record. Its first `searched` bytes hold no line ending.
    #[inline]
    fn line(
        &mut self,
        searched: usize,
        text: &[u8],
        ended: bool,
        frames: &mut Frames,
    ) -> Result<Option<usize>> {
        self.searched = 0;
        self.lines.begin(FrameKind::Whole, searched);
        self.lines.advance(text, ended, frames)
    }

    /// Frames text that starts with `{`. A line that ends in `}` and has no `}{` is taken as one record
    /// without following its structure, which keeps JSON Lines fast.
    #[inline]
    fn object(&mut self, text: &[u8], ended: bool, frames: &mut Frames) -> Result<Option<usize>> {
        let near = &text[..text.len().min(self.max_record + 1)];
        while let Some(found) = memchr::memchr2(b'\n', b'}', &near[self.searched..]) {
            self.searched += found;
            if text[self.searched] == b'\n' {
                return self.begin_value(text, ended, frames);
            }
            match next_on_line(text, self.searched + 1) {
                // Nearly every record ends here, and needs none of the checks that other lines get.
                (at, Some(b'\n')) if at <= self.max_record => {
                    self.searched = 0;
                    frames.push(0..without_return(&text[..at]).len(), FrameKind::Whole);
                    frames.line += 1;
                    return Ok(Some(at + 1));
                }
                (at, Some(b'\n')) => return self.line(at, text, ended, frames),
                (_, Some(b'{')) => return self.begin_value(text, ended, frames),
                (_, None) if !ended => return Ok(None),
                _ => self.searched += 1,
            }
        }
        self.searched = near.len();
        if ended || near.len() > self.max_record {
            return self.line(near.len(), text, ended, frames);
        }
        Ok(None)
    }

    /// Frames text that has `[` at the offset `open`. It may start an array of records, or a line of a
    /// log such as `[Mon] up`.
    fn array(
        &mut self,
        open: usize,
        text: &[u8],
        ended: bool,
        frames: &mut Frames,
    ) -> Result<Option<usize>> {
        let near = &text[open + 1..text.len().min(open + LOOK_AHEAD)];
        let is_pretty = match next_on_line(text, open + 1).1 {
            None if !ended => return Ok(None),
            next => next == Some(b'\n'),
        };
        let is_short = text.len() < open + LOOK_AHEAD;
        let has_records = match near.trim_ascii_start() {
            _ if self.other_arrays == OtherArrays::Elements => Some(true),
            [b'{', ..] if is_pretty => Some(true),
            [b'{', rest @ ..] => rest
                .trim_ascii_start()
                .first()
                .map(|next| b"\"}".contains(next)),
            [b']', rest @ ..] => next_on_line(rest, 0)
                .1
                .or((ended && is_short).then_some(b'\n'))
                .map(|next| b"\n[".contains(&next)),
            rest => rest.first().map(|_| false),
        };
        match has_records {
            None if !ended && is_short => Ok(None),
            Some(true) => {
                self.in_array = true;
                Ok(Some(open + 1))
            }
            Some(false)
                if is_pretty && self.other_arrays == OtherArrays::Refused && frames.line == 1 =>
            {
                bail!(
                    "the elements of this array are not objects; --from json takes them as records"
                )
            }
            _ if is_pretty => self.begin_value(text, ended, frames),
            _ => self.line(0, text, ended, frames),
        }
    }

    fn begin_value(
        &mut self,
        text: &[u8],
        ended: bool,
        frames: &mut Frames,
    ) -> Result<Option<usize>> {
        self.searched = 0;
        self.compact.clear();
        let value = PartialValue {
            line: frames.line,
            scanned: 0,
            syntax: Syntax::default(),
            is_pretty: !self.in_array
                && next_on_line(text, next_on_line(text, 0).0 + 1).1 == Some(b'\n'),
            is_oversized: false,
            has_pieces: false,
        };
        self.follow(value, text, ended, frames)
    }

    fn follow(
        &mut self,
        mut value: PartialValue,
        text: &[u8],
        ended: bool,
        frames: &mut Frames,
    ) -> Result<Option<usize>> {
        let room = if value.is_oversized {
            CHUNK
        } else {
            self.max_record + 1
        };
        let (count, state) = value.syntax.scan(
            &text[value.scanned..text.len().min(room)],
            &mut self.compact,
        );
        value.scanned += count;
        value.is_oversized |= value.scanned > self.max_record;
        let scanned = &text[..value.scanned];
        let could_be_line = !self.in_array && !value.is_pretty;
        let lines = memchr::memchr_iter(b'\n', scanned);
        let fault = match state {
            _ if could_be_line && value.is_oversized => return self.line(0, text, ended, frames),
            Completeness::Complete if could_be_line && !scanned.contains(&b'\n') => {
                return match next_on_line(text, scanned.len()) {
                    (at, Some(b'{')) => {
                        frames.push(0..scanned.len(), FrameKind::Whole);
                        Ok(Some(at))
                    }
                    (_, None) if !ended => Ok(None),
                    _ => self.line(0, text, ended, frames),
                };
            }
            Completeness::Complete => {
                self.emit(&mut value, true, frames);
                frames.line += lines.count() as u64;
                self.after_value = true;
                return Ok(Some(scanned.len()));
            }
            Completeness::Unfinished if value.is_oversized => {
                self.emit(&mut value, false, frames);
                frames.line += lines.count() as u64;
                self.value = Some(PartialValue {
                    scanned: 0,
                    ..value
                });
                return Ok(Some(scanned.len()));
            }
            Completeness::Unfinished if !ended => {
                self.value = Some(value);
                return Ok(None);
            }
            Completeness::Unfinished => CUT_OFF,
            Completeness::Fault(cause) => cause,
        };
        if could_be_line || value.is_pretty && !value.is_oversized && self.compact.len() == 1 {
            return self.line(0, text, ended, frames);
        }
        // The broken value's quotes cannot be trusted, so nothing shows where the next record starts.
        frames.line += lines.count() as u64;
        bail!(
            "invalid JSON in the value that starts on line {}: {fault}",
            value.line
        )
    }

    /// Frames the compacted text: all of it if the value `has_ended`, and otherwise only full pieces.
    fn emit(&mut self, value: &mut PartialValue, has_ended: bool, frames: &mut Frames) {
        let mut rest = &self.compact[..];
        while value.is_oversized && rest.len() > CHUNK {
            let first = !std::mem::replace(&mut value.has_pieces, true);
            frames.push_copy(
                &rest[..CHUNK],
                value.line,
                FrameKind::Oversized { first, last: false },
            );
            rest = &rest[CHUNK..];
        }
        if has_ended {
            let last_piece = FrameKind::Oversized {
                first: !value.has_pieces,
                last: true,
            };
            frames.push_copy(
                rest,
                value.line,
                if value.is_oversized {
                    last_piece
                } else {
                    FrameKind::Whole
                },
            );
        }
        self.compact.drain(..self.compact.len() - rest.len());
    }
}

const CUT_OFF: &str = "the input ends before the value does";

impl Framer for JsonFramer {
    fn advance(&mut self, text: &[u8], ended: bool, frames: &mut Frames) -> Result<Option<usize>> {
        if self.value.is_some()
            && let Some(value) = self.value.take()
        {
            return self.follow(value, text, ended, frames);
        }
        if self.lines.has_begun() {
            return self.lines.advance(text, ended, frames);
        }
        if let skipped @ (None | Some(1..)) = padding(text, ended) {
            return Ok(skipped);
        }
        match text[0] {
            RECORD_SEPARATOR => return Ok(Some(1)),
            // Commas between values are not checked, since one too many or too few changes no record.
            byte if (self.in_array || self.after_value) && (byte == b',' || is_space(byte)) => {
                if byte == b'\n' {
                    frames.line += 1;
                    self.after_value = false;
                }
                return Ok(Some(1));
            }
            b']' if self.in_array => {
                self.in_array = false;
                self.after_value = true;
                return Ok(Some(1));
            }
            _ if self.in_array => return self.begin_value(text, ended, frames),
            _ => self.after_value = false,
        }
        match next_on_line(text, 0) {
            (_, Some(b'{')) => self.object(text, ended, frames),
            (at, Some(b'[')) => self.array(at, text, ended, frames),
            (_, None) if !ended => Ok(None),
            _ => self.line(0, text, ended, frames),
        }
    }

    fn check_end(&self) -> Result<()> {
        ensure!(self.value.is_none(), CUT_OFF);
        ensure!(!self.in_array, "the input ends before its array's `]`");
        Ok(())
    }
}

/// The offset and value of the next byte that is not white space. A line feed counts as such a byte.
#[inline]
fn next_on_line(text: &[u8], from: usize) -> (usize, Option<u8>) {
    let mut at = from;
    while at < from + LOOK_AHEAD
        && matches!(
            text.get(at),
            Some(&(b' ' | b'\t' | b'\r' | RECORD_SEPARATOR))
        )
    {
        at += 1;
    }
    (at, text.get(at).copied())
}
