//! Makes a record's requests from the step's templates, and waits for their answers.

use std::borrow::Cow;

use super::access::{Access, Need};
use super::answers::Slot;
use super::kind::{Flow, Operation, Wait};
use super::record::Record;
use super::step::Step;
use super::workspace::Workspace;
use crate::capsule::json;
use crate::expr::{
    Expr, FillError, Path, Placeholder, Scope, Source, Template, Uuids, Value, Values, Variables,
    push_bytes,
};
use crate::failure::{Failure, Kind};
use crate::fetch::Correlation;
use crate::resolve::{Found, Question, RecordRequest};

/// Reads from the record all the values that its requests need, and gives the record a slot for
/// each request, in which its outcome will be put.
#[derive(Clone, Copy)]
pub struct Prepare {
    /// Under `--batch`, the template of the record's value.
    pub batch_item: Option<&'static Template>,
    /// The record must have a value at the step's key, though no placeholder reads it. Without this
    /// check, a request would be sent for a record that lacks the key.
    pub requires_key: bool,
}

/// Waits until the records before this one have got here, so that side effects (requests that may
/// not be repeated) are sent, and locks are given, in input order.
pub struct TakeTurn {
    /// No record may pass one that has had to wait for an earlier record with the same key.
    pub is_strict: bool,
}

/// Waits for the answers that are not at hand.
pub struct Ask;

impl Operation for Prepare {
    fn access<'a>(&'a self, step: &'a Step) -> Access<'a> {
        let question = step.question();
        let mut access = Access::default().fills(self.placeholders(question), step.key.as_ref());
        if let Some(key) = question.endpoint.template.body_key() {
            access = access.reads(key, Need::Required);
        }
        match &step.key {
            Some(key) if self.requires_key => access.reads(key, Need::Required),
            Some(key) => access.reads(key, Need::Optional),
            None => access,
        }
    }

    fn run(&'static self, record: &mut Record, workspace: &mut Workspace) -> Result<Flow, Failure> {
        let step = record.step;
        match self.fill_slots(step, record, workspace) {
            Ok(()) => Ok(Flow::Next),
            Err(FillError::Missing(path)) => lacks_value(record, path),
            Err(FillError::Failed(failure)) => Err(failure),
        }
    }
}

/// Handles a record that has no value at `path`. A lookup is skipped, while a side effect fails the
/// record.
pub fn lacks_value(record: &mut Record, path: &'static str) -> Result<Flow, Failure> {
    let step = record.step;
    let path = match &step.key {
        Some(key) if path == Source::DATA => key.as_str(),
        _ => path,
    };
    if !step.question().has_side_effects() {
        record.lacks(path);
        return Ok(Flow::Skip);
    }
    let cause = format!(
        "not sent, since there is no value at {path}{}",
        Path::hint_for_nothing_at(path)
    );
    let hint = "give it a default, as in ${.a|or:TEXT}, or skip such records with --when";
    Err(Failure::new(Kind::Template, cause).with_hint(hint))
}

impl Prepare {
    pub fn placeholders(self, question: &Question) -> impl Iterator<Item = &Placeholder> {
        let batch_item: Option<&Template> = self.batch_item;
        let of_item = batch_item.into_iter().flat_map(Template::placeholders);
        question.endpoint.template.placeholders().chain(of_item)
    }

    #[inline(always)]
    fn fill_slots(
        &'static self,
        step: &'static Step,
        record: &mut Record,
        workspace: &mut Workspace,
    ) -> Result<(), FillError<'static>> {
        let question = step.question();
        let skips_gaps = record.answers.skips_gaps(question);
        record.for_each_scope(workspace.uuid_seed, |slots, _, mut scope| {
            if self.requires_key && scope.data.as_ref().is_none_or(Value::is_null) {
                return Err(FillError::Missing(Source::DATA));
            }
            scope.sends_null = question.has_side_effects();
            match self.slot(question, &scope, workspace) {
                Ok(slot) => slots.push(slot),
                Err(FillError::Missing(Source::DATA)) if skips_gaps => slots.push(Slot::Skipped),
                Err(error) => return Err(error),
            }
            Ok(())
        })
    }

    #[inline(always)]
    fn slot(
        &'static self,
        question: &'static Question,
        scope: &Scope,
        workspace: &mut Workspace,
    ) -> Result<Slot, FillError<'static>> {
        let filled = &mut workspace.scratch;
        filled.clear();
        if let Some(item) = self.batch_item {
            fill_batch_item(question, item, scope, filled)?;
        }
        question.endpoint.template.fill(scope, filled)?;
        if let Some(found) = workspace.answers.find(question.step(), filled) {
            workspace.cache_hits[question.step()] += 1;
            return Ok(match found {
                Found::Values(offset) => Slot::Shared(offset),
                Found::Outcome(outcome) => Slot::Answered(outcome.clone()),
            });
        }
        let values = Values::new(filled);
        let uuids = question.has_uuid.then(|| Uuids::of_record(scope).into());
        Ok(Slot::Unanswered(Box::new(RecordRequest {
            key: question.memory_key(&values, filled)?,
            values,
            uuids,
            side_effect: None,
            page: None,
            awaited: None,
        })))
    }
}

/// Appends to `filled` the record's item, which stands for it in `${batch}`, and then the item's
/// [`echo`]. These are the first two values of [`crate::fetch::BatchValues`].
fn fill_batch_item(
    question: &Question,
    template: &'static Template,
    scope: &Scope,
    filled: &mut Vec<u8>,
) -> Result<(), FillError<'static>> {
    let item = template.render(scope)?;
    let item = item.trim_ascii();
    let mut in_url = question.endpoint.template.url_placeholders();
    if item == b"\"\"" && in_url.any(|used| matches!(used.source, Source::Batch)) {
        let first = template.placeholders().next();
        return Err(FillError::Missing(
            first.map_or(Source::DATA, Placeholder::name),
        ));
    }
    let batching = question.endpoint.batching.as_ref();
    let echo = match batching.and_then(|batching| batching.correlation.as_ref()) {
        Some(Correlation::Echo(path)) => echo(template, item, Some(path), scope)?,
        Some(Correlation::Keys) => echo(template, item, None, scope)?,
        _ => "".into(),
    };
    push_bytes(filled, item);
    push_bytes(filled, echo.as_bytes());
    Ok(())
}

/// The text by which a result in the batch's response will name this item. `path` selects that text
/// from a result, and is tried on the item too.
fn echo<'a>(
    template: &Template,
    item: &'a [u8],
    path: Option<&Expr>,
    scope: &Scope,
) -> Result<Cow<'a, str>, Failure> {
    if !item.starts_with(b"{") && !item.starts_with(b"[") {
        return Ok(json::text_of(item).unwrap_or_default());
    }
    let in_item = path.and_then(|path| path.read_in(item, Variables::default()).ok()?);
    let mut value = in_item.map(Value::Json).filter(|value| !value.is_null());
    let fields = || {
        template
            .placeholders()
            .filter(|used| used.source.is_record_value())
    };
    let data = fields().find(|used| matches!(used.source, Source::Data));
    if value.is_none()
        && let Some(key) = data.or(fields().next())
    {
        value = key.filtered(scope)?;
    }
    let text = value.and_then(|value| value.text().ok().map(Cow::into_owned));
    Ok(text.unwrap_or_default().into())
}

impl Operation for TakeTurn {
    fn access<'a>(&'a self, _: &'a Step) -> Access<'a> {
        Access::waiting()
    }

    fn run(&'static self, _: &mut Record, _: &mut Workspace) -> Result<Flow, Failure> {
        Ok(Flow::Wait(Wait::Turn {
            is_strict: self.is_strict,
        }))
    }
}

impl Operation for Ask {
    fn access<'a>(&'a self, _: &'a Step) -> Access<'a> {
        Access {
            asks: true,
            ..Access::waiting()
        }
    }

    fn run(&'static self, record: &mut Record, workspace: &mut Workspace) -> Result<Flow, Failure> {
        if !record.answers.has_unanswered() {
            return Ok(Flow::Next);
        }
        record.answers.own(&workspace.answers);
        Ok(Flow::Wait(Wait::Answers))
    }
}
