//! Hosts that go down or stay down; and records that only look like that.

use std::ops::Range;
use std::time::Duration;

use super::simulation::{End, Hop, Reply, Simulation, reply};
use super::{keep_going, lookups, ms, secs, side_effects};
use crate::host::policy::Policy;

fn down_during(outage: Range<Duration>, status: u16) -> impl FnMut(&Hop) -> Reply {
    move |hop| {
        reply(if outage.contains(&hop.arrived) {
            status
        } else {
            200
        })
    }
}

#[test]
fn records_wait_out_an_outage_longer_than_their_retries() {
    for policy in [
        lookups(),
        Policy {
            jobs: 1,
            ..lookups()
        },
        side_effects(),
    ] {
        for status in [0, 500, 503, 429] {
            let outcome =
                Simulation::new(policy.clone(), 2000).run(down_during(secs(1)..secs(1800), status));
            outcome.assert_all_answered();
            // Those in flight, then 10 trials in 2.5s, 50 up to five minutes, and two a minute.
            let expected = 24 + 10 + 50 + 2 * 25;
            assert!(
                outcome.count(status) < expected * 11 / 10,
                "{} requests",
                outcome.count(status)
            );
            assert_eq!(outcome.waits.len(), 3, "one every ten minutes");
            outcome.assert_took(secs(1800)..secs(1900));
        }
    }
}

#[test]
fn the_failed_job_goes_first_then_another_then_a_probe() {
    let outcome = Simulation::new(lookups(), 1000).run(down_during(ms(100)..secs(20), 503));
    let trials: Vec<_> = outcome
        .hops
        .iter()
        .filter(|hop| (ms(300)..secs(20)).contains(&hop.sent))
        .collect();
    assert!(trials.iter().all(|hop| hop.beside == 0));
    let kinds = trials[..3]
        .iter()
        .map(|hop| (hop.attempt > 1, hop.is_probe));
    assert_eq!(
        kinds.collect::<Vec<_>>(),
        [(true, false), (false, false), (true, true)]
    );
    for pair in trials[2..].windows(2) {
        let tenth = (pair[0].sent / 10).max(ms(250));
        assert!(
            (tenth.mul_f64(0.7)..tenth.mul_f64(1.2) + ms(30))
                .contains(&(pair[1].sent - pair[0].sent))
        );
    }
}

#[test]
fn an_outage_is_waited_out_however_few_records_are_left() {
    for (records, retries) in [(2, None), (2, Some(1)), (6, None), (13, Some(2))] {
        let policy = Policy {
            retries,
            ..lookups()
        };
        let setup = Simulation::new(policy, records);
        setup
            .run(down_during(ms(20)..secs(180), 503))
            .assert_all_answered();
        let endless = setup.run(down_during(ms(20)..Duration::MAX, 503));
        endless.assert_stopped(&["has been down for 1h"]);
        assert_eq!(endless.failed(), 0);
    }
}

#[test]
fn an_answer_in_the_cache_file_tells_bad_records_from_an_outage() {
    let setup = Simulation {
        cached: Some(999),
        ..Simulation::new(lookups(), 25)
    };
    for status in [500, 403] {
        let outcome = setup.run(|hop| reply(if hop.is_probe { 200 } else { status }));
        assert_eq!((outcome.failed(), &outcome.stop), (25, &None));
        outcome.assert_took(secs(0)..secs(8));
    }
    setup
        .run(down_during(secs(0)..secs(600), 500))
        .assert_all_answered();
}

#[test]
fn answers_from_a_cache_or_a_gateway_do_not_show_a_well_host() {
    for other in [|| reply(200).header("age", 500), || reply(404)] {
        let outcome = Simulation::new(lookups(), 1000).run(|hop| match hop.record % 10 {
            _ if !(ms(100)..secs(200)).contains(&hop.arrived) => reply(200),
            0 => reply(503),
            _ if hop.is_probe => reply(503),
            _ => other(),
        });
        assert!(
            outcome
                .ends
                .iter()
                .step_by(10)
                .all(|end| *end == Some(End::Answered))
        );
    }
}

#[test]
fn one_step_can_be_down_while_another_at_its_host_is_well() {
    let setup = Simulation {
        steps: vec![lookups(), lookups()],
        ..Simulation::new(lookups(), 3000)
    };
    let outcome = setup.run(|hop| {
        reply(
            if hop.step == 1 && (secs(1)..secs(300)).contains(&hop.arrived) {
                500
            } else {
                200
            },
        )
    });
    outcome.assert_all_answered();
    assert!(
        outcome
            .hops
            .iter()
            .all(|hop| hop.step == 1 || hop.sent < secs(10))
    );
}

#[test]
fn an_outage_stops_the_run_at_max_wait_with_no_record_failed() {
    let outcome = Simulation::new(lookups(), 5000).run(down_during(secs(1)..Duration::MAX, 503));
    outcome.assert_stopped(&[
        "host0 has been down for 1h: status 503",
        "--max-wait",
        "--fail-on 503",
    ]);
    outcome.assert_took(secs(3601)..secs(3603));
    assert_eq!(outcome.failed(), 0);
}

#[test]
fn a_host_that_is_back_just_before_max_wait_is_found() {
    let policy = Policy {
        max_wait: secs(100),
        ..lookups()
    };
    Simulation::new(policy, 5000)
        .run(down_during(secs(1)..secs(100), 0))
        .assert_all_answered();
}

#[test]
fn a_dead_service_stops_the_run_after_one_retry_period() {
    for records in [10, 10_000] {
        for (status, takes) in [(0, secs(0)), (0, secs(30)), (500, secs(0)), (429, secs(0))] {
            let outcome = Simulation::new(lookups(), records).run(|_| reply(status).after(takes));
            outcome.assert_stopped(&["has failed every request for 2m", "--retry-for"]);
            outcome.assert_took(secs(120) + takes..secs(122) + 2 * takes);
            assert_eq!(outcome.failed(), 0);
        }
    }
    let one_at_a_time = Simulation::new(
        Policy {
            jobs: 1,
            ..lookups()
        },
        100,
    )
    .run(|_| reply(0).after(secs(30)));
    assert_eq!(
        (one_at_a_time.failed(), one_at_a_time.stop.is_some()),
        (0, true)
    );
}

#[test]
fn a_host_that_says_when_to_come_back_gets_max_wait() {
    let outcome = Simulation::new(lookups(), 100).run(|_| reply(503).header("retry-after", 600));
    outcome.assert_stopped(&["has been paused for 1h"]);
    outcome.assert_took(secs(3600)..secs(3602));
}

#[test]
fn a_longer_pause_than_max_wait_stops_the_run_at_once() {
    let refused = Simulation::new(lookups(), 100).run(|_| reply(429).header("retry-after", 40_000));
    refused.assert_stopped(&["a pause of 11h 6m 40s: status 429", "--max-wait 1h"]);
    assert_eq!(refused.hops.len(), 1);

    let spent = |hop: &Hop| {
        reply(if hop.record == 0 { 200 } else { 429 })
            .header("ratelimit", "remaining=0, reset=40000")
    };
    let checked = Simulation::new(lookups(), 9).run(spent);
    checked.assert_stopped(&["11h 6m 40s"]);
    assert_eq!(checked.hops.len(), 2);
    Simulation::new(lookups(), 1)
        .run(spent)
        .assert_all_answered();
}

#[test]
fn a_pause_of_exactly_max_wait_is_sat_out() {
    let outcome = Simulation::new(lookups(), 3).run(|hop| match hop.arrived < secs(1) {
        true => reply(429).header("retry-after", 3600),
        false => reply(200),
    });
    outcome.assert_all_answered();
}

#[test]
fn poison_records_fail_and_the_rest_succeed() {
    for jobs in [1, 4, 16] {
        for (poison, within) in [
            (0..200, 30),
            (400..600, 30),
            (980..1000, 30),
            (795..995, 30),
        ] {
            let outcome = Simulation::new(Policy { jobs, ..lookups() }, 1000).run(|hop| {
                reply(if poison.contains(&hop.record) {
                    500
                } else {
                    200
                })
            });
            assert_eq!((outcome.failed(), &outcome.stop), (poison.len(), &None));
            outcome.assert_took(secs(0)..secs(within + 40 / jobs as u64));
        }
    }
}

#[test]
fn poison_records_do_not_stall_a_run_that_is_short_of_memory() {
    let setup = Simulation {
        hold: Some(9),
        ..Simulation::new(lookups(), 200)
    };
    let outcome = setup.run(|hop| {
        reply(if (50..60).contains(&hop.record) {
            500
        } else {
            200
        })
    });
    assert_eq!((outcome.failed(), &outcome.stop), (10, &None));
    outcome.assert_took(secs(0)..secs(10));
}

#[test]
fn poison_records_that_fill_the_window_are_no_outage() {
    let setup = Simulation {
        window: 80,
        ..Simulation::new(lookups(), 1000)
    };
    let poisoned = setup.run(|hop| {
        reply(if (100..300).contains(&hop.record) {
            500
        } else {
            200
        })
    });
    assert_eq!((poisoned.failed(), &poisoned.stop), (200, &None));
    poisoned.assert_took(secs(0)..secs(30));

    for status in [0, 500, 503] {
        setup
            .run(down_during(secs(1)..secs(3500), status))
            .assert_all_answered();
    }
}

#[test]
fn time_with_no_input_is_not_time_spent_waiting() {
    let policy = Policy {
        retries: Some(0),
        max_wait: secs(60),
        ..lookups()
    };
    let setup = Simulation {
        input_gap: secs(7200),
        ..Simulation::new(policy, 3)
    };
    let outcome = setup.run(|hop| reply(if hop.record == 0 { 429 } else { 200 }));
    assert_eq!((outcome.answered(), outcome.stop), (2, None));
}

#[test]
fn under_keep_going_records_fail_during_an_outage_and_no_longer() {
    for policy in [
        keep_going(),
        Policy {
            keep_going: true,
            ..side_effects()
        },
    ] {
        let setup = Simulation {
            input_gap: ms(100),
            ..Simulation::new(policy, 1000)
        };
        let outcome = setup.run(down_during(secs(10)..secs(55), 503));
        let unsent = End::Unsent("not sent, since http://host0 is down: status 503".into());
        assert!(outcome.ends[350..355].contains(&Some(unsent)));
        // A side effect does not wait for the next trial, which is at most three records away.
        let back = if setup.steps[0].side_effects {
            553
        } else {
            550
        };
        assert!(
            outcome.ends[back..]
                .iter()
                .all(|end| *end == Some(End::Answered))
        );
        let trials = outcome
            .hops
            .iter()
            .filter(|hop| (secs(12)..secs(55)).contains(&hop.sent));
        assert!(trials.count() <= 4 * 43);
        outcome.assert_took(secs(99)..secs(101));
    }
}

#[test]
fn keep_going_sits_out_a_short_pause_only() {
    let pause = |seconds: u32| {
        Simulation::new(keep_going(), 100).run(|hop| match (hop.record, hop.attempt) {
            (1..17, 1) => reply(429).header("retry-after", seconds),
            _ => reply(200),
        })
    };
    pause(2).assert_all_answered();
    let long = pause(600);
    assert_eq!((long.failed(), &long.stop), (99, &None));
    long.assert_took(secs(0)..secs(1));

    let endless = Simulation::new(keep_going(), 100).run(|_| reply(429));
    assert_eq!((endless.failed(), &endless.stop), (100, &None));
    endless.assert_took(secs(10)..secs(20));
}

#[test]
fn a_host_that_a_record_chose_gets_two_attempts_and_holds_up_no_other() {
    let policy = Policy {
        record_chosen_hosts: true,
        ..lookups()
    };
    let setup = Simulation {
        hosts: 10_000,
        window: 500,
        ..Simulation::new(policy, 10_000)
    };
    let outcome = setup.run(|hop| reply(if hop.host % 10 == 0 { 0 } else { 200 }));
    assert_eq!(
        (outcome.failed(), outcome.count(0), &outcome.stop),
        (1000, 2000, &None)
    );
    outcome.assert_took(secs(0)..secs(20));
}

#[test]
fn a_pause_is_remembered_while_other_hosts_are_forgotten() {
    let policy = Policy {
        record_chosen_hosts: true,
        ..lookups()
    };
    let setup = Simulation {
        hosts: 9000,
        window: 100,
        ..Simulation::new(policy, 9001)
    };
    let outcome = setup.run(|hop| match hop.host {
        0 => reply(429).header("retry-after", 600),
        _ => reply(200),
    });
    assert_eq!((outcome.count(429), outcome.failed()), (1, 2));
}
