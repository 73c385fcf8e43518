//! The progress line. It has no colour. Its most important parts come first, because a narrow
//! terminal cuts off the end.

use std::time::Duration;

use indicatif::{HumanCount, HumanDuration, ProgressBar, ProgressStyle};
use terminal_size::terminal_size_of;

use super::tally::Counts;

const ROOM_FOR_BAR: u16 = 80;
const LONGEST_TIME_LEFT: Duration = Duration::from_secs(30 * 24 * 3600);

pub struct RunStatus<'a> {
    pub counts: &'a Counts,
    /// How many records there are in all. This is an estimate until the input has ended.
    pub total: Option<u64>,
    /// What the run is waiting for, if it is making no progress.
    pub wait: Option<String>,
}

pub struct ProgressLine(ProgressBar);

impl ProgressLine {
    pub fn new() -> Self {
        Self(ProgressBar::no_length().with_style(style("")))
    }

    #[expect(clippy::disallowed_methods, reason = "only the coordinator calls it")]
    pub fn show(&self, status: &RunStatus) {
        let bar = &self.0;
        let counts = status.counts;
        if bar.position() == 0 {
            // A resumed run starts with the earlier run's count. The speed is measured from there,
            // or those records would seem to have taken no time.
            bar.set_position(counts.records);
            bar.reset_eta();
        }
        bar.update(|state| {
            state.set_pos(counts.records);
            if let Some(total) = status.total {
                state.set_len(total);
            }
        });
        let mut parts = Vec::from_iter(status.wait.clone());
        // No rate is shown during a wait, since it would only fall towards zero.
        let rate = Some(bar.per_sec()).filter(|rate| rate.is_normal() && status.wait.is_none());
        if let (Some(rate), Some(total)) = (rate, status.total)
            && let Some(left) = time_left(total.saturating_sub(counts.records), rate)
        {
            parts.push(left);
        }
        parts.push(format!("{} records", HumanCount(counts.records)));
        if counts.failed > 0 {
            parts.push(format!("{} failed", HumanCount(counts.failed)));
        }
        match rate {
            Some(rate) if rate < 10.0 => parts.push(format!("{rate:.1}/s")),
            Some(rate) => parts.push(format!("{}/s", HumanCount(rate as u64))),
            None => {}
        }
        parts.push(format!("{} cache hits", HumanCount(counts.cache_hits)));
        let is_wide =
            terminal_size_of(std::io::stderr()).is_some_and(|(width, _)| width.0 >= ROOM_FOR_BAR);
        let template = if status.total.is_none() || status.wait.is_some() {
            "{wide_msg}"
        } else if is_wide {
            "{percent:>3}% [{bar:10}] {wide_msg}"
        } else {
            "{percent:>3}% {wide_msg}"
        };
        bar.set_style(style(template));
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

/// The time that `records` take at `rate`, or `None` if that is too long to believe. The rate is
/// near zero at the start and after a stall, and would then give years.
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
