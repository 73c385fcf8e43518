//! RFC 9535 JSONPath over JSON text.
//!
//! jsonpath-rust parses the expression. Evaluation is ours, because the crate needs a tree, compares
//! numbers as floats and mistakes nested filters. Documents must be valid JSON already. Results
//! are slices of the document, so every byte is kept.

mod compare;
mod compile;
mod empty_cells;
mod eval;
mod pattern;
mod syntax;
#[cfg(test)]
mod tests;
mod text;

use anyhow::{Context, Result, bail};
use jsonpath_rust::parser::model as ast;

use self::compile::{Compiler, QueryPath};
pub use self::compile::{Operand, Relation, Rules, Test};
pub use self::empty_cells::compare_with_both;
use self::eval::{Evaluation, Found};
use crate::capsule::{Outline, Place, json};
use crate::coroutine::{run_blocking, run_blocking_if};

/// A query such as `$.items[?@.price < 10].id`.
#[derive(Clone, Debug)]
pub struct Query {
    path: QueryPath,
    searches: bool,
}

impl Query {
    pub fn parse(source: &str) -> Result<Query> {
        let parse = || -> Result<Query> {
            let parsed = syntax::parse("", source, "")?;
            let path =
                Compiler::new(&parsed.numbers, Rules::Standard).path(true, &parsed.segments)?;
            let searches = searches(source);
            Ok(Query { path, searches })
        };
        parse().with_context(|| format!("invalid JSONPath `{source}`"))
    }

    /// Whether the query names at most one place.
    pub fn is_singular(&self) -> bool {
        self.path.is_singular()
    }

    /// The place that holds all that the query can match.
    pub fn stem(&self) -> &Place {
        &self.path.stem
    }

    /// The text of each value that matches, in the order that RFC 9535 gives.
    fn select<'a>(&self, json: &'a [u8], outline: &Outline) -> Found<'a> {
        run_blocking_if(self.searches, || {
            Evaluation::new(json, outline).select(&self.path, json)
        })
    }

    /// The values that match, as a JSON array.
    pub fn array(&self, text: &[u8], outline: &Outline) -> Vec<u8> {
        let found = self.select(text, outline);
        let length: usize = found.iter().map(|value| value.len() + ",".len()).sum();
        let mut array = Vec::with_capacity(length + "[]".len());
        json::write_array(&found, &mut array);
        array
    }
}

/// A filter expression such as `@.status >= 400`, in which `@` is the whole document.
#[derive(Clone, Debug)]
pub struct Filter {
    test: Test,
    searches: bool,
}

impl Filter {
    pub fn parse(source: &str) -> Result<Filter> {
        let parse = || -> Result<Filter> {
            let parsed = syntax::parse("$[?", source, "]")?;
            let [ast::Segment::Selector(ast::Selector::Filter(filter))] = &parsed.segments[..]
            else {
                bail!("expected one expression, such as @.status >= 400");
            };
            let test = Compiler::new(&parsed.numbers, Rules::Condition).test(filter)?;
            let searches = searches(source);
            Ok(Filter { test, searches })
        };
        parse().with_context(|| format!("invalid filter `{source}`"))
    }

    /// A filter from a test that reads only single places.
    pub fn of(test: Test) -> Filter {
        Filter {
            test,
            searches: false,
        }
    }

    #[inline]
    pub fn matches(&self, json: &[u8], outline: &Outline) -> bool {
        let holds = || Evaluation::new(json, outline).holds(&self.test, json);
        if self.searches {
            run_blocking(holds)
        } else {
            holds()
        }
    }
}

/// Whether the expression may have a filter or a descendant segment. Each of those can multiply the
/// time by the size of the document, so even a small document could hold up a thread's coroutines
/// for seconds. Such an expression is run on another thread.
fn searches(source: &str) -> bool {
    source.contains('?') || source.contains("..")
}
