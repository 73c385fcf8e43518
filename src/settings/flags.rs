//! A step's options as they were written, in a job file or on the command line.

use std::collections::HashSet;

use anyhow::{Result, anyhow};
use clap::parser::ValueSource;
use clap::{ArgMatches, Args, Command, FromArgMatches};

use super::classes::OptionClasses;

use super::options::HttpOptions;
use crate::secret::SECRET_PREFIXES;

/// The long name of each flag with its value. A switch has no value.
#[derive(Default)]
pub struct Flags(pub Vec<(String, Option<String>)>);

fn parser() -> Command {
    HttpOptions::augment_args(
        Command::new("enrich")
            .no_binary_name(true)
            .args_override_self(true),
    )
}

impl Flags {
    pub fn on_command_line(matches: &ArgMatches) -> Self {
        // The flags stay in the order in which they were given, since `--data` and its kin are
        // joined in that order.
        let mut flags = Vec::new();
        for argument in parser().get_arguments() {
            let id = argument.get_id().as_str();
            if matches.value_source(id) != Some(ValueSource::CommandLine) {
                continue;
            }
            let name = argument.get_long().unwrap_or_default();
            let takes_values = argument.get_action().takes_values();
            let indexes = matches.indices_of(id).into_iter().flatten();
            for (index, raw) in indexes.zip(matches.get_raw(id).into_iter().flatten()) {
                let value = takes_values.then(|| raw.to_string_lossy().into_owned());
                flags.push((index, (name.to_owned(), value)));
            }
        }
        flags.sort_by_key(|(index, _)| *index);
        Self(flags.into_iter().map(|(_, flag)| flag).collect())
    }

    /// Combines these flags with `later`, whose flags win. A later `--header` replaces only the
    /// header of the same name, and a later `--when` is added to the earlier conditions. Any other
    /// later flag replaces all the earlier values of its option.
    pub fn overridden_by(&self, later: &Self) -> Self {
        let option = |(name, value): &(String, Option<String>)| match (name.as_str(), value) {
            ("header", Some(header)) => format!(
                "header {}",
                header
                    .split(':')
                    .next()
                    .unwrap_or_default()
                    .trim()
                    .to_ascii_lowercase()
            ),
            ("when", Some(condition)) => format!("when {condition}"),
            _ => option_of(name).to_owned(),
        };
        let replaced = HashSet::<_>::from_iter(later.0.iter().map(option));
        let kept = self
            .0
            .iter()
            .filter(|flag| !replaced.contains(&option(flag)));
        Self(kept.chain(&later.0).cloned().collect())
    }

    pub fn parse(&self) -> Result<HttpOptions> {
        let arguments = self.0.iter().map(written);
        let options = parser()
            .try_get_matches_from(arguments)
            .and_then(|matches| HttpOptions::from_arg_matches(&matches));
        options.map_err(in_one_line)
    }

    /// The name of the first flag that must not go to several hosts, because it sends a credential
    /// or a secret, or chooses the host. A secret in `--proxy` goes only to the proxy.
    pub fn host_bound(&self, classes: &OptionClasses) -> Option<&str> {
        let is_bound = |(name, value): &&(String, Option<String>)| {
            let holds_secret = value
                .as_ref()
                .is_some_and(|value| SECRET_PREFIXES.iter().any(|prefix| value.contains(prefix)));
            classes
                .bound_to_host
                .contains(&&*option_of(name).replace('-', "_"))
                || holds_secret && name != "proxy"
        };
        self.0.iter().find(is_bound).map(|(name, _)| name.as_str())
    }

    /// The flags that decide what is written for a record, which `--resume` hashes to notice a
    /// changed command. They come in a fixed order, so that reordering the command line is no
    /// change.
    pub fn shaping(&self, classes: &OptionClasses) -> Vec<String> {
        let named = |field| {
            self.0
                .iter()
                .filter(move |(name, _)| name.replace('-', "_") == field)
        };
        classes
            .shape_output
            .iter()
            .copied()
            .flat_map(named)
            .map(written)
            .collect()
    }
}

/// The option that a flag belongs to. All of curl's flags for data make one option.
fn option_of(flag: &str) -> &str {
    if flag.starts_with("data-") {
        "data"
    } else {
        flag
    }
}

/// Clap's message, without the usage that follows it.
pub fn in_one_line(error: clap::Error) -> anyhow::Error {
    let text = error.to_string();
    let first_paragraph = text
        .trim_start_matches("error: ")
        .lines()
        .take_while(|line| !line.is_empty());
    anyhow!(first_paragraph.map(str::trim).collect::<Vec<_>>().join(" "))
}

/// The flag as one argument of a command line.
pub fn written((name, value): &(String, Option<String>)) -> String {
    value
        .as_ref()
        .map_or_else(|| format!("--{name}"), |value| format!("--{name}={value}"))
}
