//! What an operation declares of itself, for the plan's analysis.

use crate::expr::{Expr, Path, Placeholder, Source};

#[derive(Default)]
pub struct Access<'a> {
    pub reads: Vec<Read<'a>>,
    pub writes: Vec<(Path, Change)>,
    /// It reads a field, so the record must be JSON.
    pub reads_fields: bool,
    /// What it reads decides only whether the step applies.
    pub is_condition: bool,
    /// Whether it lets the record go on depends on all the answers so far.
    pub judges_answers: bool,
    /// It may return [`super::Flow::Wait`].
    pub waits: bool,
    /// It waits for the answers to the step's requests, if the step has any.
    pub asks: bool,
    /// It makes the step ask once for each element of an array.
    pub asks_for_each: bool,
    /// It is the operation that waits for the record's items.
    pub splits: bool,
}

pub struct Read<'a> {
    pub path: Path,
    pub need: Need,
    /// If the value goes into a template.
    pub placeholder: Option<&'a Placeholder>,
}

/// How much an operation depends on a place that it reads.
#[derive(Clone, Copy, PartialEq)]
pub enum Need {
    /// It has a default.
    Optional,
    /// It only looks at what is there.
    Tested,
    Required,
    /// It takes the record as the line that was read, which a row of a table is not.
    Line,
}

/// What a write does to its place.
#[derive(Clone, Copy, PartialEq)]
pub enum Change {
    Set,
    /// It sets the user's own text.
    SetLiteral,
    Delete,
    /// An answer takes the place of the whole record.
    ReplaceByAnswer,
    /// It may set any member. The text names the operation, for a message.
    SetAnywhere(&'static str),
}

impl<'a> Access<'a> {
    pub fn waiting() -> Self {
        Self {
            waits: true,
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
        self.reads_fields |= expr.is_field();
        let paths = expr.places().into_iter().chain(fields_beside_whole(expr));
        paths.fold(self, |access, path| access.reads_path(path, need))
    }

    /// `key` is what `${data}` stands for.
    pub fn fills(
        mut self,
        placeholders: impl Iterator<Item = &'a Placeholder>,
        key: Option<&Expr>,
    ) -> Self {
        for used in placeholders {
            let is_data = matches!(used.source, Source::Data);
            let need = match key {
                None if is_data => Need::Line,
                _ if used.has_default() => Need::Optional,
                _ => Need::Required,
            };
            let expr = if is_data { key } else { used.source.expr() };
            self.reads_fields |=
                used.source.is_field() || is_data && key.is_some_and(Expr::is_field);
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

/// A table must have the columns that jq names, even if jq reads the whole row too.
fn fields_beside_whole(expr: &Expr) -> impl Iterator<Item = Path> {
    let jq = expr.as_jq().filter(|jq| jq.reads_whole);
    jq.into_iter()
        .flat_map(|jq| jq.fields().cloned().map(Path::at))
}
