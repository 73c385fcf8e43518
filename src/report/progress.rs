//! The progress line. It has no colour, and puts first what a narrow terminal must still show.

use std::time::Duration;

use indicatif::{HumanCount, HumanDuration, ProgressBar, ProgressStyle};
use terminal_size::terminal_size_of;

use super::tally::Counts;

const ROOM_FOR_BAR: u16 = 80;
const LONGEST_TIME_LEFT: Duration = Duration::from_secs(30 * 24 * 3600);

pub struct Snapshot<'a> {
    pub counts: &'a Counts,
    /// An estimate, until the input has ended.
    pub total: Option<u64>,
    /// Why nothing is moving.
    pub wait: Option<String>,
}

pub struct ProgressLine(ProgressBar);

impl ProgressLine {
    pub fn new() -> Self {
        Self(ProgressBar::no_length().with_style(style("")))
    }

    #[expect(clippy::disallowed_methods, reason = "only the coordinator calls it")]
    pub fn show(&self, snapshot: &Snapshot) {
        let (bar, counts) = (&self.0, snapshot.counts);
        if bar.position() == 0 {
            // What an earlier run did says nothing of this one's speed.
            bar.set_position(counts.records);
            bar.reset_eta();
        }
        bar.update(|state| {
            state.set_pos(counts.records);
            snapshot
                .total
                .into_iter()
                .for_each(|total| state.set_len(total));
        });
        let mut parts = Vec::from_iter(snapshot.wait.clone());
        // During a wait the rate only decays.
        let rate = Some(bar.per_sec()).filter(|rate| rate.is_normal() && snapshot.wait.is_none());
        parts.extend(
            rate.zip(snapshot.total)
                .and_then(|(rate, total)| time_left(total.saturating_sub(counts.records), rate)),
        );
        parts.push(format!("{} records", HumanCount(counts.records)));
        if counts.failed > 0 {
            parts.push(format!("{} failed", HumanCount(counts.failed)));
        }
        parts.extend(rate.map(|rate| {
            if rate < 10.0 {
                format!("{rate:.1}/s")
            } else {
                format!("{}/s", HumanCount(rate as u64))
            }
        }));
        parts.push(format!("{} cache hits", HumanCount(counts.cache_hits)));
        let is_wide =
            terminal_size_of(std::io::stderr()).is_some_and(|(width, _)| width.0 >= ROOM_FOR_BAR);
        bar.set_style(style(
            match snapshot.total.filter(|_| snapshot.wait.is_none()) {
                Some(_) if is_wide => "{percent:>3}% [{bar:10}] {wide_msg}",
                Some(_) => "{percent:>3}% {wide_msg}",
                None => "{wide_msg}",
            },
        ));
        bar.set_message(parts.join(", "));
    }

    pub fn above(&self, print: impl FnOnce()) {
        self.0.suspend(print);
    }

    pub fn clear(&self) {
        self.0.finish_and_clear();
    }
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template)
        .expect("the template is a constant")
        .progress_chars("=> ")
}

/// A rate that has decayed in a stall, or is from the first moments, would give years.
fn time_left(records: u64, rate: f64) -> Option<String> {
    let left = Duration::try_from_secs_f64(records as f64 / rate)
        .ok()
        .filter(|left| *left <= LONGEST_TIME_LEFT)?;
    Some(format!("{:#} left", HumanDuration(left)))
}

#[test]
fn a_time_left_that_nobody_would_believe_is_not_shown() {
    assert_eq!(
        [time_left(600, 5.0), time_left(1_000_000, 3e-5)],
        [Some("2m left".into()), None]
    );
}
