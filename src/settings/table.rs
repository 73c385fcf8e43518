//! What the steps do with a table: the columns that they need, and those that they write.

use anyhow::{Result, bail, ensure};

use crate::capsule::Place;
use crate::expr::{Expr, Path, Placeholder, Source};
use crate::input::{Columns, Header, SEPARATORS};
use crate::output::Column;
use crate::step::{Action, Effect, Http, Inserted, RECEIPTS_MEMBER, Step};

/// How much a step depends on a place that it reads.
#[derive(Clone, Copy, PartialEq)]
enum Need {
    /// It has a default.
    Optional,
    /// A condition may ask whether a column is filled that a later step adds.
    Tested,
    Required,
}

impl Need {
    fn required_if(is_required: bool) -> Self {
        if is_required {
            Self::Required
        } else {
            Self::Optional
        }
    }
}

#[derive(Default)]
pub struct TableUse {
    read: Vec<(Path, Need)>,
    reads_whole: bool,
    /// In the order in which they are first set.
    set: Vec<Column>,
    errors: Vec<Column>,
    /// These are emptied if the header has them, and never added.
    deleted: Vec<Column>,
    /// The answers take the rows' place, so the output is no table.
    pub is_replaced: bool,
    /// Why the columns cannot be known at start.
    unknown: Option<&'static str>,
}

impl TableUse {
    pub fn of(steps: &[Step]) -> Result<Self> {
        let mut uses = Self::default();
        for step in steps {
            let is_raw = step.is_raw;
            step.when
                .iter()
                .for_each(|when| uses.reads(&when.test, Need::Tested));
            if let Some(condition) = &step.condition {
                uses.reads(condition, Need::Tested);
            }
            match &step.action {
                Action::Http(http) => uses.add_http(http, is_raw)?,
                Action::Copy(copy) => {
                    copy.key
                        .iter()
                        .for_each(|key| uses.reads(key, Need::Required));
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
                    let is_literal = match &insert.value {
                        Inserted::Template(template) => template.placeholders().next().is_none(),
                        _ => true,
                    };
                    uses.sets(&insert.set_key, is_raw || is_literal);
                }
                Action::Delete(path) if path.is_field() => {
                    add_column(&mut uses.deleted, path, true)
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
        let names = http
            .save
            .iter()
            .flat_map(|save| save.template.placeholders());
        self.fills(http.placeholders().chain(names), http.key.as_ref())?;
        http.endpoint
            .template
            .body_key()
            .into_iter()
            .for_each(|key| self.reads(key, Need::Required));
        http.key
            .iter()
            .for_each(|key| self.reads(key, Need::required_if(http.requires_key)));
        self.reads_whole |= http.reads_record;
        self.is_replaced |= matches!(http.effect, Effect::Replace { .. });
        if http.endpoint.handler.merges_others() {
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
                .for_each(|expr| self.reads(expr, Need::required_if(!used.has_default())));
        }
        Ok(())
    }

    fn reads(&mut self, expr: &Expr, need: Need) {
        let fields = expr
            .as_jq()
            .into_iter()
            .flat_map(|jq| jq.fields())
            .cloned()
            .map(Path::at);
        expr.places()
            .into_iter()
            .chain(fields)
            .for_each(|path| self.reads_place(path, need));
    }

    fn reads_place(&mut self, path: Path, need: Need) {
        if !path.in_metadata() {
            self.reads_whole |= path.place().is_whole();
            let is_open = self.is_replaced
                || self.unknown.is_some()
                || path.place().is_whole()
                || self.is_set(path.place());
            self.read
                .push((path, if is_open { Need::Optional } else { need }));
        }
    }

    /// Whether any step so far sets this place, or one inside or around it.
    fn is_set(&self, place: &Place) -> bool {
        places(self.set.iter().chain(&self.errors)).any(|set| !set.is_apart_from(place))
    }

    fn sets(&mut self, target: &Path, is_raw: bool) {
        if target.is_field() {
            add_column(&mut self.set, target, is_raw);
        } else if !target.in_metadata() {
            self.unknown = Some("a step that replaces the record");
        }
    }

    /// The columns that are written in one output. A row that `is_as_read` gains only its errors.
    pub fn written(&self, header: &Header, is_as_read: bool) -> Result<Vec<Column>> {
        if is_as_read {
            return Ok(self.errors.clone());
        }
        ensure!(
            !self.is_replaced,
            "with nothing to set, the answers replace the rows and are no table; name columns with --set or --merge"
        );
        if let Some(cause) = self.unknown {
            bail!(
                "the new columns of a table must be known at start, and with {cause} they are not; --to jsonl writes JSON"
            );
        }
        let deleted = self
            .deleted
            .iter()
            .filter(|column| header.names.contains(&column.name));
        let mut columns = self.set.clone();
        for column in self.errors.iter().chain(deleted) {
            if columns.iter().all(|known| known.name != column.name) {
                columns.push(column.clone());
            }
        }
        Ok(columns)
    }

    /// Checks the header, and says which of its columns the records must have.
    pub fn columns(
        &self,
        header: &Header,
        has_side_effects: bool,
        needs_all: bool,
    ) -> Result<Columns> {
        for (path, need) in &self.read {
            let is_there = *need == Need::Optional
                || *need == Need::Tested && self.is_set(path.place())
                || header.names.iter().any(|name| is_in(path.place(), name));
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
            let written = places(self.set.iter().chain(&self.errors).chain(&self.deleted));
            let read = self.read.iter().map(|(path, _)| path.place());
            read.chain(written).any(|place| is_in(place, name))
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

fn places<'a>(columns: impl Iterator<Item = &'a Column>) -> impl Iterator<Item = &'a Place> {
    columns.filter_map(|column| column.place.as_ref())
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
        let advice = match name.trim() == name {
            true => "",
            false => ", and add |trim if its cells have spaces too",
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
