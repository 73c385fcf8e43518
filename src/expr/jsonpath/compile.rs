//! From the parser's tree to one that is well typed, with its patterns compiled.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use jsonpath_rust::parser::model as ast;
use regex::Regex;

use super::pattern;
use crate::capsule::Place;

/// One step of a query that names at most one place.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Selector {
    /// A member, by its unescaped name.
    Name(String),
    /// An element; a negative index counts from the end.
    Index(i64),
}

#[derive(Clone, Debug)]
pub struct QueryPath {
    /// Starts at `$` rather than `@`.
    pub absolute: bool,
    pub segments: Vec<QuerySegment>,
}

#[derive(Clone, Debug)]
pub struct QuerySegment {
    pub descend: bool,
    pub picks: Vec<Pick>,
}

#[derive(Clone, Debug)]
pub enum Pick {
    One(Selector),
    All,
    Slice(Option<i64>, Option<i64>, i64),
    Where(Test),
}

#[derive(Clone, Debug)]
pub enum Test {
    Any(Vec<Test>),
    All(Vec<Test>),
    Not(Box<Test>),
    Exists(Operand),
    /// Some value there is neither `false` nor `null`.
    Truthy(Operand),
    AnyTruthy(QueryPath),
    Compare(Operand, Relation, Operand, Rules),
    Matches(Operand, Regex),
    /// The pattern comes from the document.
    MatchesFound {
        subject: Operand,
        pattern: Operand,
        whole: bool,
    },
}

#[derive(Clone, Copy, Debug)]
pub enum Relation {
    Equal,
    Less,
    LessOrEqual,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rules {
    /// RFC 9535's, for a filter inside a selector.
    Standard,
    /// For a whole condition, what a jq user expects: a bare test is false for `false` and `null`,
    /// text that spells a number compares as one, and `a.b` finds a member of that name.
    Condition,
}

/// Gives a JSON value, or nothing.
#[derive(Clone, Debug)]
pub enum Operand {
    Literal(String),
    First(QueryPath),
    /// The path, or else the same names as templates read them.
    Dotted(QueryPath, Arc<Place>),
    Only(QueryPath),
    Count(QueryPath),
    Length(Box<Operand>),
    /// Does not depend on `@`, so it is worked out once for a document and kept under this number.
    Constant(usize, Box<Operand>),
}

impl QuerySegment {
    pub fn singular(&self) -> Option<&Selector> {
        match &self.picks[..] {
            [Pick::One(selector)] if !self.descend => Some(selector),
            _ => None,
        }
    }
}

impl QueryPath {
    pub fn singular(&self) -> Option<Vec<Selector>> {
        self.segments
            .iter()
            .map(|segment| segment.singular().cloned())
            .collect()
    }
}

pub fn place_of(selectors: &[Selector]) -> Place {
    let mut place = Place::default();
    for selector in selectors {
        match selector {
            Selector::Name(name) => place.push(Some(name), None),
            Selector::Index(index) => place.push(None, Some(*index)),
        }
    }
    place
}

pub struct Compiler<'a> {
    numbers: &'a [String],
    constants: usize,
    rules: Rules,
}

impl<'a> Compiler<'a> {
    pub fn new(numbers: &'a [String], rules: Rules) -> Self {
        Compiler {
            numbers,
            rules,
            constants: 0,
        }
    }

    pub fn path(&mut self, absolute: bool, segments: &[ast::Segment]) -> Result<QueryPath> {
        let segments = segments.iter().map(|segment| self.segment(segment, false));
        Ok(QueryPath {
            absolute,
            segments: segments.collect::<Result<_>>()?,
        })
    }

    fn segment(&mut self, segment: &ast::Segment, descend: bool) -> Result<QuerySegment> {
        let selectors = match segment {
            ast::Segment::Descendant(inner) => return self.segment(inner, true),
            ast::Segment::Selector(selector) => std::slice::from_ref(selector),
            ast::Segment::Selectors(selectors) => selectors,
        };
        let picks = selectors.iter().map(|selector| {
            Ok(match selector {
                ast::Selector::Name(name) => Pick::One(Selector::Name(name.clone())),
                ast::Selector::Index(index) => Pick::One(Selector::Index(*index)),
                ast::Selector::Wildcard => Pick::All,
                ast::Selector::Slice(start, end, step) => {
                    Pick::Slice(*start, *end, step.unwrap_or(1))
                }
                ast::Selector::Filter(filter) => {
                    let outer = std::mem::replace(&mut self.rules, Rules::Standard);
                    let test = self.test(filter);
                    self.rules = outer;
                    Pick::Where(test?)
                }
            })
        });
        Ok(QuerySegment {
            descend,
            picks: picks.collect::<Result<_>>()?,
        })
    }

    pub fn test(&mut self, filter: &ast::Filter) -> Result<Test> {
        let (test, negated) = match filter {
            ast::Filter::Or(filters) => (Test::Any(self.tests(filters)?), false),
            ast::Filter::And(filters) => (Test::All(self.tests(filters)?), false),
            ast::Filter::Atom(ast::FilterAtom::Filter { expr, not }) => (self.test(expr)?, *not),
            ast::Filter::Atom(ast::FilterAtom::Test { expr, not }) => (self.bare_test(expr)?, *not),
            ast::Filter::Atom(ast::FilterAtom::Comparison(comparison)) => {
                let (left, right) = comparison.vals();
                let (left, right) = (self.comparable(left)?, self.comparable(right)?);
                let (left, relation, right) = match **comparison {
                    ast::Comparison::Eq(..) | ast::Comparison::Ne(..) => {
                        (left, Relation::Equal, right)
                    }
                    ast::Comparison::Lt(..) => (left, Relation::Less, right),
                    ast::Comparison::Gt(..) => (right, Relation::Less, left),
                    ast::Comparison::Lte(..) => (left, Relation::LessOrEqual, right),
                    ast::Comparison::Gte(..) => (right, Relation::LessOrEqual, left),
                };
                (
                    Test::Compare(left, relation, right, self.rules),
                    matches!(**comparison, ast::Comparison::Ne(..)),
                )
            }
        };
        Ok(if negated {
            Test::Not(Box::new(test))
        } else {
            test
        })
    }

    fn tests(&mut self, filters: &[ast::Filter]) -> Result<Vec<Test>> {
        filters.iter().map(|filter| self.test(filter)).collect()
    }

    /// A query or a call that is not compared with anything.
    fn bare_test(&mut self, test: &ast::Test) -> Result<Test> {
        let ast::Test::Function(function) = test else {
            let path = self.query(test)?;
            return Ok(match self.rules {
                Rules::Standard => Test::Exists(self.first(path)),
                Rules::Condition if path.singular().is_some() => Test::Truthy(self.first(path)),
                Rules::Condition => Test::AnyTruthy(path),
            });
        };
        let (subject, pattern, whole) = match &**function {
            ast::TestFunction::Match(subject, pattern) => (subject, pattern, true),
            ast::TestFunction::Search(subject, pattern) => (subject, pattern, false),
            ast::TestFunction::Custom(name, _) => bail!("RFC 9535 has no function {name}()"),
            _ => {
                bail!("the result of length(), count() or value() must be compared with something")
            }
        };
        let subject = self.argument(subject)?;
        Ok(match pattern {
            ast::FnArg::Literal(ast::Literal::String(pattern)) => {
                let regex = pattern::compile(pattern, whole).context("invalid pattern")?;
                Test::Matches(subject, regex)
            }
            _ => Test::MatchesFound {
                subject,
                pattern: self.argument(pattern)?,
                whole,
            },
        })
    }

    fn query(&mut self, test: &ast::Test) -> Result<QueryPath> {
        match test {
            ast::Test::RelQuery(segments) => self.path(false, segments),
            ast::Test::AbsQuery(query) => self.path(true, &query.segments),
            ast::Test::Function(_) => bail!("count() and value() take a query"),
        }
    }

    fn comparable(&mut self, comparable: &ast::Comparable) -> Result<Operand> {
        let (absolute, steps) = match comparable {
            ast::Comparable::Literal(literal) => return self.literal(literal),
            ast::Comparable::Function(function) => return self.call(function),
            ast::Comparable::SingularQuery(ast::SingularQuery::Current(steps)) => (false, steps),
            ast::Comparable::SingularQuery(ast::SingularQuery::Root(steps)) => (true, steps),
        };
        let segment = |step: &ast::SingularQuerySegment| {
            let selector = match step {
                ast::SingularQuerySegment::Name(name) => Selector::Name(name.clone()),
                ast::SingularQuerySegment::Index(index) => Selector::Index(*index),
            };
            QuerySegment {
                descend: false,
                picks: vec![Pick::One(selector)],
            }
        };
        let segments = steps.iter().map(segment).collect();
        Ok(self.first(QueryPath { absolute, segments }))
    }

    fn call(&mut self, function: &ast::TestFunction) -> Result<Operand> {
        match function {
            ast::TestFunction::Count(ast::FnArg::Test(query)) => {
                let path = self.query(query)?;
                Ok(self.reading(path, Operand::Count))
            }
            ast::TestFunction::Value(ast::FnArg::Test(query)) => {
                let path = self.query(query)?;
                Ok(self.reading(path, Operand::Only))
            }
            ast::TestFunction::Count(_) | ast::TestFunction::Value(_) => {
                bail!("count() and value() take a query")
            }
            ast::TestFunction::Length(argument) => {
                let argument = self.argument(argument)?;
                let constant = matches!(argument, Operand::Constant(..));
                Ok(self.constant_if(constant, Operand::Length(Box::new(argument))))
            }
            _ => bail!("only length(), count() and value() give a value"),
        }
    }

    /// An argument that must be one value.
    fn argument(&mut self, argument: &ast::FnArg) -> Result<Operand> {
        let test = match argument {
            ast::FnArg::Literal(literal) => return self.literal(literal),
            ast::FnArg::Filter(_) => bail!("a function takes a value, not a test"),
            ast::FnArg::Test(test) => &**test,
        };
        if let ast::Test::Function(function) = test {
            return self.call(function);
        }
        let path = self.query(test)?;
        if path.singular().is_none() {
            bail!("length(), match() and search() take a query that names one place");
        }
        Ok(self.first(path))
    }

    fn literal(&self, literal: &ast::Literal) -> Result<Operand> {
        Ok(Operand::Literal(match literal {
            ast::Literal::Float(position) => {
                let written = self.numbers.get(*position as usize);
                written.context("invalid number")?.clone()
            }
            ast::Literal::String(text) => serde_json::to_string(text)?,
            ast::Literal::Int(_) | ast::Literal::Bool(_) | ast::Literal::Null => {
                literal.to_string()
            }
        }))
    }

    fn reading(&mut self, path: QueryPath, operand: fn(QueryPath) -> Operand) -> Operand {
        self.constant_if(path.absolute, operand(path))
    }

    fn first(&mut self, path: QueryPath) -> Operand {
        match path.singular() {
            Some(selectors) if self.rules == Rules::Condition && selectors.len() > 1 => {
                let mut place = place_of(&selectors);
                place.joins = true;
                Operand::Dotted(path, place.into())
            }
            _ => self.reading(path, Operand::First),
        }
    }

    fn constant_if(&mut self, constant: bool, operand: Operand) -> Operand {
        if !constant {
            return operand;
        }
        self.constants += 1;
        Operand::Constant(self.constants, Box::new(operand))
    }
}
