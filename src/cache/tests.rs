use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use rusqlite::Connection;
use tempfile::TempDir;

use super::codec::{FileKey, StoredAnswer};
use super::store::Store;
use super::*;
use crate::response::Response;

const ROOMY: u64 = 1 << 30;

fn key(number: usize) -> FileKey {
    xxhash_rust::xxh3::xxh3_128(&(number as u64).to_be_bytes()).to_be_bytes()
}

fn entry(body: impl Into<Bytes>) -> StoredAnswer {
    let mut headers = http::HeaderMap::new();
    headers.append("etag", "\"v1\"".try_into().unwrap());
    headers.append("x-tag", "a".try_into().unwrap());
    headers.append("x-tag", b"\xE9"[..].try_into().unwrap());
    StoredAnswer {
        stored_at: SystemTime::UNIX_EPOCH + Duration::from_millis(1_700_000_000_123),
        pages: vec![Response {
            status: 404,
            url: "http://127.0.0.1/é".into(),
            headers,
            body: body.into(),
        }],
    }
}

fn samples() -> Vec<(FileKey, StoredAnswer)> {
    let mut paged = entry(vec![0xFF; 255]);
    paged.pages.extend(entry("").pages);
    let mut miss = entry("");
    miss.pages.clear();
    vec![(key(0), entry("{}")), (key(1), paged), (key(2), miss)]
}

fn place() -> (TempDir, PathBuf) {
    let dir = TempDir::new().unwrap();
    let path = dir.path().join("cache");
    (dir, path)
}

fn get(store: &mut Store, number: usize) -> Option<StoredAnswer> {
    store.get_many(&[key(number)]).unwrap().remove(0)
}

fn count(path: &Path, table: &str) -> i64 {
    let sql = format!("SELECT count(*) FROM {table}");
    let connection = Connection::open(path).unwrap();
    connection.query_row(&sql, [], |row| row.get(0)).unwrap()
}

#[track_caller]
fn holds_samples(store: &mut Store) {
    for (number, (_, entry)) in samples().into_iter().enumerate() {
        assert_eq!(get(store, number), Some(entry));
    }
    assert_eq!(get(store, 3), None);
    let marks = store.marks(&[key(0), key(1)]).unwrap();
    assert_eq!(marks, [Some(b"mark".to_vec()), None]);
}

#[test]
fn entries_come_back_in_private_files() {
    let (dir, path) = place();
    fs::write(&path, "").unwrap();
    let mut store = Store::open(&path, ROOMY).unwrap();
    store.put(&samples()).unwrap();
    store.set_marks(&[(key(0), b"mark".to_vec())]).unwrap();
    holds_samples(&mut store);
    let modes = || -> Vec<u32> {
        let files = fs::read_dir(&dir).unwrap().map(Result::unwrap);
        let modes = files.map(|file| file.metadata().unwrap().permissions().mode());
        modes.map(|mode| mode & 0o777).collect()
    };
    assert_eq!(modes(), [0o600; 3]);
    store.close();
    assert_eq!(modes(), [0o600]);
    holds_samples(&mut Store::open(&path, ROOMY).unwrap());
}

#[test]
fn the_first_format_is_still_read() {
    let (_dir, path) = place();
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("testdata/format-1.cache");
    fs::copy(fixture, &path).unwrap();
    holds_samples(&mut Store::open(&path, ROOMY).unwrap());
}

#[test]
fn the_newest_answer_wins_and_takes_the_place_of_the_old() {
    let (_dir, path) = place();
    for run in 0..3 {
        let mut store = Store::open(&path, ROOMY).unwrap();
        for body in [format!("{run} a"), format!("{run} b")] {
            store.put(&[(key(0), entry(body.clone()))]).unwrap();
            assert_eq!(get(&mut store, 0), Some(entry(body)));
        }
        // The second run does not close the store, as if it had crashed.
        if run != 1 {
            store.close();
        }
    }
    assert_eq!(count(&path, "answers"), 1);
}

#[test]
fn foreign_and_newer_files_are_refused_untouched() {
    let sql = |sql| move |path: &Path| Connection::open(path).unwrap().execute_batch(sql).unwrap();
    let refused = |make: &dyn Fn(&Path), cause: &str| {
        let (dir, path) = place();
        make(&path);
        let before = fs::read(&path).unwrap();
        let error = Store::open(&path, ROOMY).err().expect("a refusal");
        assert!(format!("{error:#}").contains(cause), "{error:#}");
        assert!(fs::read(&path).unwrap() == before);
        assert_eq!(fs::read_dir(&dir).unwrap().count(), 1);
    };
    refused(&|path| fs::write(path, "x").unwrap(), "not a cache file");
    let foreign = sql("PRAGMA journal_mode = WAL; CREATE TABLE answers (a)");
    refused(&foreign, "not a cache file");
    let newer = |path: &Path| {
        Store::open(path, ROOMY).unwrap().close();
        sql("PRAGMA user_version = 2")(path);
    };
    refused(&newer, "newer release");
}

#[test]
fn the_oldest_answers_make_room_and_marks_stay() {
    for (size, limit) in [(10, 200_000), (2_100, 500_000), (90_000, 1_000_000)] {
        let (_dir, path) = place();
        let mut store = Store::open(&path, limit).unwrap();
        store.set_marks(&[(key(0), vec![1])]).unwrap();
        let total = 3 * limit as usize / (size + 100);
        for number in 0..total {
            store.put(&[(key(number), entry(vec![0; size]))]).unwrap();
            assert!(fs::metadata(&path).unwrap().len() <= limit);
        }
        store.put(&[(key(0), entry(vec![0; 600_000]))]).unwrap();
        assert_eq!(get(&mut store, 0), None);
        assert!((total - total / 8..total).all(|number| get(&mut store, number).is_some()));
        store.close();
        assert!(fs::metadata(&path).unwrap().len() <= limit);

        let mut store = Store::open(&path, limit / 2).unwrap();
        store.put(&samples()).unwrap();
        assert_eq!(store.marks(&[key(0)]).unwrap(), [Some(vec![1])]);
        store.close();
        assert!(fs::metadata(&path).unwrap().len() <= limit / 2);
        assert_eq!(count(&path, "keys"), count(&path, "answers"));
    }
}

#[test]
fn an_answer_is_found_before_and_after_it_is_indexed() {
    let (_dir, path) = place();
    let mut store = Store::open(&path, ROOMY).unwrap();
    for first in (0..40_000).step_by(100) {
        let entries = (first..first + 100).map(|n| (key(n), entry(n.to_string())));
        store.put(&entries.collect::<Vec<_>>()).unwrap();
        assert_eq!(get(&mut store, first), Some(entry(first.to_string())));
    }
    let keys: Vec<_> = (0..40_000).map(key).collect();
    assert!(store.get_many(&keys).unwrap().iter().all(Option::is_some));
}

#[test]
fn a_damaged_row_is_no_answer() {
    let row = Bytes::from(codec::encode(&entry("body")));
    assert!((9..row.len()).all(|cut| codec::decode(row.slice(..cut)).is_none()));
}
