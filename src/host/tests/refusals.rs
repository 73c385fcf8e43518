//! Wrong and expired keys, forbidden records, and side effects that keep failing.

use super::simulation::{Simulation, reply};
use super::{keep_going, lookups, ms, secs, side_effects};
use crate::host::policy::Policy;

#[test]
fn twenty_refusals_stop_the_run_one_at_a_time_with_no_record_failed() {
    let outcome = Simulation::new(lookups(), 100).run(|_| reply(401));
    outcome.assert_stopped(&["refused all of the first 20 requests: status 401"]);
    assert_eq!((outcome.hops.len(), outcome.failed()), (20, 0));
    assert!(outcome.hops.iter().all(|hop| hop.beside == 0));
}

#[test]
fn a_wrong_key_is_seen_behind_a_redirect_and_in_a_later_step() {
    let redirected =
        Simulation::new(lookups(), 100).run(|hop| reply(if hop.attempt == 1 { 302 } else { 401 }));
    redirected.assert_stopped(&["refused all"]);

    let setup = Simulation {
        steps: vec![lookups(), lookups()],
        ..Simulation::new(lookups(), 100)
    };
    setup
        .run(|hop| reply([200, 403][hop.step]))
        .assert_stopped(&["refused all"]);
}

#[test]
fn fewer_or_later_refusals_only_fail_their_records() {
    for (records, refused, hold) in [
        (19, 0..19, None),
        (100, 0..19, None),
        (100, 1..100, None),
        (9, 0..5, Some(0)),
    ] {
        let outcome = Simulation {
            hold,
            ..Simulation::new(lookups(), records)
        }
        .run(|hop| {
            reply(if refused.contains(&hop.record) {
                403
            } else {
                200
            })
        });
        assert_eq!((outcome.failed(), outcome.stop), (refused.len(), None));
    }
    assert_eq!(
        Simulation::new(keep_going(), 100)
            .run(|_| reply(401))
            .failed(),
        100
    );
}

#[test]
fn a_key_that_expires_stops_the_run_within_a_few_requests_with_no_record_failed() {
    for (seed, status) in (0..20).zip([401, 402].into_iter().cycle()) {
        let setup = Simulation {
            seed,
            jitter: ms(20),
            ..Simulation::new(lookups(), 200 + seed as usize * 100)
        };
        let outcome = setup.run(|hop| reply(if hop.arrived < ms(500) { 200 } else { status }));
        outcome.assert_stopped(&["no longer accepts the credentials"]);
        assert_eq!(outcome.failed(), 0);
        assert!(
            outcome.count(status) <= 16 + 2,
            "{} refusals",
            outcome.count(status)
        );
    }
}

#[test]
fn one_revoked_probe_does_not_stop_the_run() {
    let setup = Simulation {
        cached: Some(999),
        ..Simulation::new(lookups(), 400)
    };
    let outcome = setup.run(|hop| {
        reply(if (8..999).contains(&hop.record) {
            200
        } else {
            401
        })
    });
    assert_eq!((outcome.failed(), outcome.stop), (8, None));
}

#[test]
fn a_host_that_forbids_everything_is_probed_once_a_minute_up_to_max_wait() {
    let outcome = Simulation::new(lookups(), 1000)
        .run(|hop| reply(if hop.arrived < ms(500) { 200 } else { 403 }));
    outcome.assert_stopped(&["has refused every request for 1h"]);
    assert_eq!(outcome.failed(), 0);
    assert_eq!(
        outcome.hops.iter().filter(|hop| hop.sent > secs(2)).count(),
        60
    );
    assert!(outcome.waits[0].contains("trying once a minute"));
}

#[test]
fn forbidden_records_are_sent_once() {
    let outcome = Simulation::new(lookups(), 1000)
        .run(|hop| reply(if hop.record >= 800 { 403 } else { 200 }));
    assert_eq!(
        (outcome.failed(), outcome.count(403), outcome.stop),
        (200, 200, None)
    );
}

#[test]
fn ten_side_effects_in_doubt_or_forbidden_stop_the_run() {
    for (status, message) in [
        (502, "may have been acted on"),
        (403, "rejected"),
        (400, "rejected"),
    ] {
        let outcome = Simulation::new(side_effects(), 100)
            .run(|hop| reply(if hop.record < 5 { 200 } else { status }));
        outcome.assert_stopped(&["10 side effects in a row", message]);
        assert_eq!((outcome.hops.len(), outcome.failed()), (15, 10));
    }
    let scattered = Simulation::new(side_effects(), 100)
        .run(|hop| reply(if hop.record % 10 == 0 { 200 } else { 502 }));
    let missing = Simulation::new(side_effects(), 100).run(|_| reply(404));
    let regardless = Simulation::new(
        Policy {
            keep_going: true,
            ..side_effects()
        },
        100,
    )
    .run(|_| reply(502));
    assert_eq!(
        [scattered.stop, missing.stop, regardless.stop],
        [None, None, None]
    );
}

#[test]
fn a_side_effect_whose_credentials_are_refused_stops_the_run_and_does_not_fail() {
    for accepted in [0, 5] {
        let outcome = Simulation::new(side_effects(), 100)
            .run(|hop| reply(if hop.record < accepted { 200 } else { 401 }));
        outcome.assert_stopped(&["the credentials"]);
        assert_eq!((outcome.hops.len(), outcome.failed()), (accepted + 1, 0));
    }
}
