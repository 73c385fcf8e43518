//! The columns of an export, which is a table made from any records: guesses them from records, and
//! lays each record out as a row.

use std::ops::Range;

use foldhash::{HashMap, HashMapExt, HashSet};
use hashlink::LinkedHashMap;

use super::cell::write_value;
use crate::capsule::{Outline, Shape, json};
use crate::input::Dialect;

/// The name of the last column, which holds what has no column of its own.
pub const OTHER: &str = "_other";
/// A spreadsheet has 16,384 columns, and one is kept for [`OTHER`].
const MOST_COLUMNS: usize = 16_383;
/// This keeps the header small enough to be read back by a resumed run.
const LONGEST_NAME: usize = 200;

/// The names of the columns that hold these objects, in the order in which they are first seen.
pub fn guess<'a>(objects: impl Iterator<Item = &'a [u8]>) -> Vec<String> {
    let mut has_value = LinkedHashMap::new();
    for object in objects {
        add_names(object, "", &mut has_value);
    }
    // A member that is `null` in some records and an object in others needs only the object's columns.
    let parents = HashSet::from_iter(has_value.keys().flat_map(|name| parents_of(name)));
    let needed = has_value
        .iter()
        .filter(|(name, has_value)| **has_value || !parents.contains(name.as_str()));
    needed
        .map(|(name, _)| name.clone())
        .take(MOST_COLUMNS)
        .collect()
}

/// Notes the name of each member that is no object with members, and whether it has had a value.
fn add_names(object: &[u8], prefix: &str, has_value: &mut LinkedHashMap<String, bool>) {
    for member in &Outline::of_valid(object).members {
        let Some(own) = json::text_of(&object[member.name()]) else {
            continue;
        };
        let name = format!("{prefix}{own}");
        if name == OTHER || name.len() > LONGEST_NAME || name.contains(char::is_control) {
            continue;
        }
        let value = &object[member.value()];
        if value.starts_with(b"{") && !is_nothing(value) {
            add_names(value, &format!("{name}."), has_value);
        } else if let Some(known) = has_value.get_mut(&name) {
            *known |= !is_nothing(value);
        } else {
            has_value.insert(name, !is_nothing(value));
        }
    }
}

/// Whether the value is `null` or an empty object.
fn is_nothing(value: &[u8]) -> bool {
    value == json::NULL
        || matches!(value, [b'{', inside @ .., b'}'] if inside.trim_ascii().is_empty())
}

/// For `a.b.c`, the names `a` and `a.b`.
fn parents_of(name: &str) -> impl Iterator<Item = &str> {
    name.match_indices('.').map(|(at, _)| &name[..at])
}

/// What a name such as `to.city` is to the table.
#[derive(Clone, Copy, Default)]
struct NameUse {
    column: Option<usize>,
    /// Some column's name starts with this name and a dot.
    is_parent: bool,
}

pub struct RowWriter {
    uses: HashMap<Vec<u8>, NameUse>,
    dialect: Dialect,
    is_raw: bool,
    /// The rows end in the column [`OTHER`].
    pub has_other: bool,
    /// For each column, where its value is in the current record.
    cells: Vec<Option<Range<usize>>>,
    /// The members of the current record that have no column, as a JSON object.
    other: Vec<u8>,
    /// The name of the member that is being placed, after those of the objects around it.
    name: Vec<u8>,
}

impl RowWriter {
    pub fn new(names: &[String], dialect: Dialect, is_raw: bool) -> Self {
        let mut uses = HashMap::<_, NameUse>::new();
        for (index, name) in names.iter().enumerate() {
            uses.entry(name.as_bytes().to_vec()).or_default().column = Some(index);
            for parent in parents_of(name) {
                uses.entry(parent.into()).or_default().is_parent = true;
            }
        }
        Self {
            uses,
            dialect,
            is_raw,
            has_other: false,
            cells: vec![None; names.len()],
            other: Vec::new(),
            name: Vec::new(),
        }
    }

    /// Finds the cells of an object, and says whether all its members have columns.
    pub fn place(&mut self, object: &[u8], outline: &Outline) -> bool {
        self.cells.fill(None);
        self.other.clear();
        self.name.clear();
        self.place_members(object, outline, 0)
    }

    /// `offset` is where `text` starts in the record. If some members have no column, this appends
    /// an object of them to `self.other`, and returns false.
    fn place_members(&mut self, text: &[u8], outline: &Outline, offset: usize) -> bool {
        let prefix = self.name.len();
        let start = self.other.len();
        for (index, member) in outline.members.iter().enumerate() {
            self.name.truncate(prefix);
            let quoted = &text[member.name()];
            match json::bytes_of(quoted) {
                Some(name) => self.name.extend_from_slice(&name),
                // An array's element has no name, and goes by its index.
                None => self.name.extend_from_slice(index.to_string().as_bytes()),
            }
            let NameUse { column, is_parent } =
                self.uses.get(&self.name).copied().unwrap_or_default();
            let range = member.value();
            let value = &text[range.clone()];
            let mut is_placed = is_parent && is_nothing(value);
            if let Some(column) = column
                && self.cells[column].is_none()
            {
                self.cells[column] = Some(offset + range.start..offset + range.end);
                is_placed = true;
            }
            // Only `--columns` can give an array's element a column, and such a table has no `OTHER`.
            // So an array is entered only in a table without that column.
            let is_container =
                value.starts_with(b"{") || value.starts_with(b"[") && !self.has_other;
            if is_placed && !(is_parent && is_container) {
                continue;
            }
            let before = self.other.len();
            self.other.push(if before == start { b'{' } else { b',' });
            self.other.extend_from_slice(quoted);
            self.other.push(b':');
            if is_parent && is_container {
                self.name.push(b'.');
                is_placed |=
                    self.place_members(value, &Outline::of_valid(value), offset + range.start);
            } else if self.has_other {
                self.other.extend_from_slice(value);
            }
            if is_placed {
                self.other.truncate(before);
            }
        }
        if self.other.len() == start {
            return true;
        }
        self.other.push(b'}');
        false
    }

    pub fn write(&mut self, object: &[u8], outline: &Outline, out: &mut Vec<u8>) {
        debug_assert_eq!(outline.shape, Shape::Object);
        let is_placed = self.place(object, outline);
        let start = out.len();
        for cell in &self.cells {
            write_value(
                cell.clone().map(|range| &object[range]),
                self.dialect,
                self.is_raw,
                out,
            );
            out.push(self.dialect.separator);
        }
        if self.has_other {
            write_value((!is_placed).then_some(&self.other), self.dialect, true, out);
        } else {
            out.pop();
        }
        self.dialect.keep_empty_row(start, out);
        out.push(b'\n');
    }
}
