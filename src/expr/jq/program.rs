//! A compiled expression, and what it is run with.

use std::fmt;

use anyhow::{Result, anyhow, ensure};
use http::HeaderMap;
use http::header::SET_COOKIE;
use jaq_core::load::parse::BinaryOp;
use jaq_core::{Ctx, Filter, ValT, Vars};
use smallvec::SmallVec;

use super::budget;
use super::builtins::Data;
use super::compile::compile;
use super::lists::list_gone_through;
use super::members::MemberNames;
use super::rewrite::{METADATA, Reads, apply_our_rules, walk};
use super::syntax::{self, Term};
use super::value::{Error, Outcome, Value};
use crate::capsule::{Capsule, Outline, Place, json};
use crate::expr::path::Path;
use crate::failure::{Failure, Kind};
use crate::secret::{Secrets, Vault};

const LONGEST_MESSAGE: usize = 200;

/// Where an expression stands, which decides the variables that it has.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Side {
    /// Its input belongs to no one record, as a batch does.
    Value,
    Record,
    /// In a template, which may be filled for each page.
    Request,
    /// It is about a request that many records may share.
    Job,
    Answer,
}

#[derive(Clone, Copy, Default)]
pub struct Variables<'a> {
    /// As JSON.
    pub record: Option<&'a [u8]>,
    /// As JSON.
    pub metadata: Option<&'a [u8]>,
    pub response: Option<(u16, &'a HeaderMap)>,
    pub page: PageCount,
}

impl<'a> Variables<'a> {
    /// For an expression on this record.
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
    /// The pages before this one.
    pub before: u64,
    /// The items so far.
    pub items: u64,
}

/// All that one evaluation is given. `text` is valid JSON, and `outline` its outline.
#[derive(Clone, Copy)]
struct Input<'a> {
    text: &'a [u8],
    outline: &'a Outline,
    variables: Variables<'a>,
    /// If there is a hint, a second output is a failure, which gets this hint.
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
type Finish<T> = fn(&[Value]) -> Outcome<T>;

pub struct Jq {
    pub text: &'static str,
    filter: Filter<Data>,
    variables: Vec<Variable>,
    /// Otherwise it reads only the fields among its variables.
    pub reads_whole: bool,
    pub assigns: bool,
    /// Its result is only written, so nothing needs what it would make of a credential.
    pub hides_credentials: bool,
    pub members: MemberNames,
    /// The array whose elements its result is made from, where its text shows one.
    pub list: Option<Place>,
    secrets: &'static Secrets,
}

impl fmt::Debug for Jq {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.text)
    }
}

fn place_of(names: Vec<&str>) -> Place {
    let mut place = Place::default();
    place.joins = true;
    names
        .into_iter()
        .for_each(|name| place.push(Some(name), None));
    place
}

impl Jq {
    pub fn parse(text: &str, side: Side, vault: &Vault) -> Result<Self> {
        let text = &*text.trim().to_owned().leak();
        let mut term = syntax::parse(text)?;
        let (members, mut reads) = (MemberNames::unknown().after(&term), Reads::default());
        let (mut named, mut assigns) = (Vec::new(), false);
        let list = list_gone_through(&term).map(place_of);
        let constant = |name: &str| {
            vault
                .constants
                .iter()
                .rfind(|(known, _)| *known == name[1..])
        };
        let has_metadata = matches!(side, Side::Record | Side::Request);
        if has_metadata && constant(METADATA).is_none() {
            reads.take_metadata(&mut term);
        }
        walk(&mut term, &mut |term| match term {
            Term::Var(name) if !named.contains(name) => named.push(*name),
            Term::BinOp(_, BinaryOp::Assign, _) => assigns = true,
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
        Ok(Self {
            text,
            filter,
            variables,
            reads_whole: reads.whole,
            assigns,
            hides_credentials: false,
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

    /// Places that hold all that it reads, of its input and of the metadata.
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

    /// Cookies are never stored, so `$headers` has them only if the expression names them.
    pub fn reads_header(&self, name: &http::HeaderName) -> bool {
        self.variables
            .iter()
            .any(|variable| matches!(variable, Variable::Headers))
            && (name != SET_COOKIE || self.text.contains(SET_COOKIE.as_str()))
    }

    /// Its one output, as JSON. `text` is valid JSON, and `outline` its outline.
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
        let result = self.run(input, first)?;
        if !self.hides_credentials {
            return Ok(result);
        }
        let Some(hidden) = self.evaluate_masked(input, first) else {
            return Ok(result);
        };
        let hidden = hidden.map_err(|failure| {
            failure.with_hint("the answer repeats a credential, which is masked for an expression")
        })?;
        // A credential that comes through whole is masked as the record is written, which also tells of it.
        let is_whole = result.as_ref().is_some_and(|result| {
            self.masked(result)
                .is_some_and(|result| Some(result) == hidden)
        });
        Ok(if is_whole { result } else { hidden })
    }

    /// `None` if the JSON holds no credential.
    fn masked(&self, json: &[u8]) -> Option<Vec<u8>> {
        let is_json = |text: &[u8]| json::validate(text).is_ok();
        let masked = self
            .secrets
            .has_credential(json)
            .then(|| self.secrets.mask_credentials(json, b"", is_json))??;
        Some(if is_json(&masked) {
            masked
        } else {
            json::NULL.into()
        })
    }

    pub fn holds(
        &self,
        text: &[u8],
        outline: &Outline,
        variables: Variables,
    ) -> Result<bool, Failure> {
        let hint = Some("write [...] around it, then | any or | all");
        let input = Input {
            text,
            outline,
            variables,
            hint,
        };
        self.run(input, |outputs| {
            Ok(outputs.first().is_some_and(Value::as_bool))
        })
    }

    /// Each of its outputs for a record, as JSON.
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

    /// An error could quote what the expression has made of a credential, where no mask would find it.
    fn run<T: Send>(&self, input: Input, finish: Finish<T>) -> Result<T, Failure> {
        self.evaluate(input, finish)
            .map_err(|failure| match self.evaluate_masked(input, finish) {
                None => failure,
                Some(Err(masked_failure)) => masked_failure,
                Some(Ok(_)) => self.failure("it fails on a credential"),
            })
    }

    /// Evaluates it with the credentials in the input masked. `None` if there are none.
    fn evaluate_masked<T: Send>(
        &self,
        input: Input,
        finish: Finish<T>,
    ) -> Option<Result<T, Failure>> {
        let text = self.masked(input.text);
        let metadata = input.variables.metadata.and_then(|json| self.masked(json));
        if text.is_none() && metadata.is_none() {
            return None;
        }
        let mut masked = input;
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
            let variables = variables.collect::<Outcome<SmallVec<[_; 4]>>>()?;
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
                if hint.is_some() && outputs.len() > 1 || !budget::spend(budget::STEP) {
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
                    hint: hint.filter(|_| outputs.len() > 1),
                    ..failure
                })
            }
        }
    }

    fn value_of(&self, variable: &Variable, input: Input) -> Outcome {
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

    /// An error may quote a value, which is masked before it is cut.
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
