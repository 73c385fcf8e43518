//! Drives the pipeline, the resolver, the jobs and the scheduler with random plans. Their commands are
//! answered in any order, runs are stopped and resumed, and the result is compared with a plain model.

mod model;
mod service;
mod simulation;

use clap::FromArgMatches;
use fastrand::Rng;
use serde_json::{Value, json};

use self::model::{Model, StepModel};
use self::simulation::{Coverage, Simulation, may_be_passed};
use crate::plan::Plan;
use crate::settings::{self, Cli};

const SEEDS: u64 = 400;

fn compile(steps: &[StepModel], flags: &[String]) -> &'static Plan {
    let config = tempfile::NamedTempFile::new().unwrap();
    let processors = Value::from_iter(steps.iter().map(StepModel::processor));
    std::fs::write(&config, processors.to_string()).unwrap();
    let args = ["enrich", "--config", config.path().to_str().unwrap()];
    let args = args.into_iter().chain(flags.iter().map(String::as_str));
    let args = Vec::from_iter(args.map(Into::into));
    let matches = settings::parse(&args).unwrap();
    let plan = settings::compile(Cli::from_arg_matches(&matches).unwrap(), &matches, &args);
    Box::leak(plan.unwrap().into())
}

fn random_flags(rng: &mut Rng) -> Vec<String> {
    let mut flags = match rng.u8(..10) {
        0 => "--unordered".into(),
        1 => format!("--limit {}", rng.u8(1..40)),
        2..=4 => "--resume --output unopened".into(),
        5 | 6 => format!(
            "--resume --output unopened --max-requests {}",
            rng.u8(30..60)
        ),
        _ => String::new(),
    };
    for choice in [
        " --max-failures 9999",
        " --cache unopened.db --cache-ttl 1d",
        " --cache-memory 8KiB",
    ] {
        if rng.u8(..4) == 0 {
            flags.push_str(choice);
        }
    }
    flags.split_whitespace().map(String::from).collect()
}

fn random_records(plan: &Plan, rng: &mut Rng) -> Vec<Value> {
    let count = rng.u64(1..150 >> plan.program.splits);
    let keys = rng.u64(2..60);
    let record = |number| {
        let list: Vec<_> = (0..rng.u8(..6)).map(|_| rng.u64(..keys)).collect();
        let mut record = json!({"n": number, "a": rng.u64(..keys), "list": list});
        if rng.u8(..9) > 0 {
            record["b"] = rng.u64(..keys).into();
        }
        record
    };
    // The runtime, and not the pipeline, applies `--limit` to the input.
    (0..count.min(plan.limit.unwrap_or(count)))
        .map(record)
        .collect()
}

fn check(seed: u64, coverage: &mut Coverage) {
    let rng = &mut Rng::with_seed(seed);
    let mut steps: Vec<_> = (0..rng.usize(1..5))
        .map(|index| StepModel::random(index, rng))
        .collect();
    let flags = random_flags(rng);
    let has = |flag: &str| flags.iter().any(|one| one == flag);
    if (has("--cache") || !has("--resume"))
        && let Some(step) = steps.iter_mut().find(|step| step.can_be_once())
    {
        step.is_once = rng.bool();
    }
    let plan = compile(&steps, &flags);
    let records = random_records(plan, rng);
    let about = format!(
        "seed {seed}, {flags:?}, {}",
        Value::from_iter(steps.iter().map(StepModel::processor))
    );
    let mut simulation = Simulation::new(plan, &records, rng, coverage);
    let runs = (1..500)
        .find(|_| simulation.run())
        .unwrap_or_else(|| panic!("the job does not end: {about}"));

    let mut expected = Model::of(&records, &steps);
    let mut written: Vec<_> = str::from_utf8(&simulation.output)
        .unwrap()
        .lines()
        .collect();
    if plan.unordered {
        expected.output.sort();
        written.sort();
    }
    if plan
        .limit
        .is_some_and(|limit| written.len() as u64 >= limit)
        && plan.program.splits > 0
    {
        expected.output.truncate(written.len());
        assert_eq!(written, expected.output, "{about}");
        return;
    }
    let difference =
        std::iter::zip(&written, &expected.output).find(|(written, expected)| *written != expected);
    assert!(
        written == expected.output,
        "{about}: the output differs at {difference:?}"
    );
    let steps_with_effects = plan
        .program
        .questions()
        .filter(|question| question.has_side_effects());
    for (question, mut expected) in steps_with_effects.zip(expected.side_effects.into_values()) {
        let mut sent = simulation
            .side_effects
            .remove(&question.step())
            .unwrap_or_default();
        sent.sort();
        let mut sent = Vec::from_iter(sent.into_iter().map(|(_, value)| value));
        if runs > 1 || may_be_passed(plan, &question.endpoint) {
            sent.sort();
            expected.sort();
        }
        assert_eq!(
            sent,
            expected,
            "the side effects of step {} differ: {about}",
            question.step()
        );
    }
}

#[test]
fn every_record_ends_once_and_in_order_and_no_window_waits_for_nothing() {
    let mut coverage = Coverage::default();
    for seed in 0..SEEDS {
        let check = std::panic::AssertUnwindSafe(|| check(seed, &mut coverage));
        assert!(std::panic::catch_unwind(check).is_ok(), "seed {seed}");
    }
    let Coverage {
        cache_hits,
        saves,
        lost_downloads,
        kills,
        shortages,
        resumes_inside_records,
        claims,
    } = coverage;
    for count in [
        cache_hits,
        saves,
        lost_downloads,
        kills,
        shortages,
        resumes_inside_records,
        claims,
    ] {
        assert!(
            count >= 20,
            "the simulation has too few of some event: {coverage:?}"
        );
    }
}
