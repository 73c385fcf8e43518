use std::io::{self, Cursor, Read, Write};
use std::path::PathBuf;

use flate2::Compression;
use flate2::write::GzEncoder;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::buffer::CHUNK;
use super::frame::FrameKind;
use super::{CellReader, Framing, Input, InputSettings, OtherArrays, Quoting, TableOptions};

fn json_up_to(max_record: usize) -> InputSettings {
    InputSettings::new(Framing::Json(OtherArrays::Refused), max_record)
}

type Record = (u64, FrameKind, Vec<u8>);

/// Gives at most so many bytes a read, in turn.
struct Trickle(Cursor<Vec<u8>>, Vec<usize>);

impl Read for Trickle {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.1.rotate_left(1);
        let most = self.1[0].min(buffer.len());
        self.0.read(&mut buffer[..most])
    }
}

fn drain(mut input: Input) -> (Vec<Record>, Option<String>) {
    let mut records = Vec::new();
    loop {
        match input.next_chunk() {
            Ok(Some(chunk)) => records.extend(chunk.frames.iter().map(|frame| {
                let text = chunk.bytes[frame.range.clone()].to_vec();
                (frame.line, frame.kind, text)
            })),
            end => return (records, end.err().map(|error| format!("{error:#}"))),
        }
    }
}

fn frame(text: &[u8], reads: &[usize], max_record: usize) -> (Vec<Record>, Option<String>) {
    let reader = Trickle(Cursor::new(text.to_vec()), reads.to_vec());
    drain(Input::from_reader("in", reader, json_up_to(max_record)))
}

/// Each record as `LINE:TEXT`, or `LINE!TEXT` when broken.
#[track_caller]
fn gives(text: impl AsRef<[u8]>, expected: &[&str]) {
    for reads in [1, 7, usize::MAX] {
        let (records, error) = frame(text.as_ref(), &[reads], 1 << 20);
        let shown = records.iter().map(|(line, kind, text)| {
            let mark = if *kind == FrameKind::Whole { ':' } else { '!' };
            format!("{line}{mark}{}", String::from_utf8_lossy(text))
        });
        assert_eq!(shown.collect::<Vec<_>>(), expected);
        assert_eq!(error, None);
    }
}

fn gzip(text: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(text).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn nuls_and_marks_before_a_line_of_zeeks_are_no_part_of_it() {
    gives(
        "#separator \\x09\n#fields\ta\n\0\0x\n\u{feff}#fields\tb\ny\n",
        &[r#"3:{"a":"x"}"#, r#"5:{"b":"y"}"#],
    );
}

#[test]
fn line_endings_marks_and_blank_lines_change_no_record() {
    let expected = ["1:{\"a\": \"é\"}", "4: b "];
    gives("{\"a\": \"é\"}\n\n \t\n b \n", &expected);
    let windows = "\u{feff}{\"a\": \"é\"}\r\n\r\n\r\n b ";
    gives(windows, &expected);
    for order in [u16::to_le_bytes, u16::to_be_bytes] {
        let text: Vec<u8> = windows.encode_utf16().flat_map(order).collect();
        gives(text, &expected);
    }
    gives("\u{feff}a\n\u{feff}b\n", &["1:a", "2:b"]);
    gives("\u{feff}{\n}\n\u{feff}{\n}\n", &["1:{}", "3:{}"]);
    gives(gzip(windows.as_bytes()), &expected);
    gives("", &[]);
}

#[test]
fn a_file_with_cr_for_line_endings_is_not_taken_for_one_record() {
    gives("a\rb\r", &["1!a\rb"]);
    gives("a\rb\nc\rd", &["1:a\rb", "2:c\rd"]);
}

#[test]
fn bytes_that_are_not_utf8_pass() {
    for text in [&b"\xFFa\xE9"[..], b"\xEF\xBB\xBF\xFFa\xE9"] {
        assert_eq!(frame(text, &[1], 99).0[0].2, b"\xFFa\xE9");
    }
}

#[test]
fn values_are_compacted_with_their_tokens_untouched() {
    gives(
        "{\r\n \"a b\": [1.10, 1E5],\r\n \"c\": \"\\u00e9\\\" }\"\r\n}\r\n[\n 1\n]\n\"x\"\nnull",
        &[
            r#"1:{"a b":[1.10,1E5],"c":"\u00e9\" }"}"#,
            "5:[1]",
            "8:\"x\"",
            "9:null",
        ],
    );
    gives(
        "[{\"a\": 1}, null, {}]\n",
        &["1:{\"a\":1}", "1:null", "1:{}"],
    );
    gives("[\n {},\n {},\n]\n[\n {}\n]", &["2:{}", "3:{}", "6:{}"]);
    gives("[]\n", &[]);
}

#[test]
fn an_array_of_objects_is_its_elements_and_other_lines_with_a_bracket_stay_lines() {
    for first in ["[1]", "[Mon] up", "[{main}] up", "[] up"] {
        gives(format!("{first}\n[2]\n"), &[&format!("1:{first}"), "2:[2]"]);
    }
    gives("[1, 2]", &["1:[1, 2]"]);
    gives(
        "[{\"a\":1}]\n[]\n{}\n[{\"a\":2},{}]",
        &["1:{\"a\":1}", "3:{}", "4:{\"a\":2}", "4:{}"],
    );
}

#[test]
fn objects_are_read_as_jq_reads_them() {
    gives(
        "{\"a\": 1}{\"b\":\"}{\"} {}\n{\"c\":\"} {\"}",
        &[
            "1:{\"a\": 1}",
            "1:{\"b\":\"}{\"}",
            "1:{}",
            "2:{\"c\":\"} {\"}",
        ],
    );
    gives(
        "\x1e{}\n\x1e{}\x1e{\"a\":1,\n \"b\":2}\n",
        &["1:{}", "2:{}", "2:{\"a\":1,\"b\":2}"],
    );
    gives("{}\n\0\0\0{}\n\0\0a\n\0", &["1:{}", "2:{}", "3:a"]);
}

#[test]
fn a_line_that_was_cut_short_takes_no_other_with_it() {
    for cut in [
        "{",
        "{\"a",
        "{\"a\":",
        "{\"a\":[",
        "{\"a\":1,",
        "{\"a\":{}",
        "{} up",
    ] {
        gives(
            format!("{cut}\n{{}}\n{{\"b\":1}}\n"),
            &[&format!("1:{cut}"), "2:{}", "3:{\"b\":1}"],
        );
    }
}

#[test]
fn a_pretty_array_of_strings_is_refused() {
    for text in ["[\n  \"a\"\n]\n", "[\x1e\n1]"] {
        let (records, error) = frame(text.as_bytes(), &[1], 99);
        assert!(records.is_empty() && error.unwrap().contains("not objects"));
    }
}

#[test]
fn a_broken_value_of_several_lines_or_in_an_array_ends_the_input_at_its_place() {
    for (text, line, cause) in [
        (
            "{\n}\n{\n  \"a\": 1 2\n}\n{\n}\n",
            "4: invalid JSON in the value that starts on line 3",
            "a `,` or `}` is missing",
        ),
        (
            "{\n}\n{\n  \"a\": \"x\n}\n{\n}\n",
            "4: invalid JSON in the value that starts on line 3",
            "a string is not closed on its line",
        ),
        (
            r#"[{},{"a":[1},{"z":1}]"#,
            "1: invalid JSON in the value that starts on line 1",
            "a `,` or `]` is missing",
        ),
        (
            "[{},\n{\"a\":",
            "2: invalid JSON in the value that starts on line 2",
            "the input ends before the value does",
        ),
    ] {
        let (records, error) = frame(text.as_bytes(), &[3], 99);
        assert_eq!(
            (records.len(), error),
            (1, Some(format!("in:{line}: {cause}")))
        );
    }
}

#[test]
fn a_cut_off_array_is_reported() {
    let (records, error) = frame(b"[\n{},\n{},", &[3], 99);
    assert_eq!(records.len(), 2);
    assert_eq!(
        error.unwrap(),
        "in:3: the input ends before its array's `]`"
    );
}

#[test]
fn an_oversized_record_comes_in_pieces() {
    let big = format!("{{\"a\":\"{}\"}}", "}x".repeat(CHUNK));
    for text in [
        format!("{{}}\r\n{big}\r\n{{}}"),
        format!("[{{}},\n{big},\n{{}}]"),
    ] {
        for reads in [4099, usize::MAX] {
            let (records, _) = frame(text.as_bytes(), &[reads], big.len() - 1);
            let kinds: Vec<_> = records.iter().map(|record| record.1).collect();
            let piece = |first, last| FrameKind::Oversized { first, last };
            let pieces = [piece(true, false), piece(false, false), piece(false, true)];
            assert_eq!(kinds[1..4], pieces);
            let joined: Vec<u8> = records[1..4].iter().flat_map(|r| r.2.clone()).collect();
            assert!(joined == big.as_bytes());
            assert_eq!(records[4], (3, FrameKind::Whole, b"{}".to_vec()));
            let (records, _) = frame(text.as_bytes(), &[reads], big.len());
            assert_eq!(records[1].1, FrameKind::Whole);
        }
    }
}

#[test]
fn files_are_framed_apart_and_gzip_members_joined() {
    let dir = tempfile::tempdir().unwrap();
    let paths = [dir.path().join("a.gz"), dir.path().join("b")];
    let zipped = [gzip(b"a\n"), gzip(b"b")].concat();
    std::fs::write(&paths[0], &zipped).unwrap();
    std::fs::write(&paths[1], "[{}]").unwrap();
    let open = || Input::open(&paths, json_up_to(99)).unwrap();
    let texts: Vec<_> = drain(open()).0.into_iter().map(|r| r.2).collect();
    assert_eq!(texts, [&b"a"[..], b"b", b"{}"]);
    let mut input = open();
    let size = input.size();
    assert_eq!(size, Some(zipped.len() as u64 + 4));
    let last = std::iter::from_fn(|| input.next_chunk().unwrap()).last();
    assert_eq!(last.map(|chunk| chunk.consumed), size);
    for unreadable in [dir.path().to_owned(), dir.path().join("absent")] {
        assert!(Input::open(&[unreadable], json_up_to(99)).is_err());
    }
}

#[test]
fn cut_off_gzip_gives_its_whole_lines_and_then_the_place() {
    let text: String = (1..=50_000).map(|n| format!("{n}\n")).collect();
    let mut zipped = gzip(text.as_bytes());
    zipped.truncate(zipped.len() / 2);
    let input = Input::from_reader("a.gz", Cursor::new(zipped), json_up_to(99));
    let (records, error) = drain(input);
    assert!(records.len() > 20_000);
    assert!(records.iter().all(|r| r.2 == r.0.to_string().as_bytes()));
    let place = format!("a.gz:{}: cannot decompress", records.len() + 1);
    assert!(error.unwrap().starts_with(&place));
}

#[test]
fn a_live_stream_is_not_waited_for() {
    use std::os::fd::AsRawFd;
    for text in [
        "1\n", "{}\n", "{\n}", "[{}", "[{}]\n", "{\n1\n}", "(\n", "B\n",
    ] {
        let (reader, mut writer) = io::pipe().unwrap();
        let path = PathBuf::from(format!("/dev/fd/{}", reader.as_raw_fd()));
        let mut input = Input::open(&[path], json_up_to(99)).unwrap();
        assert_eq!(input.size(), None);
        writer.write_all(text.as_bytes()).unwrap();
        assert_eq!(input.next_chunk().unwrap().unwrap().frames[0].line, 1);
    }
}

fn objects() -> impl Strategy<Value = Vec<Value>> {
    let text = r#"[a{}\[\],:" \\\né]{0,6}"#;
    let leaf = prop_oneof![
        any::<i32>().prop_map(Value::from),
        text.prop_map(Value::from)
    ];
    let value = leaf.prop_recursive(3, 12, 3, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            prop::collection::vec((text, inner), 0..3).prop_map(Value::from_iter),
        ]
    });
    prop::collection::vec(value.prop_map(|value| json!({ "k": value })), 1..5)
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn every_layout_gives_the_same_records(
        objects in objects(),
        reads in prop::collection::vec(1..40usize, 1..4),
    ) {
        let expected: Vec<_> = objects.iter().map(|o| o.to_string().into_bytes()).collect();
        let array = Value::from(objects.clone());
        for text in [
            objects.iter().map(|object| format!("{object}\n")).collect(),
            objects.iter().map(|object| format!("{object:#}\n")).collect(),
            format!("{array}"),
            format!("{array:#}"),
        ] {
            let (records, error) = frame(text.as_bytes(), &reads, 1 << 20);
            prop_assert_eq!(error, None);
            prop_assert!(records.iter().all(|record| record.1 == FrameKind::Whole));
            prop_assert_eq!(&records.into_iter().map(|r| r.2).collect::<Vec<_>>(), &expected);
        }
    }

    #[test]
    fn any_text_is_kept_however_it_is_read(
        text in r#"(\{\n|\[\{"|\[\n \{\n|)([{}\[\],:"\\ \n\r\u{feff}a-c]|\{"a":|\},\{|\n\}\n){0,30}"#,
        reads in prop::collection::vec(1..9usize, 1..4),
        max_record in 1..60usize,
    ) {
        let whole = frame(text.as_bytes(), &[usize::MAX], max_record);
        prop_assert_eq!(&frame(text.as_bytes(), &reads, max_record), &whole);
        if whole.1.is_some() { return Ok(()); }
        let kept = |byte: &u8| b"{}:\"\\abc".contains(byte);
        let framed: Vec<u8> = whole.0.iter().flat_map(|record| record.2.clone()).collect();
        prop_assert!(!framed.contains(&b'\n'));
        prop_assert!(framed.into_iter().filter(kept).eq(text.bytes().filter(kept)));
    }
}

#[test]
fn the_rows_of_any_dialect_keep_their_text_and_have_the_cells_that_the_reader_finds() {
    let pieces = ["\"", "\"", ",", ",", "\n", "\r\n", " ", "\\", "a"];
    for seed in 0..6000 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let separator = rng.choice([",", "\t"]).unwrap();
        let rows = String::from_iter((0..rng.usize(..30)).map(|_| rng.choice(pieces).unwrap()));
        let text = format!("k,x\n{rows}").replace(',', separator);
        let options = TableOptions {
            is_tsv: rng.bool(),
            quoting: rng
                .choice([
                    Quoting::Double,
                    Quoting::Double,
                    Quoting::Backslash,
                    Quoting::None,
                ])
                .unwrap(),
            ..TableOptions::default()
        };
        let settings = InputSettings::new(Framing::Table(options), rng.choice([8, 1000]).unwrap());
        let open = |read| {
            Input::from_reader(
                "in",
                Trickle(Cursor::new(text.clone().into()), vec![read]),
                settings,
            )
        };
        let mut input = open(usize::MAX);
        let mut reader = CellReader::new(input.header().unwrap().unwrap().dialect);
        let whole = drain(input);
        assert_eq!(drain(open(1)), whole, "{text:?} {options:?}");
        let kept = |text: &[u8]| {
            Vec::from_iter(text.iter().copied().filter(|byte| !b"\r\n".contains(byte)))
        };
        let framed = Vec::from_iter(whole.0.iter().flat_map(|(.., row)| kept(row)));
        assert_eq!(framed, kept(&text.as_bytes()[4..]), "{text:?} {options:?}");
        for (.., row) in whole.0.iter().filter(|row| row.1 == FrameKind::Whole) {
            assert_eq!(reader.cells(row).len(), 2, "{text:?} {options:?}");
        }
    }
}
