//! Throttles and rejections of each kind, for lookups and for side effects, and probes behind a cache.

use std::time::Duration;

use super::hosts::{leaky_bucket, refusing_with, token_limit};
use super::simulation::{Hop, Reply, Simulation, reply};
use super::{keep_going, lookups, ms, secs, side_effects};
use crate::host::policy::Policy;

/// 200 for the records for which `is_good` holds, and `status` for the others.
fn failing(status: u16, is_good: impl Fn(&Hop) -> bool) -> impl FnMut(&Hop) -> Reply {
    move |hop| reply(if is_good(hop) { 200 } else { status })
}

#[test]
fn every_kind_of_throttle_is_found() {
    for status in [400, 403, 429, 503, 529] {
        for policy in [lookups(), side_effects()] {
            let mut bucket = leaky_bucket(30.0, 10);
            let outcome = Simulation::new(policy, 2000).run(|hop| match bucket(hop) {
                refusal if refusal.status == 429 => reply(status).with_phrase(),
                answer => answer,
            });
            outcome.assert_all_answered();
            assert!(outcome.speed() > 0.9 * 30.0, "{}/s", outcome.speed());
            assert!(outcome.count(status) < 200, "{}", outcome.count(status));
        }
    }
}

#[test]
fn no_record_fails_at_a_very_low_limit() {
    for (seed, rate) in (0..24).zip([0.05, 0.2, 0.5, 2.0].into_iter().cycle()) {
        for (status, records) in [(429, 3), (429, 200), (503, 6), (503, 200)] {
            let host = refusing_with(status, leaky_bucket(rate, seed as u32 % 3));
            let setup = Simulation {
                seed,
                ..Simulation::new(lookups(), records)
            };
            setup.run(host).assert_all_answered();
        }
    }
}

#[test]
fn the_headers_of_a_limit_on_tokens_never_make_it_worse() {
    let run = |has_headers| {
        let setup = Simulation {
            latency: ms(300),
            ..Simulation::new(lookups(), 2000)
        };
        setup.run(token_limit(200_000.0, 500.0, has_headers))
    };
    let (bare, told) = (run(false), run(true));
    told.assert_all_answered();
    let least_time = secs(60).mul_f64((2000.0 - 400.0) / 400.0);
    told.assert_took(least_time..least_time.div_f64(0.9));
    assert!(told.count(429) < 200, "{}", told.count(429));
    assert!(
        told.count(429) <= bare.count(429) * 11 / 10,
        "{} with headers, {} without",
        told.count(429),
        bare.count(429)
    );
}

#[test]
fn side_effects_that_are_throttled_at_random_keep_their_speed() {
    for seed in 0..20 {
        let mut random = fastrand::Rng::with_seed(seed);
        let setup = Simulation {
            latency: ms(1),
            jitter: Duration::ZERO,
            ..Simulation::new(side_effects(), 600)
        };
        let outcome = setup.run(|_| reply(if random.f64() < 0.03 { 503 } else { 200 }));
        outcome.assert_all_answered();
        outcome.assert_took(secs(0)..secs(10));
    }
}

#[test]
fn no_record_fails_at_a_host_that_is_up_only_for_moments() {
    for (seed, status) in (0..24).zip([0, 503].into_iter().cycle()) {
        let setup = Simulation {
            seed,
            ..Simulation::new(lookups(), 2000)
        };
        let phase = seed as f64 / 100.0;
        let is_up = |hop: &Hop| (hop.arrived.as_secs_f64() + phase) % 2.3 < 0.3;
        let outcome = setup.run(failing(status, is_up));
        outcome.assert_all_answered();
        // At the pace of one record each time that the host is up, it would take over an hour.
        outcome.assert_took(secs(0)..secs(300));
    }
}

#[test]
fn rejections_of_requests_that_once_worked_stop_the_run_with_no_record_failed() {
    let outcome = Simulation::new(lookups(), 5000).run(failing(400, |hop| hop.arrived < ms(500)));
    outcome.assert_stopped(&["now fails requests that it once answered: status 400"]);
    assert_eq!(outcome.failed(), 0);
    assert!(outcome.count(400) <= 8 + 16 + 2, "{}", outcome.count(400));
}

#[test]
fn rejected_records_are_sent_once_and_the_count_for_a_probe_doubles() {
    let one_at_a_time = Policy {
        jobs: 1,
        ..lookups()
    };
    for (bad, probes) in [(7, 0), (8, 1), (8 + 16 + 7, 2), (8 + 16 + 32, 3)] {
        let outcome = Simulation::new(one_at_a_time.clone(), 10 + bad)
            .run(failing(400, |hop| hop.record < 10));
        assert_eq!(
            (outcome.failed(), outcome.count(400), outcome.probes()),
            (bad, bad, probes)
        );
    }
}

#[test]
fn with_no_probe_only_equal_rejections_stop_the_run() {
    let equal = Simulation::new(lookups(), 5000).run(|_| reply(400));
    equal.assert_stopped(&["in a row alike: status 400", "--fail-on", "--keep-going"]);
    assert_eq!(equal.failed(), 0);
    assert!((105..=121).contains(&equal.hops.len()));
    assert!(equal.hops.iter().any(|hop| hop.record > 500));

    let each_its_own = |hop: &Hop| reply(400).worded(hop.record as u64);
    let varied = Simulation::new(lookups(), 500).run(each_its_own);
    let missing = Simulation::new(lookups(), 500).run(|_| reply(404));
    let few = Simulation::new(lookups(), 104).run(|_| reply(400));
    let regardless = Simulation::new(keep_going(), 500).run(|_| reply(400));
    for outcome in [varied, missing, few, regardless] {
        assert_eq!(
            (outcome.failed(), &outcome.stop),
            (outcome.ends.len(), &None)
        );
    }
}

#[test]
fn side_effects_stop_only_for_ten_equal_failures() {
    let each_its_own = |hop: &Hop| reply(400).worded(hop.record as u64);
    let varied = Simulation::new(side_effects(), 100).run(each_its_own);
    assert_eq!((varied.failed(), varied.stop), (100, None));
    let declined = Simulation::new(side_effects(), 100).run(failing(402, |hop| hop.record != 40));
    assert_eq!((declined.failed(), declined.stop), (1, None));
}

/// A cache that has the first `cached` records, and tells so only by their lifetime.
fn behind_cache(cached: usize, is_good: impl Fn(&Hop) -> bool) -> impl FnMut(&Hop) -> Reply {
    move |hop| {
        if hop.record < cached || hop.is_probe || is_good(hop) {
            return reply(200).header("cache-control", "max-age=600");
        }
        reply(500)
    }
}

#[test]
fn an_outage_behind_a_cache_fails_no_record() {
    for (records, outage) in [(70, 15), (70, 100), (5000, 600)] {
        let host = behind_cache(10, |hop| hop.arrived > secs(outage));
        Simulation::new(lookups(), records)
            .run(host)
            .assert_all_answered();
    }
}

#[test]
fn bad_records_behind_a_cache_fail_and_the_run_ends() {
    for records in [1100, 3000] {
        let host = behind_cache(100, |hop| hop.record >= 1100);
        let outcome = Simulation::new(lookups(), records).run(host);
        assert_eq!((outcome.failed(), &outcome.stop), (1000, &None));
        outcome.assert_took(secs(0)..secs(600));
    }
}

#[test]
fn under_keep_going_a_lone_record_fails_within_a_second() {
    let setup = Simulation {
        input_gap: secs(3),
        ..Simulation::new(keep_going(), 20)
    };
    let outcome = setup.run(failing(503, |hop| hop.record < 2));
    assert_eq!(outcome.failed(), 18);
    for record in 2..20 {
        let last = outcome.attempts(record).pop();
        assert!(last < Some(secs(3) * record as u32 + secs(1)), "{last:?}");
    }
}
