//! What the steps do with a table: the columns that they need, and those that they write.

use anyhow::{Result, bail, ensure};

use crate::capsule::Place;
use crate::expr::{Expr, Path, Placeholder, Source};
use crate::input::{Columns, Header, SEPARATORS};
use crate::output::Column;
use crate::step::{Action, Effect, Http, Inserted, RECEIPTS_MEMBER, Step};

#[derive(Default)]
pub struct TableUse {
    /// The places that must be in the header, since no step sets them.
    needed: Vec<Path>,
    read: Vec<Path>,
    reads_whole: bool,
    /// In the order in which they are first set.
    pub written: Vec<Column>,
    pub errors: Vec<Column>,
    /// The answers take the rows' place, so the output is no table.
    pub is_replaced: bool,
    /// Why the columns cannot be known at start.
    pub unknown: Option<&'static str>,
}

impl TableUse {
    pub fn of(steps: &[Step]) -> Result<Self> {
        let mut uses = Self::default();
        for step in steps {
            let is_raw = step.is_raw;
            step.when
                .iter()
                .for_each(|when| uses.reads(&when.test, true));
            for key in step.condition.iter().flat_map(|condition| condition.keys()) {
                uses.reads_place(key.cloned().unwrap_or(Path::at(Place::default())), true);
            }
            match &step.action {
                Action::Http(http) => uses.add_http(http, is_raw)?,
                Action::Copy(copy) => {
                    copy.key.iter().for_each(|key| uses.reads(key, true));
                    uses.reads_whole |= copy.key.is_none();
                    uses.sets(
                        copy.set_key.as_ref().unwrap_or(&Path::at(Place::default())),
                        is_raw,
                    );
                }
                Action::Insert(insert) => {
                    if let Inserted::Template(template) = &insert.value {
                        uses.fills(template.placeholders(), insert.key.as_ref())?;
                    }
                    // The user's own text may well be a formula.
                    uses.sets(&insert.set_key, is_raw || matches!(&insert.value, Inserted::Template(template) if template.placeholders().next().is_none()));
                }
                Action::Delete(path) => uses.sets(path, is_raw),
                Action::Jq(_) => uses.unknown = Some("a `jq` step"),
                Action::Pipeline(_) | Action::Route(_) | Action::Drop => {}
            }
            if let Some(key) = step.error_key.as_ref().filter(|key| key.is_field()) {
                add_column(&mut uses.errors, key, false);
            }
        }
        Ok(uses)
    }

    fn add_http(&mut self, http: &Http, is_raw: bool) -> Result<()> {
        let templates = http
            .batch_item
            .into_iter()
            .chain(http.save.iter().map(|save| &save.template));
        let placeholders = http
            .endpoint
            .template
            .placeholders()
            .chain(templates.flat_map(|template| template.placeholders()));
        self.fills(placeholders, http.key.as_ref())?;
        http.endpoint
            .template
            .body_key()
            .into_iter()
            .for_each(|key| self.reads(key, true));
        http.key
            .iter()
            .for_each(|key| self.reads(key, http.requires_key));
        self.reads_whole |= http.reads_record;
        self.is_replaced |= matches!(http.effect, Effect::Replace { .. });
        let merged = http
            .endpoint
            .handler
            .sources()
            .last()
            .filter(|_| http.merge.is_some());
        if merged.is_some_and(|source| source.member_names().has_others) {
            self.unknown =
                Some("a --merge that does not name each member, as '{country, city}' does,");
        }
        http.targets()
            .iter()
            .for_each(|target| self.sets(target, is_raw));
        Ok(())
    }

    fn fills<'a>(
        &mut self,
        placeholders: impl Iterator<Item = &'a Placeholder>,
        key: Option<&Expr>,
    ) -> Result<()> {
        for used in placeholders {
            let is_data = matches!(used.source, Source::Data);
            ensure!(
                !is_data || key.is_some() || self.is_replaced,
                "in a table, ${{data}} needs --key to name a column; --from lines reads the file as lines"
            );
            used.source
                .expr()
                .or(key.filter(|_| is_data))
                .into_iter()
                .for_each(|expr| self.reads(expr, !used.has_default()));
        }
        Ok(())
    }

    fn reads(&mut self, expr: &Expr, is_needed: bool) {
        let fields = expr
            .as_jq()
            .into_iter()
            .flat_map(|jq| jq.fields())
            .cloned()
            .map(Path::at);
        expr.places()
            .into_iter()
            .chain(fields)
            .for_each(|path| self.reads_place(path, is_needed));
    }

    fn reads_place(&mut self, path: Path, is_needed: bool) {
        if !path.in_metadata() {
            self.reads_whole |= path.place().is_whole();
            let is_open = self.is_replaced || self.unknown.is_some() || path.place().is_whole();
            self.needed
                .extend((is_needed && !is_open).then(|| path.clone()));
            self.read.push(path);
        }
    }

    fn sets(&mut self, target: &Path, is_raw: bool) {
        if target.is_field() {
            add_column(&mut self.written, target, is_raw);
        } else if !target.in_metadata() {
            self.unknown = Some("a step that replaces the record");
        }
    }

    /// Checks the header, and says which of its columns the records must have.
    pub fn columns(
        &self,
        header: &Header,
        has_side_effects: bool,
        needs_all: bool,
    ) -> Result<Columns> {
        let written = || {
            self.written
                .iter()
                .chain(&self.errors)
                .filter_map(|column| column.place.as_ref())
        };
        for path in &self.needed {
            let is_there = header.names.iter().any(|name| is_in(path.place(), name))
                || written().any(|place| !place.is_apart_from(path.place()));
            if !is_there {
                let name = name_of(path);
                bail!(
                    "{} has no column {name:?}; its header has {}{}",
                    header.file,
                    header.describe(),
                    hint(header, &name)
                );
            }
        }
        let is_used = |name: &str| {
            self.read
                .iter()
                .map(Path::place)
                .chain(written())
                .any(|place| is_in(place, name))
        };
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
            .position(|name| has_side_effects && name == RECEIPTS_MEMBER);
        Ok(Columns::new(header, receipts, |name| {
            needs_all || self.reads_whole || is_used(name)
        }))
    }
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
    match place.name(0, place.list.len() - 1).filter(|_| is_named) {
        Some(name) => String::from_utf8_lossy(name).into(),
        None => path.as_str().trim_start_matches(['$', '.']).into(),
    }
}

fn add_column(columns: &mut Vec<Column>, target: &Path, is_raw: bool) {
    let (name, mut place) = (name_of(target), target.place().clone());
    place.joins = true;
    match columns.iter_mut().find(|column| column.name == name) {
        Some(column) => column.is_raw &= is_raw,
        None => columns.push(Column {
            name,
            place: Some(place),
            is_raw,
        }),
    }
}

/// Whether a place is the column of this name, or inside it.
fn is_in(place: &Place, name: &str) -> bool {
    (0..place.list.len()).any(|last| place.name(0, last) == Some(name.as_bytes()))
}

/// What would make the header have this column.
fn hint(header: &Header, wanted: &str) -> String {
    let is_like = |cell: &str| cell.trim().trim_matches('"').eq_ignore_ascii_case(wanted);
    if let Some(name) = header.names.iter().find(|name| is_like(name)) {
        return format!("; write .{name:?} for that one");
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
