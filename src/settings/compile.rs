//! Compiles the command line, and the job file that it names, into a plan.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use clap::{ArgMatches, ValueEnum};
use regex::Regex;
use rustix::fs::FileType;

use super::cli::Cli;
use super::config::{self, Action, JobFile, WrittenStep};
use super::constants;
use super::flags::Flags;
use super::formats::InputFormat;
use super::steps::StepCompiler;
use super::{overrides, reuse};
use crate::digest;
use crate::host::Allowance;
use crate::input::Quoting;
use crate::output::{Encoder, checkpoint_path};
use crate::plan::{CacheSettings, Freshness, LineFormat, Plan, Program};
use crate::report::Verbosity;
use crate::secret::Vault;

/// Compiles the command line `args`, which has been parsed into `matches` and `cli`.
pub fn compile(mut cli: Cli, matches: &ArgMatches, args: &[OsString]) -> Result<Plan> {
    let mut constants = constants::typed(&cli.input);
    let job = match &cli.input.config.clone()[..] {
        [] => job_of_command_line(&mut cli)?,
        [path] => {
            let mut job = config::load(path)?;
            let name = || path.display().to_string();
            cli = overrides::run_options(&job, args, matches).with_context(name)?;
            overrides::add_defaults(&mut constants, &mut job, args).with_context(name)?;
            job
        }
        _ => bail!("--config is given more than once; put all the steps in one file"),
    };
    let files = std::mem::take(&mut cli.operands);
    check_run_options(&cli, &files)?;
    let format = cli
        .format
        .input_format(&files, cli.input.pattern.is_some())?;
    cli.format.reads_table = format.is_some_and(InputFormat::is_table);

    // Every thread masks its messages with the secrets until the process ends, so they are leaked.
    let secrets = &*Box::leak(Box::default());
    let mut vault = Vault::new(secrets);
    constants::read(&constants, &mut vault)?;
    vault.add_commands(&cli.input.secret_command)?;
    let mut compiler = StepCompiler::new(
        &cli,
        Flags::on_command_line(matches),
        !are_regular(&files),
        &mut vault,
    )?;
    let added = compiler.add_all(job);
    let StepCompiler {
        steps,
        routes: mut side_outputs,
        mut description,
        ..
    } = compiler;
    // A missing secret is reported first, since the made-up value that was compiled in its place
    // may be the cause of another error.
    if let Some(missing) = vault.missing() {
        if !cli.sends_nothing() {
            bail!(missing);
        }
        if let Some(file) = stored_file(&cli) {
            bail!(
                "{missing}; a run that sends nothing needs its secrets only to read {}",
                file.display()
            );
        }
    }
    added?;
    vault.ensure_commands_are_used()?;
    let program = Program::new(steps);
    reuse::check_cache_use(&cli.cache, &program)?;
    ensure!(
        cli.cache.poll.is_none()
            || !cli.output.resume
            || program.endpoints().any(|step| step.is_incremental),
        "--poll with --resume needs --since"
    );

    let dry_run = cli.sends_nothing();
    let Cli {
        input,
        format: formats,
        bill,
        cache,
        output,
        report,
        ..
    } = cli;
    let lines = match (&input.pattern, format) {
        (Some(text), _) => {
            description.push(text.clone());
            LineFormat::Match(pattern(text).context("--match")?)
        }
        (None, Some(InputFormat::Logfmt)) => {
            description.push("--from=logfmt".into());
            LineFormat::Logfmt
        }
        _ => LineFormat::AsRead,
    };
    if formats.quoting != Quoting::Double {
        description.push(format!("--quoting={:?}", formats.quoting));
    }
    let constants = vault
        .constants
        .iter()
        .flat_map(|(name, value)| [name.as_bytes(), value]);
    let content_fingerprint = digest::of(description.iter().map(String::as_bytes).chain(constants));

    // The main output has the number 0, so the number of a side output is its index plus one.
    let mut add_output = |path| {
        side_outputs.push(path);
        side_outputs.len()
    };
    let failed_output = output.failed.map(&mut add_output);
    let unmatched_output = output.unmatched.map(&mut add_output);
    let main_output = output.output.filter(|path| path.as_os_str() != "-");
    ensure!(
        !output.resume || main_output.is_some(),
        "--resume needs --output to name a file"
    );
    let table = formats.table_options(format, &program);
    let output_settings = formats.outputs(
        main_output.as_deref(),
        &side_outputs,
        failed_output,
        table,
        &program,
    )?;
    let has_table = formats.reads_table || output_settings.asks_for_table();
    formats.check_table_options(has_table)?;

    let freshness = if cache.offline {
        Freshness::Always
    } else if cache.changed_only || cache.poll.is_some() {
        Freshness::Never
    } else {
        Freshness::ByAge
    };
    let settings_files = [&vault.files[..], &input.config].concat();
    let real_paths = settings_files
        .iter()
        .filter_map(|path| path.canonicalize().ok());
    secrets.files.get_or_init(|| real_paths.collect());
    let from = formats.from.and_then(|format| format.to_possible_value());
    Ok(Plan {
        secrets,
        null_input: input.null_input,
        poll: cache.poll,
        input: formats.settings(format, table, &program, input.max_record as usize, &vault)?,
        format_name: from
            .map(|value| value.get_name().to_owned())
            .unwrap_or_default(),
        keeps_quotes: format == Some(InputFormat::Lines),
        lines,
        program,
        files,
        output: main_output,
        encoders: output_settings
            .formats
            .iter()
            .map(|_| Encoder::Json)
            .collect(),
        output_settings,
        side_outputs,
        failed_output,
        unmatched_output,
        max_failures: output.max_failures,
        unordered: output.unordered,
        resume: output.resume,
        dry_run,
        estimate: bill.estimate,
        limit: bill.limit,
        allowance: Allowance {
            max_requests: bill.max_requests,
            budget: bill.budget,
        },
        cache: cache.cache.map(|path| CacheSettings {
            path,
            size: cache.cache_size,
            freshness,
        }),
        cache_memory: usize::try_from(cache.cache_memory).unwrap_or(usize::MAX),
        writes_only_changes: cache.changed_only,
        content_fingerprint: content_fingerprint.finalize().into(),
        verbosity: match (report.quiet, report.verbose) {
            (true, _) => Verbosity::Quiet,
            (_, 0) => Verbosity::Normal,
            (_, 1) => Verbosity::Verbose,
            _ => Verbosity::Headers,
        },
        stats: report.stats,
        log: report.log,
        settings_files,
    })
}

/// Takes the URL out of `cli`, and returns a job with that one step.
fn job_of_command_line(cli: &mut Cli) -> Result<JobFile> {
    let url = match cli.url.take() {
        Some(url) => url,
        None if cli.operands.is_empty() => bail!("a URL or --config is needed; see --help"),
        None => {
            let first = cli.operands.remove(0);
            first.to_str().context("the URL is not UTF-8")?.to_owned()
        }
    };
    let step = WrittenStep {
        action: Action::Http(url),
        ..WrittenStep::default()
    };
    Ok(JobFile {
        steps: vec![step],
        ..JobFile::default()
    })
}

/// The cache file or the checkpoint of `--resume`, if an earlier run has left one that this run
/// reads. What these hold depends on the secrets.
fn stored_file(cli: &Cli) -> Option<PathBuf> {
    let mut files = Vec::from_iter(cli.cache.cache.clone());
    if cli.output.resume {
        files.extend(cli.output.output.as_deref().map(checkpoint_path));
    }
    files.into_iter().find(|file| file.exists())
}

fn check_run_options(cli: &Cli, files: &[PathBuf]) -> Result<()> {
    let cache = &cli.cache;
    ensure!(
        files.is_empty() || !cli.input.null_input,
        "--null-input reads no files"
    );
    let mut names = files.iter().filter_map(|file| file.to_str());
    ensure!(
        !names.any(|file| file.starts_with("http://") || file.starts_with("https://")),
        "a URL stands where a file should; give one URL, or --config"
    );
    ensure!(
        !cache.changed_only || cache.cache.is_some() || cache.poll.is_some(),
        "--changed-only needs --cache or --poll"
    );
    if cache.poll.is_some() && !cli.input.null_input {
        // A missing file passes this check, because opening the file gives a better message.
        let can_be_read_again =
            |file: &PathBuf| file.as_os_str() != "-" && (file.is_file() || !file.exists());
        ensure!(
            !files.is_empty() && files.iter().all(can_be_read_again),
            "--poll needs input files that it can read again, or --null-input; stdin and pipes can be read only once"
        );
    }
    if cache.offline
        && let Some(path) = &cache.cache
    {
        ensure!(
            path.exists(),
            "--offline: there is no cache file {}",
            path.display()
        );
    }
    Ok(())
}

fn pattern(text: &str) -> Result<Regex> {
    let pattern = Regex::new(text)?;
    let names = Vec::from_iter(pattern.capture_names().flatten());
    ensure!(
        !names.is_empty(),
        "the pattern needs a named group, such as (?<ip>\\S+)"
    );
    ensure!(
        !names.contains(&"data"),
        "no group can be named data, which is the line itself"
    );
    Ok(pattern)
}

/// Whether all the input comes from regular files, and none from a pipe or a terminal. An empty
/// list means stdin, and so does `-`.
#[expect(clippy::disallowed_methods, reason = "it runs at start")]
fn are_regular(files: &[PathBuf]) -> bool {
    let is_stdin_regular = || {
        let stat = rustix::fs::fstat(std::io::stdin());
        stat.is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode) == FileType::RegularFile)
    };
    match files {
        [] => is_stdin_regular(),
        _ => files.iter().all(|file| {
            if file.as_os_str() == "-" {
                is_stdin_regular()
            } else {
                file.is_file()
            }
        }),
    }
}
