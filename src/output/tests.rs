use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use tempfile::TempDir;

use super::checkpoint::{Checkpoint, PointLine, Progress, ResumePoint};
use super::checksum::Checksum;
use super::run_files::RunFiles;
use super::{Failed, Outputs, WriteError};

const COMMAND: [u8; 32] = [7; 32];

fn files(dir: &TempDir) -> RunFiles {
    RunFiles {
        main: Some(dir.path().join("out")),
        side: vec![dir.path().join("failed")],
        inputs: vec![dir.path().join("in")],
        resume: Some(COMMAND),
        ..RunFiles::default()
    }
}

fn after(records: u64) -> Progress {
    Progress {
        records,
        input_hash: records * 11,
        uuid_seed: u128::MAX,
        counters: vec![records, 0],
        ..Progress::default()
    }
}

fn started(dir: &TempDir) -> Outputs {
    let mut outputs = Outputs::open(files(dir), after(0)).unwrap();
    outputs.start().unwrap();
    outputs
}

fn write(outputs: &mut Outputs, main: &str, side: &str, after: Option<Progress>) {
    outputs.write(&[main.into(), side.into()], after).unwrap();
}

fn two_records() -> TempDir {
    let dir = TempDir::new().unwrap();
    let mut outputs = started(&dir);
    outputs.journal().unwrap().note(3).unwrap();
    outputs.journal().unwrap().note(2).unwrap();
    write(&mut outputs, "a\n", "b\n", Some(after(2)));
    outputs.finish(false, Failed::None).unwrap();
    dir
}

fn read(dir: &TempDir, name: &str) -> String {
    fs::read_to_string(dir.path().join(name)).unwrap()
}

#[track_caller]
fn refused(files: RunFiles, cause: &str) {
    let error = Outputs::open(files, after(0)).err().expect("a refusal");
    assert!(format!("{error:#}").contains(cause), "{error:#}");
}

#[test]
fn a_run_continues_from_its_last_whole_record() {
    let dir = two_records();
    let mut outputs = started(&dir);
    write(&mut outputs, "c\n", "", Some(after(3)));
    write(&mut outputs, "half", "half", None);
    drop(outputs);

    let mut outputs = Outputs::open(files(&dir), Progress::default()).unwrap();
    assert_eq!(*outputs.progress(), after(3));
    assert_eq!(outputs.journal().unwrap().sent_before(), Some(3));
    assert_eq!(read(&dir, "out"), "a\nc\nhalf");
    outputs.start().unwrap();
    write(&mut outputs, "d\n", "", Some(after(4)));
    assert_eq!(read(&dir, "out"), "a\nc\nd\n");
    assert_eq!(read(&dir, "failed"), "b\n");
}

#[test]
fn the_uuid_seed_is_stored_before_any_record() {
    let dir = TempDir::new().unwrap();
    drop(started(&dir));
    let outputs = Outputs::open(files(&dir), Progress::default()).unwrap();
    assert_eq!(*outputs.progress(), after(0));
    assert_eq!(outputs.journal().unwrap().sent_before(), None);
}

#[test]
fn a_recent_resume_point_counts_only_if_its_output_survived() {
    for (on_disk, records) in [("a\nc\n", 3), ("a\n\0\0", 2), ("a\nc", 2)] {
        let dir = two_records();
        let extent = |text: &str| {
            let mut checksum = Checksum::default();
            checksum.add(text.as_bytes());
            checksum.extent()
        };
        let recent = ResumePoint {
            serial: 9,
            progress: after(3),
            outputs: vec![extent("a\nc\n"), extent("b\n")],
        };
        let paths = [dir.path().join("out"), dir.path().join("failed")];
        let (checkpoint, _) = Checkpoint::open(&paths, COMMAND, [0; 8], &recent, 0).unwrap();
        checkpoint.write_point(PointLine::Recent, &recent).unwrap();
        drop(checkpoint);
        fs::write(dir.path().join("out"), on_disk).unwrap();
        let outputs = started(&dir);
        assert_eq!(outputs.progress().records, records);
        outputs.finish(true, Failed::None).unwrap();
        assert_eq!(read(&dir, "out"), "a\nc\n"[..2 * (records as usize - 1)]);
    }
}

#[test]
fn a_torn_resume_point_gives_way_to_the_one_before() {
    let dir = two_records();
    let torn = read(&dir, "out.checkpoint").replace("\"records\":2", "\"records\":5");
    fs::write(dir.path().join("out.checkpoint"), torn).unwrap();
    let outputs = started(&dir);
    assert_eq!(*outputs.progress(), after(0));
    outputs.finish(true, Failed::None).unwrap();
    assert_eq!(read(&dir, "out"), "");
}

#[test]
fn what_cannot_be_resumed_is_refused_and_left_alone() {
    for (name, text, cause) in [
        ("out", "a", "shorter than it was"),
        ("failed", "x\ny\n", "has changed"),
        ("out.checkpoint", "my notes\n", "not a checkpoint"),
        ("out.checkpoint", "enrich checkpoint 3\n", "newer release"),
        ("out.checkpoint", "enrich checkpoint 1\n", "damaged"),
        ("out.journal", "my notes\n", "not a journal"),
    ] {
        let dir = two_records();
        fs::write(dir.path().join(name), text).unwrap();
        refused(files(&dir), cause);
        assert_eq!(read(&dir, name), text);
    }
    let dir = two_records();
    let mut changed = files(&dir);
    changed.resume = Some([8; 32]);
    refused(changed, "the command has changed");
    let _running = started(&dir);
    refused(files(&dir), "in use by another enrich");
}

#[test]
fn the_first_format_is_still_read() {
    let dir = TempDir::new().unwrap();
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("testdata/format-1.checkpoint");
    fs::copy(fixture, dir.path().join("out.checkpoint")).unwrap();
    fs::write(dir.path().join("out"), "a\n").unwrap();
    fs::write(dir.path().join("failed"), "b\n").unwrap();
    let outputs = started(&dir);
    assert_eq!(*outputs.progress(), after(2));
    assert_eq!(outputs.journal().unwrap().sent_before(), Some(3));
}

#[test]
fn the_journal_outlives_a_torn_line_and_keeps_only_unwritten_records() {
    let dir = two_records();
    let append = |journal: &super::Journal, record: u64, text: &str| {
        journal.queue(record, serde_json::json!({ "text": text }));
        journal.append().unwrap()
    };
    let outputs = started(&dir);
    append(&outputs.journal().unwrap(), 1, &"x".repeat(2 << 20));
    append(&outputs.journal().unwrap(), 2, "kept");
    outputs.finish(false, Failed::None).unwrap();
    let text = read(&dir, "out.journal");
    assert_eq!(text.lines().count(), 2);

    fs::write(dir.path().join("out.journal"), text + "0123 [3,\"to").unwrap();
    let journal = started(&dir).journal().unwrap();
    append(&journal, 3, "later");
    let entries = journal
        .read::<serde_json::Value>(&Progress {
            records: 2,
            ..Progress::default()
        })
        .unwrap();
    assert_eq!(
        Vec::from_iter(entries.iter().map(|entry| &entry["text"])),
        ["kept", "later"]
    );
}

#[test]
fn one_file_under_two_names_is_refused() {
    let dir = TempDir::new().unwrap();
    let path = |name: &str| dir.path().join(name);
    fs::write(path("in"), "kept").unwrap();
    fs::hard_link(path("in"), path("hard")).unwrap();
    symlink("in", path("soft")).unwrap();
    symlink("out", path("dangling")).unwrap();
    symlink(".", path("here")).unwrap();
    for name in [
        "in",
        "hard",
        "soft",
        "dangling",
        "here/out",
        "out.checkpoint",
    ] {
        let mut files = files(&dir);
        files.others = vec![path(name)];
        refused(files, "is the same file as");
    }
    assert_eq!(read(&dir, "in"), "kept");
    let mut devices = files(&dir);
    devices.side = vec!["/dev/null".into(), "/dev/null".into()];
    assert!(Outputs::open(devices, after(0)).is_ok());
}

#[test]
#[cfg(target_os = "linux")]
fn a_failed_write_is_taken_back_from_every_file() {
    let dir = TempDir::new().unwrap();
    let mut files = files(&dir);
    files.side = vec!["/dev/full".into()];
    let mut outputs = Outputs::open(files, after(0)).unwrap();
    outputs.start().unwrap();
    write(&mut outputs, "a\n", "", Some(after(1)));
    let failed = outputs.write(&["b\n".into(), "c\n".into()], Some(after(3)));
    let Err(WriteError::Failed(error)) = failed else {
        panic!("{failed:?}");
    };
    assert!(format!("{error:#}").starts_with("cannot write /dev/full: No space"));
    assert_eq!(read(&dir, "out"), "a\n");
}

#[test]
fn a_lost_sector_changes_the_tally_and_the_size_of_writes_does_not() {
    let text: Vec<u8> = (0..1_100_100).map(|at| (at % 251 + 1) as u8).collect();
    let extent = |text: &[u8], step| {
        let mut checksum = Checksum::default();
        text.chunks(step).for_each(|bytes| checksum.add(bytes));
        checksum.extent()
    };
    let whole = extent(&text, usize::MAX);
    assert!(
        [100, 511, 513]
            .iter()
            .all(|step| extent(&text, *step) == whole)
    );
    for lost in [5..6, 1_075_300..1_075_712, 1_100_090..1_100_100] {
        let mut text = text.clone();
        text[lost].fill(0);
        assert!(extent(&text, 4096) != whole);
    }
}
