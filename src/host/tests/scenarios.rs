//! Each way in which a host misbehaves, with each kind of bad record.

use std::time::Duration;

use super::hosts::{connection_limit, fixed_window, leaky_bucket, refusing_with, worker_pool};
use super::simulation::{End, Hop, Reply, Simulation, reply};
use super::{lookups, ms, secs};
use crate::host::Policy;

const RECORDS: usize = 2000;

type Host = Box<dyn FnMut(&Hop) -> Reply>;
type BadRecords = fn(usize) -> Option<Reply>;

fn down_when(status: u16, is_down: impl Fn(Duration) -> bool + 'static) -> Host {
    Box::new(move |hop| reply(if is_down(hop.arrived) { status } else { 200 }))
}

/// Down for `length`, from the first request for `record` on.
fn down_from(record: usize, length: Duration, status: u16) -> Host {
    let mut ends = None;
    Box::new(move |hop| {
        if hop.record == record {
            ends.get_or_insert(hop.arrived + length);
        }
        reply(if Some(hop.arrived) < ends {
            status
        } else {
            200
        })
    })
}

fn flaky(share: f64, seed: u64) -> Host {
    let mut random = fastrand::Rng::with_seed(seed);
    Box::new(move |_| reply(if random.f64() < share { 503 } else { 200 }))
}

/// Each with the seconds that a run may take: with no bad records, and with any.
fn hosts(seed: u64) -> Vec<(&'static str, Host, [u64; 2])> {
    let phase = ms(seed * 97 % 900);
    let mut vague = leaky_bucket(0.5, 0);
    vec![
        ("well", Box::new(|_: &Hop| reply(200)), [4, 40]),
        (
            "10/s, 503",
            Box::new(refusing_with(503, leaky_bucket(10.0, 0))),
            [225, 500],
        ),
        (
            "200/s, 503",
            Box::new(refusing_with(503, leaky_bucket(200.0, 20))),
            [11, 80],
        ),
        ("50/s, 429", Box::new(leaky_bucket(50.0, 5)), [42, 115]),
        (
            "100 in 6s, 503",
            Box::new(refusing_with(
                503,
                fixed_window(100, secs(6), phase, |reply, _, _| reply),
            )),
            [125, 400],
        ),
        (
            "too short a Retry-After",
            Box::new(move |hop: &Hop| vague(hop).header("retry-after", 1)),
            [4400, 7400],
        ),
        (
            "4 connections, 503",
            Box::new(refusing_with(503, connection_limit(4, ms(200)))),
            [118, 230],
        ),
        (
            "4 connections, reset",
            Box::new(refusing_with(0, connection_limit(4, ms(50)))),
            [30, 240],
        ),
        (
            "one at a time",
            Box::new(worker_pool(1, secs(3), secs(30))),
            [6600, 13000],
        ),
        ("5% flaky", flaky(0.05, seed), [6, 65]),
        ("outage", down_from(700, secs(180), 500), [210, 270]),
        (
            "outage at the end",
            down_from(RECORDS - 12, secs(180), 0),
            [210, 270],
        ),
        (
            "flapping",
            down_when(503, move |at| !(at + phase).as_secs().is_multiple_of(6)),
            [35, 900],
        ),
        ("403 for a minute", down_from(700, secs(60), 403), [65, 125]),
    ]
}

const BAD_RECORDS: [(&str, BadRecords); 8] = [
    ("none", |_| None),
    ("scattered", |record| (record % 50 == 7).then(|| reply(500))),
    ("last", |record| (record == RECORDS - 1).then(|| reply(500))),
    ("both ends", |record| {
        (!(30..RECORDS - 30).contains(&record)).then(|| reply(500))
    }),
    ("tail", |record| {
        (record >= RECORDS - 300).then(|| reply(504))
    }),
    ("runs", |record| (record % 500 >= 460).then(|| reply(503))),
    ("told", |record| {
        (record == 99).then(|| reply(503).header("retry-after", 5))
    }),
    ("forbidden", |record| {
        (300..500).contains(&record).then(|| reply(403))
    }),
];

#[test]
fn only_bad_records_fail_and_probes_are_few() {
    for (seed, (kind, bad)) in (0..3).flat_map(|seed| BAD_RECORDS.map(|bad| (seed, bad))) {
        for (name, mut host, most_seconds) in hosts(seed) {
            let setup = Simulation {
                seed,
                ..Simulation::new(lookups(), RECORDS)
            };
            let outcome = setup.run(|hop| match (host(hop), bad(hop.record)) {
                (answer, Some(failure)) if answer.status == 200 => failure.after(answer.takes),
                (reply, _) => reply,
            });
            let case = format!("{name}; bad records: {kind}; seed {seed}");
            assert_eq!(outcome.stop, None, "{case}");
            for (record, end) in outcome.ends.iter().enumerate() {
                let expected = bad(record).map_or(End::Answered, |_| End::Failed);
                assert_eq!(*end, Some(expected), "record {record}; {case}");
            }
            // A probe that fails takes the place of another trial. One that is answered is paid for.
            let is_paid_probe = |hop: &&Hop| hop.is_probe && hop.status == 200;
            let probes = outcome.hops.iter().filter(is_paid_probe).count();
            let (requests, took) = (outcome.hops.len(), outcome.took);
            assert!(
                probes <= requests / 50 + 8,
                "{probes} probes of {requests}; {case}"
            );
            assert!(
                took < secs(most_seconds[usize::from(kind != "none")]),
                "took {took:?}; {case}"
            );
        }
    }
}

#[test]
fn random_503s_cost_little_more_time_than_random_resets() {
    // Stalled requests fill the window, so the host is often idle for want of input.
    let took = |status: u16, seed: u64| {
        let policy = Policy {
            jobs: 256,
            retries: Some(12),
            ..lookups()
        };
        let setup = Simulation {
            seed,
            latency: ms(3),
            jitter: ms(1),
            window: 6_000,
            ..Simulation::new(policy, 50_000)
        };
        let mut random = fastrand::Rng::with_seed(seed);
        let outcome = setup.run(|_| match random.f64() {
            ..0.03 => reply(0),
            ..0.045 => reply(status),
            ..0.05 => reply(0).after(ms(500)),
            _ => reply(200),
        });
        assert_eq!(outcome.failed(), 0);
        outcome.took.as_secs_f64()
    };
    let total = |status| (1..4).map(|seed| took(status, seed)).sum::<f64>();
    let (throttled, reset) = (total(503), total(0));
    assert!(throttled < reset * 1.1, "{throttled} s against {reset} s");
}
