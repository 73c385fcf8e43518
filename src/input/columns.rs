//! Makes each row of a table an object whose members are its cells.

use super::cell::{CellReader, Dialect, Quoting};
use super::header::Header;
use crate::capsule::{Capsule, json};
use crate::failure::{Failure, Kind};

/// Which columns of a table become members of its records.
#[derive(Clone)]
pub struct Columns {
    dialect: Dialect,
    /// By the index of the column, its member; `None` for a column that nothing reads.
    members: Vec<Option<ColumnMember>>,
    /// The column that holds what a failed row's requests got, so that they are not sent again when
    /// the row is given as input. It becomes no member.
    pub receipts: Option<usize>,
}

#[derive(Clone)]
struct ColumnMember {
    /// The name as it stands between quotes.
    name: Vec<u8>,
    is_trimmed: bool,
}

impl Columns {
    pub fn new(header: &Header, receipts: Option<usize>, is_read: impl Fn(&str) -> bool) -> Self {
        let member = |(index, name): (usize, &String)| {
            let mut member = ColumnMember {
                name: Vec::new(),
                is_trimmed: header.padded.contains(&index),
            };
            json::escape_into(name.as_bytes(), &mut member.name);
            (is_read(name) && Some(index) != receipts).then_some(member)
        };
        let mut members = Vec::from_iter(header.member_names().iter().enumerate().map(member));
        while members.pop_if(|member| member.is_none()).is_some() {}
        Self {
            dialect: header.dialect,
            members,
            receipts,
        }
    }
}

pub struct RowDecoder {
    pub columns: Columns,
    pub reader: CellReader,
}

impl RowDecoder {
    pub fn new(columns: &Columns) -> Self {
        Self {
            columns: columns.clone(),
            reader: CellReader::new(columns.dialect),
        }
    }

    pub fn decode(&mut self, capsule: &mut Capsule) -> Result<(), Failure> {
        let members = &self.columns.members;
        capsule.is_row = true;
        let own_columns = capsule
            .own_columns
            .map_or(usize::MAX, |count| count as usize);
        capsule.decode(|row, object| {
            let mut cells = 0;
            self.reader.read(row, members.len(), |index, _, text| {
                cells += 1;
                match (&members[index], text) {
                    (None, _) => {}
                    (_, None | Some(b"")) if index >= own_columns => {}
                    (Some(member), None) => object.add_json(&member.name, json::NULL),
                    (Some(member), Some(text)) if member.is_trimmed => {
                        object.add_string(&member.name, text.trim_ascii())
                    }
                    (Some(member), Some(text)) => object.add_string(&member.name, text),
                }
            });
            for left_out in members[cells..].iter().flatten() {
                object.add_string(&left_out.name, b"");
            }
        });
        // New cells are UTF-8, so a row in another encoding would make an output of two encodings.
        let is_utf8 = |text| simdutf8::basic::from_utf8(text).is_ok();
        if !is_utf8(capsule.data.original()) {
            return Err(Failure::new(Kind::Input, "the row is not UTF-8")
                .with_hint("name the encoding, as in --encoding windows-1252"));
        }
        if self.columns.dialect.quoting == Quoting::Backslash && !is_utf8(capsule.data.text()) {
            let cause = "an escape in the row stands for a byte that is not UTF-8";
            return Err(Failure::new(Kind::Input, cause));
        }
        Ok(())
    }

    /// The failure of a row that cannot be read, such as one with too many cells. The record
    /// becomes an empty object, in which `--error-key` has room.
    pub fn reject(&self, capsule: &mut Capsule, cause: &str) -> Failure {
        capsule.is_row = true;
        capsule.decode(|_, _| {});
        let failure = Failure::new(Kind::Input, cause);
        let has_backslash = capsule.data.original().contains(&b'\\');
        if has_backslash && self.columns.dialect.quoting == Quoting::Double {
            return failure.with_hint(
                "if a backslash escapes here, as in a database's dump, give --quoting backslash",
            );
        }
        failure
    }
}
