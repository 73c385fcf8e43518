//! The formats of the input and the outputs: their options, and what the files' names say.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, ValueEnum};
use encoding_rs::Encoding;

use crate::expr::{Expr, Side};
use crate::input::{Framing, InputSettings, OtherArrays, TableOptions, is_separator};
use crate::plan::Program;
use crate::secret::Vault;

#[derive(Args)]
#[command(next_help_heading = "Formats")]
pub struct FormatOptions {
    /// The input's format [default: a table for *.csv and *.tsv, and otherwise told by its bytes]
    #[arg(long, value_enum, value_name = "FORMAT", conflicts_with = "null_input")]
    pub from: Option<InputFormat>,

    /// Write a table's rows as this instead
    #[arg(long, value_enum, value_name = "FORMAT")]
    pub to: Option<OutputFormat>,

    /// Take the records from this array inside each value, such as .Records
    #[arg(long, value_name = "EXPR", conflicts_with_all = ["null_input", "pattern"])]
    pub records: Option<String>,

    /// A table's separator: one character, or tab [default: told by the header]
    #[arg(long, value_name = "CHAR", value_parser = delimiter)]
    pub delimiter: Option<u8>,

    /// The input's encoding, such as windows-1252 [default: UTF-8, or as a byte order mark says]
    #[arg(long, value_name = "NAME", value_parser = encoding)]
    pub encoding: Option<&'static Encoding>,

    /// Pass this many lines at the start of each file, such as a title
    #[arg(long, value_name = "N", default_value = "0", hide_default_value = true)]
    pub skip_lines: u64,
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

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum OutputFormat {
    Jsonl,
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
    /// The format that the file's extension names. An extension for compression is passed over, so
    /// `a.csv.gz` is CSV.
    pub fn named_by(path: &Path) -> Option<Self> {
        let name = path.to_string_lossy().to_ascii_lowercase();
        let mut extensions = name.rsplit('.').take(name.matches('.').count());
        match extensions
            .find(|extension| !["gz", "zst", "zstd", "xz", "bz2"].contains(extension))?
        {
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

    /// Whether the user asks for JSON output, by `--to` or by the name of `--output`. A side output
    /// that is named as a table is still written as a table.
    pub fn writes_json(
        &self,
        format: Option<InputFormat>,
        output: Option<&Path>,
        program: &Program,
    ) -> Result<bool> {
        let named = output.and_then(InputFormat::named_by);
        // Only a last `http` step that sets fields is sure to give JSON. Any other last step may
        // write text that is already a table, so an output named `*.csv` is not refused then.
        let last = program.steps.last().filter(|step| step.question.is_some());
        let sets_fields =
            last.is_some_and(|step| program.targets(step).any(|target| target.is_field()));
        ensure!(
            self.to.is_some()
                || !sets_fields
                || !named.is_some_and(InputFormat::is_table)
                || format.is_some_and(InputFormat::is_table),
            "--output is named as a table, and only a table is written as one; give --from csv if the input is one, or else --to jsonl"
        );
        Ok(self.to.is_some() || named == Some(InputFormat::Jsonl))
    }

    /// `reads_json` says that some step reads or sets a field.
    pub fn settings(
        &self,
        format: Option<InputFormat>,
        reads_json: bool,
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
            self.delimiter.is_none() || format.is_some_and(InputFormat::is_table),
            "--delimiter is for a table; add --from csv"
        );
        let framing = match format {
            Some(InputFormat::Csv | InputFormat::Tsv) => Framing::Table(TableOptions {
                is_tsv: format == Some(InputFormat::Tsv),
                delimiter: self.delimiter,
            }),
            None | Some(InputFormat::Json) if records.is_some() => {
                Framing::Json(OtherArrays::Whole)
            }
            Some(InputFormat::Json) => Framing::Json(OtherArrays::Elements),
            None if reads_json => Framing::Json(OtherArrays::Refused),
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
