//! `-F` and `-T`. The input is the value of such a flag, a line break, and a text for the record.
#![no_main]

use std::fs;
use std::path::PathBuf;
use std::sync::LazyLock;

use enrich::fuzzing::{
    LateValues, Piece, Rendering, RequestOptions, Scope, Secrecy, Secrets, Upload, Values, Vault,
};
use enrich_fuzz::capsule;
use libfuzzer_sys::Corpus;
use serde_json::json;

static SECRETS: LazyLock<Secrets> = LazyLock::new(Secrets::default);
/// The one file that a record may name. Its folder is `--upload-dir`.
static ALLOWED: LazyLock<PathBuf> = LazyLock::new(|| {
    let root = PathBuf::from(concat!(env!("CARGO_MANIFEST_DIR"), "/target/uploads"));
    fs::create_dir_all(root.join("open/sub")).unwrap();
    for file in ["outside", "open/a.txt", "open/.hidden"] {
        fs::write(root.join(file), "content").unwrap();
    }
    for (target, link) in [("../outside", "open/out"), (".hidden", "open/in")] {
        // An earlier run may have made the link.
        std::os::unix::fs::symlink(target, root.join(link)).ok();
    }
    root.join("open/a.txt").canonicalize().unwrap()
});

libfuzzer_sys::fuzz_target!(|input: &str| -> Corpus {
    let (value, text) = input.split_once('\n').unwrap_or((input, "a.txt"));
    // No input may name a source of secrets, or a path that leads far from the files above.
    if value.contains("SECRETS_") || value.contains('/') || text.matches("..").count() > 1 {
        return Corpus::Reject;
    }
    let folder = ALLOWED.parent().unwrap().display();
    let record = json!({"f": format!("{folder}/{text}"), "t": format!("-{text}")}).to_string();
    for value in [value, "a=@${.f}", "${.t}=x;filename=${.t};type=${.t}"] {
        let Some(pieces) = build(vec![value.into()], None, &record) else {
            continue;
        };
        let [Piece::Bytes(head), _, _, _] = &pieces[..] else {
            panic!("a form of one field has four pieces");
        };
        let head = str::from_utf8(head)
            .unwrap()
            .strip_suffix("\r\n\r\n")
            .unwrap();
        let lines = Vec::from_iter(head.split("\r\n"));
        assert!(lines.len() <= 3 && !lines.concat().contains(['\r', '\n']));
        assert!(matches!(lines[1].matches('"').count(), 2 | 4));
        assert!(
            lines[2..]
                .iter()
                .all(|line| line.starts_with("Content-Type: "))
        );
    }
    build(Vec::new(), Some(value.into()), &record);
    let pieces = build(vec!["a=${.t}".into()], None, &record).unwrap();
    assert!(matches!(&pieces[1], Piece::Bytes(sent) if sent[1..] == *text.as_bytes()));
    Corpus::Keep
});

fn build(multipart: Vec<String>, upload_file: Option<String>, record: &str) -> Option<Vec<Piece>> {
    let options = RequestOptions {
        multipart,
        upload_file,
        upload_dir: ALLOWED.parent().map(PathBuf::from),
        ..RequestOptions::default()
    };
    let upload = Upload::of_flags(&options, &mut Vault::new(&SECRETS)).ok()??;
    let capsule = capsule(record);
    let mut filled = Vec::new();
    upload
        .fill(&Scope::new(&capsule, None, 0), &mut filled)
        .ok()?;
    let values = Values::new(&filled);
    let with = &mut Rendering::new(&values, LateValues::default(), Secrecy::Revealed);
    let built = upload.build(with).ok()?;
    assert!(
        built
            .named_by_record
            .iter()
            .all(|file| file.path == *ALLOWED)
    );
    Some(built.pieces)
}
