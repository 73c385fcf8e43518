//! Frames a file twice, in one read and in many, since the frames must depend on its bytes alone.

use std::io::{self, Cursor, Read};

use enrich::fuzzing::{FrameKind, Header, Input, InputSettings};

pub const MARK: &[u8] = b"\xEF\xBB\xBF";
pub const ZEEK: &[u8] = b"#separator ";

#[derive(Debug, PartialEq)]
pub struct Record {
    pub line: u64,
    pub kind: FrameKind,
    /// An oversized record's pieces are joined.
    pub text: Vec<u8>,
}

pub struct Framed {
    pub header: Option<Header>,
    pub records: Vec<Record>,
    /// What ended the records early.
    pub error: Option<String>,
}

/// `None` if the file is compressed or UTF-16, so that its records are other bytes than its own.
pub fn frame_twice(
    file: &[u8],
    settings: InputSettings,
    seed: u8,
    largest_read: usize,
) -> Option<Framed> {
    // The limit is on a row of Zeek's as it was read, and its frame is the longer object made of it.
    let is_zeek_log = unpadded(file).starts_with(ZEEK);
    let whole = frame(Cursor::new(file.to_vec()), settings, is_zeek_log);
    // How much of a corrupt stream comes before its error depends on the reads.
    let compressed: [&[u8]; 5] = [
        b"\x1F\x8B",
        b"\x28\xB5\x2F\xFD",
        b"P*M\x18",
        b"\xFD7zXZ",
        b"BZh",
    ];
    if compressed.iter().any(|magic| file.starts_with(magic)) {
        return None;
    }
    let dribble = Dribble {
        file: Cursor::new(file.to_vec()),
        state: seed.into(),
        largest_read,
    };
    let split = frame(dribble, settings, is_zeek_log);
    let header = |framed: &Framed| {
        let header = framed.header.clone()?;
        Some((header.has_bom, header.text, header.line_end, header.dialect))
    };
    assert_eq!(header(&split), header(&whole));
    assert_eq!(
        (&split.records, &split.error),
        (&whole.records, &whole.error)
    );
    assert!(whole.records.is_sorted_by_key(|record| record.line));
    (!matches!(file, [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..])).then_some(whole)
}

/// A line without the NULs and byte order marks before it.
pub fn unpadded(mut line: &[u8]) -> &[u8] {
    while let Some(rest) = line.strip_prefix(MARK).or(line.strip_prefix(b"\0")) {
        line = rest;
    }
    line
}

struct Dribble {
    file: Cursor<Vec<u8>>,
    state: u32,
    largest_read: usize,
}

impl Read for Dribble {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.state = self
            .state
            .wrapping_mul(1_664_525)
            .wrapping_add(1_013_904_223);
        let size = buffer
            .len()
            .min(1 + (self.state >> 8) as usize % self.largest_read);
        self.file.read(&mut buffer[..size])
    }
}

fn frame(reader: impl Read + Send + 'static, settings: InputSettings, is_zeek_log: bool) -> Framed {
    let mut input = Input::from_reader("stdin", reader, settings);
    let (mut header, mut records, mut in_pieces) = (None, Vec::<Record>::new(), false);
    let end = input
        .header()
        .map(|found| header = found.cloned())
        .and_then(|()| {
            while let Some(chunk) = input.next_chunk()? {
                assert!(!chunk.frames.is_empty());
                for frame in chunk.frames {
                    let (line, kind) = (frame.line, frame.kind);
                    assert_ne!(kind.starts_record(), in_pieces);
                    in_pieces = !kind.ends_record();
                    let fits = frame.range.len() <= settings.max_record;
                    assert!(kind != FrameKind::Whole || fits || is_zeek_log);
                    if kind.starts_record() {
                        records.push(Record {
                            line,
                            kind,
                            text: Vec::new(),
                        });
                    }
                    let text = &mut records.last_mut().unwrap().text;
                    text.extend_from_slice(&chunk.bytes[frame.range]);
                }
            }
            Ok(())
        });
    assert!(!in_pieces || end.is_err());
    let error = end.err().map(|error| format!("{error:#}"));
    Framed {
        header,
        records,
        error,
    }
}
