//! `-j auto`.

use super::hosts::{connection_limit, refusing_with, worker_pool};
use super::simulation::{Outcome, Simulation, reply};
use super::{at_rates, lookups, ms, secs};
use crate::host::policy::Policy;

fn auto(policy: Policy, records: usize) -> Simulation {
    Simulation {
        latency: ms(1),
        jitter: ms(1),
        ..Simulation::new(
            Policy {
                jobs: 1024,
                auto_jobs: true,
                ..policy
            },
            records,
        )
    }
}

fn most_in_flight(outcome: &Outcome) -> usize {
    outcome.hops.iter().map(|hop| hop.beside + 1).max().unwrap()
}

#[test]
fn it_climbs_to_the_ceiling_while_throughput_grows() {
    let outcome = auto(lookups(), 50_000).run(|_| reply(200).after(ms(50)));
    assert_eq!(most_in_flight(&outcome), 1024);
    outcome.assert_took(secs(0)..secs(6));
}

#[test]
fn it_stops_where_the_server_has_no_more_workers() {
    let outcome = auto(lookups(), 50_000).run(worker_pool(100, ms(50), secs(30)));
    assert_eq!(most_in_flight(&outcome), 256);
    assert!(outcome.hops[49_000].beside < 128);
    outcome.assert_took(secs(25)..secs(27));
}

#[test]
fn it_stays_under_a_rate_or_a_connection_limit() {
    let paced = auto(at_rates(&["100/s"]), 2000).run(|_| reply(200).after(ms(50)));
    assert!(most_in_flight(&paced) < 8);

    let limited = auto(lookups(), 20_000).run(refusing_with(503, connection_limit(40, ms(50))));
    // Of the 800 a second that 40 connections allow, the 32 jobs that it settles on can use 620.
    limited.assert_all_answered();
    assert!(
        limited.count(503) < 1000 && limited.speed() > 0.9 * 620.0,
        "{} refused, {}/s",
        limited.count(503),
        limited.speed()
    );
}
