//! Runs a command whose output is a secret.

#![expect(
    clippy::disallowed_methods,
    reason = "a coroutine reaches the I/O in this file only inside `run_blocking`"
)]

use std::io::{self, ErrorKind, Read};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Signal, kill_process};

use super::mask::{MASK, Secrets};

pub const TIME_LIMIT: Duration = Duration::from_secs(60);
const MOST_OUTPUT: usize = 1 << 20;
/// The most bytes of stderr that a message shows. They are taken from the end, since that is where
/// a command says why it failed.
const MOST_SHOWN: usize = 1000;

enum Ending {
    Exited(ExitStatus),
    TooSlow,
    TooMuchOutput,
}

/// Runs the command, and returns its stdout. Messages call the command `name`, since its own text
/// may hold a password.
///
/// The command stays in enrich's process group, so that it can prompt at the terminal, and so that
/// Ctrl-C reaches it.
pub fn output(
    command: &mut Command,
    name: &str,
    limit: Duration,
    secrets: &Secrets,
) -> Result<String> {
    let mut child = command
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .with_context(|| format!("cannot run {name}"))?;
    let mut stdout = Vec::new();
    let mut stderr = Vec::new();
    let ending = wait(&mut child, limit, &mut stdout, &mut stderr);
    if !matches!(ending, Ok(Ending::Exited(_))) {
        kill_with_descendants(Pid::from_child(&child));
        child.try_wait().ok();
    }
    let cause = match ending.with_context(|| format!("cannot read from {name}"))? {
        Ending::Exited(status) if status.success() => {
            return String::from_utf8(stdout)
                .ok()
                .with_context(|| format!("{name} did not print UTF-8 text"));
        }
        Ending::Exited(status) => match status.code() {
            Some(code) => format!("failed with exit status {code}"),
            None => format!("was ended by {status}"),
        },
        Ending::TooSlow => format!("was killed after {}", crate::duration::show(limit)),
        Ending::TooMuchOutput => "was killed for printing more than 1 MiB".to_owned(),
    };
    match shown(&stderr, &stdout, secrets).as_str() {
        "" => bail!("{name} {cause}"),
        stderr => bail!("{name} {cause}: {stderr}"),
    }
}

/// Collects the command's output until the command exits. It does not wait for the pipes to close,
/// because a background process that the command starts, such as a key agent, may keep them open.
fn wait(
    child: &mut Child,
    limit: Duration,
    stdout: &mut Vec<u8>,
    stderr: &mut Vec<u8>,
) -> io::Result<Ending> {
    let (Some(mut out), Some(mut err)) = (child.stdout.take(), child.stderr.take()) else {
        return Err(ErrorKind::BrokenPipe.into());
    };
    rustix::io::ioctl_fionbio(&out, true)?;
    rustix::io::ioctl_fionbio(&err, true)?;
    let began = Instant::now();
    loop {
        let status = child.try_wait()?;
        read_ready(&mut out, stdout)?;
        read_ready(&mut err, stderr)?;
        match status {
            _ if stdout.len().max(stderr.len()) > MOST_OUTPUT => return Ok(Ending::TooMuchOutput),
            Some(status) => return Ok(Ending::Exited(status)),
            None if began.elapsed() >= limit => return Ok(Ending::TooSlow),
            None => std::thread::sleep(Duration::from_millis(5)),
        }
    }
}

fn read_ready(pipe: impl Read, into: &mut Vec<u8>) -> io::Result<()> {
    match pipe.take(MOST_OUTPUT as u64).read_to_end(into) {
        Err(error) if error.kind() != ErrorKind::WouldBlock => Err(error),
        _ => Ok(()),
    }
}

/// Kills a process and all that it has started, since the process that hangs is usually a child of
/// the shell. The children are found in Linux's `/proc`. On other systems only `process` is killed.
fn kill_with_descendants(process: Pid) {
    let id = process.as_raw_nonzero();
    let children = std::fs::read_to_string(format!("/proc/{id}/task/{id}/children"));
    kill_process(process, Signal::KILL).ok();
    children
        .unwrap_or_default()
        .split_whitespace()
        .filter_map(|id| Pid::from_raw(id.parse().ok()?))
        .for_each(kill_with_descendants);
}

/// Prepares a failed command's stderr for a message. The command's stdout is masked in it too: a
/// command that is traced, as by `set -x`, repeats its output on stderr, and that output is not yet
/// known as a secret.
fn shown(stderr: &[u8], stdout: &[u8], secrets: &Secrets) -> String {
    let mut text = secrets.scrub(stderr);
    let printed = secrets.scrub(stdout);
    if !printed.trim().is_empty() {
        text = text.replace(printed.trim(), MASK);
    }
    let text = Vec::from_iter(text.split_whitespace()).join(" ");
    match text.ceil_char_boundary(text.len().saturating_sub(MOST_SHOWN)) {
        0 => text,
        start => format!("...{}", &text[start..]),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_that_hangs_is_killed() {
        let mut command = Command::new("sleep");
        let error = output(
            command.arg("600"),
            "it",
            Duration::ZERO,
            &Secrets::default(),
        );
        assert_eq!(error.unwrap_err().to_string(), "it was killed after 0s");
    }
}
