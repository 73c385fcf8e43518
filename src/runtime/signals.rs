//! Tells the coordinator of signals and of a closed stdout.

#![expect(
    clippy::disallowed_methods,
    reason = "only plain threads run this file"
)]

use std::time::Duration;
use std::{io, process, thread};

use signal_hook::consts::{SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::iterator::Signals;

use super::context::{Message, RunContext};
use crate::output::wait_until_stdout_closes;
use crate::threads;

/// What requests in flight get, and then what the last write gets.
pub const GRACE: Duration = Duration::from_secs(5);
pub const LAST_WRITE: Duration = Duration::from_secs(1);
/// For a coordinator that is itself stuck, as on a stalled stderr.
const LAST_RESORT: Duration = Duration::from_secs(10);

pub fn exit_code(signal: i32) -> u8 {
    128 + signal as u8
}

pub fn watch(context: &'static RunContext) -> io::Result<()> {
    // With SIGXFSZ caught, a file size limit is a write error like a full disk.
    let mut signals = Signals::new([SIGINT, SIGTERM, SIGXFSZ])?;

    threads::spawn("signals", move || {
        for signal in signals.forever().filter(|signal| *signal != SIGXFSZ) {
            context.send(Message::Signal(signal));
            let last_resort = move || {
                thread::sleep(LAST_RESORT);
                process::exit(exit_code(signal).into());
            };
            threads::spawn("last resort", last_resort).ok();
        }
    })?;
    if context.plan.output.is_some() {
        return Ok(());
    }

    threads::spawn("stdout", move || {
        if wait_until_stdout_closes() {
            context.send(Message::StdoutClosed);
        }
    })
}
