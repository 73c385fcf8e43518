//! Input framing. The input is a byte of options, a byte that seeds the reads' sizes, and a file.
#![no_main]

use std::io::{self, Cursor, Read};

use enrich::fuzzing::{FrameKind, Framing, Input};
use enrich_fuzz::{MAX_DEPTH, compact, depth};
use serde_json::Map;
use serde_json::value::RawValue;

/// Takes a record to the edge of the reader's 128 KiB buffer.
const STRETCH: usize = (128 << 10) - 8;
const MARK: &[u8] = b"\xEF\xBB\xBF";

#[derive(Debug, PartialEq)]
struct Record {
    line: u64,
    kind: FrameKind,
    text: Vec<u8>,
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [options, seed, file @ ..] = input else {
        return;
    };
    let framing = if options & 3 == 0 {
        Framing::Lines
    } else {
        Framing::Json
    };
    let limit = [1 << 20, 1 << 20, 40, 7][usize::from(options >> 2 & 3)];
    let mut file = file.to_vec();
    let mut largest_read = 1 + usize::from(seed % 16);
    if options >> 4 == 15
        && seed >> 4 == 15
        && let Some(at) = file.iter().position(|byte| *byte == b'~')
    {
        file.splice(at..=at, vec![b'~'; STRETCH]);
        largest_read <<= 13;
    }

    let framed = frame(Cursor::new(file.clone()), framing, limit);
    // How much of a corrupt gzip stream comes before its error depends on the reads.
    if file.starts_with(&[0x1F, 0x8B]) {
        return;
    }
    let dribble = Dribble {
        file: Cursor::new(file.clone()),
        state: u32::from(*seed),
        largest_read,
    };
    assert_eq!(frame(dribble, framing, limit), framed);
    // UTF-16 comes out as other bytes.
    if let [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..] = file[..] {
        return;
    }
    let (records, error) = framed;
    if error
        .as_ref()
        .is_some_and(|error| error.contains("not objects"))
    {
        assert!(records.is_empty() && serde_json::from_slice::<Vec<Map<_, _>>>(&file).is_err());
        return;
    }
    let kept: Vec<u8> = records
        .iter()
        .flat_map(|record| substance(&record.text))
        .collect();
    assert!(substance(&file).eq(kept), "{records:?}");
    assert!(records.is_sorted_by_key(|record| record.line));
    assert!(records.iter().all(|record| !record.text.contains(&b'\n')));
    if framing == Framing::Lines {
        assert_eq!(error, None);
        lines_agree(&file, limit, &records);
    } else if file.len() <= limit
        && let Some(expected) = values(&file)
    {
        assert_eq!(error, None);
        assert!(records.iter().all(|record| record.kind == FrameKind::Whole));
        assert!(
            records.iter().map(|record| &record.text).eq(&expected),
            "{records:?}"
        );
    }
});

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

/// The records, with an oversized one's pieces joined, and the error that ended them.
fn frame(
    reader: impl Read + Send + 'static,
    framing: Framing,
    limit: usize,
) -> (Vec<Record>, Option<String>) {
    let mut input = Input::from_reader("stdin", reader, framing, limit);
    let (mut records, mut in_pieces) = (Vec::<Record>::new(), false);
    let error = loop {
        let chunk = match input.next_chunk() {
            Ok(Some(chunk)) => chunk,
            end => break end.err().map(|error| format!("{error:#}")),
        };
        assert!(!chunk.frames.is_empty());
        for frame in chunk.frames {
            let (first, last) = match frame.kind {
                FrameKind::Oversized { first, last } => (first, last),
                _ => (true, true),
            };
            assert_ne!(first, std::mem::replace(&mut in_pieces, !last));
            assert!(frame.kind != FrameKind::Whole || frame.range.len() <= limit);
            if first {
                records.push(Record {
                    line: frame.line,
                    kind: frame.kind,
                    text: Vec::new(),
                });
            }
            records
                .last_mut()
                .unwrap()
                .text
                .extend_from_slice(&chunk.bytes[frame.range]);
        }
    };
    assert!(!in_pieces || error.is_some());
    (records, error)
}

/// All but what may stand between records.
fn substance(text: &[u8]) -> impl Iterator<Item = u8> {
    let between = |byte: &u8| {
        matches!(
            byte,
            b' ' | b'\t'..=b'\r' | b',' | b'[' | b']' | 0xEF | 0xBB | 0xBF
        )
    };
    text.iter().copied().filter(move |byte| !between(byte))
}

fn lines_agree(file: &[u8], limit: usize, records: &[Record]) {
    let lines = file
        .strip_prefix(MARK)
        .unwrap_or(file)
        .split(|byte| *byte == b'\n');
    let expected = (1..).zip(lines).filter_map(|(number, line)| {
        let line = line.strip_suffix(b"\r").unwrap_or(line);
        if line.len() > limit {
            return Some((number, line, false));
        }
        let line = line.strip_prefix(MARK).unwrap_or(line);
        let is_blank = line.iter().all(|byte| b" \t\r".contains(byte));
        let ends_in_cr_alone = !file.contains(&b'\n') && line.trim_ascii().contains(&b'\r');
        (!is_blank).then_some((number, line, !ends_in_cr_alone))
    });
    let found = records.iter().map(|record| {
        (
            record.line,
            &record.text[..],
            record.kind == FrameKind::Whole,
        )
    });
    assert!(found.eq(expected), "{records:?}");
}

/// The records of one valid array of objects, or of a valid stream of pretty-printed objects.
fn values(file: &[u8]) -> Option<Vec<Vec<u8>>> {
    let values: Vec<&RawValue> = if file.starts_with(b"{\n") {
        let stream = serde_json::Deserializer::from_slice(file).into_iter();
        stream.collect::<Result<_, _>>().ok()?
    } else {
        serde_json::from_slice(file).ok()?
    };
    let are_objects = values.iter().all(|value| value.get().starts_with('{'));
    let records = values.iter().map(|value| compact(value.get().as_bytes()));
    (are_objects && depth(file) <= MAX_DEPTH).then(|| records.collect())
}
