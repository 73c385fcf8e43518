//! XPath 1.0 over a response body: roxmltree parses XML, html5ever parses HTML, and xpath-eval evaluates.

mod encoding;
mod expression;
mod fragment;
mod html;
mod limits;
mod lost_list;
mod node;
#[cfg(test)]
mod tests;

use anyhow::Context;
use roxmltree::{Document, ParsingOptions};
use xpath_eval::{EvalError, EvaluationContext, Expr, Node, Value};

pub use self::encoding::decode;
pub use self::fragment::written as written_node;

use self::node::{NearestSibling, XmlNode};
use crate::capsule::json;
use crate::coroutine::run_blocking_if;

/// A larger document is parsed on another thread, since it would hold up this thread's other
/// coroutines, whatever the expression is.
const SMALL_DOCUMENT: usize = 4 << 10;

/// A checked expression. A relative path starts at the root element.
#[derive(Clone, Debug)]
pub struct XPath {
    expression: Expr,
    siblings: Vec<NearestSibling>,
    /// The expression may have a predicate, `//` or a named axis. Each of those can multiply the time by
    /// the size of the document, so even a small document could hold up the thread's other coroutines
    /// for seconds. Such an expression is run on another thread.
    searches: bool,
    /// The result is an array with the XML of each node, and not the nodes' text.
    lists_nodes: bool,
}

/// A document that has not been parsed yet.
#[derive(Clone, Copy)]
pub struct Markup<'a> {
    pub body: &'a [u8],
    /// The charset of the Content-Type.
    pub charset: Option<&'a str>,
    pub is_html: bool,
}

impl<'a> Markup<'a> {
    pub fn xml(body: &'a [u8]) -> Self {
        Self {
            body,
            charset: None,
            is_html: false,
        }
    }
}

impl XPath {
    pub fn parse(source: &str) -> anyhow::Result<XPath> {
        let (expression, siblings) =
            expression::parse(source).with_context(|| format!("invalid XPath `{source}`"))?;
        Ok(XPath {
            expression,
            siblings,
            searches: ["[", "//", "::"].iter().any(|sign| source.contains(sign)),
            lists_nodes: false,
        })
    }

    /// Makes the expression give a list of any length, whose items can be read as documents.
    pub fn list_nodes(&mut self) {
        self.lists_nodes = true;
    }
}

/// Parses the document once, and gives each expression's result as JSON text, or `None` where nothing
/// matched. A list of nodes may be empty, and is `None` only if the document is of another kind than
/// the expression expects, such as a login page.
pub fn evaluate(markup: Markup, expressions: &[&XPath]) -> Result<Vec<Option<Vec<u8>>>, String> {
    let searches = expressions.iter().any(|xpath| xpath.searches);
    run_blocking_if(searches || markup.body.len() > SMALL_DOCUMENT, || {
        parse_and_run(markup, expressions)
    })
}

fn parse_and_run(markup: Markup, expressions: &[&XPath]) -> Result<Vec<Option<Vec<u8>>>, String> {
    let text = encoding::decode_exactly(markup.body, markup.charset);
    let as_xml = text
        .as_deref()
        .map_err(String::clone)
        .and_then(|text| parse(text, limits::MAX_DEPTH));
    // Servers often label XML as HTML, whose parser would lower its names and move its elements.
    let is_other_xml = as_xml.as_ref().is_ok_and(|document| !is_html(document));
    let converted;
    let document = if markup.is_html && !is_other_xml {
        converted = html::to_xml(markup.body, markup.charset)?;
        parse(&converted, html::MAX_DEPTH)?
    } else {
        as_xml?
    };
    let result = |xpath: &&XPath| match run(&xpath.expression, &xpath.siblings, &document) {
        Ok(Value::NodeSet(nodes)) if xpath.lists_nodes => {
            if nodes.is_empty() && lost_list::is_lost(&xpath.expression, &document) {
                return Ok(None);
            }
            let items = nodes.iter().map(|node| json::quote(node.to_xml()));
            Ok(Some(json::array(items)))
        }
        Ok(_) if xpath.lists_nodes => {
            Err("XPath: the expression gives no nodes, so no list".into())
        }
        Ok(value) => Ok(to_json(value)),
        Err(error) => Err(format!("XPath: {error}")),
    };
    expressions.iter().map(result).collect()
}

fn is_html(document: &Document) -> bool {
    let root = document.root_element().tag_name();
    root.name().eq_ignore_ascii_case("html")
}

fn parse(text: &str, max_depth: usize) -> Result<Document<'_>, String> {
    limits::check_entities(text)?;
    limits::check_tags(text)?;
    // With no resolver, an external entity is never loaded.
    let options = ParsingOptions {
        allow_dtd: true,
        ..ParsingOptions::default()
    };
    let document = Document::parse_with_options(text, options)
        .map_err(|error| format!("invalid XML: {error}"))?;
    limits::check_depth(&document, max_depth)?;
    Ok(document)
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
