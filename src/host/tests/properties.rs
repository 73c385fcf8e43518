//! What holds under any mix of policies, answers, delays and failures.

use std::time::Duration;

use fastrand::Rng;

use super::simulation::{Outcome, Reply, Simulation, reply};
use super::{ms, secs};
use crate::host::{Allowance, Policy, Spending};

const RATES: [(usize, &str, u64); 6] = [
    (3, "s", 1),
    (40, "s", 1),
    (900, "s", 1),
    (20, "m", 60),
    (50, "h", 3600),
    (90, "d", 86_400),
];

fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

fn any_policy(random: &mut Rng, rates: &[(usize, &str, u64)]) -> Policy {
    Policy {
        jobs: pick(random, &[1, 2, 16, 64]),
        auto_jobs: random.u8(..4) == 0,
        side_effects: random.u8(..4) == 0,
        rates: rates
            .iter()
            .map(|(count, unit, _)| format!("{count}/{unit}").parse().unwrap())
            .collect(),
        retry_for: pick(random, &[ms(0), ms(300), secs(120), secs(120)]),
        retries: pick(
            random,
            &[None, None, None, Some(0), Some(2), Some(u32::MAX)],
        ),
        max_wait: pick(
            random,
            &[ms(0), secs(5), secs(3600), secs(3600), secs(3600)],
        ),
        keep_going: random.u8(..4) == 0,
        record_chosen_hosts: random.u8(..6) == 0,
        ..Policy::default()
    }
}

fn any_reply(random: &mut Rng, fault_share: f64) -> Reply {
    let status = match random.f64() < fault_share {
        true => pick(
            random,
            &[
                0, 202, 302, 400, 401, 402, 403, 404, 418, 429, 429, 500, 502, 503, 529,
            ],
        ),
        false => 200,
    };
    let mut reply = reply(status).after(pick(random, &[ms(0), ms(0), ms(0), ms(300), secs(8)]));
    if random.u8(..4) == 0 {
        reply = reply.header(
            "retry-after",
            pick(random, &["0", "1", "1", "20", "-1", "soon"]),
        );
    }
    if random.u8(..6) == 0 {
        reply = reply
            .header(
                "x-ratelimit-remaining",
                pick(random, &["0", "1", "5", "900", "-1"]),
            )
            .header(
                "x-ratelimit-reset",
                pick(random, &["0", "2", "0.4", "45", "x"]),
            );
    }
    reply
}

fn assert_within(outcome: &Outcome, hosts: usize, limit: usize, window: Duration) {
    for host in 0..hosts {
        let sent: Vec<_> = outcome.hops.iter().filter(|hop| hop.host == host).collect();
        for hops in sent.windows(limit + 1) {
            assert!(
                hops[limit].sent - hops[0].sent > window,
                "over {limit} in {window:?}"
            );
        }
    }
}

/// The simulation itself fails if a record ends twice, a step exceeds its jobs, or the run hangs.
fn check(seed: u64) -> Outcome {
    let mut random = Rng::with_seed(seed);
    let rates: Vec<_> = (0..random.u8(..3))
        .map(|_| pick(&mut random, &RATES))
        .collect();
    let setup = Simulation {
        steps: (0..random.u8(1..3))
            .map(|_| any_policy(&mut random, &rates))
            .collect(),
        records: random.usize(1..150),
        hosts: pick(&mut random, &[1, 1, 3]),
        latency: pick(&mut random, &[ms(0), ms(30)]),
        jitter: pick(&mut random, &[ms(0), ms(50)]),
        input_gap: pick(&mut random, &[ms(0), ms(0), ms(40), secs(20)]),
        window: pick(&mut random, &[1, 20, usize::MAX]),
        hold: pick(&mut random, &[None, None, Some(0), Some(10)]),
        cached: None,
        allowance: Allowance {
            max_requests: pick(&mut random, &[None, None, None, None, Some(30), Some(900)]),
            budget: None,
        },
        earlier: Spending::default(),
        size: |_| 100,
        seed,
    };
    let fault_share = pick(&mut random, &[0.0, 0.05, 0.4, 0.9]);
    let outage = secs(random.u64(..5))..pick(&mut random, &[secs(0), secs(30), secs(9000)]);
    let outage_status = pick(&mut random, &[0, 429, 500, 400, 401, 403]);
    let outcome = setup.run(|hop| match outage.contains(&hop.arrived) {
        true => reply(outage_status),
        false => any_reply(&mut random, fault_share),
    });

    assert!(outcome.stop.is_some() || outcome.ends.iter().all(Option::is_some));
    let (sent, most) = (
        outcome.hops.len() as u64,
        setup.allowance.max_requests.unwrap_or(u64::MAX),
    );
    assert!(sent <= most);
    assert!(outcome.stop.is_none() || sent == most || !setup.steps.iter().all(Policy::fails_fast));
    for (limit, _, seconds) in rates {
        assert_within(&outcome, setup.hosts, limit, secs(seconds));
    }
    if setup.steps[0].side_effects && setup.steps[0].jobs == 1 {
        let for_records = outcome.hops.iter().filter(|hop| !hop.is_probe);
        assert!(for_records.is_sorted_by_key(|hop| hop.record));
    }
    outcome
}

#[test]
fn every_record_ends_once_within_the_rates_or_the_run_stops() {
    let mut finished = 0;
    for seed in 0..1500 {
        let outcome = std::panic::catch_unwind(|| check(seed));
        finished += usize::from(
            outcome
                .unwrap_or_else(|_| panic!("seed {seed}"))
                .stop
                .is_none(),
        );
    }
    assert!(finished > 750, "only {finished} runs came to their end");
}

#[test]
fn the_longest_spans_overflow_nothing() {
    let policy = Policy {
        retry_for: Duration::MAX,
        max_wait: Duration::MAX,
        ..super::at_rates(&["1e300/s", "1e300/d"])
    };
    let outcome = Simulation::new(policy, 50).run(|hop| match hop.arrived < secs(9) {
        true => reply(500).header("ratelimit", "remaining=1e300, reset=1e300"),
        false => reply(200),
    });
    outcome.assert_all_answered();
}
