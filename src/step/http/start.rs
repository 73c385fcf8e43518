//! Reads from a record all that its requests need, or finds why it makes none.

use std::borrow::Cow;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::requests::{RequestSlot, StepRequests};
use super::{Http, Subject};
use crate::address::is_public;
use crate::capsule::{Capsule, json};
use crate::expr::{
    Expr, FillError, Path, Scope, Source, Template, Value, Values, Variables, push_bytes,
};
use crate::failure::Failure;
use crate::step::batching::Correlation;
use crate::step::workspace::Workspace;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

pub enum Start {
    Asks,
    /// Under `--each`, this JSONPath found nothing, so the answer is an empty array.
    NoElements(&'static str),
    /// By the user's own condition.
    Skipped,
    /// Under `--public-ips`, with the value.
    NotAnAddress(Arc<str>),
    /// There is no value at this path.
    Missing(&'static str),
}

impl Http {
    pub fn start(
        &'static self,
        capsule: &Capsule,
        requests: &mut StepRequests,
        workspace: &mut Workspace,
    ) -> Result<Start, Failure> {
        if self.skip_existing && self.has_every_target(capsule)? {
            return Ok(Start::Skipped);
        }
        let data = Scope::data(capsule, self.key.as_ref())?;
        let key = self.key.as_ref().map_or(DATA, Expr::as_str);
        if self.requires_key && data.as_ref().is_none_or(Value::is_null) {
            return Ok(Start::Missing(key));
        }
        let (seed, side_effects) = (workspace.uuid_seed, self.endpoint.policy.side_effects);
        let scope = |data| Scope {
            sends_null: side_effects,
            ..Scope::new(capsule, data, seed)
        };
        if let Some(merge) = &self.merge {
            merge.check_room(capsule)?;
        }
        requests.clear();
        if let Some(elements) = self.elements(data.as_ref()) {
            requests.is_list = true;
            for element in elements {
                match self.slot(&scope(element), workspace) {
                    Ok(slot) => requests.slots.push(slot),
                    Err(FillError::Missing(DATA)) if side_effects => {
                        return Ok(Start::Missing(key));
                    }
                    Err(FillError::Missing(DATA)) => requests.slots.push(RequestSlot::Skipped),
                    Err(FillError::Missing(path)) => return Ok(Start::Missing(path)),
                    Err(FillError::Failed(failure)) => return Err(failure),
                }
            }
            return Ok(match requests.slots.is_empty() && self.is_gap(capsule) {
                true if side_effects => Start::Missing(key),
                true => Start::NoElements(key),
                false => Start::Asks,
            });
        }
        let scope = Scope {
            sends_null: side_effects,
            ..Scope::new(capsule, data, seed)
        };
        match self.slot(&scope, workspace) {
            Ok(RequestSlot::Skipped) => {
                return Ok(self
                    .address(&scope)?
                    .map_or_else(|text| Start::NotAnAddress(text.into()), |_| Start::Skipped));
            }
            Ok(slot) => requests.slots.push(slot),
            Err(FillError::Missing(DATA)) => return Ok(Start::Missing(key)),
            Err(FillError::Missing(path)) => return Ok(Start::Missing(path)),
            Err(FillError::Failed(failure)) => return Err(failure),
        }
        Ok(Start::Asks)
    }

    /// Whether a key with no elements lacks them, rather than selects none from a list that is there.
    fn is_gap(&self, capsule: &Capsule) -> bool {
        let path =
            self.key.as_ref().and_then(Expr::as_path).filter(|path| {
                path.is_plural() && !path.in_metadata() && !path.as_str().contains('?')
            });
        path.is_some_and(|path| {
            let list = Path::at(path.place().clone()).get(capsule).ok().flatten();
            list.is_none_or(|list| *json::compact(&list) != *b"[]")
        })
    }

    /// What `--public-ips` looks at: an address, or else its text.
    fn address(&self, scope: &Scope) -> Result<Result<IpAddr, String>, Failure> {
        let value = match &self.public {
            Some(Subject::Field(placeholder)) => placeholder.filtered(scope)?,
            _ => scope.data.clone(),
        };
        let text = value
            .as_ref()
            .and_then(|value| value.text().ok())
            .unwrap_or_default();
        let address = text
            .trim()
            .parse()
            .map_err(|_| text.chars().take(60).collect());
        if address.is_ok() && !self.has_seen_address.load(Relaxed) {
            self.has_seen_address.store(true, Relaxed);
        }
        Ok(address)
    }

    /// For each of the record's slots, its [`crate::step::SideEffectId::place`].
    pub fn places(&self, capsule: &Capsule) -> Vec<[u8; 8]> {
        let step =
            xxh3_64(&self.endpoint.reuse.receipt_prefix).wrapping_add(self.endpoint.step as u64);
        let place = |element: Option<Value>| {
            let text = element
                .as_ref()
                .and_then(|element| element.text().ok())
                .unwrap_or_default();
            xxh3_64_with_seed(text.as_bytes(), step).to_le_bytes()
        };
        let data = self
            .each
            .then(|| Scope::data(capsule, self.key.as_ref()).ok()?)
            .flatten();
        self.elements(data.as_ref()).map_or_else(
            || vec![place(None)],
            |elements| elements.map(place).collect(),
        )
    }

    /// Under `--each`, the key's elements.
    pub(super) fn elements<'a>(
        &self,
        data: Option<&'a Value>,
    ) -> Option<impl Iterator<Item = Option<Value<'a>>> + use<'a>> {
        let Some(Value::Json(array)) = data.filter(|_| self.each) else {
            return None;
        };
        Some(json::elements(array)?.map(|element| Some(Value::Json(element.into()))))
    }

    fn has_every_target(&self, capsule: &Capsule) -> Result<bool, Failure> {
        let is_there = |value: Cow<[u8]>| !capsule.is_row || *value != *b"\"\"";
        self.targets().iter().try_fold(true, |all, target| {
            Ok(all && target.get(capsule)?.is_some_and(is_there))
        })
    }

    #[inline(always)]
    fn slot(
        &'static self,
        scope: &Scope,
        workspace: &mut Workspace,
    ) -> Result<RequestSlot, FillError<'static>> {
        let filled = &mut workspace.scratch;
        filled.clear();
        match self.batch_item {
            Some(item) => self.fill_batch_item(item, scope, filled)?,
            None => self.endpoint.template.fill(scope, filled)?,
        }
        if self.public.is_some() && !self.address(scope)?.is_ok_and(is_public) {
            return Ok(RequestSlot::Skipped);
        }
        if let Some(save) = &self.save {
            save.template.render(scope)?;
        }
        if let Some(index) = workspace.answers.find(self.endpoint.step, filled) {
            return Ok(RequestSlot::Shared(index));
        }
        let request = self.endpoint.request_key(Values::new(filled), filled)?;
        Ok(RequestSlot::Unanswered(request, None))
    }

    fn fill_batch_item(
        &'static self,
        template: &'static Template,
        scope: &Scope,
        filled: &mut Vec<u8>,
    ) -> Result<(), FillError<'static>> {
        let item = template.render(scope)?;
        let item = item.trim_ascii();
        let in_url = || {
            self.endpoint
                .template
                .url_placeholders()
                .any(|used| matches!(used.source, Source::Batch))
        };
        if item == b"\"\"" && in_url() {
            return Err(FillError::Missing(
                template
                    .placeholders()
                    .next()
                    .map_or(DATA, |first| first.name()),
            ));
        }

        push_bytes(filled, item);
        push_bytes(filled, self.echo(template, item, scope)?.as_bytes());
        Ok(())
    }

    /// The text by which a batch's result will name this item.
    fn echo<'a>(
        &self,
        template: &Template,
        item: &'a [u8],
        scope: &Scope,
    ) -> Result<Cow<'a, str>, Failure> {
        let correlation = self
            .endpoint
            .batching
            .as_ref()
            .and_then(|batching| batching.correlation.as_ref());
        if matches!(
            correlation,
            None | Some(Correlation::Position | Correlation::Index(_))
        ) {
            return Ok("".into());
        }
        if !item.starts_with(b"{") && !item.starts_with(b"[") {
            return Ok(json::text_of(item).unwrap_or_default());
        }
        let in_item = match correlation {
            Some(Correlation::Echo(path)) => path
                .read_in(item, Variables::default())
                .ok()
                .flatten()
                .map(Value::Json)
                .filter(|value| !value.is_null()),
            _ => None,
        };
        let fields = || {
            template
                .placeholders()
                .filter(|used| used.source.is_record_value())
        };
        let key = fields()
            .find(|used| matches!(used.source, Source::Data))
            .or_else(|| fields().next());
        let value = match (in_item, key) {
            (None, Some(key)) => key.filtered(scope)?,
            (in_item, _) => in_item,
        };
        Ok(value
            .and_then(|value| value.text().ok().map(Cow::into_owned))
            .unwrap_or_default()
            .into())
    }
}

const DATA: &str = Source::DATA;
