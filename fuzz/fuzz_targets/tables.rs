//! CSV and TSV, against the `csv` crate. The input is a byte of options, a byte that seeds the reads'
//! sizes, and a text. That is read as a file, and is then cut into the cells of a table.
#![no_main]

use csv::{QuoteStyle, ReaderBuilder, Terminator, WriterBuilder};
use enrich::fuzzing::{
    Column, Columns, FrameKind, Framing, Header, InputSettings, Place, RowDecoder, TableEncoder,
    TableOptions, TableStart, json,
};
use enrich_fuzz::capsule;
use enrich_fuzz::reading::{Framed, frame_twice, unpadded};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [options, seed, text @ ..] = input else {
        return;
    };
    let separator = b",;\t|"[usize::from(options & 3)];
    let frame = |file: &[u8], delimiter, limit, skip_lines| {
        let framing = Framing::Table(TableOptions {
            // As TSV, a cell whose lines look like whole rows would be taken for those rows.
            is_tsv: separator == b'\t' && Option::<u8>::is_none(&delimiter),
            delimiter,
            ..TableOptions::default()
        });
        let settings = InputSettings {
            skip_lines,
            ..InputSettings::new(framing, limit)
        };
        frame_twice(file, settings, *seed, 1 + usize::from(seed % 16))
    };
    let delimiter = (options & 4 > 0).then_some(separator);
    let limit = [1 << 20, 20][usize::from(options >> 3 & 1)];
    if let Some(framed) = frame(text, delimiter, limit, u64::from(seed >> 7)) {
        check_file(text, &framed);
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
    let framed = frame(&writer.into_inner().unwrap(), Some(separator), 1 << 20, 0).unwrap();
    assert_eq!(framed.error, None);
    assert!(
        framed
            .records
            .iter()
            .all(|row| row.kind == FrameKind::Whole)
    );
    let found = framed.header.iter().flat_map(|header| {
        let rows = framed.records.iter().map(|row| decoded(header, &row.text));
        [header.names.clone()].into_iter().chain(rows)
    });
    assert_eq!(Vec::from_iter(found), rows);
});

/// No text is lost, and each row that passes is read and written as `csv` would have it.
fn check_file(file: &[u8], framed: &Framed) {
    let Some(header) = &framed.header else {
        return assert!(framed.records.is_empty());
    };
    assert_eq!(framed.error, None);
    let is_kept = |byte: &&u8| !b"\0\r\n \t\xEF\xBB\xBF".contains(byte);
    let rows = framed.records.iter().flat_map(|row| &row.text);
    let kept = header.text.iter().chain(rows).filter(is_kept);
    assert!(kept.eq(file.iter().filter(is_kept)));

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
        let mut cells = decoded(header, &row.text);
        assert_eq!(cells.len(), header.names.len());
        // Quotes beside spaces, and stray quotes between tabs, have rules here that `csv` lacks.
        let has_tabs = header.dialect.separator == b'\t';
        if text.contains(" \"") || text.contains("\" ") || has_tabs && text.contains('"') {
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
            b"",
            &mut None,
            &mut out,
        );
        *cells.last_mut().unwrap() = text.into();
        cells.push(text.into());
        assert_eq!(by_csv(header, &out), cells);
    }
}

fn decoded(header: &Header, row: &[u8]) -> Vec<String> {
    let mut capsule = capsule(row);
    let mut decoder = RowDecoder::new(&Columns::new(header, None, |_| true));
    assert!(decoder.decode(&mut capsule).is_ok());
    let (text, outline) = (capsule.data.text(), capsule.data.outline().unwrap());
    let values = outline.members.iter().map(|member| &text[member.value()]);
    values
        .map(|value| serde_json::from_slice(value).unwrap())
        .collect()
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
