//! Turns jsonpath-rust's syntax tree into the tree that is evaluated. Types are checked and
//! patterns are compiled on the way, so that a wrong query is refused at start.

use anyhow::{Context, Result, bail};
use jsonpath_rust::parser::model as ast;
use regex::Regex;

use super::pattern;
use crate::capsule::Place;

#[derive(Clone, Debug)]
pub struct QueryPath {
    /// The path starts at `$` rather than `@`.
    pub absolute: bool,
    /// The names and indexes that the path starts with.
    pub stem: Place,
    pub rest: Vec<QuerySegment>,
}

#[derive(Clone, Debug)]
pub struct QuerySegment {
    pub descend: bool,
    pub picks: Vec<Pick>,
}

#[derive(Clone, Debug)]
pub enum Pick {
    One(Place),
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
    /// The operand has a value, and that value is neither `false` nor `null`.
    Truthy(Operand),
    /// Some value that the path finds is neither `false` nor `null`.
    AnyTruthy(QueryPath),
    Compare(Operand, Relation, Operand, Rules),
    Matches(Operand, Regex),
    /// `match` or `search` with a pattern that comes from the document, and so is compiled during
    /// the evaluation.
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
    /// The rules of RFC 9535, which apply to a filter inside a selector.
    Standard,
    /// The rules that a jq user expects, which apply to a whole condition: a bare test is false for
    /// `false` and `null`, text that spells a number compares as one, and `a.b` finds a member of
    /// that name.
    Condition,
    /// The rules of jq for a comparison with a literal string, boolean or `null`: values of
    /// different kinds are never equal, and are in the order of their kinds.
    Jq,
}

/// A side of a comparison, or an argument of a function. Its result is a JSON value, or nothing.
#[derive(Clone, Debug)]
pub enum Operand {
    Literal(String),
    First(QueryPath),
    Only(QueryPath),
    Count(QueryPath),
    Length(Box<Operand>),
    /// An operand that does not depend on `@`. Its value is computed once for a document, and kept
    /// under this id.
    Constant(usize, Box<Operand>),
}

impl Operand {
    /// The value at a place under `@`.
    pub fn at(stem: Place) -> Self {
        Self::First(QueryPath {
            stem,
            ..QueryPath::new(false)
        })
    }
}

impl QueryPath {
    fn new(absolute: bool) -> Self {
        Self {
            absolute,
            stem: Place::default(),
            rest: Vec::new(),
        }
    }

    /// Whether the path names at most one place.
    pub fn is_singular(&self) -> bool {
        self.rest.is_empty()
    }
}

pub struct Compiler<'a> {
    /// The numbers as they were written. A float in the syntax tree is an index into this list.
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
        let mut path = QueryPath::new(absolute);
        for segment in segments {
            match segment {
                ast::Segment::Selector(ast::Selector::Name(name)) if path.is_singular() => {
                    path.stem.push(Some(name), None);
                }
                ast::Segment::Selector(ast::Selector::Index(index)) if path.is_singular() => {
                    path.stem.push(None, Some(*index));
                }
                _ => path.rest.push(self.segment(segment, false)?),
            }
        }
        Ok(path)
    }

    fn segment(&mut self, segment: &ast::Segment, descend: bool) -> Result<QuerySegment> {
        let selectors = match segment {
            ast::Segment::Descendant(inner) => return self.segment(inner, true),
            ast::Segment::Selector(selector) => std::slice::from_ref(selector),
            ast::Segment::Selectors(selectors) => selectors,
        };
        let picks = selectors.iter().map(|selector| {
            Ok(match selector {
                ast::Selector::Name(name) => Pick::One(Place::of(Some(name), None)),
                ast::Selector::Index(index) => Pick::One(Place::of(None, Some(*index))),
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

    /// Compiles a query or a call that is not compared with anything.
    fn bare_test(&mut self, test: &ast::Test) -> Result<Test> {
        let ast::Test::Function(function) = test else {
            let path = self.query(test)?;
            return Ok(match self.rules {
                Rules::Standard => Test::Exists(self.first(path)),
                _ if path.is_singular() => Test::Truthy(self.first(path)),
                _ => Test::AnyTruthy(path),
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
        let mut path = QueryPath::new(absolute);
        for step in steps {
            match step {
                ast::SingularQuerySegment::Name(name) => path.stem.push(Some(name), None),
                ast::SingularQuerySegment::Index(index) => path.stem.push(None, Some(*index)),
            }
        }
        Ok(self.first(path))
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

    /// Compiles an argument that must be one value.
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
        if !path.is_singular() {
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

    fn first(&mut self, mut path: QueryPath) -> Operand {
        path.stem.joins = self.rules == Rules::Condition;
        self.reading(path, Operand::First)
    }

    fn constant_if(&mut self, constant: bool, operand: Operand) -> Operand {
        if !constant {
            return operand;
        }
        self.constants += 1;
        Operand::Constant(self.constants, Box::new(operand))
    }
}
