//! Drives the pipeline and the resolver with random plans, and answers their commands in any order.

use std::time::Instant;

use clap::FromArgMatches;
use fastrand::Rng;
use serde_json::{Value, json};

use super::EarlierRuns;
use super::Pipeline;
use super::message::{Command, Event};
use super::scanner::Scanner;
use crate::cache::Findings;
use crate::failure::{Failure, Kind};
use crate::fetch::{Completion, Job, JobRequest};
use crate::input::{Chunk, Frame, FrameKind};
use crate::output::Progress;
use crate::settings::{Cli, Plan, command};
use crate::step::{Answer, Response, StreamedPage};

const SEEDS: u64 = 250;

/// The service fails for these, whoever asks.
fn is_bad(value: u64) -> bool {
    value.is_multiple_of(13)
}

/// Some answers are large enough to put a small window over its budget.
fn answer_to(value: u64) -> Value {
    format!(
        "{value:x>width$}",
        width = if value % 5 == 1 { 3000 } else { 1 }
    )
    .into()
}

/// The lists of a value's pages, which end with an empty one. A step that does not page gets the first.
fn pages_of(value: u64) -> Vec<Value> {
    let page = |page| {
        (0..1 + (value + page) % 3)
            .map(|item| answer_to(value + item))
            .collect()
    };
    (0..value % 4).map(page).chain([json!([])]).collect()
}

/// The service fails for this page, if the value has it.
fn is_lost(value: u64, page: usize) -> bool {
    is_bad(value) || value.is_multiple_of(11) && page == 1
}

fn random_step(index: usize, rng: &mut Rng) -> Value {
    let key = ["a", "b", "list"][rng.usize(..3)];
    let mut options = json!({"url": "http://host.invalid/${data}", "each": key == "list", "jobs": rng.u8(1..4), "timeout": rng.u8(1..3)});
    if rng.bool() {
        options["url"] = "http://host.invalid/?ids=${batch}".into();
        options["batch"] = [2, 7, 100][rng.usize(..3)].into();
        options["batch_match"] = "position".into();
    }
    if index > 0 && rng.u8(..4) == 0 {
        options["method"] = "POST".into();
    }
    // A split of the batch's result for a value, of a side effect's answer, or of pages that stream.
    if key != "list" && rng.u8(..3) == 0 {
        options["split"] = ".".into();
        if options["batch"].is_null() && options["method"].is_null() && rng.bool() {
            options["url"] = "http://host.invalid/${data}?page=${@page}".into();
        }
    }
    let settings = json!({"key": key, "set_key": format!("r{index}"), "ignore_errors": rng.bool(), "options": options});
    json!({"type": "http", "settings": settings})
}

/// What the steps make of a record, and the side effects that it sends at each.
fn model(record: &Value, steps: &[Value], effects: &mut [Vec<u64>]) -> Vec<String> {
    let ([step, later @ ..], [own_effects, effects @ ..]) = (steps, effects) else {
        return vec![record.to_string()];
    };
    let (step, options) = (&step["settings"], &step["settings"]["options"]);
    let (found, is_post) = (
        &record[step["key"].as_str().unwrap()],
        options["method"] == "POST",
    );
    let values = found
        .as_array()
        .map_or(std::slice::from_ref(found), Vec::as_slice);
    let values: Vec<_> = values.iter().filter_map(Value::as_u64).collect();
    own_effects.extend(values.iter().filter(|_| is_post));
    // A batch has results for all its values.
    let mut has_failed = found.is_null() && is_post
        || options["batch"].is_null() && values.iter().copied().any(is_bad);
    let mut answers = Vec::new();
    match values[..] {
        _ if has_failed => {}
        _ if found.is_array() => answers.push(values.into_iter().map(answer_to).collect()),
        [value] if options["split"].is_null() => answers.push(answer_to(value)),
        [value] => {
            let streams = options["url"].as_str().unwrap().contains("@page");
            let mut pages = pages_of(value);
            has_failed = streams && (0..pages.len()).any(|page| is_lost(value, page));
            if has_failed || !streams {
                pages.truncate(1);
            }
            answers.extend(
                pages
                    .iter()
                    .flat_map(|page| page.as_array().unwrap().clone()),
            );
            answers.extend(answers.is_empty().then_some(Value::Null));
        }
        _ => return model(record, later, effects),
    }
    let mut written = Vec::new();
    for answer in answers {
        let mut enriched = record.clone();
        enriched[step["set_key"].as_str().unwrap()] = answer;
        written.extend(model(&enriched, later, effects));
    }
    if has_failed && step["ignore_errors"] == true {
        written.extend(model(record, later, effects));
    } else if has_failed {
        // With nothing but misses so far, it is written as it was read.
        let mut members = record.as_object().unwrap().clone();
        if members
            .iter()
            .all(|(name, value)| !name.starts_with('r') || value.is_null())
        {
            members.retain(|name, _| !name.starts_with('r'));
        }
        written.push(Value::from(members).to_string());
    }
    written
}

fn compile(steps: &[Value], flags: &[&str]) -> &'static Plan {
    let config = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&config, json!(steps).to_string()).unwrap();
    let args = [
        &["enrich", "--config", config.path().to_str().unwrap()],
        flags,
    ]
    .concat();
    let matches = command().get_matches_from(args);
    Box::leak(
        Plan::new(Cli::from_arg_matches(&matches).unwrap(), &matches)
            .unwrap()
            .into(),
    )
}

fn value_of(item: &JobRequest) -> u64 {
    serde_json::from_slice(item.batch_value()).unwrap()
}

fn respond(mut job: Job) -> Completion {
    job.seal();
    let value = value_of(&job.items[0]);
    let asked = job.items[0].page.clone();
    let page = asked
        .as_ref()
        .map_or(0, |asked| asked.position.count.before as usize);
    let splits = job.endpoint.handler.split.is_some();
    let answer_to = |value| match splits {
        true => pages_of(value).swap_remove(page),
        false => answer_to(value),
    };
    let body = match job.endpoint.batching {
        Some(_) => job.items.iter().map(value_of).map(answer_to).collect(),
        None if is_lost(value, page) => {
            return job.fail(Failure::new(Kind::Timeout, ""));
        }
        None => answer_to(value),
    };
    let reuse = if value.is_multiple_of(7) {
        "no-store"
    } else {
        "public"
    };
    let headers = [
        ("content-type", "application/json"),
        ("cache-control", reuse),
    ];
    let response = Response {
        status: 200,
        url: String::new(),
        headers: headers
            .iter()
            .map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()))
            .collect(),
        body: body.to_string().into(),
    };
    let stream = asked.map(|mut next| {
        next.position.count.before += 1;
        Box::new(StreamedPage {
            count: next.position.count,
            is_counted: true,
            next: Ok((body != json!([])).then_some(*next)),
        })
    });
    let answer = Answer {
        stream,
        ..Answer::of([response])
    };
    job.answered(answer, |failure| failure).completion
}

fn chunk_of(records: &[Value]) -> Chunk {
    let (mut bytes, mut frames) = (Vec::new(), Vec::new());
    for record in records {
        let start = bytes.len();
        bytes.extend(record.to_string().bytes());
        frames.push(Frame {
            range: start..bytes.len(),
            line: 1,
            kind: FrameKind::Whole,
        });
    }
    Chunk {
        file: "in".into(),
        bytes: bytes.into(),
        frames,
        consumed: 0,
    }
}

fn simulate(seed: u64) {
    let rng = &mut Rng::with_seed(seed);
    let steps: Vec<_> = (0..rng.usize(1..5))
        .map(|index| random_step(index, rng))
        .collect();
    let choices = [
        &["--unordered"][..],
        &["--max-failures", "9999"],
        &["--cache", "unopened", "--cache-ttl", "1d"],
        &["--cache-memory", "8KiB"],
    ];
    let plan = compile(
        &steps,
        &choices
            .map(|flags| if rng.u8(..4) == 0 { flags } else { &[] })
            .concat(),
    );
    let (count, keys) = (rng.usize(1..150 >> plan.splits()), rng.u64(2..60));
    let record = |number| {
        let list: Vec<_> = (0..rng.u8(..4)).map(|_| rng.u64(..keys)).collect();
        let mut record = json!({"n": number, "a": rng.u64(..keys), "list": list});
        if rng.u8(..9) > 0 {
            record["b"] = rng.u64(..keys).into();
        }
        record
    };
    let records: Vec<_> = (0..count).map(record).collect();

    let pool = &*Box::leak(Box::default());
    let mut pipeline = Pipeline::new(plan, Progress::default(), EarlierRuns::default(), pool);
    pipeline.window.read_ahead = [1, 5_000, 30_000, 1 << 20][rng.usize(..4)];
    for order in &mut pipeline.side_effects {
        order.most_ahead = [1, 3, 256][rng.usize(..3)];
    }
    let mut scanner = Scanner::new(plan, 0, pool);
    let (mut now, mut read, mut chunks) = (Instant::now(), 0, 0);
    let (mut pending, mut output) = (vec![Command::Scan, Command::Scan], Vec::new());
    let (mut jobs, mut released) = (vec![0; steps.len()], vec![Vec::new(); steps.len()]);
    let mut effects = vec![Vec::new(); steps.len()];
    loop {
        pipeline.tick(true, now);
        for command in pipeline.commands.drain(..) {
            match &command {
                Command::Write(batch) => output.extend(&batch.parts[0]),
                Command::Fetch(_, job) if job.endpoint.policy.side_effects => {
                    let step = job.endpoint.step;
                    jobs[step] += 1;
                    assert!(
                        jobs[step] <= job.endpoint.policy.jobs,
                        "seed {seed}: too many side effects at once"
                    );
                    released[step].push(job.order);
                }
                _ => {}
            }
            pending.push(command);
        }
        if pipeline.is_done() && pending.is_empty() {
            break;
        }
        let can_end = |command: &Command| match command {
            Command::Fetch(_, job) => job.order <= pipeline.demand.last_admissible,
            _ => true,
        };
        // The input may fall silent at any time, so a read does not count.
        let will_wake = |command: &Command| {
            matches!(
                command,
                Command::Fetch(..) | Command::ReadCache(_) | Command::Write(_)
            ) && can_end(command)
        };
        assert!(
            pipeline.window.is_empty()
                || pipeline.wake_at.is_some()
                || pending.iter().any(will_wake),
            "seed {seed}: the window waits for nothing"
        );
        let next = rng.choice(
            (0..pending.len())
                .filter(|at| can_end(&pending[*at]))
                .collect::<Vec<_>>(),
        );
        let Some(next) = next.filter(|_| pipeline.wake_at.is_none() || rng.u8(..30) > 0) else {
            now = pipeline.wake_at.expect("the run waits for nothing");
            continue;
        };
        let event = match pending.swap_remove(next) {
            Command::Scan => {
                let first = read;
                (read, chunks) = (count.min(read + rng.usize(1..20)), chunks + 1);
                let scan = || scanner.scan(&chunk_of(&records[first..read]), first as u64, now);
                Event::Scanned(chunks - 1, Ok((first < read).then(scan)))
            }
            Command::Fetch(_, mut job) => {
                if job.endpoint.policy.side_effects {
                    job.seal();
                    jobs[job.endpoint.step] -= 1;
                    effects[job.endpoint.step]
                        .extend(job.items.iter().map(|item| (item.id.0, value_of(item))));
                }
                Event::Completed(respond(*job))
            }
            Command::ReadCache(requests) => {
                let misses = requests
                    .into_iter()
                    .map(|request| (request, false))
                    .collect();
                Event::CacheRead(Findings {
                    misses,
                    ..Findings::default()
                })
            }
            Command::Write(_) => Event::Written,
            Command::Share(answer) => {
                scanner.workspace.answers.insert(&answer);
                continue;
            }
            Command::KeepProbe(_) | Command::Journal(_) | Command::Report(..) | Command::Log(_) => {
                continue;
            }
            Command::Save(_) | Command::Warn(_) | Command::Stop(..) => {
                panic!("seed {seed}: an unexpected command")
            }
        };
        pipeline.handle(event, now);
    }

    let mut expected_effects = vec![Vec::new(); steps.len()];
    let mut expected: Vec<_> = records
        .iter()
        .flat_map(|record| model(record, &steps, &mut expected_effects))
        .collect();
    let mut written: Vec<_> = str::from_utf8(&output).unwrap().lines().collect();
    if plan.unordered {
        expected.sort();
        written.sort();
    }
    let difference =
        std::iter::zip(&written, &expected).find(|(written, expected)| *written != expected);
    assert!(
        written == expected,
        "seed {seed}: the output differs: {difference:?}, with {}",
        json!(steps)
    );
    for (step, mut effects) in effects.into_iter().enumerate() {
        effects.sort();
        let is_right = effects
            .iter()
            .map(|(_, value)| value)
            .eq(&expected_effects[step]);
        assert!(
            is_right && released[step].is_sorted(),
            "seed {seed}: the side effects of step {step} differ"
        );
    }
}

#[test]
fn every_record_ends_once_and_in_order_and_no_window_waits_for_nothing() {
    (0..SEEDS).for_each(simulate);
}
