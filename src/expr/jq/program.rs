//! A compiled expression, and what it is run with.

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{Result, anyhow, ensure};
use http::HeaderMap;
use http::header::SET_COOKIE;
use jaq_core::load::parse::BinaryOp;
use jaq_core::{Ctx, Filter, ValT, Vars};
use smallvec::SmallVec;

use super::budget;
use super::compile::compile;
use super::condition::test_of;
use super::lists::list_gone_through;
use super::members::MemberNames;
use super::memo::Memo;
use super::rewrite::{METADATA, Reads, apply_our_rules, place_of, walk};
use super::syntax::{self, Term};
use super::value::{Data, Error, Fallible, Value};
use crate::capsule::{Capsule, Outline, Place, json};
use crate::expr::jsonpath;
use crate::expr::path::Path;
use crate::failure::{Failure, Kind};
use crate::secret::{Secrets, Vault};

const LONGEST_MESSAGE: usize = 200;

/// Where an expression stands, which decides the variables that it has. The order matters: each
/// side from `Request` on has `$page` and `$offset`, and each from `Job` on has `$status` and
/// `$headers`.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Side {
    /// The input is a value that belongs to no single record, such as a batch.
    Value,
    Record,
    /// A condition on a record that was a row of a table.
    RowCondition,
    /// The expression is in a template, which may be filled for each page.
    Request,
    /// The expression reads the response to a request that many records may share.
    Job,
    Answer,
}

#[derive(Clone, Copy, Default)]
pub struct Variables<'a> {
    /// The value of `$record`, as JSON.
    pub record: Option<&'a [u8]>,
    /// The value of `$metadata`, as JSON.
    pub metadata: Option<&'a [u8]>,
    pub response: Option<(u16, &'a HeaderMap)>,
    pub page: PageCount,
}

impl<'a> Variables<'a> {
    /// The variables of an expression whose input is this record.
    pub fn of(capsule: &'a Capsule) -> Self {
        Self {
            metadata: Some(capsule.metadata_text()),
            ..Self::default()
        }
    }
}

/// How far the pages of an answer have come.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct PageCount {
    /// How many pages came before the present one.
    pub before: u64,
    /// How many items the pages have had so far.
    pub items: u64,
}

/// All that one evaluation is given. `text` is valid JSON, and `outline` its outline.
#[derive(Clone, Copy)]
struct Input<'a> {
    text: &'a [u8],
    outline: &'a Outline,
    variables: Variables<'a>,
    /// The hint for an expression that has several outputs where one is wanted. `None` if several
    /// are allowed.
    hint: Option<&'static str>,
}

enum Variable {
    Field(Place),
    Metadata(Place),
    Constant(Value),
    Record,
    Status,
    Headers,
    Page,
    Offset,
}

/// Makes the result of an evaluation from its outputs.
type Finish<T> = fn(&[Value]) -> Fallible<T>;

struct Memos {
    values: Memo,
    conditions: Memo,
}

pub struct Jq {
    pub text: &'static str,
    filter: Filter<Data>,
    variables: Vec<Variable>,
    /// The same condition as a JSONPath filter, if it is simple enough. A filter is faster, since
    /// it builds no values.
    on_bytes: Option<jsonpath::Filter>,
    /// The results of `one` and of `holds`, if they depend only on fields of a record.
    memos: Option<Memos>,
    /// The expression needs its whole input. Otherwise it reads only the fields among `variables`.
    pub reads_whole: bool,
    pub assigns: bool,
    /// The expression is given its input with credentials masked, since it could change a
    /// credential, which would then escape masking in the output. This is only for a result on which
    /// no later request or condition depends. This is set before the run begins.
    pub hides_credentials: AtomicBool,
    pub members: MemberNames,
    /// The place of the array whose elements the result is made from, if the expression shows one.
    pub list: Option<Place>,
    secrets: &'static Secrets,
}

impl fmt::Debug for Jq {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.text)
    }
}

impl Jq {
    pub fn parse(text: &str, side: Side, vault: &Vault) -> Result<Self> {
        let text = &*text.trim().to_owned().leak();
        let mut term = syntax::parse(text)?;
        if side == Side::RowCondition {
            walk(&mut term, &mut super::empty_cells::compare_with_both);
        }
        let members = MemberNames::unknown().after(&term);
        let mut reads = Reads::default();
        let mut named = Vec::new();
        let mut assigns = false;
        let mut reads_clock = false;
        let on_bytes = test_of(&term).map(jsonpath::Filter::of);
        let list = list_gone_through(&term).map(place_of);
        let constant = |name: &str| {
            vault
                .constants
                .iter()
                .rfind(|(known, _)| *known == name[1..])
        };
        let has_metadata = matches!(side, Side::Record | Side::RowCondition | Side::Request);
        if has_metadata && constant(METADATA).is_none() {
            reads.take_metadata(&mut term);
        }
        walk(&mut term, &mut |term| match term {
            Term::Var(name) if !named.contains(name) => named.push(*name),
            Term::BinOp(_, BinaryOp::Assign, _) => assigns = true,
            Term::Call("now", _) => reads_clock = true,
            _ => {}
        });
        reads.take_fields(&mut term);
        walk(&mut term, &mut apply_our_rules);

        let mut variables = Vec::new();
        for name in named {
            variables.push((
                name,
                match (name, constant(name)) {
                    (_, Some((_, json))) => Variable::Constant(
                        Value::parse(json).map_err(|error| anyhow!("{name}: {error}"))?,
                    ),
                    (METADATA, _) if has_metadata => Variable::Metadata(Place::default()),
                    ("$record", _) if side >= Side::Job => {
                        ensure!(
                            side == Side::Answer,
                            "$record cannot be used here, since many records may share the request"
                        );
                        Variable::Record
                    }
                    ("$page", _) if side >= Side::Request => Variable::Page,
                    ("$offset", _) if side >= Side::Request => Variable::Offset,
                    ("$status", _) if side >= Side::Job => Variable::Status,
                    ("$headers", _) if side >= Side::Job => Variable::Headers,
                    _ => continue,
                },
            ));
        }
        for (name, field) in reads.fields {
            let place = place_of(field.names);
            if field.in_metadata {
                variables.push((name, Variable::Metadata(place)));
            } else {
                variables.push((name, Variable::Field(place)));
            }
        }
        let (names, variables): (Vec<_>, Vec<_>) = variables.into_iter().unzip();
        let filter = compile(text, term, &names)?;
        let is_fixed =
            |variable: &Variable| matches!(variable, Variable::Field(_) | Variable::Constant(_));
        // An answer is evaluated only once anyway, so its results are not remembered.
        let is_remembered =
            side <= Side::Request && !reads.whole && !reads_clock && variables.iter().all(is_fixed);
        Ok(Self {
            text,
            filter,
            variables,
            on_bytes,
            memos: is_remembered.then(|| Memos {
                values: Memo::new(),
                conditions: Memo::new(),
            }),
            reads_whole: reads.whole,
            assigns,
            hides_credentials: false.into(),
            members,
            list,
            secrets: vault.secrets,
        })
    }

    pub fn fields(&self) -> impl Iterator<Item = &Place> {
        self.variables.iter().filter_map(|variable| match variable {
            Variable::Field(place) => Some(place),
            _ => None,
        })
    }

    /// Paths that together cover all that the expression reads, of its input and of the metadata.
    pub fn places(&self) -> Vec<Path> {
        let mut places = Vec::new();
        if self.reads_whole {
            places.push(Path::at(Place::default()));
        }
        for variable in &self.variables {
            match variable {
                Variable::Field(place) if !self.reads_whole => places.push(Path::at(place.clone())),
                Variable::Metadata(place) => places.push(Path::in_metadata_at(place.clone())),
                _ => {}
            }
        }
        places
    }

    pub fn reads_metadata(&self) -> bool {
        self.variables
            .iter()
            .any(|variable| matches!(variable, Variable::Metadata(_)))
    }

    pub fn reads_input(&self) -> bool {
        self.reads_whole || self.fields().next().is_some()
    }

    pub fn reads_record(&self) -> bool {
        self.variables
            .iter()
            .any(|variable| matches!(variable, Variable::Record))
    }

    pub fn reads_page(&self) -> bool {
        self.variables
            .iter()
            .any(|variable| matches!(variable, Variable::Page | Variable::Offset))
    }

    /// Whether `$headers` has this header. `set-cookie` is there only if the expression names it,
    /// so that cookies are not stored for every expression that reads a header.
    pub fn reads_header(&self, name: &http::HeaderName) -> bool {
        self.variables
            .iter()
            .any(|variable| matches!(variable, Variable::Headers))
            && (name != SET_COOKIE || self.text.contains(SET_COOKIE.as_str()))
    }

    /// The expression's one output, as JSON. `text` is valid JSON, and `outline` is its outline.
    pub fn one(
        &self,
        text: &[u8],
        outline: &Outline,
        variables: Variables,
    ) -> Result<Option<Vec<u8>>, Failure> {
        let hint = Some("write [...] around it for an array, or first(...)");
        let input = Input {
            text,
            outline,
            variables,
            hint,
        };
        let first = |outputs: &[Value]| outputs.first().map(Value::to_json).transpose();
        let result = match &self.memos {
            Some(memos) => memos
                .values
                .get(self.field_texts(input), || self.run(input, first))?,
            None => self.run(input, first)?,
        };
        if !self.hides_credentials.load(Relaxed) {
            return Ok(result);
        }
        let Some(hidden) = self.evaluate_masked(input, first) else {
            return Ok(result);
        };
        let hidden = hidden.map_err(|failure| {
            failure.with_hint("the answer repeats a credential, which is masked for an expression")
        })?;
        // If masking the real result gives the same text, the real result is returned. The writer
        // then masks it, and also tells the user that an answer held a credential.
        let is_whole = result.as_ref().is_some_and(|result| {
            self.masked(result)
                .is_some_and(|result| Some(result) == hidden)
        });
        Ok(if is_whole { result } else { hidden })
    }

    /// The JSON with its credentials masked, or `None` if it holds none.
    fn masked(&self, json: &[u8]) -> Option<Vec<u8>> {
        let is_json = |text: &[u8]| json::validate(text).is_ok();
        if !self.secrets.has_credential(json) {
            return None;
        }
        let masked = self.secrets.mask_credentials(json, b"", is_json)?;
        Some(if is_json(&masked) {
            masked
        } else {
            json::NULL.into()
        })
    }

    /// The headers with their credentials masked, or `None` if none that `$headers` has holds any.
    fn masked_headers(&self, headers: &http::HeaderMap) -> Option<http::HeaderMap> {
        let has_credential = |(name, value): (_, &http::HeaderValue)| {
            self.reads_header(name) && self.secrets.has_credential(value.as_bytes())
        };
        if !headers.iter().any(has_credential) {
            return None;
        }
        let mut masked = headers.clone();
        for value in masked.values_mut() {
            let text = self
                .secrets
                .mask_credentials(value.as_bytes(), b"", |_| false);
            if let Some(Ok(text)) = text.map(http::HeaderValue::try_from) {
                *value = text;
            }
        }
        Some(masked)
    }

    pub fn holds(
        &self,
        text: &[u8],
        outline: &Outline,
        variables: Variables,
    ) -> Result<bool, Failure> {
        if let Some(filter) = &self.on_bytes {
            return Ok(filter.matches(text, outline));
        }
        let hint = Some("write [...] around it, then | any or | all");
        let input = Input {
            text,
            outline,
            variables,
            hint,
        };
        let holds = || {
            self.run(input, |outputs| {
                Ok(outputs.first().is_some_and(Value::as_bool))
            })
        };
        let Some(memos) = &self.memos else {
            return holds();
        };
        // A condition that holds is remembered as an empty result, and any other as no result.
        let result = memos
            .conditions
            .get(self.field_texts(input), || Ok(holds()?.then(Vec::new)));
        result.map(|result| result.is_some())
    }

    fn field_texts<'a>(&self, input: Input<'a>) -> impl Iterator<Item = &'a [u8]> {
        self.fields()
            .map(move |place| place.read(input.text, input.outline).unwrap_or(json::NULL))
    }

    /// Each of the expression's outputs for a record, as JSON.
    pub fn all(&self, capsule: &Capsule) -> Result<Vec<Vec<u8>>, Failure> {
        let input = Input {
            text: capsule.data.text(),
            outline: capsule.data.outline()?,
            variables: Variables::of(capsule),
            hint: None,
        };
        self.run(input, |outputs| {
            outputs.iter().map(Value::to_json).collect()
        })
    }

    /// Evaluates the expression. An error could quote a credential that the expression has cut or
    /// changed, which masking would not recognise. So after an error, the error that the masked
    /// input gives is reported instead.
    fn run<T: Send>(&self, input: Input, finish: Finish<T>) -> Result<T, Failure> {
        self.evaluate(input, finish)
            .map_err(|failure| match self.evaluate_masked(input, finish) {
                None => failure,
                Some(Err(masked_failure)) => masked_failure,
                Some(Ok(_)) => self.failure("it fails on a credential"),
            })
    }

    /// Evaluates the expression with the credentials in its input masked. `None` if the input has
    /// no credential.
    fn evaluate_masked<T: Send>(
        &self,
        input: Input,
        finish: Finish<T>,
    ) -> Option<Result<T, Failure>> {
        let text = self.masked(input.text);
        let metadata = input.variables.metadata.and_then(|json| self.masked(json));
        let response = input.variables.response;
        let headers = response.and_then(|(_, headers)| self.masked_headers(headers));
        if text.is_none() && metadata.is_none() && headers.is_none() {
            return None;
        }
        let mut masked = input;
        if let (Some((status, _)), Some(headers)) = (response, &headers) {
            masked.variables.response = Some((status, headers));
        }
        masked.text = text.as_deref().unwrap_or(input.text);
        masked.variables.metadata = metadata.as_deref().or(input.variables.metadata);
        let outline = Outline::of_valid(masked.text);
        masked.outline = &outline;
        Some(self.evaluate(masked, finish))
    }

    fn evaluate<T: Send>(&self, input: Input, finish: Finish<T>) -> Result<T, Failure> {
        let others = input.variables.record.or(input.variables.metadata);
        let input_bytes = input.text.len() + others.map_or(0, <[u8]>::len);
        budget::run(input_bytes, || self.evaluate_once(input, finish))
            .unwrap_or_else(|| Err(self.failure(budget::EXCEEDED)))
    }

    fn evaluate_once<T>(&self, input: Input, finish: Finish<T>) -> Result<T, Failure> {
        let Input { text, hint, .. } = input;
        let mut outputs = SmallVec::<[Value; 1]>::new();
        let evaluate = || {
            let variables = self
                .variables
                .iter()
                .map(|variable| self.value_of(variable, input));
            let variables = variables.collect::<Fallible<SmallVec<[_; 4]>>>()?;
            let input = if self.reads_whole {
                Value::parse(text)?
            } else {
                Value::default()
            };
            for output in self.filter.id.run((
                Ctx::<Data>::new(&self.filter.lut, Vars::new(variables)),
                input,
            )) {
                outputs.push(output.map_err(|exception| {
                    exception
                        .get_err()
                        .unwrap_or_else(|_| Error::str("it stopped"))
                })?);
                if hint.is_some() && outputs.len() > 1 || !budget::spend(budget::VALUE_COST) {
                    return Err(Error::str("it has several outputs"));
                }
            }
            finish(&outputs)
        };
        match { evaluate }() {
            Ok(result) => Ok(result),
            Err(error) => {
                let error = error.into_val();
                let failure = self.failure(
                    &error
                        .text()
                        .map_or_else(|_| error.to_string(), str::to_owned),
                );
                Err(Failure {
                    hint: if outputs.len() > 1 { hint } else { None },
                    ..failure
                })
            }
        }
    }

    fn value_of(&self, variable: &Variable, input: Input) -> Fallible {
        let given = input.variables;
        match (variable, given.response) {
            (Variable::Field(place), _) => {
                Value::parse(place.read(input.text, input.outline).unwrap_or(json::NULL))
            }
            (Variable::Metadata(place), _) => {
                let metadata = given.metadata.unwrap_or(json::NULL);
                let outline = Outline::of(metadata).map_err(|error| {
                    Error::str(format_args!("{METADATA}, {}", error.describe(metadata)))
                })?;
                Value::parse(place.read(metadata, &outline).unwrap_or(json::NULL))
            }
            (Variable::Page, _) => Ok((given.page.before as usize + 1).into()),
            (Variable::Offset, _) => Ok((given.page.items as usize).into()),
            (Variable::Constant(value), _) => Ok(value.clone()),
            (Variable::Record, _) => Value::parse(given.record.unwrap_or(json::NULL)),
            (Variable::Status, Some((status, _))) => Ok(usize::from(status).into()),
            (Variable::Headers, Some((_, headers))) => Value::object(
                headers
                    .keys()
                    .filter(|name| self.reads_header(name))
                    .map(|name| {
                        let values = Vec::from_iter(
                            headers
                                .get_all(name)
                                .iter()
                                .map(|value| String::from_utf8_lossy(value.as_bytes())),
                        );
                        (name.as_str(), values.join(", ").into())
                    }),
            ),
            (Variable::Status | Variable::Headers, None) => Ok(Value::default()),
        }
    }

    /// Makes a failure that names the expression. `cause` may quote a secret, so it is masked
    /// before it is shortened: part of a secret would not be recognised.
    pub fn failure(&self, cause: &str) -> Failure {
        let cause = self.secrets.scrub(cause);
        let mut shown = String::from_iter(cause.chars().take(LONGEST_MESSAGE).map(|character| {
            if character.is_control() {
                ' '
            } else {
                character
            }
        }));
        if cause.chars().nth(LONGEST_MESSAGE).is_some() {
            shown.push_str("...");
        }
        let text = Vec::from_iter(self.text.split_whitespace()).join(" ");
        Failure::new(Kind::Expression, format!("`{text}`: {shown}"))
    }
}
