//! Paths, and reading, setting and deleting by them. The input is a path, a line break, a record.
#![no_main]

use enrich::fuzzing::{Capsule, Path};
use enrich_fuzz::{MAX_DEPTH, capsule, depth, is_json};
use serde_json::Value;

const NEW: &str = r#"{"new":["\u0000",1]}"#;

libfuzzer_sys::fuzz_target!(|input: &str| {
    let (text, record) = input.split_once('\n').unwrap_or((input, "{}"));
    if let Ok(tree) = serde_json::from_str(record) {
        every_spelling_reaches(&tree, record, text.as_bytes());
    }
    let Ok(path) = Path::parse(text) else {
        return;
    };
    assert_eq!(Path::parse_target(text).is_err(), path.is_plural());
    if path.is_plural() {
        selects_parts(&path, record);
    } else if !path.is_whole() {
        sets(&path, record);
        deletes(&path, record);
    }
});

fn read(capsule: &Capsule, path: &Path) -> Option<Vec<u8>> {
    Some(path.get(capsule).ok()??.to_vec())
}

fn tree(json: &[u8]) -> Option<Value> {
    serde_json::from_slice(json).ok()
}

/// Walks down the record, and names each place in all three syntaxes.
fn every_spelling_reaches(mut node: &Value, record: &str, choices: &[u8]) {
    let capsule = capsule(record);
    let (mut dotted, mut brackets) = (String::new(), String::new());
    for choice in choices.iter().take(3).map(|choice| usize::from(*choice)) {
        match node {
            Value::Object(members) if !members.is_empty() => {
                let (name, value) = members.iter().nth(choice % members.len()).unwrap();
                brackets += &format!("[{}]", Value::from(name.as_str()));
                dotted += if name.is_empty() { r#"."""# } else { "." };
                dotted.extend(name.chars().flat_map(|letter| ['\\', letter]));
                node = value;
            }
            Value::Array(elements) if !elements.is_empty() => {
                let index = choice % elements.len();
                brackets += &format!("[{index}]");
                dotted += &format!(".{index}");
                node = &elements[index];
            }
            _ => return,
        }
    }
    if brackets.is_empty() {
        return;
    }
    for text in [
        &dotted[1..],
        &format!(".{brackets}"),
        &format!("${brackets}"),
    ] {
        let found = read(&capsule, &Path::parse_target(text).unwrap());
        assert_eq!(tree(&found.unwrap()).as_ref(), Some(node), "{text}");
    }
}

fn selects_parts(path: &Path, record: &str) {
    let Some(found) = read(&capsule(record), path) else {
        return assert!(!is_json(record.as_bytes()) || depth(record.as_bytes()) > MAX_DEPTH);
    };
    let parts: Vec<&serde_json::value::RawValue> = serde_json::from_slice(&found).unwrap();
    assert!(path.in_metadata() || parts.iter().all(|part| record.contains(part.get())));
}

fn sets(path: &Path, record: &str) {
    let mut capsule = capsule(record);
    let was_there = read(&capsule, path).is_some();
    let may_append = path.as_str().contains("-1");
    if path.set(&mut capsule, NEW.as_bytes()).is_err() {
        assert!(!was_there || may_append);
        return assert_eq!(capsule.data.text(), record.as_bytes());
    }
    let after = capsule.data.text().to_vec();
    if path.in_metadata() {
        assert_eq!(after, record.as_bytes());
    } else {
        assert!(is_json(&after));
        if let (Some(before), Some(after)) = (tree(record.as_bytes()), tree(&after)) {
            assert!(one_place_set(&before, &after), "{after}");
        }
    }
    if !may_append && let Ok(found) = path.get(&capsule) {
        assert_eq!(&*found.unwrap(), NEW.as_bytes());
    }
}

fn one_place_set(before: &Value, after: &Value) -> bool {
    let pairs: Vec<(&Value, &Value)> = match (before, after) {
        _ if Some(after) == tree(NEW.as_bytes()).as_ref() => return true,
        (Value::Null | Value::Object(_), Value::Object(new)) => {
            let mut old_names = before.as_object().into_iter().flat_map(|old| old.keys());
            let mut new_names = new.keys();
            if !old_names.all(|name| new_names.next() == Some(name)) {
                return false;
            }
            new.iter().map(|(name, new)| (&before[name], new)).collect()
        }
        (Value::Null | Value::Array(_), Value::Array(new)) if before.get(new.len()).is_none() => {
            (0..new.len()).map(|at| (&before[at], &new[at])).collect()
        }
        _ => return false,
    };
    let mut changed = pairs.into_iter().filter(|(old, new)| old != new);
    changed
        .next()
        .is_none_or(|(old, new)| one_place_set(old, new))
        && changed.next().is_none()
}

fn deletes(path: &Path, record: &str) {
    let mut capsule = capsule(record);
    let found = read(&capsule, path);
    assert_eq!(path.delete(&mut capsule).unwrap_or(false), found.is_some());
    let Some(found) = found else {
        return assert_eq!(capsule.data.text(), record.as_bytes());
    };
    assert!(is_json(capsule.data.text()));
    if let Some(before) = tree(record.as_bytes()) {
        let (after, gone) = (tree(capsule.data.text()).unwrap(), tree(&found).unwrap());
        assert!(one_place_deleted(&before, &after, &gone), "{after}");
    }
}

fn one_place_deleted(before: &Value, after: &Value, gone: &Value) -> bool {
    let pairs: Vec<(&Value, &Value)> = match (before, after) {
        (Value::Object(old), Value::Object(new)) if old.len() == new.len() + 1 => {
            return new.iter().all(|(name, value)| old.get(name) == Some(value))
                && old
                    .iter()
                    .any(|(name, value)| !new.contains_key(name) && value == gone);
        }
        (Value::Array(old), Value::Array(new)) if old.len() == new.len() + 1 => {
            let is_cut = |at: usize| {
                old[at] == *gone && old[..at] == new[..at] && old[at + 1..] == new[at..]
            };
            return (0..old.len()).any(is_cut);
        }
        (Value::Object(old), Value::Object(new)) if old.keys().eq(new.keys()) => {
            old.values().zip(new.values()).collect()
        }
        (Value::Array(old), Value::Array(new)) if old.len() == new.len() => {
            old.iter().zip(new).collect()
        }
        _ => return false,
    };
    let mut changed = pairs.into_iter().filter(|(old, new)| old != new);
    changed
        .next()
        .is_some_and(|(old, new)| one_place_deleted(old, new, gone))
        && changed.next().is_none()
}
