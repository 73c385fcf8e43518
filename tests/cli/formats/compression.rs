//! Content tells each compression, in files and on stdin.

use std::io::Read;

use super::{look_up, upper};
use crate::support::{Server, gzip};

fn drained(mut encoder: impl Read) -> Vec<u8> {
    let mut bytes = Vec::new();
    encoder.read_to_end(&mut bytes).unwrap();
    bytes
}

type Compress = fn(&str) -> Vec<u8>;

const KINDS: [(&str, Compress); 4] = [
    ("gz", |text| gzip(text)),
    ("zst", |text| zstd::encode_all(text.as_bytes(), 1).unwrap()),
    ("xz", |text| {
        drained(liblzma::read::XzEncoder::new(text.as_bytes(), 0))
    }),
    ("bz2", |text| {
        drained(bzip2::read::BzEncoder::new(
            text.as_bytes(),
            bzip2::Compression::fast(),
        ))
    }),
];

#[test]
fn joined_streams_are_read_under_any_name_and_on_stdin() {
    let server = Server::start(upper);
    for (extension, compress) in KINDS {
        let streams = ["", "{\"k\":\"a\"}\n{\"k\"", "", ":\"b\"}\n"]
            .map(compress)
            .concat();
        let [empty, plain] = ["empty", "plain"].map(|name| format!("{name}.{extension}"));
        look_up(&server)
            .args(&["-", &empty, "unnamed", &plain])
            .stdin(&streams)
            .file(&empty, "")
            .file("unnamed", &streams)
            .file(&plain, "{\"k\":\"a\"}\n{\"k\":\"b\"}")
            .run()
            .assert_code(0)
            .assert_lines(&[r#"{"k":"a","v":"A"}"#, r#"{"k":"b","v":"B"}"#].repeat(3));
    }
}

#[test]
fn a_compressed_table_is_told_by_its_name() {
    let server = Server::start(upper);
    for (extension, compress) in KINDS {
        let name = format!("in.csv.{extension}");
        look_up(&server)
            .arg(&name)
            .file(&name, compress("\u{feff}k\na\n"))
            .run()
            .assert_stdout("\u{feff}k,v\na,A\n");
    }
}

#[test]
fn a_stream_that_is_cut_off_stops_the_run_after_its_whole_rows() {
    let server = Server::start(upper);
    for (_, compress) in KINDS {
        look_up(&server)
            .args(&["--from", "csv"])
            .stdin([&compress("k\na\nb")[..], &compress("c\n")[..8]].concat())
            .run()
            .assert_code(3)
            .assert_stdout("k,v\na,A\n")
            .assert_stderr_has("stdin:3: cannot decompress");
    }
}

#[test]
fn a_zstd_stream_may_have_a_long_window() {
    let server = Server::start(upper);
    // One raw block, in a frame that declares a window of 256 MiB.
    let frame = b"\x28\xB5\x2F\xFD\x00\x90\x21\x00\x00k\na\n";
    look_up(&server)
        .args(&["--from", "csv"])
        .stdin(frame)
        .run()
        .assert_stdout("k,v\na,A\n");
}

#[test]
fn text_that_starts_like_a_magic_number_is_text() {
    let server = Server::start(upper);
    look_up(&server)
        .args(&["--from", "csv"])
        .stdin("BZh9,k\n1,a\n")
        .run()
        .assert_stdout("BZh9,k,v\n1,a,A\n");
}
