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

/// How long requests in flight get to finish when a run stops.
pub const GRACE: Duration = Duration::from_secs(5);
/// How long the last write gets after that, if a signal stopped the run.
pub const LAST_WRITE: Duration = Duration::from_secs(1);
/// The process exits this long after a signal, whatever happens. The coordinator itself may be
/// stuck, as when stderr is a pipe that nothing reads.
const LAST_RESORT: Duration = Duration::from_secs(10);

pub fn exit_code(signal: i32) -> u8 {
    128 + signal as u8
}

pub fn watch(context: &'static RunContext) -> io::Result<()> {
    // SIGXFSZ is caught and ignored. Reaching a limit on file size then gives a write error, like a
    // full disk, and does not kill the process.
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
