//! Compares what a job wrote and sent with what the model expects.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value};

use super::expected::{Expected, WriteId};
use super::job::{Format, Job};
use super::service::{LoggedWrite, State, WriteResult};

/// The files that one round left.
pub struct Round {
    pub output: String,
    pub routed: String,
    pub unmatched: String,
}

/// The records of a file. A row is an object of its cells that are not empty.
pub fn records_of(text: &str, extension: &str) -> Vec<Value> {
    if extension == "jsonl" {
        return Vec::from_iter(text.lines().map(|line| serde_json::from_str(line).unwrap()));
    }
    let mut records = Vec::new();
    for row in csv::Reader::from_reader(text.as_bytes()).deserialize() {
        let cells: BTreeMap<String, String> = row.unwrap();
        records.push(as_row(&serde_json::json!(cells)));
    }
    records
}

/// The record as a table holds it: every cell is text, and `null` is an empty cell.
fn as_row(record: &Value) -> Value {
    let mut cells = Map::new();
    for (name, value) in record.as_object().unwrap() {
        match value {
            Value::Null => None,
            Value::String(text) if text.is_empty() => None,
            Value::String(_) => cells.insert(name.clone(), value.clone()),
            _ => cells.insert(name.clone(), value.to_string().into()),
        };
    }
    Value::Object(cells)
}

pub fn check_outputs(job: &Job, expected: &Expected, rounds: &[Round]) {
    for (number, round) in rounds.iter().enumerate() {
        for (name, text, expected) in [
            ("output", &round.output, &expected.output),
            ("routed records", &round.routed, &expected.routed),
            ("unmatched records", &round.unmatched, &expected.unmatched),
        ] {
            let mut wanted = Vec::new();
            for (_, record) in expected.iter().filter(|(round, _)| *round == number) {
                wanted.push(match job.format {
                    Format::Csv => as_row(record),
                    Format::Json | Format::CsvToJson => record.clone(),
                });
            }
            let written = records_of(text, job.output_extension());
            assert!(
                written == wanted,
                "the {name} of round {number}\nexpected:\n{}written:\n{}",
                lines(&wanted),
                lines(&written)
            );
        }
    }
    assert_eq!(
        rounds.len(),
        expected.last_round + 1,
        "the number of rounds"
    );
}

fn lines(records: &[Value]) -> String {
    String::from_iter(records.iter().map(|record| format!("{record}\n")))
}

/// Each value's writes, in the order in which they were sent.
fn histories(service: &State) -> BTreeMap<&WriteId, Vec<&LoggedWrite>> {
    let mut histories = BTreeMap::<_, Vec<&LoggedWrite>>::new();
    for write in &service.log {
        histories.entry(&write.id).or_default().push(write);
    }
    histories
}

/// For each value whose batch lost its answer, the last round that ended so for it.
pub fn lost_batches(service: &State) -> BTreeMap<WriteId, usize> {
    let mut lost = BTreeMap::new();
    for (id, history) in histories(service) {
        let round_of = |write: &LoggedWrite| service.runs[write.run].round;
        for of_round in history.chunk_by(|one, other| round_of(one) == round_of(other)) {
            let last = of_round.last().unwrap();
            if last.is_in_batch && last.result == WriteResult::InDoubt {
                lost.insert(id.clone(), round_of(last));
            }
        }
    }
    lost
}

/// Every write that the model expects was carried out, with the expected body, and there was no other.
pub fn check_bodies(expected: &Expected, service: &State) {
    for write in &service.log {
        let wanted = expected.writes.get(&write.id).map(|write| &write.value);
        assert!(
            wanted == Some(&write.value),
            "expected {}\nbut got {write:#?}",
            wanted.map_or("no such write".into(), Value::to_string)
        );
    }
    let histories = histories(service);
    for id in expected.writes.keys() {
        let is_done = |write: &&LoggedWrite| write.result == WriteResult::Done;
        let history = histories.get(id);
        assert!(
            history.is_some_and(|history| history.iter().any(is_done)),
            "{id:?} was never written: {history:#?}"
        );
    }
    assert_eq!(service.unauthorized, [""; 0], "requests with an old token");
}

/// A write that was carried out is sent again only if it was in flight at a SIGKILL, or if it was
/// left in doubt and the user has asked for another try. The user asks by feeding its record back, or
/// by resuming a run that `--max-failures` has stopped at that very record.
pub fn check_repeats(expected: &Expected, service: &State) {
    let mut in_flight = BTreeMap::<_, BTreeSet<&str>>::new();
    let mut stopping_records = BTreeMap::new();
    for (id, history) in histories(service) {
        let wanted = &expected.writes[id];
        for pair in history.windows(2) {
            let (earlier, later) = (pair[0], pair[1]);
            let run = &service.runs[earlier.run];
            let is_fed_back = service.runs[later.run].round > run.round;
            let is_in_doubt = earlier.result == WriteResult::InDoubt;
            if earlier.result == WriteResult::NotDone || is_in_doubt && is_fed_back {
                continue;
            }
            // Each such stop accounts for the repeats of one record.
            let mut stops = (earlier.run..later.run).rev();
            if is_in_doubt
                && stops.any(|stop| {
                    service.runs[stop].reached_max_failures
                        && *stopping_records.entry(stop).or_insert(&wanted.record) == &wanted.record
                })
            {
                continue;
            }
            assert!(
                run.was_killed && later.run > earlier.run && !is_fed_back,
                "a write was repeated: {history:#?}"
            );
            let requests = in_flight.entry((earlier.run, id.0)).or_default();
            requests.insert(&earlier.request);
            assert!(
                requests.len() <= wanted.jobs,
                "more writes were repeated than can have been in flight: {requests:#?}"
            );
        }
    }
}

/// A service that takes idempotency keys drops every repeat, and nothing else.
pub fn check_idempotency_keys(service: &State) {
    let mut first_with_key = BTreeMap::new();
    for write in &service.log {
        let first = first_with_key
            .entry(&write.idempotency_key)
            .or_insert(write);
        assert!(
            first.request == write.request,
            "two requests have one key: {first:#?} {write:#?}"
        );
    }
    for history in histories(service).values() {
        let mut keys = BTreeMap::new();
        for write in history {
            // The service knows the key of a batch that it has throttled, and only says so again.
            if write.is_in_batch && write.result == WriteResult::NotDone {
                continue;
            }
            if let Some(key) = keys.get(&write.request) {
                assert!(
                    *key == &write.idempotency_key,
                    "a repeat has a new key: {history:#?}"
                );
            }
            if write.result != WriteResult::NotDone {
                keys.insert(&write.request, &write.idempotency_key);
            }
        }
    }
    for (row, creations) in &service.rows {
        assert!(
            creations.len() == 1,
            "the row {row:?} was created by {creations:?}"
        );
    }
}
