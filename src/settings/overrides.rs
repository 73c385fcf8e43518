//! Lays the command line over a job file.

use std::ffi::OsString;
use std::path::Path;

use anyhow::{Result, ensure};
use clap::builder::Resettable;
use clap::error::ErrorKind;
use clap::parser::ValueSource;
use clap::{ArgMatches, FromArgMatches};

use super::cli::{Cli, command};
use super::config::JobFile;
use super::constants::{Constant, ConstantKind};
use super::flags::{in_one_line, written};
use crate::capsule::json;

/// Pairs of flags that conflict, where the first in a job file gives way to the second on the
/// command line. Other conflicts are errors, since leaving out `resume` or `offline` could cost
/// an output or money.
const GIVES_WAY: [(&str, &str); 4] = [
    ("poll", "dry-run"),
    ("poll", "estimate"),
    ("quiet", "verbose"),
    ("verbose", "quiet"),
];

/// Parses the command line. With `--config`, a flag may lack another that it needs, as `--resume`
/// needs `--output`, because the job file may have it. [`run_options`] checks that later.
pub fn parse(args: &[OsString]) -> Result<ArgMatches, clap::Error> {
    let error = match command().try_get_matches_from(args) {
        Err(error) if error.kind() == ErrorKind::MissingRequiredArgument => error,
        parsed => return parsed,
    };
    let lenient = command().mut_args(|arg| arg.requires(Resettable::Reset));
    match lenient.try_get_matches_from(args) {
        Ok(matches) if matches.contains_id("config") => Ok(matches),
        _ => Err(error),
    }
}

/// Parses the command line again, with those of the job's flags that it does not override.
pub fn run_options(job: &JobFile, args: &[OsString], typed: &ArgMatches) -> Result<Cli> {
    let command = command();
    let is_typed = |flag: &str| {
        command.get_arguments().any(|arg| {
            arg.get_long() == Some(flag)
                && typed.value_source(arg.get_id().as_str()) == Some(ValueSource::CommandLine)
        })
    };
    let mut merged = vec![OsString::from("enrich")];
    for flag @ (name, _) in &job.run_flags.0 {
        let gives_way = GIVES_WAY
            .iter()
            .any(|(own, other)| own == name && is_typed(other));
        if !is_typed(name) && !gives_way {
            merged.push(written(flag).into());
        }
    }
    merged.extend_from_slice(&args[1..]);
    let matches = command
        .clone()
        .try_get_matches_from(merged)
        .map_err(in_one_line)?;
    let mut cli = Cli::from_arg_matches(&matches)?;
    if !is_typed("cache") {
        check_folder(cli.cache.cache.as_deref(), &cli.input.config[0])?;
    }
    if !is_typed("output") && cli.output.resume {
        check_folder(cli.output.output.as_deref(), &cli.input.config[0])?;
    }
    if cli.operands.is_empty() && !typed.get_flag("null_input") {
        cli.operands = job.input.clone();
    } else if !typed.get_flag("null_input") {
        // Files on the command line replace the job's input, and its `null_input` too, so that the file
        // of its failed records can be given as input.
        cli.input.null_input = false;
    }
    Ok(cli)
}

/// Refuses a file that remembers earlier runs, if it is missing here and lies beside the job file. The job
/// has then been run from another folder, as by cron, and would pay for everything and send it again.
fn check_folder(path: Option<&Path>, job_file: &Path) -> Result<()> {
    let Some(path) = path else {
        return Ok(());
    };
    let beside = job_file.with_file_name(path);
    ensure!(
        path.exists() || !beside.exists(),
        "{} is not in the working directory, but {} exists; run the job from its folder, or give the path on the command line",
        path.display(),
        beside.display()
    );
    Ok(())
}

/// Adds the job's constants to those of the command line, which win.
pub fn add_defaults(typed: &mut Vec<Constant>, job: &mut JobFile, args: &[OsString]) -> Result<()> {
    for Constant { name, .. } in &*typed {
        // With a misspelt name, the job would silently run with the default.
        let variable = format!("${name}");
        let is_used = job.text.contains(&variable)
            || args
                .iter()
                .any(|arg| arg.to_string_lossy().contains(&variable));
        let has_default = job.constants.iter().any(|default| default.name == *name);
        ensure!(
            job.arg_names.is_empty() || job.arg_names.contains(name) || has_default || is_used,
            "nothing uses {variable}; the job's args are {}",
            job.arg_names.join(", ")
        );
    }
    for default in job.constants.drain(..) {
        let Some(given) = typed.iter_mut().find(|given| given.name == default.name) else {
            typed.push(default);
            continue;
        };
        // As text, `--arg limit 80` would make `.score > $limit` false for every number.
        if default.kind == ConstantKind::Json && given.kind == ConstantKind::Text {
            ensure!(
                json::validate(given.given.as_bytes()).is_ok(),
                "--arg {} must be JSON, as its default {} is; for text, put the default in quotes",
                given.name,
                default.given
            );
            given.kind = ConstantKind::Json;
        }
    }
    for name in &job.arg_names {
        ensure!(
            typed.iter().any(|given| given.name == *name),
            "${name} has no default; give --arg {name} VALUE"
        );
    }
    Ok(())
}
