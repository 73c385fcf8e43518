//! What an operation declares that it reads, writes and waits for. The plan's analysis works from
//! this.

use crate::expr::{Expr, Path, Placeholder, Source};

#[derive(Default)]
pub struct Access<'a> {
    pub reads: Vec<Read<'a>>,
    pub writes: Vec<(Path, Change)>,
    /// The operation reads a field, so the record must be JSON.
    pub reads_fields: bool,
    /// The operation runs jq on the whole record, which may be JSON or a line of text.
    pub takes_text: bool,
    /// The operation fills in `${@uuid}`.
    pub uses_uuid: bool,
    /// The operation is a condition: what it reads decides only whether the step applies.
    pub is_condition: bool,
    /// The operation decides from all the record's answers so far whether the record goes on, as
    /// `--changed-only` does. So it depends on every earlier step.
    pub judges_answers: bool,
    /// The operation takes the record out of the stream, so that no later step sees it.
    pub ends_record: bool,
    /// The operation waits until the record has claimed its key of `--once`, so that no other run
    /// sends the same request.
    pub claims: bool,
    /// The operation may return [`super::Flow::Wait`].
    pub waits: bool,
    /// The operation waits for the answers to the step's requests, if the step has any.
    pub asks: bool,
    /// The operation makes the step ask once for each element of an array.
    pub asks_for_each: bool,
    /// The operation waits until the items of the record's list have become records.
    pub splits: bool,
}

pub struct Read<'a> {
    pub path: Path,
    pub need: Need,
    /// The placeholder that reads the value, if the value goes into a template.
    pub placeholder: Option<&'a Placeholder>,
}

/// How much an operation depends on a value that it reads.
#[derive(Clone, Copy, PartialEq)]
pub enum Need {
    /// The operation works without the value, as when a placeholder has a default.
    Optional,
    /// A condition tests the value, which may be missing.
    Tested,
    Required,
    /// The operation needs the whole record as the line that was read. A row of a table cannot be
    /// used that way.
    Line,
}

/// What a write does at its path.
#[derive(Clone, Copy, PartialEq)]
pub enum Change {
    Set,
    /// The write sets text that the user wrote, and not a value from a record or an answer.
    SetLiteral,
    Delete,
    /// An answer takes the place of the whole record.
    ReplaceByAnswer,
    /// The write may set any member. The text describes the operation, for error messages.
    SetAnywhere(&'static str),
}

impl<'a> Access<'a> {
    pub fn waiting() -> Self {
        Self {
            waits: true,
            ..Self::default()
        }
    }

    pub fn ending() -> Self {
        Self {
            ends_record: true,
            ..Self::default()
        }
    }

    pub fn reads_path(mut self, path: Path, need: Need) -> Self {
        self.reads.push(Read {
            path,
            need,
            placeholder: None,
        });
        self
    }

    pub fn reads(mut self, expr: &Expr, need: Need) -> Self {
        self.note_input(expr);
        let paths = expr.places().into_iter().chain(fields_beside_whole(expr));
        paths.fold(self, |access, path| access.reads_path(path, need))
    }

    /// Adds the reads of a template's placeholders. `key` is the expression that `${data}` stands
    /// for.
    pub fn fills(
        mut self,
        placeholders: impl Iterator<Item = &'a Placeholder>,
        key: Option<&Expr>,
    ) -> Self {
        for used in placeholders {
            self.uses_uuid |= matches!(used.source, Source::Uuid);
            let is_data = matches!(used.source, Source::Data);
            let need = match key {
                None if is_data => Need::Line,
                _ if used.has_default() => Need::Optional,
                _ => Need::Required,
            };
            let expr = if is_data { key } else { used.source.expr() };
            if let Some(expr) = expr {
                self.note_input(expr);
            }
            let paths = used
                .places(key)
                .into_iter()
                .chain(expr.into_iter().flat_map(fields_beside_whole));
            self.reads.extend(paths.map(|path| Read {
                path,
                need,
                placeholder: Some(used),
            }));
        }
        self
    }

    /// Whether the operation reads `.`, which for a line of text is that line.
    pub fn reads_whole_record(&self) -> bool {
        let is_whole = |read: &Read| read.path.is_whole() && !read.path.in_metadata();
        self.reads
            .iter()
            .any(|read| is_whole(read) && !matches!(read.need, Need::Line))
    }

    fn note_input(&mut self, expr: &Expr) {
        if expr.takes_text() {
            self.takes_text = true;
        } else if expr.is_field() {
            self.reads_fields = true;
        }
    }

    pub fn writes(mut self, path: Path, change: Change) -> Self {
        self.writes.push((path, change));
        self
    }

    /// Whether the record must be an object to have room for what the operation writes.
    pub fn sets_fields(&self) -> bool {
        self.writes.iter().any(|(path, change)| match change {
            Change::Set | Change::SetLiteral => path.is_field(),
            Change::SetAnywhere(_) => true,
            Change::Delete | Change::ReplaceByAnswer => false,
        })
    }
}

/// The fields that a jq expression names, if it also reads the whole record. They are declared too,
/// so that a table's header is checked for those columns.
fn fields_beside_whole(expr: &Expr) -> impl Iterator<Item = Path> {
    let jq = expr.as_jq().filter(|jq| jq.reads_whole);
    jq.into_iter()
        .flat_map(|jq| jq.fields().cloned().map(Path::at))
}
