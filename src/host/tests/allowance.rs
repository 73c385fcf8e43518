//! `--max-requests`, `--budget`, and the quotas that other runs share.

use super::simulation::{Simulation, reply};
use super::{lookups, ms, secs};
use crate::host::{Allowance, Denial, Policy};

fn at_most(requests: u64) -> Allowance {
    Allowance {
        max_requests: Some(requests),
        budget: None,
    }
}

fn spent_elsewhere(wait: u64) -> Denial {
    Denial::Spent("50/d".parse().unwrap(), secs(wait))
}

#[test]
fn the_last_requests_go_to_records_that_have_begun() {
    let setup = Simulation {
        steps: vec![lookups(); 3],
        allowance: at_most(100),
        ..Simulation::new(lookups(), 500)
    };
    let outcome = setup.run(|_| reply(200));
    outcome.assert_stopped(&["--max-requests 100"]);
    assert_eq!((outcome.hops.len(), outcome.answered()), (100, 33));
}

#[test]
fn retries_and_probes_count() {
    let setup = Simulation {
        allowance: at_most(60),
        ..Simulation::new(lookups(), 500)
    };
    let outcome = setup.run(|hop| reply(if hop.arrived < ms(50) { 200 } else { 500 }));
    outcome.assert_stopped(&["--max-requests 60"]);
    assert_eq!((outcome.hops.len(), outcome.failed()), (60, 0));
}

#[test]
fn a_budget_allows_for_the_requests_in_flight() {
    let policy = Policy {
        has_cost: true,
        ..lookups()
    };
    let allowance = Allowance {
        max_requests: None,
        budget: Some(100.0),
    };
    let outcome = Simulation {
        allowance,
        ..Simulation::new(policy, 500)
    }
    .run(|_| reply(200).costing(3.0));
    outcome.assert_stopped(&["--budget 100", "99 is spent"]);
    assert_eq!(outcome.answered(), 33);
}

#[test]
fn a_quota_that_others_have_spent_is_waited_for_with_nothing_in_flight() {
    let outcome = Simulation::new(lookups(), 100).run(|hop| match hop.arrived < secs(60) {
        true => reply(0).denied(spent_elsewhere(60)),
        false => reply(200),
    });
    outcome.assert_all_answered();
    assert_eq!(outcome.count(0), 1);
    outcome.assert_took(secs(60)..secs(61));
}

#[test]
fn a_quota_that_stays_spent_for_longer_than_the_longest_wait_stops_the_run() {
    let outcome = Simulation::new(lookups(), 100).run(|hop| match hop.record < 20 {
        true => reply(200),
        false => reply(0).denied(spent_elsewhere(80_000)),
    });
    outcome.assert_stopped(&["--rate 50/d"]);
    assert_eq!((outcome.answered(), outcome.failed()), (20, 0));
}
