//! The scheduler on a simulated clock, against simulated hosts.

mod allowance;
mod concurrency;
mod headers;
mod hosts;
mod limits;
mod outages;
mod properties;
mod refusals;
mod retries;
mod scenarios;
mod simulation;
mod streaks;

use std::time::Duration;

use super::policy::Policy;

fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

fn secs(count: u64) -> Duration {
    Duration::from_secs(count)
}

fn lookups() -> Policy {
    Policy {
        jobs: 16,
        retry_for: secs(120),
        max_wait: secs(3600),
        ..Policy::default()
    }
}

fn side_effects() -> Policy {
    Policy {
        jobs: 1,
        side_effects: true,
        ..lookups()
    }
}

fn keep_going() -> Policy {
    Policy {
        keep_going: true,
        ..lookups()
    }
}

fn at_rates(rates: &[&str]) -> Policy {
    Policy {
        rates: rates.iter().map(|rate| rate.parse().unwrap()).collect(),
        ..lookups()
    }
}
