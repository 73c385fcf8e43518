//! XPath 1.0 over a response body: roxmltree parses, and xpath-eval evaluates.

mod encoding;
mod expression;
mod limits;
mod node;
#[cfg(test)]
mod tests;

use anyhow::Context;
use roxmltree::{Document, ParsingOptions};
use xpath_eval::{EvalError, EvaluationContext, Expr, Node, Value};

pub use self::encoding::decode;

use self::node::{NearestSibling, XmlNode};
use crate::coroutine::run_blocking_if;

/// Parsing a larger document would hold up an executor, whatever the expression is.
const SMALL_DOCUMENT: usize = 4 << 10;

/// A checked expression. A relative path starts at the root element.
#[derive(Clone, Debug)]
pub struct XPath {
    expression: Expr,
    siblings: Vec<NearestSibling>,
    /// The expression may have a predicate, `//` or a named axis. Each of those can multiply the time
    /// by the size of the document, so even a small document could hold up an executor for seconds.
    searches: bool,
}

impl XPath {
    pub fn parse(source: &str) -> anyhow::Result<XPath> {
        let (expression, siblings) =
            expression::parse(source).with_context(|| format!("invalid XPath `{source}`"))?;
        Ok(XPath {
            expression,
            siblings,
            searches: ["[", "//", "::"].iter().any(|sign| source.contains(sign)),
        })
    }
}

/// Parses `body` once, and gives each expression's result as JSON text, or `None` where nothing
/// matched. `charset` is the Content-Type's.
pub fn evaluate(
    body: &[u8],
    charset: Option<&str>,
    expressions: &[&XPath],
) -> Result<Vec<Option<Vec<u8>>>, String> {
    let searches = expressions.iter().any(|xpath| xpath.searches);
    run_blocking_if(searches || body.len() > SMALL_DOCUMENT, || {
        parse_and_run(body, charset, expressions)
    })
}

fn parse_and_run(
    body: &[u8],
    charset: Option<&str>,
    expressions: &[&XPath],
) -> Result<Vec<Option<Vec<u8>>>, String> {
    let text = encoding::decode_exactly(body, charset)?;
    limits::check_entities(&text)?;
    limits::check_tags(&text)?;
    // With no resolver, an external entity is never loaded.
    let options = ParsingOptions {
        allow_dtd: true,
        ..ParsingOptions::default()
    };
    let document = Document::parse_with_options(&text, options)
        .map_err(|error| format!("invalid XML: {error}"))?;
    limits::check_depth(&document)?;
    let results = expressions
        .iter()
        .map(|xpath| run(&xpath.expression, &xpath.siblings, &document).map(to_json));
    results
        .collect::<Result<_, _>>()
        .map_err(|error| format!("XPath: {error}"))
}

fn run<'a>(
    expression: &Expr,
    siblings: &'a [NearestSibling],
    document: &'a Document<'a>,
) -> Result<Value<XmlNode<'a>>, EvalError> {
    // A namespace prefix is passed on unresolved, because `XmlNode` looks it up among the
    // declarations that are in scope at each node.
    let keep_prefix = |prefix: &str| Some(prefix.to_owned());
    let mut context = EvaluationContext::new(XmlNode::new(document.root_element(), siblings));
    context.namespaces = Some(&keep_prefix);
    xpath_eval::evaluate(expression, &context)
}

fn to_json(value: Value<XmlNode>) -> Option<Vec<u8>> {
    let json: serde_json::Value = match value {
        Value::NodeSet(nodes) => match nodes[..] {
            [] => return None,
            [only] => only.string_value().into(),
            _ => nodes.iter().map(|node| node.string_value()).collect(),
        },
        Value::String(text) => text.into(),
        // `number()` of a missing node is NaN, which JSON cannot hold, so the result counts as no
        // match.
        Value::Number(number) if !number.is_finite() => return None,
        Value::Number(_) | Value::Boolean(_) => return Some(value.to_xpath_string().into_bytes()),
    };
    Some(json.to_string().into_bytes())
}
