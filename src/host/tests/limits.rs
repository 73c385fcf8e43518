//! Rates, quotas, pauses and the throttle.

use std::time::Duration;

use super::hosts::{
    connection_limit, fixed_window, leaky_bucket, refusing_with, sliding_window, token_bucket,
    with_quota_headers,
};
use super::simulation::{Outcome, Simulation, reply};
use super::{at_rates, lookups, ms, secs};
use crate::host::policy::Policy;
use crate::host::rate::Rate;

fn on_loopback(policy: Policy, records: usize) -> Simulation {
    let (latency, jitter) = (Duration::from_micros(200), Duration::from_micros(100));
    Simulation {
        latency,
        jitter,
        ..Simulation::new(policy, records)
    }
}

#[track_caller]
fn assert_pace(outcome: &Outcome, least_speed: f64, most_refused: f64) {
    outcome.assert_all_answered();
    let refused = (outcome.count(429) + outcome.count(503)) as f64 / outcome.hops.len() as f64;
    let speed = outcome.speed();
    assert!(
        speed >= least_speed && refused <= most_refused,
        "{speed}/s, {refused} refused"
    );
}

#[test]
fn a_rate_reads_in_every_unit() {
    for text in [
        "10/s",
        "0.5/s",
        "45/m",
        "500/h",
        "1000000/d",
        "100/10s",
        "5/250ms",
    ] {
        assert_eq!(text.parse::<Rate>().unwrap().to_string(), text);
    }
    assert_eq!("15/min".parse::<Rate>(), "15/m".parse());
    for text in [
        "", "10", "/s", "0/s", "-1/s", "inf/s", "NaN/s", "10/w", "10/10", "10/0s", "1e-300/s",
    ] {
        assert!(text.parse::<Rate>().is_err(), "{text}");
    }
}

#[test]
fn the_first_request_goes_alone_for_a_second_at_most() {
    let quick = Simulation::new(lookups(), 40).run(|_| reply(200));
    assert_eq!(quick.hops[1].beside, 0);
    assert_eq!(quick.hops[16].beside, 15);
    quick.assert_took(ms(80)..ms(100));

    let slow = Simulation::new(lookups(), 40).run(|_| reply(200).after(secs(9)));
    assert!((secs(1)..ms(1001)).contains(&slow.hops[15].sent));
}

#[test]
fn a_rate_a_second_is_even_and_all_but_used_up() {
    for (rate, burst) in [(0.5, 0), (5.0, 0), (50.0, 0), (200.0, 2), (5000.0, 20)] {
        let setup = on_loopback(at_rates(&[&format!("{rate}/s")]), 2000);
        assert_pace(&setup.run(leaky_bucket(rate, burst)), rate * 0.97, 0.0);
    }
}

#[test]
fn a_longer_window_is_spent_at_once_and_announced_once() {
    let outcome = Simulation::new(at_rates(&["45/m"]), 135).run(sliding_window(45, secs(60)));
    assert_pace(&outcome, 1.0, 0.0);
    assert!(outcome.hops[44].sent < secs(1));

    let outcome = Simulation::new(at_rates(&["2/m", "10/s"]), 9).run(|_| reply(200));
    assert_eq!(
        outcome.waits,
        ["http://host0: waiting 1m 1s to keep to --rate 2/m"]
    );
}

#[test]
fn a_minute_is_spread_out_once_a_burst_is_refused() {
    let outcome = Simulation::new(at_rates(&["60/m"]), 1000).run(leaky_bucket(1.0, 0));
    assert_pace(&outcome, 0.9, 0.025);
}

#[test]
fn a_rate_binds_each_host_apart_and_all_lanes_together() {
    let steps = vec![lookups(), at_rates(&["10/s"])];
    let outcome = Simulation {
        steps,
        hosts: 3,
        ..Simulation::new(lookups(), 150)
    }
    .run(|_| reply(200));
    outcome.assert_took(secs(10)..ms(10_500));
}

#[test]
fn a_handshake_is_charged_to_the_rate() {
    let outcome = Simulation::new(at_rates(&["10/s"]), 51).run(|_| reply(200).exchanges(2));
    outcome.assert_took(secs(10)..secs(11));
}

#[test]
fn a_reported_quota_is_spent_and_never_exceeded() {
    for seed in 0..12 {
        // With this much jitter, answers overtake each other.
        let setup = Simulation {
            jitter: ms(30),
            seed,
            ..Simulation::new(lookups(), 1000)
        };
        let fixed = fixed_window(100, secs(4), ms(seed * 331), with_quota_headers);
        assert_pace(&setup.run(fixed), 25.0 * 0.95, 0.0);
        assert_pace(&setup.run(sliding_window(100, secs(10))), 10.0 * 0.95, 0.0);
        assert_pace(&setup.run(token_bucket(10.0, 10.0)), 10.0 * 0.85, 0.0);
    }
    let second = fixed_window(100, secs(1), ms(300), with_quota_headers);
    assert_pace(&on_loopback(lookups(), 3000).run(second), 95.0, 0.0);
}

#[test]
fn a_minute_that_is_rounded_down_is_still_waited_out() {
    let host = fixed_window(45, secs(60), ms(100), |reply, remaining, reset| {
        reply
            .header("x-rl", remaining)
            .header("x-ttl", reset.floor())
    });
    let outcome = Simulation::new(lookups(), 450).run(host);
    assert_pace(&outcome, 0.75, 0.0);
    assert!(
        outcome.waits[0].contains("its quota is spent"),
        "{:?}",
        outcome.waits
    );
}

#[test]
fn a_short_window_that_is_rounded_down_draws_one_refusal() {
    let host = fixed_window(45, secs(5), ms(100), |reply, remaining, reset| {
        with_quota_headers(reply, remaining, reset.floor())
    });
    let outcome = Simulation::new(lookups(), 900).run(host);
    assert_pace(&outcome, 8.5, 1.0 / 900.0);
}

#[test]
fn an_ample_quota_slows_nothing() {
    let plain = Simulation::new(lookups(), 2000).run(|_| reply(200));
    let metered = Simulation::new(lookups(), 2000).run(token_bucket(1e4, 1e4));
    assert_eq!(metered.took, plain.took);
}

#[test]
fn retry_after_pauses_the_host_and_one_request_goes_first() {
    let outcome = Simulation::new(lookups(), 200).run(|hop| match (hop.record, hop.attempt) {
        (30, 1) => reply(429).header("retry-after", 7),
        _ => reply(200),
    });
    outcome.assert_all_answered();
    let first = outcome
        .hops
        .iter()
        .position(|hop| hop.sent > ms(100))
        .unwrap();
    let (lead, second) = (outcome.hops[first], outcome.hops[first + 1]);
    assert!(lead.sent > secs(7) && lead.record == 30 && second.beside == 0);
    outcome.assert_took(secs(7)..ms(7400));
    assert_eq!(
        outcome.waits,
        ["http://host0 asked for a pause; waiting 7s"]
    );
}

#[test]
fn a_limit_with_no_hint_is_found() {
    for (rate, burst) in [
        (5.0, 0),
        (5.0, 5),
        (50.0, 0),
        (50.0, 10),
        (200.0, 20),
        (200.0, 200),
    ] {
        for setup in [
            on_loopback(lookups(), 4000),
            Simulation::new(lookups(), 4000),
        ] {
            assert_pace(&setup.run(leaky_bucket(rate, burst)), rate * 0.85, 0.05);
        }
    }
    let silent = fixed_window(100, secs(1), ms(300), |reply, _, _| reply);
    assert_pace(&Simulation::new(lookups(), 4000).run(silent), 85.0, 0.05);
}

#[test]
fn a_limit_that_only_says_retry_after_is_found() {
    let mut bucket = leaky_bucket(50.0, 10);
    let outcome = Simulation::new(lookups(), 4000).run(|hop| bucket(hop).header("retry-after", 1));
    assert_pace(&outcome, 40.0, 0.05);
}

#[test]
fn the_pace_recovers_when_a_limit_is_lifted() {
    let mut bucket = leaky_bucket(20.0, 5);
    let outcome = Simulation::new(lookups(), 11_000).run(|hop| {
        if hop.arrived < secs(50) {
            bucket(hop)
        } else {
            reply(200)
        }
    });
    outcome.assert_all_answered();
    // At the old limit the rest would take 500 seconds, and at full speed 14.
    outcome.assert_took(secs(60)..secs(80));
}

#[test]
fn random_faults_leave_a_useful_speed() {
    for (seed, share) in [(1, 0.0005), (2, 0.01), (3, 0.025), (4, 0.05)] {
        let mut random = fastrand::Rng::with_seed(seed);
        let setup = Simulation {
            latency: ms(1),
            jitter: ms(0),
            ..Simulation::new(lookups(), 60_000)
        };
        let outcome = setup.run(|hop| match random.f64() {
            _ if hop.attempt > 2 => reply(200),
            luck if luck < share => reply(429),
            luck if luck < 0.05 => reply([0, 503][hop.record % 2]),
            _ => reply(200),
        });
        // Faultless, it is 16,000 a second.
        assert_pace(&outcome, 7000.0, 0.06);
    }
}

#[test]
fn a_limit_is_found_among_random_refusals() {
    let (mut bucket, mut random) = (leaky_bucket(100.0, 10), fastrand::Rng::with_seed(1));
    let outcome = Simulation::new(lookups(), 10_000).run(|hop| {
        if random.f64() < 0.01 {
            reply(429)
        } else {
            bucket(hop)
        }
    });
    assert_pace(&outcome, 70.0, 0.06);
}

#[test]
fn a_limit_that_answers_503_is_found() {
    for (rate, burst) in [(5.0, 0), (50.0, 10), (200.0, 20), (200.0, 200)] {
        for setup in [
            on_loopback(lookups(), 4000),
            Simulation::new(lookups(), 4000),
        ] {
            assert_pace(
                &setup.run(refusing_with(503, leaky_bucket(rate, burst))),
                rate * 0.85,
                0.1,
            );
        }
    }
    for most in [1, 4, 10] {
        let outcome =
            on_loopback(lookups(), 2000).run(refusing_with(503, connection_limit(most, ms(50))));
        assert_pace(&outcome, most as f64 * 20.0 * 0.85, 0.1);
    }
}

#[test]
fn a_window_of_any_length_is_kept() {
    let outcome = Simulation::new(at_rates(&["100/10s"]), 1000).run(sliding_window(100, secs(10)));
    assert_pace(&outcome, 10.0, 0.0);
}

#[test]
fn max_wait_bounds_the_wait_for_a_rate_less_its_margin() {
    let outcome = Simulation::new(
        Policy {
            max_wait: secs(2),
            ..at_rates(&["2/d"])
        },
        3,
    )
    .run(|_| reply(200));
    outcome.assert_stopped(&["--rate 2/d", "come back in 1d", "--max-wait 2s"]);
    assert_eq!((outcome.answered(), outcome.took < secs(1)), (2, true));
    Simulation::new(at_rates(&["2/h"]), 5)
        .run(|_| reply(200))
        .assert_all_answered();

    let shed = Simulation::new(
        Policy {
            keep_going: true,
            ..at_rates(&["2/d"])
        },
        5,
    )
    .run(|_| reply(200));
    assert_eq!((shed.answered(), shed.failed(), shed.stop), (2, 3, None));
}

#[test]
fn two_steps_at_one_host_keep_their_own_quotas() {
    let setup = Simulation {
        steps: vec![lookups(), lookups()],
        ..Simulation::new(lookups(), 200)
    };
    let mut quotas =
        [5000, 10].map(|limit| fixed_window(limit, secs(2), ms(300), with_quota_headers));
    let outcome = setup.run(|hop| quotas[hop.step](hop).header("x-ratelimit-resource", hop.step));
    assert_pace(&outcome, 4.5, 0.0);
}

#[test]
fn a_bucket_is_used_as_it_refills() {
    let mut bucket = token_bucket(1.0 / 8.64, 10_000.0);
    let outcome = Simulation::new(lookups(), 10_100)
        .run(|hop| bucket(hop).header("x-ratelimit-limit-requests", 10_000));
    outcome.assert_all_answered();
    assert_eq!(outcome.count(429), 0);
    outcome.assert_took(secs(860)..secs(900));

    // The same headers on a fixed window cost a few refusals, once.
    let window = fixed_window(50, secs(60), ms(0), |reply, remaining, reset| {
        reply
            .header("x-ratelimit-limit-requests", 50)
            .header("x-ratelimit-remaining-requests", remaining)
            .header("x-ratelimit-reset-requests", format!("{reset:.3}s"))
    });
    assert_pace(&Simulation::new(lookups(), 1000).run(window), 0.8, 0.005);
}

#[test]
fn a_reset_in_milliseconds_is_found_out() {
    for length in [secs(4), secs(60)] {
        let host = fixed_window(100, length, ms(0), |reply, remaining, reset| {
            with_quota_headers(reply, remaining, reset * 1e3)
        });
        let outcome = Simulation::new(
            Policy {
                max_wait: secs(600),
                ..lookups()
            },
            1000,
        )
        .run(host);
        assert_pace(&outcome, 100.0 / length.as_secs_f64(), 0.001);
    }
}
