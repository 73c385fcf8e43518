//! Frames JSON values that may span lines: a pretty-printed stream, or the elements of an array.

use anyhow::ensure;

use super::buffer::{CHUNK, ReadBuffer};
use super::frame::{Frame, FrameKind, Framed, Framer, is_space};
use super::layout::{Layout, opens_block};
use super::recovery::Recovery;
use super::syntax::{Completeness, Syntax};

pub struct ValueFramer {
    layout: Layout,
    max_record: usize,
    in_array: bool,
    /// Where the front of the buffer is.
    position: LinePosition,
    current: Option<PartialValue>,
    /// The current value as it will be framed.
    record: Vec<u8>,
    bytes: Vec<u8>,
    frames: Vec<Frame>,
}

/// The value being read. Its text stays in the buffer, to be read again if it proves broken, until
/// it is too large for that.
struct PartialValue {
    line: u64,
    indent: usize,
    /// Its first line is a lone bracket.
    pretty: Option<bool>,
    /// How much of the buffer has been scanned.
    scanned: usize,
    oversized: bool,
    pieces: usize,
    syntax: Syntax,
    broken: Option<(&'static str, Recovery)>,
}

impl PartialValue {
    /// Remembers the answer, so call it before the value's start leaves the buffer.
    fn is_pretty(&mut self, buffer: &ReadBuffer, max_record: usize) -> bool {
        let seen = &buffer.text()[..self.scanned.min(max_record)];
        *self.pretty.get_or_insert_with(
            || matches!(seen, [b'{' | b'[', rest @ ..] if opens_block(rest) == Some(true)),
        )
    }
}

struct LinePosition {
    line: u64,
    indent: usize,
    in_indent: bool,
}

impl LinePosition {
    fn pass(&mut self, mut text: &[u8]) {
        if let Some(last) = memchr::memrchr(b'\n', text) {
            self.line += memchr::memchr_iter(b'\n', text).count() as u64;
            (self.indent, self.in_indent) = (0, true);
            text = &text[last + 1..];
        }
        if self.in_indent {
            let spaces = text.iter().take_while(|byte| is_space(**byte)).count();
            self.indent += spaces;
            self.in_indent = spaces == text.len();
        }
    }
}

impl ValueFramer {
    pub fn new(layout: Layout, max_record: usize) -> ValueFramer {
        ValueFramer {
            layout,
            max_record,
            in_array: false,
            position: LinePosition {
                line: 1,
                indent: 0,
                in_indent: true,
            },
            current: None,
            record: Vec::new(),
            bytes: Vec::new(),
            frames: Vec::new(),
        }
    }

    fn skip(&mut self, buffer: &mut ReadBuffer, count: usize) {
        self.position.pass(&buffer.text()[..count]);
        buffer.skip(count);
    }

    /// Passes what stands between values. A comma too many or too few there changes no record.
    fn next_value(&mut self, buffer: &mut ReadBuffer) -> Option<PartialValue> {
        let mut between = 0;
        loop {
            between += match buffer.text()[between..] {
                [b'[', ..] if self.layout == Layout::Array && !self.in_array => {
                    self.in_array = true;
                    1
                }
                [b']', ..] if self.in_array => {
                    self.in_array = false;
                    1
                }
                [byte, ..] if is_space(byte) || byte == b',' => 1,
                // `cat a b` leaves the second file's byte order mark here.
                [0xEF, 0xBB, 0xBF, ..] => 3,
                _ => break,
            };
        }
        self.skip(buffer, between);
        let may_be_mark = !buffer.ended && matches!(buffer.text(), [0xEF] | [0xEF, 0xBB]);
        (!buffer.text().is_empty() && !may_be_mark).then(|| PartialValue {
            line: self.position.line,
            indent: self.position.indent,
            pretty: None,
            scanned: 0,
            oversized: false,
            pieces: 0,
            syntax: Syntax::default(),
            broken: None,
        })
    }

    /// Scans up to a chunk's worth more of the value, and says whether it ended.
    fn advance(&mut self, value: &mut PartialValue, buffer: &mut ReadBuffer) -> bool {
        let rest = &buffer.text()[value.scanned..];
        let at_end = rest.is_empty();
        let rest = &rest[..rest.len().min(CHUNK)];
        let (count, outcome) = match &mut value.broken {
            Some(_) if at_end => {
                // This record's failure already says that the array is cut off.
                self.in_array = false;
                (0, Completeness::Complete)
            }
            Some((_, recovery)) => match recovery.scan(rest, &mut self.record) {
                (count, true) => (count, Completeness::Complete),
                (count, false) => (count, Completeness::Unfinished),
            },
            None if at_end && value.syntax.is_whole_scalar() => (0, Completeness::Complete),
            None if at_end => (
                0,
                Completeness::Fault("the input ends before the value does"),
            ),
            None => value.syntax.scan(rest, &mut self.record),
        };
        value.scanned += count;
        value.oversized |= value.scanned > self.max_record;
        let ended = matches!(outcome, Completeness::Complete);
        if let Completeness::Fault(cause) = outcome {
            let pretty = value.is_pretty(buffer, self.max_record);
            let at_next = buffer.text().get(value.scanned) == Some(&b'{')
                && value.syntax.brace_starts_another();
            let recovery = if value.oversized {
                self.record.extend(b" ".iter().filter(|_| !at_end));
                Recovery::new(value.indent, pretty, value.syntax.open_objects(), None)
            } else {
                self.record.clear();
                let fault = std::mem::take(&mut value.scanned);
                Recovery::new(value.indent, pretty, 0, at_next.then_some(fault))
            };
            value.broken = Some((cause, recovery));
            if value.oversized && at_next {
                self.skip(buffer, std::mem::take(&mut value.scanned));
                return true;
            }
        }
        if ended || value.oversized {
            value.is_pretty(buffer, self.max_record);
            self.skip(buffer, std::mem::take(&mut value.scanned));
        }
        ended
    }

    /// Frames what can be framed of the current value.
    fn emit(&mut self, value: &mut PartialValue, ended: bool) {
        let mut record = std::mem::take(&mut self.record);
        let mut rest = &record[..];
        while value.oversized && rest.len() > CHUNK {
            let (first, last) = (value.pieces == 0, false);
            self.push(&rest[..CHUNK], value, FrameKind::Oversized { first, last });
            value.pieces += 1;
            rest = &rest[CHUNK..];
        }
        if ended {
            let (first, last) = (value.pieces == 0, true);
            match value.broken {
                _ if value.oversized => {
                    self.push(rest, value, FrameKind::Oversized { first, last })
                }
                Some((cause, _)) => {
                    let text = rest.trim_ascii_end();
                    let text = text.strip_suffix(b",").unwrap_or(text);
                    self.push(text, value, FrameKind::Broken(cause));
                }
                None => self.push(rest, value, FrameKind::Whole),
            }
            rest = &[];
        }
        record.drain(..record.len() - rest.len());
        self.record = record;
    }

    fn push(&mut self, text: &[u8], value: &PartialValue, kind: FrameKind) {
        self.frames.push(Frame {
            range: self.bytes.len()..self.bytes.len() + text.len(),
            line: value.line,
            kind,
        });
        self.bytes.extend_from_slice(text);
    }
}

impl Framer for ValueFramer {
    fn frame(&mut self, buffer: &mut ReadBuffer) -> Option<Framed> {
        while self.bytes.len() < CHUNK {
            let Some(mut value) = self.current.take().or_else(|| self.next_value(buffer)) else {
                break;
            };
            if value.scanned == buffer.text().len() && !buffer.ended {
                self.current = Some(value);
                break;
            }
            let ended = self.advance(&mut value, buffer);
            self.emit(&mut value, ended);
            self.current = (!ended).then_some(value);
        }
        if self.frames.is_empty() {
            return None;
        }
        let bytes = std::mem::take(&mut self.bytes).into_boxed_slice();
        Some((bytes.into(), std::mem::take(&mut self.frames)))
    }

    fn line(&self) -> u64 {
        let current = self.current.as_ref();
        current.map_or(self.position.line, |value| value.line)
    }

    fn check_end(&self) -> anyhow::Result<()> {
        ensure!(!self.in_array, "the input ends before its array's `]`");
        Ok(())
    }
}
