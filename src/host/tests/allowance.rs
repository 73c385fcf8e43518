//! `--max-requests`, `--budget`, and the quotas that other runs share.

use super::simulation::{Simulation, reply};
use super::{lookups, ms, secs};
use crate::host::{Allowance, Denial, Policy, Spending};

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

fn with_budget(budget: f64) -> Simulation {
    let policy = Policy {
        has_cost: true,
        ..lookups()
    };
    let allowance = Allowance {
        max_requests: None,
        budget: Some(budget),
    };
    Simulation {
        allowance,
        ..Simulation::new(policy, 500)
    }
}

#[test]
fn a_budget_allows_for_the_requests_in_flight() {
    let outcome = with_budget(100.0).run(|_| reply(200).costing(3.0));
    outcome.assert_stopped(&["--budget 100", "99 is spent", "may cost 3"]);
    assert_eq!(outcome.answered(), 33);
}

#[test]
fn no_more_are_in_flight_than_have_been_answered() {
    let outcome = with_budget(1e6).run(|_| reply(200).costing(1.0));
    outcome.assert_all_answered();
    for (earlier, hop) in outcome.hops.iter().enumerate() {
        assert!(hop.beside < (earlier - hop.beside).max(1), "{hop:?}");
    }
    assert!(outcome.hops.iter().any(|hop| hop.beside == 15));
}

#[test]
fn a_request_over_twice_the_largest_goes_alone() {
    let setup = Simulation {
        size: |record| if record < 100 { 100 } else { 201 },
        ..with_budget(1100.0)
    };
    let outcome = setup.run(|hop| reply(200).costing(if hop.size > 100 { 400.0 } else { 1.0 }));
    outcome.assert_stopped(&["900 is spent"]);
    assert_eq!((outcome.hops[100].beside, outcome.hops[101].beside), (0, 0));
}

#[test]
fn a_timeout_spends_its_reservation_even_before_a_cost_is_known() {
    let outcome = with_budget(100.0).run(|hop| match hop.record % 4 == 0 && hop.attempt == 1 {
        true => reply(0).timed_out(),
        false => reply(200).costing(5.0),
    });
    outcome.assert_stopped(&["100 is spent"]);
    assert_eq!(outcome.hops.len(), 20);
}

/// Once the dearest cost has been seen, no mix of runs, steps, sizes and faults passes the budget.
#[test]
fn the_runs_of_a_job_keep_one_budget() {
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut earlier = Spending::default();
        let mut has_answered = [false; 2];
        let mut billed = 0.0;
        for budget in [50.0, 50.0, 300.0, 900.0] {
            let mut setup = Simulation {
                earlier,
                size: |record| 1 << (record * 7 % 11),
                seed,
                ..with_budget(budget)
            };
            if seed % 2 == 0 {
                setup.steps.push(setup.steps[0].clone());
            }
            let outcome = setup.run(|hop| {
                let is_first = !std::mem::replace(&mut has_answered[hop.step], true);
                let cost = if is_first { 9 } else { random.u8(1..=9) };
                let fault = if is_first { 9 } else { random.u8(..20) };
                if fault == 0 {
                    return reply(500);
                }
                billed += f64::from(cost);
                match fault {
                    1 => reply(0).timed_out().after(secs(1)),
                    _ => reply(200).costing(cost.into()).after(ms(random.u64(..99))),
                }
            });
            outcome.assert_stopped(&["--budget"]);
            let spent = outcome.spending.spent;
            assert!(billed <= spent && spent <= budget, "seed {seed}");
            assert!(spent > budget - 9.0, "seed {seed}");
            earlier = outcome.spending;
        }
    }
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
