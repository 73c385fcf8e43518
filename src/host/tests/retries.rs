//! Backoff, and how many attempts a request gets.

use super::simulation::{End, Simulation, reply};
use super::{lookups, ms, secs, side_effects};
use crate::host::policy::Policy;

#[test]
fn delays_double_from_a_quarter_second_to_thirty_for_two_minutes() {
    let setup = Simulation {
        latency: ms(0),
        jitter: ms(0),
        ..Simulation::new(lookups(), 1)
    };
    let outcome = setup.run(|_| reply(500));
    let times = outcome.attempts(0);
    for (step, pair) in times[..times.len() - 1].windows(2).enumerate() {
        let nominal = (ms(250) * (1 << step)).min(secs(30));
        let allowed = nominal.mul_f64(0.8)..nominal.mul_f64(1.2).min(secs(30)) + ms(1);
        assert!(allowed.contains(&(pair[1] - pair[0])), "{times:?}");
    }
    assert_eq!(outcome.ends, [Some(End::Failed)]);
    outcome.assert_took(secs(120)..secs(121));
    assert_eq!(outcome.waits.len(), 1);
    assert!(outcome.waits[0].ends_with("to try again: status 500"));
}

#[test]
fn a_request_that_fails_while_others_pass_gets_five_attempts() {
    for status in [500, 0] {
        let outcome = Simulation::new(lookups(), 100)
            .run(|hop| reply(if hop.record == 3 { status } else { 200 }));
        assert_eq!((outcome.attempts(3).len(), outcome.failed()), (5, 1));
        assert_eq!(outcome.waits, [""; 0]);
    }
}

#[test]
fn retries_sets_the_number() {
    for retries in [0, 1, 7] {
        let outcome = Simulation::new(
            Policy {
                retries: Some(retries),
                ..lookups()
            },
            100,
        )
        .run(|hop| reply(if hop.record == 3 { 500 } else { 200 }));
        assert_eq!(outcome.attempts(3).len(), retries as usize + 1);
    }
}

#[test]
fn with_no_retries_every_request_is_sent_once() {
    let outcome = Simulation::new(
        Policy {
            retries: Some(0),
            ..lookups()
        },
        100,
    )
    .run(|hop| reply(if hop.record == 50 { 429 } else { 500 }));
    assert_eq!(
        (outcome.hops.len(), outcome.failed(), outcome.stop),
        (100, 100, None)
    );
}

#[test]
fn a_pause_costs_neither_attempts_nor_time() {
    let policy = Policy {
        retries: Some(1),
        retry_for: secs(1),
        ..lookups()
    };
    let outcome = Simulation::new(policy, 1).run(|hop| match hop.attempt {
        1..8 => reply(503).header("retry-after", 60),
        8 => reply(500),
        _ => reply(200),
    });
    outcome.assert_all_answered();
}

#[test]
fn retry_after_on_another_status_delays_only_that_request() {
    let outcome = Simulation::new(lookups(), 100).run(|hop| match (hop.record, hop.attempt) {
        (3, 1) => reply(202).header("retry-after", 9),
        _ => reply(200),
    });
    assert!(outcome.attempts(3)[1] > secs(9) && outcome.attempts(99)[0] < secs(1));
}

#[test]
fn each_hop_has_its_own_attempts() {
    let outcome = Simulation::new(
        Policy {
            retries: Some(1),
            ..lookups()
        },
        1,
    )
    .run(|hop| reply([500, 302, 500, 302, 500, 200][hop.attempt as usize - 1]));
    outcome.assert_all_answered();
}

#[test]
fn a_request_that_alone_is_always_throttled_fails_in_the_end() {
    let setup = Simulation {
        input_gap: ms(100),
        ..Simulation::new(lookups(), 3000)
    };
    let outcome = setup.run(|hop| reply(if hop.record == 3 { 429 } else { 200 }));
    assert_eq!((outcome.failed(), &outcome.stop), (1, &None));
    outcome.assert_took(secs(299)..secs(301));
}

#[test]
fn side_effects_keep_their_order_through_retries() {
    let outcome = Simulation::new(side_effects(), 30).run(|hop| {
        reply(if hop.attempt > 3 {
            200
        } else {
            [200, 429, 503, 0][hop.record % 4]
        })
    });
    outcome.assert_all_answered();
    assert!(outcome.hops.is_sorted_by_key(|hop| hop.record));
}

#[test]
fn a_hold_keeps_later_records_back() {
    let setup = Simulation {
        hold: Some(2),
        ..Simulation::new(lookups(), 20)
    };
    let outcome = setup.run(|hop| reply(200).after(secs(u64::from(hop.record == 5))));
    outcome.assert_all_answered();
    assert!(outcome.attempts(7)[0] < secs(1) && outcome.attempts(8)[0] > secs(1));
}

#[test]
fn an_answer_that_is_being_made_is_polled_for_until_retry_for_is_over() {
    for (takes, failed) in [(60, 0), (200, 30)] {
        let outcome = Simulation::new(lookups(), 100).run(|hop| {
            reply(if hop.record < 30 && hop.arrived < secs(takes) {
                202
            } else {
                200
            })
        });
        assert_eq!(
            (outcome.failed(), outcome.probes(), &outcome.stop),
            (failed, 0, &None)
        );
        outcome.assert_took(secs(takes.min(120))..secs(121));
    }
}
