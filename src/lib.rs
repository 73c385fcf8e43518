//! Enriches a stream of records with answers from HTTP services.
//!
//! The library exists for the `enrich` binary and its fuzzers; it is not a stable API.

#![cfg_attr(not(test), deny(clippy::disallowed_methods))]

mod address;
mod cache;
mod capsule;
mod client;
mod coroutine;
mod digest;
mod duration;
mod expr;
mod failure;
mod fetch;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod header;
mod host;
mod input;
mod operation;
mod output;
mod pipeline;
mod plan;
mod poll;
mod pool;
mod problem;
mod report;
mod request;
mod resolve;
mod response;
mod runtime;
mod secret;
mod settings;
mod since;
mod text_file;
mod threads;

use std::ffi::OsString;
use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use anyhow::{Error, Result};
use clap::FromArgMatches;

use self::runtime::Exit;
use self::settings::{Cli, curl};

/// Runs one command on the process's stdin and stdout. Call this function only once, because the
/// threads that it starts and the memory that it leaks last until the process ends.
pub fn run(args: impl IntoIterator<Item = OsString>) -> ExitCode {
    let exit = execute(args).unwrap_or_else(|error| match error.downcast::<clap::Error>() {
        Ok(usage) => {
            usage.print().ok();
            if usage.use_stderr() {
                Exit::Usage
            } else {
                Exit::Success
            }
        }
        Err(error) => {
            report::print(&format!("{error:#}"));
            Exit::Usage
        }
    });
    exit.code().into()
}

#[expect(clippy::disallowed_methods, reason = "it runs at start")]
fn execute(args: impl IntoIterator<Item = OsString>) -> Result<Exit> {
    let args = Vec::from_iter(args);
    let matches = settings::parse(&args)
        .map_err(|error| curl::hint(&error).map_or_else(|| error.into(), Error::msg))?;
    let cli = Cli::from_arg_matches(&matches)?;
    let typed = Vec::from_iter(args.iter().map(|arg| arg.to_string_lossy().into_owned()));
    curl::refuse_switches(
        cli.input.set_key.as_deref(),
        cli.input.key.as_deref(),
        &typed,
    )?;
    let mut text = Vec::new();
    if args.len() < 2 {
        write!(
            std::io::stderr(),
            "{}",
            settings::short_help(&settings::command())
        )
        .ok();
        return Ok(Exit::Usage);
    } else if cli.print.short_help {
        text = settings::short_help(&settings::command()).into();
    } else if cli.print.print_schema {
        writeln!(text, "{:#}", settings::schema())?;
    } else if let Some(shell) = cli.print.completions {
        clap_complete::generate(shell, &mut settings::command(), "enrich", &mut text);
    } else if cli.print.man {
        clap_mangen::Man::new(settings::command_for_manual()).render(&mut text)?;
    } else {
        return runtime::run(settings::compile(cli, &matches, &args)?);
    }
    match std::io::stdout().write_all(&text) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(Exit::Closed),
        written => Ok(written.map(|()| Exit::Success)?),
    }
}
