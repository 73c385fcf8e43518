//! Lines and JSON. The input is a byte of options, a byte that seeds the reads' sizes, and a file.
#![no_main]

use enrich::fuzzing::{FrameKind, Framing, InputSettings, OtherArrays};
use enrich_fuzz::reading::{Framed, Record, frame_twice, unpadded};
use enrich_fuzz::{MAX_DEPTH, compact, depth};
use serde_json::value::RawValue;

/// Takes a record to the edge of the reader's 128 KiB buffer.
const STRETCH: usize = (128 << 10) - 8;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [options, seed, file @ ..] = input else {
        return;
    };
    let framing = [
        Framing::Lines,
        Framing::Json(OtherArrays::Refused),
        Framing::Json(OtherArrays::Elements),
        Framing::Json(OtherArrays::Whole),
    ][usize::from(options & 3)];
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

    let settings = InputSettings::new(framing, limit);
    let Some(Framed { records, error, .. }) = frame_twice(&file, settings, *seed, largest_read)
    else {
        return;
    };
    assert!(records.iter().all(|record| !record.text.contains(&b'\n')));
    let kept = Vec::from_iter(records.iter().flat_map(|record| substance(&record.text)));
    match error {
        None => assert!(substance(&file).eq(kept), "{records:?}"),
        Some(_) => assert!(substance(&file).take(kept.len()).eq(kept), "{records:?}"),
    }
    // Only an array, or a value whose first line is a lone bracket, can end the input early.
    let is_lone_brace = |line: &[u8]| substance(line).last() == Some(b'{');
    let may_stop = file.contains(&b'[') || file.split(|byte| *byte == b'\n').any(is_lone_brace);
    assert!(
        error.is_none() || framing != Framing::Lines && may_stop,
        "{error:?}"
    );
    if framing == Framing::Lines {
        lines_agree(&file, limit, &records);
    } else if file.len() <= limit
        && let Some(expected) = objects(&file)
    {
        assert_eq!(error, None);
        assert!(records.iter().all(|record| record.kind == FrameKind::Whole));
        let found = records.iter().map(|record| compact(&record.text));
        assert!(found.eq(expected), "{records:?}");
    }
});

/// All but what may stand between records.
fn substance(text: &[u8]) -> impl Iterator<Item = u8> {
    let between = b"\0\x1E \t\n\r,[]\xEF\xBB\xBF";
    text.iter().copied().filter(|byte| !between.contains(byte))
}

fn lines_agree(file: &[u8], limit: usize, records: &[Record]) {
    let lines = file.split(|byte| *byte == b'\n').map(unpadded);
    let expected = (1..).zip(lines).filter_map(|(number, line)| {
        let line = line.strip_suffix(b"\r").unwrap_or(line);
        if line.len() > limit {
            return Some((number, line, false));
        }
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

/// The records of a valid stream of objects, and of arrays of them, with each value starting a line.
fn objects(file: &[u8]) -> Option<Vec<Vec<u8>>> {
    let mut stream = serde_json::Deserializer::from_slice(file).into_iter::<&RawValue>();
    let (mut objects, mut after_object) = (Vec::new(), true);
    while let Some(value) = stream.next() {
        let text = value.ok()?.get();
        let before = &file[..stream.byte_offset() - text.len()];
        let is_object = text.starts_with('{');
        // A first line that ends in a brace is a record, so that one which was cut short costs only itself.
        let is_cut = text
            .split_once('\n')
            .is_some_and(|(line, _)| line.trim_end().ends_with('}'));
        let is_placed =
            before.last().is_none_or(|byte| *byte == b'\n') || is_object && after_object;
        if is_object && is_cut || !is_placed {
            return None;
        }
        after_object = is_object;
        match is_object {
            true => objects.push(text),
            false => {
                let elements: Vec<&RawValue> = serde_json::from_str(text).ok()?;
                objects.extend(elements.into_iter().map(RawValue::get));
            }
        }
    }
    let ends_in_cr_alone = !file.contains(&b'\n') && file.contains(&b'\r');
    let are_objects = objects.iter().all(|text| text.starts_with('{'));
    (are_objects && !ends_in_cr_alone && depth(file) <= MAX_DEPTH).then(|| {
        objects
            .iter()
            .map(|text| compact(text.as_bytes()))
            .collect()
    })
}
