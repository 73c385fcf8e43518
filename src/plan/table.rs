//! What the steps do with a table: the columns that they need, and those that they write.

use std::collections::HashSet;

use anyhow::{Result, bail, ensure};
use hashlink::LinkedHashMap;

use super::path_index::PathIndex;
use super::program::Program;
use crate::capsule::Place;
use crate::expr::Path;
use crate::input::{Columns, Header, SEPARATORS};
use crate::operation::{Change, Need};
use crate::output::Column;
use crate::resolve::RECEIPTS_MEMBER;

/// Columns by name, in the order in which they were first added.
type ColumnsByName = LinkedHashMap<String, Column>;

#[derive(Default)]
pub struct TableUse {
    read: Vec<(Path, Need)>,
    reads_whole: bool,
    set: ColumnsByName,
    errors: ColumnsByName,
    /// The paths of `set` and `errors`.
    added: PathIndex<()>,
    /// The columns that steps delete. Such a column is emptied if the header has it, and is never
    /// added.
    deleted: ColumnsByName,
    /// The answers replace the rows, so the output is not a table.
    pub is_replaced: bool,
    /// If the output's columns cannot be known at start, a description of the operation that
    /// prevents it.
    pub unknown: Option<&'static str>,
}

impl TableUse {
    pub fn of(program: &Program) -> Result<Self> {
        let mut uses = Self::default();
        for step in program.steps {
            for access in program.accesses(step) {
                for read in access.reads {
                    uses.reads(read.path, read.need)?;
                }
                for (path, change) in &access.writes {
                    uses.writes(path, *change, step.is_raw);
                }
            }
            if let Some(key) = step.error_key.as_ref().filter(|key| key.is_field()) {
                add_column(&mut uses.errors, key, false);
                uses.added.insert(key, ());
            }
        }
        Ok(uses)
    }

    fn reads(&mut self, path: Path, need: Need) -> Result<()> {
        ensure!(
            need != Need::Line || self.is_replaced,
            "in a table, ${{data}} needs --key to name a column; --from lines reads the file as lines"
        );
        if !path.in_metadata() {
            let is_whole = path.place().is_whole();
            self.reads_whole |= is_whole;
            let is_open = self.is_replaced
                || self.unknown.is_some()
                || is_whole
                || self.added.has_overlap(&path);
            self.read
                .push((path, if is_open { Need::Optional } else { need }));
        }
        Ok(())
    }

    fn writes(&mut self, target: &Path, change: Change, is_raw: bool) {
        match change {
            _ if target.in_metadata() => {}
            Change::ReplaceByAnswer => self.is_replaced = true,
            Change::SetAnywhere(cause) => self.unknown = Some(cause),
            _ if !target.is_field() => self.unknown = Some("a step that replaces the record"),
            Change::Delete => add_column(&mut self.deleted, target, true),
            Change::Set | Change::SetLiteral => {
                // A literal is written raw, without the escaping that keeps a spreadsheet from
                // running a cell as a formula. The user wrote that text, and may well mean it as a
                // formula.
                add_column(
                    &mut self.set,
                    target,
                    is_raw || change == Change::SetLiteral,
                );
                self.added.insert(target, ());
            }
        }
    }

    /// The columns that the steps write in one output. A row that `is_as_read`, as a failed one is,
    /// gains only its errors.
    pub fn written(&self, header: &Header, is_as_read: bool) -> Vec<Column> {
        if is_as_read {
            return self.errors.values().cloned().collect();
        }
        let deleted = self
            .deleted
            .values()
            .filter(|column| header.names.contains(&column.name));
        let mut columns = self.set.clone();
        for column in self.errors.values().chain(deleted) {
            if !columns.contains_key(&column.name) {
                columns.insert(column.name.clone(), column.clone());
            }
        }
        columns.into_iter().map(|(_, column)| column).collect()
    }

    /// The paths that must be in the input's columns.
    fn needed(&self) -> impl Iterator<Item = &Path> {
        let needed = self.read.iter().filter(|(path, need)| match need {
            Need::Optional => false,
            // A condition may test a column that the input lacks, if some step adds that column.
            Need::Tested => !self.added.has_overlap(path),
            Need::Required | Need::Line => true,
        });
        needed.map(|(path, _)| path)
    }

    pub fn reads_whole(&self) -> bool {
        self.reads_whole
    }

    /// Checks the header, and says which of its columns the records must have. `carries` says that
    /// a column `_enrich` is not the user's data, but what an earlier run stored there to go on
    /// with a failed row.
    pub fn columns(&self, header: &Header, carries: bool, needs_all: bool) -> Result<Columns> {
        let members = header.member_names();
        let names = HashSet::<_>::from_iter(members.iter().map(String::as_bytes));
        for path in self.needed() {
            if !columns_around(path.place()).any(|name| names.contains(name)) {
                let name = name_of(path);
                bail!(
                    "{} has no column {name:?}; its header has {}{}",
                    header.file,
                    header.describe(),
                    hint(header, &name)
                );
            }
        }
        let written = self
            .set
            .values()
            .chain(self.errors.values())
            .chain(self.deleted.values());
        let written = written.filter_map(|column| column.place.as_ref());
        let read = self.read.iter().map(|(path, _)| path.place());
        let used_names = HashSet::<_>::from_iter(read.chain(written).flat_map(columns_around));
        let is_used = |name: &str| used_names.contains(name.as_bytes());
        let mut used = Vec::from_iter(header.names.iter().filter(|name| is_used(name)));
        used.sort();
        if let Some(pair) = used.windows(2).find(|pair| pair[0] == pair[1]) {
            bail!(
                "{} has two columns named {:?}; rename one",
                header.file,
                pair[0]
            );
        }
        let receipts = header
            .names
            .iter()
            .position(|name| carries && name == RECEIPTS_MEMBER);
        Ok(Columns::new(header, receipts, |name| {
            needs_all || self.reads_whole || is_used(name)
        }))
    }
}

/// For each value that the steps need from a row, the names of the columns that could hold it.
pub fn needed_columns(program: &Program) -> Vec<Vec<String>> {
    // A program that cannot work on a table is refused later, if the input turns out to have a header.
    let uses = TableUse::of(program).unwrap_or_default();
    let names = |path: &Path| {
        columns_around(path.place())
            .map(|name| String::from_utf8_lossy(name).into())
            .collect()
    };
    uses.needed().map(names).collect()
}

pub fn receipts_column() -> Column {
    Column {
        name: RECEIPTS_MEMBER.into(),
        place: None,
        is_raw: true,
    }
}

/// The column for `.geo.country` is named `geo.country`.
fn name_of(path: &Path) -> String {
    let place = path.place();
    let is_named = (0..place.list.len()).all(|at| place.name(at, at).is_some());
    match place.name(0, place.list.len() - 1) {
        Some(name) if is_named => String::from_utf8_lossy(name).into(),
        _ => path.as_str().trim_start_matches(['$', '.']).into(),
    }
}

fn add_column(columns: &mut ColumnsByName, target: &Path, is_raw: bool) {
    let name = name_of(target);
    let mut place = target.place().clone();
    place.joins = true;
    match columns.get_mut(&name) {
        Some(column) => column.is_raw &= is_raw,
        None => {
            columns.insert(
                name.clone(),
                Column {
                    name,
                    place: Some(place),
                    is_raw,
                },
            );
        }
    }
}

/// The names of the columns that could hold this place: `a` and `a.b` for the place `.a.b`.
fn columns_around(place: &Place) -> impl Iterator<Item = &[u8]> {
    (0..place.list.len()).filter_map(|last| place.name(0, last))
}

/// A hint for the error that the header lacks the column `wanted`: another spelling, another header
/// line, or another separator.
fn hint(header: &Header, wanted: &str) -> String {
    let is_like = |cell: &str| cell.trim().trim_matches('"').eq_ignore_ascii_case(wanted);
    if let Some(name) = header.names.iter().find(|name| is_like(name)) {
        let advice = if name.trim() == name {
            ""
        } else {
            ", and add |trim if its cells have spaces too"
        };
        return format!("; write .{name:?} for that one{advice}");
    }
    let is_separator =
        |character| u8::try_from(character).is_ok_and(|byte| SEPARATORS.contains(&byte));
    let mut lines = header
        .sample
        .split(|byte| *byte == header.dialect.terminator);
    match lines.position(|line| {
        String::from_utf8_lossy(line)
            .split(is_separator)
            .any(is_like)
    }) {
        Some(index) => format!(
            "; if line {} is the header, give --skip-lines {}",
            header.lines + index as u64 + 1,
            header.lines + index as u64
        ),
        None if header
            .names
            .iter()
            .any(|name| name.contains(wanted) && name.len() > wanted.len() + 1) =>
        {
            "; if the separator is another, give --delimiter".into()
        }
        None => String::new(),
    }
}
