//! Any table that the `csv` crate writes comes back with its cells unchanged and the new ones right.

use csv::{QuoteStyle, Terminator, WriterBuilder};
use fastrand::Rng;
use serde_json::json;

use super::rows_of;
use crate::support::{Reply, Server, enrich};

fn text(rng: &mut Rng, pieces: &[&str]) -> String {
    (0..rng.usize(..5))
        .map(|_| pieces[rng.usize(..pieces.len())])
        .collect()
}

const PIECES: [&str; 14] = [
    "\"", "\r", "\n", "\r\n", " ", "\\", "a", "é", "=", "😀", ",", ";", "\t", "|",
];

#[test]
fn cells_are_unchanged_and_the_new_ones_right() {
    // The letter keeps the new cell from being a formula.
    let server = Server::start(|request| {
        Reply::json(json!(format!("v{}", request.json()["k"].as_str().unwrap())))
    });
    for seed in 0..72 {
        let rng = &mut Rng::with_seed(seed as u64);
        let separator = b",;\t|"[seed % 4];
        let ending = [
            Terminator::CRLF,
            Terminator::Any(b'\n'),
            Terminator::Any(b'\r'),
        ][seed / 4 % 3];
        let style = [QuoteStyle::Necessary, QuoteStyle::Always][seed / 12 % 2];
        let width = rng.usize(1..5);
        // Only `--delimiter` can tell a lone column's separator, or one among others in the names.
        let is_told = width == 1 || rng.bool();
        let in_names = &PIECES[..if is_told { PIECES.len() } else { 10 }];
        let mut header = Vec::from_iter((0..width).map(|_| text(rng, in_names)));
        let key = rng.usize(..width);
        let in_place = Some(rng.usize(..2 * width)).filter(|at| *at < width && *at != key);
        header[key] = "k".into();
        in_place.into_iter().for_each(|at| header[at] = "v".into());
        let mut rows = vec![header];
        rows.extend((0..20).map(|_| Vec::from_iter((0..width).map(|_| text(rng, &PIECES)))));

        let mut writer = WriterBuilder::new()
            .delimiter(separator)
            .terminator(ending)
            .quote_style(style)
            .from_writer(Vec::new());
        rows.iter()
            .for_each(|row| writer.write_record(row).unwrap());
        let delimiter = format!("--delimiter={}", char::from(separator));
        let output = enrich(&[&server.url("/"), "--from", "csv", "-s", "v", "--lookup"])
            .args(&["--body", r#"{"k":${.k}}"#])
            .args(is_told.then_some(&*delimiter).as_slice())
            .stdin(writer.into_inner().unwrap())
            .run();

        let found = rows_of(&output.assert_code(0).stdout, separator);
        assert_eq!(found.len(), rows.len(), "seed {seed}{output}");
        for (index, (mut row, found)) in rows.into_iter().zip(found).enumerate() {
            let column = in_place.unwrap_or_else(|| {
                row.push(String::new());
                width
            });
            // A row of nothing but white space may count as empty, and get no answer.
            let may_pass = row.iter().all(|cell| cell.trim().is_empty());
            if index == 0 {
                row[column] = "v".into();
            } else if !may_pass || found != row {
                row[column] = format!("v{}", row[key]);
            }
            assert_eq!(found, row, "seed {seed}{output}");
        }
    }
}
