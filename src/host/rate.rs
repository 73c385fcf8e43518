//! `--rate`: its syntax, and the limiter that keeps one host under it.

use std::collections::VecDeque;
use std::fmt;
use std::str::FromStr;
use std::time::{Duration, Instant};

use crate::duration::FOREVER;

const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);
const UNITS: [(&[&str], Duration); 4] = [
    (&["s", "sec", "second"], SECOND),
    (&["m", "min", "minute"], MINUTE),
    (&["h", "hr", "hour"], Duration::from_secs(60 * 60)),
    (&["d", "day"], Duration::from_secs(24 * 60 * 60)),
];

/// Requests take unequal times to arrive, so windows are stretched by this share.
const MARGIN: f64 = 0.025;
const LONGEST_MARGIN: Duration = Duration::from_secs(5);
/// A timer that fires up to this late is made up for by shorter gaps. The value is below the margin
/// of a one-second window, so catching up cannot break the rate.
const CATCH_UP: Duration = Duration::from_millis(10);
/// A gap may always shrink by this much to make up for a late timer, even if its margin is smaller.
const CATCH_UP_STEP: Duration = Duration::from_micros(500);
/// Requests are remembered in this many groups a window, however high the rate.
const GROUPS: u32 = 1000;

/// The most requests in any window of one length.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rate {
    count: f64,
    window: Duration,
}

impl FromStr for Rate {
    type Err = String;

    fn from_str(text: &str) -> Result<Rate, String> {
        let expected = || "expected a number and a window, such as 10/s, 45/m, 1000/d or 100/10s";
        let (count, unit) = text.split_once('/').ok_or_else(expected)?;
        let count: f64 = count.trim().parse().map_err(|_| expected())?;
        let named = UNITS.iter().find(|(names, _)| names.contains(&unit.trim()));
        let unit = named
            .map(|&(_, unit)| unit)
            .or_else(|| crate::duration::parse(unit.trim()));
        let unit = unit
            .filter(|unit| !unit.is_zero() && *unit <= FOREVER)
            .ok_or_else(expected)?;
        if !count.is_finite() || count <= 0.0 {
            return Err("a rate must be a number above 0".into());
        }
        if unit.as_secs_f64() / count > FOREVER.as_secs_f64() {
            return Err("that rate is too low to ever send a second request".into());
        }
        Ok(Rate {
            count,
            window: unit,
        })
    }
}

impl Rate {
    /// The most requests in a span, and that span with its margin.
    fn in_whole_requests(self) -> (u64, Duration) {
        // 2.5 a minute is 2 in 48 seconds, and 0.5 a minute is 1 in 120.
        let limit = self.count.floor().max(1.0);
        let length = self.window.mul_f64(limit / self.count);
        (
            limit as u64,
            length + length.mul_f64(MARGIN).min(LONGEST_MARGIN),
        )
    }

    /// The most requests in a span, and that span, if the window is a minute or more. Such a rate
    /// may outlast a run, so a cache file keeps its count.
    pub fn lasting(self) -> Option<(u64, Duration)> {
        (self.window >= MINUTE).then(|| self.in_whole_requests())
    }
}

/// How long these rates make a run of `requests` take, when earlier runs have `sent` at those times.
pub fn time_for(requests: u64, rates: &[Rate], sent: &[Instant], start: Instant) -> Duration {
    let mut limiters = Vec::from_iter(rates.iter().copied().map(Limiter::new));
    for limiter in &mut limiters {
        limiter.recall(sent);
    }
    let mut now = start;
    for _ in 0..requests {
        now = limiters
            .iter()
            .filter_map(Limiter::opens)
            .fold(now, Instant::max);
        for limiter in &mut limiters {
            limiter.charge(now);
        }
        if now - start > FOREVER {
            break;
        }
    }
    now - start
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match UNITS.iter().find(|(_, unit)| *unit == self.window) {
            Some((names, _)) => write!(f, "{}/{}", self.count, names[0]),
            None => write!(f, "{}/{}", self.count, crate::duration::show(self.window)),
        }
    }
}

/// Keeps requests an interval apart on average, even though every timer fires a little late.
#[derive(Default)]
pub(super) struct Spacer {
    /// When the next request would go had none been late.
    due: Option<Instant>,
    opens: Option<Instant>,
}

impl Spacer {
    pub fn opens(&self) -> Option<Instant> {
        self.opens
    }

    pub fn charge(&mut self, interval: Duration, now: Instant) {
        let due = self.due.filter(|&due| now <= due + CATCH_UP).unwrap_or(now) + interval;
        let slack = interval.mul_f64(MARGIN / (1.0 + MARGIN)).max(CATCH_UP_STEP);
        self.due = Some(due);
        self.opens = Some(due.max(now + interval.saturating_sub(slack)));
    }
}

/// One rate at one host. A window of up to a second is spaced evenly; a longer one may be spent at once.
pub(super) struct Limiter {
    pub rate: Rate,
    interval: Duration,
    /// The most by which a wait is longer than the rate demands.
    margin: Duration,
    spacer: Option<Spacer>,
    window: Option<RateWindow>,
}

/// The requests of the last `length`, oldest first.
struct RateWindow {
    length: Duration,
    limit: u64,
    total: u64,
    groups: VecDeque<Group>,
}

struct Group {
    first: Instant,
    last: Instant,
    count: u64,
}

impl Limiter {
    pub fn new(rate: Rate) -> Limiter {
        let interval = rate.window.div_f64(rate.count).mul_f64(1.0 + MARGIN);
        let window = (rate.window > SECOND).then(|| {
            let (limit, length) = rate.in_whole_requests();
            RateWindow {
                length,
                limit,
                total: 0,
                groups: VecDeque::new(),
            }
        });
        let spacer = window.is_none().then(Spacer::default);
        Limiter {
            rate,
            interval,
            margin: interval
                .max(rate.window)
                .mul_f64(MARGIN)
                .min(LONGEST_MARGIN),
            spacer,
            window,
        }
    }

    pub fn opens(&self) -> Option<Instant> {
        let spaced = self.spacer.as_ref().and_then(Spacer::opens);
        spaced.max(self.window.as_ref().and_then(RateWindow::opens))
    }

    pub fn charge(&mut self, now: Instant) {
        if let Some(spacer) = &mut self.spacer {
            spacer.charge(self.interval, now);
        }
        if let Some(window) = &mut self.window {
            window.charge(now);
        }
    }

    /// Takes in what other runs have sent.
    pub fn recall(&mut self, sent: &[Instant]) {
        if self.rate.lasting().is_some() {
            for at in sent {
                self.charge(*at);
            }
        }
    }

    /// Counts the host's only request so far as sent at `now`, when it has ended. That request had
    /// to connect first, so it reached the host late, and the next request could otherwise arrive
    /// too soon after it.
    pub fn restart(&mut self, now: Instant) {
        if let Some(group) = self
            .window
            .as_mut()
            .and_then(|window| window.groups.back_mut())
        {
            group.last = now;
        }
        if let Some(spacer) = &mut self.spacer {
            *spacer = Spacer::default();
            spacer.charge(self.interval, now);
        }
    }

    /// Spaces requests evenly from now on, since the host has throttled a burst. A window of more
    /// than a minute is left alone, since spacing a day's requests would cost a short run too much.
    pub fn spread(&mut self) {
        if self.rate.window <= MINUTE {
            self.spacer.get_or_insert_default();
        }
    }

    /// The longest wait for this rate that `max_wait` allows. The margin does not count as waiting.
    pub fn longest_wait(&self, max_wait: Duration) -> Duration {
        max_wait + self.margin
    }

    /// How many requests may go before one must wait longer than `max_wait`. `None` if the window
    /// is too short to cause such a wait.
    pub fn left(&self, max_wait: Duration, now: Instant) -> Option<u64> {
        let window = self
            .window
            .as_ref()
            .filter(|_| self.rate.window > max_wait)?;
        let freed = window
            .groups
            .iter()
            .take_while(|group| group.last + window.length <= now + max_wait);
        Some(
            window
                .limit
                .saturating_sub(window.total - freed.map(|group| group.count).sum::<u64>()),
        )
    }

    /// Until when the requests already sent can delay a new request.
    pub fn remembers_until(&self) -> Option<Instant> {
        let window = self.window.as_ref();
        let last = window.and_then(|window| Some(window.groups.back()?.last + window.length));
        last.max(self.opens())
    }
}

impl RateWindow {
    fn opens(&self) -> Option<Instant> {
        let excess = self.total.checked_sub(self.limit)?;
        let mut gone = 0;
        let freeing = self.groups.iter().find(|group| {
            gone += group.count;
            gone > excess
        });
        Some(freeing?.last + self.length)
    }

    fn charge(&mut self, now: Instant) {
        while let Some(old) = self
            .groups
            .pop_front_if(|group| group.last + self.length <= now)
        {
            self.total -= old.count;
        }
        self.total += 1;
        match self.groups.back_mut() {
            Some(group) if now < group.first + self.length / GROUPS => {
                group.last = now;
                group.count += 1;
            }
            _ => self.groups.push_back(Group {
                first: now,
                last: now,
                count: 1,
            }),
        }
    }
}
