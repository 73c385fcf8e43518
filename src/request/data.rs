//! curl's `--data`, `--data-raw` and `--data-binary`, whose values are joined into one body.

use anyhow::Result;
use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches};

use crate::secret::Vault;

const PLAIN: &str = "data";
const RAW: &str = "data-raw";
const BINARY: &str = "data-binary";

/// The name of each flag that was given, with its value. Clap's derive is not used, since it would
/// lose the order among the three flags.
#[derive(Default)]
pub struct DataOptions(Vec<(&'static str, String)>);

impl DataOptions {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The template of the body.
    pub fn text(&self, vault: &mut Vault) -> Result<String> {
        let mut pieces = Vec::<String>::new();
        for (flag, value) in &self.0 {
            let mut piece = match value.strip_prefix('@') {
                Some(path) if *flag != RAW => vault.read_file(path)?,
                _ => value.clone(),
            };
            // As in curl, the line ending at the end of a file is no part of a form.
            if *flag == PLAIN && !starts_like_json(pieces.first().unwrap_or(&piece)) {
                piece.truncate(piece.trim_end_matches(['\r', '\n']).len());
            }
            pieces.push(piece);
        }
        Ok(pieces.join("&"))
    }
}

pub fn starts_like_json(text: &str) -> bool {
    text.trim_start().starts_with(['{', '['])
}

impl Args for DataOptions {
    fn augment_args(command: Command) -> Command {
        let flag = |name: &'static str, help: &'static str| {
            Arg::new(name)
                .long(name)
                .help(help)
                .value_name("TEMPLATE")
                .action(ArgAction::Append)
                .conflicts_with_all([
                    "body",
                    "body_key",
                    "form",
                    "json",
                    "multipart",
                    "upload_file",
                ])
        };
        command.args([
            flag(
                PLAIN,
                "Send this form as it is written, such as 'a=${.a}&b=1', as in curl (repeatable)",
            )
            .short('d'),
            flag(RAW, "As --data, but a leading @ is text and names no file"),
            flag(BINARY, "As --data, but @FILE keeps its last line ending"),
        ])
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for DataOptions {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut by_index = std::collections::BTreeMap::new();
        for flag in [PLAIN, RAW, BINARY] {
            let indexes = matches.indices_of(flag).into_iter().flatten();
            let values = matches.get_many::<String>(flag).into_iter().flatten();
            by_index.extend(indexes.zip(values.map(|value| (flag, value.clone()))));
        }
        Ok(Self(by_index.into_values().collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}
