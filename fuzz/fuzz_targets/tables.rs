//! CSV, TSV and Zeek's logs, against the `csv` crate and plain writers. The input is two bytes of
//! options, a byte that seeds the reads' sizes, and a text. That is read as a file, and is then cut
//! into the cells of a table.
#![no_main]

use std::collections::BTreeMap;
use std::sync::LazyLock;

use csv::{QuoteStyle, ReaderBuilder, Terminator, WriterBuilder};
use enrich::fuzzing::{
    Column, Columns, FrameKind, Framing, Header, InputSettings, Place, Quoting, RowDecoder,
    TableEncoder, TableOptions, TableStart, json,
};
use enrich_fuzz::reading::{Framed, ZEEK, frame_twice, unpadded};
use enrich_fuzz::{capsule, is_json};

static NAMES: LazyLock<[String; 2]> = LazyLock::new(|| ["a", "b"].map(String::from));
static NEEDED: LazyLock<[Vec<String>; 1]> = LazyLock::new(|| [vec!["b".into()]]);

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [options, layout, seed, text @ ..] = input else {
        return;
    };
    let separator = b",;\t|"[usize::from(options & 3)];
    let frame = |file: &[u8], options, limit, skip_lines| {
        let settings = InputSettings {
            skip_lines,
            ..InputSettings::new(Framing::Table(options), limit)
        };
        frame_twice(file, settings, *seed, 1 + usize::from(seed % 16))
    };
    let delimiter = (options & 4 > 0).then_some(separator);
    let table = TableOptions {
        // As TSV, a cell whose lines look like whole rows would be taken for those rows.
        is_tsv: separator == b'\t' && delimiter.is_none(),
        delimiter,
        quoting: [Quoting::Double, Quoting::Backslash, Quoting::None][usize::from(layout & 3) % 3],
        names: if layout & 4 > 0 { &*NAMES } else { &[] },
        needed: if layout & 8 > 0 { &*NEEDED } else { &[] },
        pads_rows: layout & 16 > 0,
    };
    let limit = [1 << 20, 20][usize::from(options >> 3 & 1)];
    let skip_lines = u64::from(seed >> 7);
    if let Some(framed) = frame(text, table, limit, skip_lines) {
        if framed.header.is_some() {
            check_file(text, &framed, table.names.is_empty() || skip_lines == 0);
        } else if unpadded(text).starts_with(ZEEK) {
            let mut whole = framed
                .records
                .iter()
                .filter(|row| row.kind == FrameKind::Whole);
            assert!(whole.all(|row| is_json(&row.text)));
        } else {
            assert!(framed.records.is_empty());
        }
    }

    let Ok(text) = str::from_utf8(text) else {
        return;
    };
    let width = 1 + usize::from(seed >> 4 & 3);
    // The letter keeps a row from being blank, a `sep=` line, or the header again.
    let mut cells = Vec::from_iter(text.replace('\0', "").split('~').map(String::from));
    for (index, cell) in cells.iter_mut().enumerate().step_by(width) {
        cell.insert(0, if index == 0 { 'h' } else { 'r' });
    }
    let rows = Vec::from_iter(cells.chunks_exact(width));
    let endings = [
        Terminator::CRLF,
        Terminator::Any(b'\n'),
        Terminator::Any(b'\r'),
    ];
    let mut writer = WriterBuilder::new()
        .delimiter(separator)
        .terminator(endings[usize::from(options >> 4 & 3) % 3])
        .quote_style([QuoteStyle::Necessary, QuoteStyle::Always][usize::from(options >> 7)])
        .from_writer(Vec::new());
    rows.iter()
        .for_each(|row| writer.write_record(*row).unwrap());
    let dump = |separator: u8| {
        let escape = |cell: &String| {
            let escape = |character| match character {
                '\n' => r"\n".into(),
                '\r' => r"\r".into(),
                '\t' => r"\t".into(),
                '\\' | '"' | ',' | ';' | '|' => format!("\\{character}"),
                _ => String::from(character),
            };
            String::from_iter(cell.chars().map(escape))
        };
        lines(&rows, separator, escape).into_bytes()
    };
    for (quoting, file) in [
        (Quoting::Double, writer.into_inner().unwrap()),
        (Quoting::Backslash, dump(separator)),
    ] {
        let table = TableOptions {
            delimiter: Some(separator),
            quoting,
            ..TableOptions::default()
        };
        let framed = frame(&file, table, 1 << 20, 0).unwrap();
        assert_eq!(framed.error, None);
        assert!(
            framed
                .records
                .iter()
                .all(|row| row.kind == FrameKind::Whole)
        );
        let found = framed.header.iter().flat_map(|header| {
            let rows = framed
                .records
                .iter()
                .map(|row| decoded(header, &row.text).unwrap());
            [header.names.clone()].into_iter().chain(rows)
        });
        assert_eq!(Vec::from_iter(found), rows);
    }

    let escape =
        |cell: &String| String::from_iter(cell.bytes().map(|byte| format!("\\x{byte:02x}")));
    let names = ["a", "b", "c", "d"][..width].join("\t");
    let log = format!(
        "#separator \\x09\n#fields\t{names}\n{}",
        lines(&rows, b'\t', escape)
    );
    let framed = frame(log.as_bytes(), TableOptions::default(), 1 << 20, 0).unwrap();
    let found = framed.records.iter().map(|row| {
        let object: BTreeMap<String, String> = serde_json::from_slice(&row.text).unwrap();
        Vec::from_iter(object.into_values())
    });
    assert_eq!(Vec::from_iter(found), rows);
});

fn lines(rows: &[&[String]], separator: u8, escape: impl Fn(&String) -> String) -> String {
    let separator = char::from(separator).to_string();
    let line = |row: &&[String]| Vec::from_iter(row.iter().map(&escape)).join(&separator) + "\n";
    rows.iter().map(line).collect()
}

/// No text is lost, and each row that passes is read and written as `csv` would have it.
fn check_file(file: &[u8], framed: &Framed, keeps_titles: bool) {
    let header = framed.header.as_ref().unwrap();
    assert_eq!(framed.error, None);
    let is_kept = |byte: &&u8| !b"\0\r\n \t\xEF\xBB\xBF".contains(byte);
    let rows = framed.records.iter().flat_map(|row| &row.text);
    let kept = header.text.iter().chain(rows).filter(is_kept);
    assert!(!keeps_titles || kept.eq(file.iter().filter(is_kept)));

    // `csv` takes a second mark off a header, and so sees other quotes in it.
    if unpadded(&header.text[header.start..]).len() < header.text.len() - header.start {
        return;
    }
    let names = header.member_names();
    let columns = [names.last().unwrap().clone(), names.concat() + "+"].map(|name| {
        let mut place = Place::default();
        place.push(Some("new"), None);
        Column {
            name,
            place: Some(place),
            is_raw: true,
        }
    });
    let encoder = TableEncoder::new(
        header,
        &columns,
        header.dialect.separator,
        false,
        TableStart::AsRead,
    );
    for row in framed
        .records
        .iter()
        .filter(|row| row.kind == FrameKind::Whole)
    {
        let Ok(text) = str::from_utf8(&row.text) else {
            continue;
        };
        let Some(mut cells) = decoded(header, &row.text) else {
            // An escape may stand for a byte that is not UTF-8.
            assert!(header.dialect.quoting == Quoting::Backslash && text.contains('\\'));
            continue;
        };
        assert_eq!(cells.len(), header.names.len());
        // Quotes beside spaces, and stray quotes between tabs, have rules here that `csv` lacks.
        let has_tabs = header.dialect.separator == b'\t';
        if text.contains(" \"") || text.contains("\" ") || has_tabs && text.contains('"') {
            continue;
        }
        if header.dialect.quoting != Quoting::Double || !header.padded.is_empty() {
            continue;
        }
        assert_eq!(cells, by_csv(header, &row.text));
        // The row itself is a value that needs quotes as often as any.
        let values = capsule([b"{\"new\":", &*json::quote(text), b"}"].concat());
        let mut out = Vec::new();
        encoder.write_row(
            &row.text,
            row.kind,
            Some(&values.data),
            None,
            &mut None,
            &mut out,
        );
        *cells.last_mut().unwrap() = text.into();
        cells.push(text.into());
        assert_eq!(by_csv(header, &out), cells);
    }
}

fn decoded(header: &Header, row: &[u8]) -> Option<Vec<String>> {
    let mut capsule = capsule(row);
    let mut decoder = RowDecoder::new(&Columns::new(header, None, |_| true));
    decoder.decode(&mut capsule).ok()?;
    let (text, outline) = (capsule.data.text(), capsule.data.outline().unwrap());
    let values = outline.members.iter().map(|member| &text[member.value()]);
    let cells = values.map(|value| serde_json::from_slice::<Option<_>>(value).unwrap());
    Some(cells.map(Option::unwrap_or_default).collect())
}

fn by_csv(header: &Header, row: &[u8]) -> Vec<String> {
    let mut reader = ReaderBuilder::new()
        .has_headers(false)
        .delimiter(header.dialect.separator)
        .terminator(Terminator::Any(header.dialect.terminator))
        .from_reader(row);
    let rows = Vec::from_iter(reader.records().map(Result::unwrap));
    assert_eq!(rows.len(), 1);
    rows[0].iter().map(String::from).collect()
}
