//! Frames one record a line.

use std::ops::Range;

use super::buffer::{CHUNK, ReadBuffer};
use super::frame::{Frame, FrameKind, Framed, Framer, is_space};

pub struct LineFramer {
    max_record: usize,
    line: u64,
    /// How much of the buffer is known to hold no line ending.
    searched: usize,
    /// A piece of the current line has been framed already.
    in_pieces: bool,
    /// How many frames the last chunk had.
    usual_count: usize,
}

impl LineFramer {
    pub fn new(max_record: usize) -> LineFramer {
        LineFramer {
            max_record,
            line: 1,
            searched: 0,
            in_pieces: false,
            usual_count: 0,
        }
    }

    fn piece(&mut self, range: Range<usize>, last: bool) -> Frame {
        let first = !std::mem::replace(&mut self.in_pieces, !last);
        Frame {
            range,
            line: self.line,
            kind: FrameKind::Oversized { first, last },
        }
    }
}

impl Framer for LineFramer {
    fn frame(&mut self, buffer: &mut ReadBuffer) -> Option<Framed> {
        let text = buffer.text();
        let mut frames = Vec::with_capacity(self.usual_count + self.usual_count / 8);
        let mut start = 0;
        while start < text.len() && (start < CHUNK || frames.is_empty()) {
            let from = start.max(self.searched);
            let newline = memchr::memchr(b'\n', &text[from..]).map(|at| from + at);
            let stop = newline.unwrap_or(text.len());
            self.searched = stop;
            let end = stop - usize::from(text[start..stop].ends_with(b"\r"));
            let oversized = self.in_pieces || end - start > self.max_record;
            if oversized && end - start > CHUNK {
                frames.push(self.piece(start..start + CHUNK, false));
                start += CHUNK;
                continue;
            }
            if newline.is_none() && !buffer.ended {
                break;
            }
            if oversized {
                frames.push(self.piece(start..end, true));
            } else {
                // `cat a b` leaves the second file's byte order mark at the start of a line.
                let line = &text[start..end];
                let line = line.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(line);
                if !line.iter().copied().all(is_space) {
                    // Taken as one record, such a file would get one answer and no complaint.
                    let only_line = self.line == 1 && newline.is_none();
                    let kind = match only_line && line.trim_ascii().contains(&b'\r') {
                        true => FrameKind::Broken("its lines end in CR alone; convert them to LF"),
                        false => FrameKind::Whole,
                    };
                    frames.push(Frame {
                        range: end - line.len()..end,
                        line: self.line,
                        kind,
                    });
                }
            }
            self.line += 1;
            start = text.len().min(stop + 1);
        }
        self.searched = self.searched.saturating_sub(start);
        if frames.is_empty() {
            buffer.skip(start);
            return None;
        }
        self.usual_count = frames.len();
        Some((buffer.take(start), frames))
    }

    fn line(&self) -> u64 {
        self.line
    }
}
