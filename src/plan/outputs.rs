//! Chooses the encoder of each output, from what the user asked for and what the input is.

use anyhow::{Result, ensure};

use super::program::Program;
use super::table::{TableUse, receipts_column};
use crate::expr::MemberNames;
use crate::input::{Dialect, Header, TableOptions};
use crate::output::{Compression, Encoder, ExportFormat, TableEncoder, TableStart};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum OutputFormat {
    Jsonl,
    Csv,
    Tsv,
}

/// What the options and the files' names say of the outputs.
pub struct OutputSettings {
    /// By the number of the output. `None` leaves a table a table, unless answers replace its rows.
    pub formats: Vec<Option<OutputFormat>>,
    pub compressions: Vec<Option<Compression>>,
    /// `--columns`, for the main output.
    pub columns: Vec<String>,
    pub has_bom: bool,
    pub table: TableOptions,
}

impl OutputSettings {
    pub fn asks_for_table(&self) -> bool {
        let mut formats = self.formats.iter().flatten();
        !self.columns.is_empty() || formats.any(|format| *format != OutputFormat::Jsonl)
    }
}

/// All that the encoders depend on.
pub struct EncoderChoice<'a> {
    pub settings: &'a OutputSettings,
    pub program: &'a Program,
    /// If the input is a table, its header and what the steps do with it.
    pub table: Option<(&'a Header, &'a TableUse)>,
    pub failed_output: Option<usize>,
    pub null_input: bool,
    /// A table of failed rows has the column `_enrich`, in which a row carries what a later run
    /// needs to go on with it.
    pub carries: bool,
}

impl EncoderChoice<'_> {
    pub fn encoders(&self) -> Result<Vec<Encoder>> {
        let outputs = 0..self.settings.formats.len();
        outputs.map(|output| self.encoder(output)).collect()
    }

    fn encoder(&self, output: usize) -> Result<Encoder> {
        let format = self.settings.formats[output];
        let is_failed = Some(output) == self.failed_output;
        let names_columns = output == 0 && !self.settings.columns.is_empty();
        if format == Some(OutputFormat::Jsonl) {
            return Ok(Encoder::Json);
        }
        let wants_table = !is_failed && (format.is_some() || names_columns);
        let Some((header, uses)) = self.table else {
            return Ok(if wants_table {
                self.export(output)
            } else {
                Encoder::Json
            });
        };
        // A row that failed is written as it was read. That is impossible after a split, since an
        // item was never read as a row.
        let is_as_read = is_failed && self.program.splits == 0;
        let keeps_rows = !uses.is_replaced && uses.unknown.is_none() && !names_columns;
        if !is_as_read && !keeps_rows {
            if wants_table {
                return Ok(self.export(output));
            }
            ensure!(
                uses.is_replaced || is_failed,
                "the new columns of a table must be known at start, and with {} they are not; --to csv guesses them, and --to jsonl writes JSON",
                uses.unknown.unwrap_or_default()
            );
            return Ok(Encoder::Json);
        }
        let mut columns = uses.written(header, is_as_read);
        let receipts = receipts_column();
        let start = match self.settings.table.names.len() {
            0 => TableStart::AsRead,
            given_names if is_failed => TableStart::ToFeedBack { given_names },
            given_names => TableStart::Bare {
                width: own_width(header, uses, given_names),
            },
        };
        let keeps_receipts =
            matches!(start, TableStart::AsRead) && header.names.contains(&receipts.name);
        if self.carries && (is_failed || keeps_receipts) {
            columns.push(receipts);
        }
        let separator = if is_failed {
            header.dialect.separator
        } else {
            self.separator(format)
        };
        Ok(Encoder::Table(TableEncoder::new(
            header,
            &columns,
            separator,
            self.has_bom(),
            start,
        )))
    }

    fn has_bom(&self) -> bool {
        self.settings.has_bom || self.table.is_some_and(|(header, _)| header.has_bom)
    }

    fn separator(&self, format: Option<OutputFormat>) -> u8 {
        let options = self.settings.table;
        let of_input = self.table.map(|(header, _)| header.dialect.separator);
        match (format, of_input.or(options.delimiter)) {
            (Some(OutputFormat::Tsv), _) => b'\t',
            (Some(OutputFormat::Csv), Some(b'\t')) if options.is_tsv => b',',
            (_, separator) => separator.unwrap_or(b','),
        }
    }

    fn export(&self, output: usize) -> Encoder {
        let settings = self.settings;
        let mut format = ExportFormat {
            dialect: Dialect {
                separator: self.separator(settings.formats[output]),
                terminator: b'\n',
                quoting: settings.table.quoting,
            },
            has_bom: self.has_bom(),
            is_raw: self.program.steps.iter().any(|step| step.is_raw),
            columns: Vec::new(),
            header: Vec::new(),
        };
        if output == 0 && settings.columns.is_empty() {
            format.columns = self.named_members().into_iter().map(String::from).collect();
        } else if output == 0 {
            format.columns = settings.columns.clone();
        }
        if !format.columns.is_empty() && settings.table.names.is_empty() {
            format.header = format.header_of(&format.columns);
        }
        Encoder::Export(format)
    }

    /// The members that the last step's `--select` or `--merge` names, if they are the whole
    /// record. They are then the table's columns, which need not be guessed.
    fn named_members(&self) -> Vec<&'static str> {
        let steps = self.program.steps;
        let Some((last, question)) = steps
            .last()
            .and_then(|last| Some((last, last.question.as_ref()?)))
        else {
            return Vec::new();
        };
        let selection = &question.selection;
        let fills_empty_record = self.null_input && steps.len() == 1 && selection.merged.is_some();
        let is_whole = last.replaces_record && !selection.joins_pages || fills_empty_record;
        // A record that is skipped, or that is written although it failed, has other members. Under
        // `--each` a record is an array.
        let may_differ = steps
            .iter()
            .any(|step| step.ignore_errors || step.error_key.is_some() || step.encloses > 0)
            || self
                .program
                .accesses(last)
                .any(|access| access.is_condition || access.asks_for_each);
        match selection.sources() {
            [only] if is_whole && !may_differ => match only.member_names() {
                MemberNames {
                    has_others: true, ..
                } => Vec::new(),
                names => names.literal,
            },
            _ => Vec::new(),
        }
    }
}

/// How many columns of a table under `--names` are its own. If the input is an earlier run's file
/// of failed rows, the columns that were added for errors and for `_enrich` follow these.
fn own_width(header: &Header, uses: &TableUse, given_names: usize) -> usize {
    let mut gained = uses.written(header, true);
    gained.push(receipts_column());
    let is_own = |name: &String| gained.iter().all(|column| column.name != *name);
    let last_own = header.names.iter().rposition(is_own);
    given_names.max(last_own.map_or(0, |index| index + 1))
}
