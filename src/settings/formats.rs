//! The formats of the input and the outputs: their options, and what the files' names say.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, ValueEnum};
use encoding_rs::Encoding;

use crate::expr::{Expr, Side};
use crate::input::{Framing, InputSettings, OtherArrays, Quoting, TableOptions, is_separator};
use crate::output::Compression;
use crate::plan::{OutputFormat, OutputSettings, Program, needed_columns};
use crate::response::Output;
use crate::secret::Vault;

#[derive(Args)]
#[command(next_help_heading = "Formats")]
pub struct FormatOptions {
    /// The input's format [default: a table for *.csv and *.tsv, and otherwise told by its bytes]
    #[arg(long, value_enum, value_name = "FORMAT", conflicts_with = "null_input")]
    pub from: Option<InputFormat>,

    /// The output's format [default: told by the name of --output, and otherwise the input's]
    #[arg(long, value_enum, value_name = "FORMAT")]
    pub to: Option<OutputFormat>,

    /// The columns of the table that is written, such as id,to.city [default: those of the first records]
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    pub columns: Vec<String>,

    /// Start a table with a byte order mark, by which Excel knows UTF-8
    #[arg(long)]
    bom: bool,

    /// Take the records from this array inside each value, such as .Records
    #[arg(long, value_name = "EXPR", conflicts_with_all = ["null_input", "pattern"])]
    pub records: Option<String>,

    /// A table's separator: one character, or tab [default: told by the header]
    #[arg(long, value_name = "CHAR", value_parser = delimiter)]
    pub delimiter: Option<u8>,

    /// How a table's cells hold separators and line breaks, in the input and the output
    #[arg(long, value_enum, value_name = "STYLE", default_value = "double")]
    pub quoting: Quoting,

    /// The columns of a table that has no header; none is written either
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    pub names: Vec<String>,

    /// The input's encoding, such as windows-1252 [default: UTF-8, or as a byte order mark says]
    #[arg(long, value_name = "NAME", value_parser = encoding)]
    pub encoding: Option<&'static Encoding>,

    /// Pass this many lines at the start of each file, such as a title
    #[arg(long, value_name = "N", default_value = "0", hide_default_value = true)]
    pub skip_lines: u64,

    /// The input is a table, by `--from` or by its name. This is set before the steps are compiled.
    #[arg(skip)]
    pub reads_table: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum InputFormat {
    Jsonl,
    Json,
    Lines,
    Csv,
    Tsv,
    Logfmt,
}

/// The extension that names a file's format, in lower case. An extension for compression is passed
/// over, so that of `a.csv.gz` is `csv`.
fn extension(path: &Path) -> Option<String> {
    let named = match Compression::named_by(path) {
        Some(_) => Path::new(path.file_stem()?),
        None => path,
    };
    Some(named.extension()?.to_str()?.to_ascii_lowercase())
}

/// Whether the file is named as a workbook or as another binary table, which is neither read nor written.
fn is_binary_table(path: &Path) -> bool {
    extension(path).is_some_and(|name| ["xlsx", "xlsm", "xls", "ods", "parquet"].contains(&&*name))
}

fn delimiter(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        [byte] if is_separator(*byte) => Ok(*byte),
        _ => Err("expected one ASCII character, or tab"),
    }
}

fn encoding(text: &str) -> Result<&'static Encoding, &'static str> {
    Encoding::for_label_no_replacement(text.replace("latin-", "latin").as_bytes())
        .ok_or("expected a name such as windows-1252, latin1, shift_jis or utf-16le")
}

impl InputFormat {
    pub fn named_by(path: &Path) -> Option<Self> {
        match extension(path)?.as_str() {
            "csv" => Some(Self::Csv),
            "tsv" => Some(Self::Tsv),
            "jsonl" | "ndjson" | "json" => Some(Self::Jsonl),
            _ => None,
        }
    }

    pub fn is_table(self) -> bool {
        matches!(self, Self::Csv | Self::Tsv)
    }
}

impl FormatOptions {
    /// The format that `--from` gives, or else the table format that the files' names give. `None`
    /// means that the format is to be detected from the input's bytes.
    pub fn input_format(
        &self,
        files: &[PathBuf],
        has_pattern: bool,
    ) -> Result<Option<InputFormat>> {
        if let Some(path) = files.iter().find(|path| is_binary_table(path)) {
            ensure!(
                self.from.is_some(),
                "{}: this format is not read; convert the file to CSV or JSON Lines first",
                path.display()
            );
        }
        if has_pattern {
            ensure!(
                matches!(self.from, None | Some(InputFormat::Lines)),
                "--match reads lines, so it takes no other --from"
            );
            return Ok(Some(InputFormat::Lines));
        }
        if self.from.is_some() {
            return Ok(self.from);
        }
        let as_table =
            |path: &PathBuf| InputFormat::named_by(path).filter(|format| format.is_table());
        let Some(table) = files.iter().find(|path| as_table(path).is_some()) else {
            return Ok(None);
        };
        let is_other = |path: &&PathBuf| as_table(path).is_none() && path.as_os_str() != "-";
        if let Some(other) = files.iter().find(is_other) {
            bail!(
                "{} is named as a table, and {} is not; give the format of both with --from",
                table.display(),
                other.display()
            );
        }
        Ok(as_table(table))
    }

    pub fn table_options(&self, format: Option<InputFormat>, program: &Program) -> TableOptions {
        let mut needed = Vec::new();
        if self.reads_table {
            needed = needed_columns(program);
        }
        TableOptions {
            is_tsv: format == Some(InputFormat::Tsv),
            delimiter: self.delimiter,
            quoting: self.quoting,
            names: self.names.clone().leak(),
            needed: needed.leak(),
            // A row that is short because it was cut off must not be sent in a request that changes
            // something.
            pads_rows: !program.has_side_effects,
        }
    }

    /// Refuses the options for tables if neither the input nor an output is one.
    pub fn check_table_options(&self, has_table: bool) -> Result<()> {
        for (flag, is_given) in [
            ("--delimiter", self.delimiter.is_some()),
            ("--quoting", self.quoting != Quoting::Double),
            ("--bom", self.bom),
        ] {
            ensure!(
                has_table || !is_given,
                "{flag} is for a table; add --from csv or --to csv"
            );
        }
        Ok(())
    }

    /// `main` is `None` for stdout. `failed` is the number of the output of failed records.
    pub fn outputs(
        &self,
        main: Option<&Path>,
        side: &[PathBuf],
        failed: Option<usize>,
        table: TableOptions,
        program: &Program,
    ) -> Result<OutputSettings> {
        let last = program.steps.last().filter(|step| step.replaces_record);
        let output = last.and_then(|step| Some(&step.question.as_ref()?.selection.output));
        let is_download = matches!(output, Some(Output::Download));
        // A whole answer that replaces its record may be a file of any format, and so may `--raw` text.
        let may_be_any_format = is_download
            || matches!(output, Some(Output::Body { .. })) && program.splits == 0
            || last.is_some_and(|step| step.is_raw);
        let mut formats = Vec::new();
        let mut compressions = Vec::new();
        let paths = [main]
            .into_iter()
            .chain(side.iter().map(|path| Some(&**path)));
        for (number, path) in paths.enumerate() {
            if let Some(path) = path.filter(|path| is_binary_table(path)) {
                ensure!(
                    number == 0 && may_be_any_format,
                    "{}: this format is not written; write CSV (with --bom for Excel) or JSON Lines, and convert that",
                    path.display()
                );
            }
            let named = path
                .and_then(InputFormat::named_by)
                .map(|format| match format {
                    InputFormat::Csv => OutputFormat::Csv,
                    InputFormat::Tsv => OutputFormat::Tsv,
                    _ => OutputFormat::Jsonl,
                });
            let mut compression = path.and_then(Compression::named_by);
            formats.push(match number {
                0 if is_download && self.to.is_none() && self.columns.is_empty() => {
                    compression = None;
                    Some(OutputFormat::Jsonl)
                }
                0 => self.to.or(named),
                // Failed records keep the input's format, so that they can be input again, unless
                // their file is named as JSON.
                _ if Some(number) == failed => named.filter(|named| *named == OutputFormat::Jsonl),
                _ => named.or(self.to),
            });
            compressions.push(compression);
        }
        let columns = self.columns.iter().map(|name| name.trim());
        let columns =
            Vec::from_iter(columns.map(|name| name.strip_prefix('.').unwrap_or(name).to_owned()));
        ensure!(
            columns.is_empty() || formats[0] != Some(OutputFormat::Jsonl),
            "--columns is for a table, and the output is JSON"
        );
        for (index, name) in columns.iter().enumerate() {
            ensure!(
                !columns[..index].contains(name),
                "--columns names {name:?} twice"
            );
        }
        Ok(OutputSettings {
            formats,
            compressions,
            columns,
            has_bom: self.bom,
            table,
        })
    }

    pub fn settings(
        &self,
        format: Option<InputFormat>,
        table: TableOptions,
        program: &Program,
        max_record: usize,
        vault: &Vault,
    ) -> Result<InputSettings> {
        let records = self
            .records
            .as_deref()
            .map(|text| Expr::parse(Expr::as_list(text), Side::Value, vault))
            .transpose()
            .context("--records")?;
        let is_json = matches!(format, None | Some(InputFormat::Json | InputFormat::Jsonl));
        ensure!(records.is_none() || is_json, "--records needs JSON");
        ensure!(
            self.names.is_empty() || format.is_some_and(InputFormat::is_table),
            "--names is for a table; add --from csv"
        );
        let framing = match format {
            Some(InputFormat::Csv | InputFormat::Tsv) => Framing::Table(table),
            None | Some(InputFormat::Json) if records.is_some() => {
                Framing::Json(OtherArrays::Whole)
            }
            Some(InputFormat::Json) => Framing::Json(OtherArrays::Elements),
            None if program.reads_json => Framing::Json(OtherArrays::Refused),
            _ => Framing::Lines,
        };
        Ok(InputSettings {
            encoding: self.encoding,
            skip_lines: self.skip_lines,
            records: records.map(|list| &*Box::leak(Box::new(list))),
            ..InputSettings::new(framing, max_record)
        })
    }
}
