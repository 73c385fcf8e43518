//! Parses an expression, and finds at the start every error that it could meet on a document.

use anyhow::{Result, anyhow, ensure};
use roxmltree::Document;
use xpath_eval::{
    Axis, Expr, FilterExpr, LocationPath, NodeTest, PathExpr, PrimaryExpr, QName, Step,
};

use super::node::{ANY_NAME, NearestSibling};

// xpath-eval parses and evaluates by recursion, with no bound of its own. These bounds keep an
// expression from overflowing the stack.
const MAX_LENGTH: usize = 2048;
const MAX_BRACKETS: usize = 16;
const MAX_DEPTH: usize = 64;

pub fn parse(source: &str) -> Result<(Expr, Vec<NearestSibling>)> {
    ensure!(
        source.len() <= MAX_LENGTH,
        "it is longer than {MAX_LENGTH} bytes"
    );
    ensure!(
        bracket_depth(source) <= MAX_BRACKETS,
        "brackets nest more than {MAX_BRACKETS} deep"
    );
    let mut expression = xpath_eval::parse(source).map_err(|error| anyhow!("{error}"))?;
    // A step to the nearest sibling is made faster by a rewrite that uses made-up namespace nodes.
    // An expression that uses the namespace axis would see those nodes, so it is not rewritten.
    let mut siblings = (!source.contains("namespace")).then(Vec::new);
    prepare(
        Part::new(&mut expression, true),
        &Document::parse("<empty/>")?,
        0,
        &mut siblings,
    )?;
    Ok((expression, siblings.unwrap_or_default()))
}

fn bracket_depth(source: &str) -> usize {
    let mut depth = 0usize;
    let mut deepest = 0;
    let mut characters = source.chars();
    while let Some(character) = characters.next() {
        match character {
            '"' | '\'' => {
                characters.find(|&next| next == character);
            }
            '(' | '[' => depth += 1,
            ')' | ']' => depth = depth.saturating_sub(1),
            _ => {}
        }
        deepest = deepest.max(depth);
    }
    deepest
}

/// A part of an expression.
struct Part<'a> {
    expression: &'a mut Expr,
    /// The context node of this part is sure to be an element.
    in_element: bool,
}

impl<'a> Part<'a> {
    fn new(expression: &'a mut Expr, in_element: bool) -> Self {
        Self {
            expression,
            in_element,
        }
    }
}

/// The steps that have been rewritten so far. `None` if no step may be rewritten.
type Siblings = Option<Vec<NearestSibling>>;

/// Runs every part of `expression` on an empty document. XPath's types do not depend on the
/// document, so this finds unknown functions, variables and wrong arguments wherever they stand.
fn prepare(
    Part {
        expression,
        in_element,
    }: Part,
    empty: &Document,
    depth: usize,
    siblings: &mut Siblings,
) -> Result<()> {
    ensure!(
        depth <= MAX_DEPTH,
        "operators nest more than {MAX_DEPTH} deep"
    );
    let parts = match expression {
        Expr::Or(left, right)
        | Expr::And(left, right)
        | Expr::Union(left, right)
        | Expr::Equality(left, _, right)
        | Expr::Relational(left, _, right)
        | Expr::Additive(left, _, right)
        | Expr::Multiplicative(left, _, right) => {
            vec![Part::new(left, in_element), Part::new(right, in_element)]
        }
        Expr::Negate(inner) => vec![Part::new(inner, in_element)],
        Expr::Path(PathExpr::Location(path)) => {
            prepare_steps(in_element && !path.is_absolute, path, siblings)
        }
        Expr::Path(PathExpr::Filter(filter)) => filter_parts(filter, in_element),
        Expr::Path(PathExpr::FilterLocation(filter, path)) => filter_parts(filter, in_element)
            .into_iter()
            .chain(prepare_steps(false, path, siblings))
            .collect(),
    };
    for part in parts {
        prepare(part, empty, depth + 1, siblings)?;
    }
    super::run(expression, &[], empty)?;
    Ok(())
}

/// Rewrites the steps of a path, and returns their predicates. `prefix:*` becomes a name test,
/// because xpath-eval passes a prefix to `XmlNode` only for a name test. A step to the nearest
/// sibling is rewritten by `shorten`.
fn prepare_steps<'a>(
    mut in_element: bool,
    path: &'a mut LocationPath,
    siblings: &mut Siblings,
) -> Vec<Part<'a>> {
    let mut contexts = Vec::new();
    for mut step in std::mem::take(&mut path.steps) {
        if let NodeTest::NamespaceWildcard(prefix) = &step.node_test {
            let name = QName {
                prefix: Some(prefix.clone()),
                local: ANY_NAME.to_owned(),
            };
            step.node_test = NodeTest::QName(name);
        }
        let names_elements = matches!(step.node_test, NodeTest::AnyName | NodeTest::QName(_))
            && !matches!(step.axis, Axis::Attribute | Axis::Namespace);
        if in_element
            && names_elements
            && let Some(siblings) = siblings
            && let Some(first) = shorten(&mut step, siblings)
        {
            path.steps.push(first);
            contexts.push(false);
        }
        in_element = names_elements;
        path.steps.push(step);
        contexts.push(in_element);
    }
    let steps = path.steps.iter_mut().zip(contexts);
    steps
        .flat_map(|(step, in_element)| {
            step.predicates
                .iter_mut()
                .map(move |predicate| Part::new(predicate, in_element))
        })
        .collect()
}

/// If `step` goes to the nearest sibling, changes it to `parent::node()`, and returns the step to a
/// made-up node that must come before it. See [`NearestSibling`].
fn shorten(step: &mut Step, siblings: &mut Vec<NearestSibling>) -> Option<Step> {
    let follows = step.axis == Axis::FollowingSibling;
    if !follows && step.axis != Axis::PrecedingSibling
        || step.predicates.first() != xpath_eval::parse("1").ok().as_ref()
    {
        return None;
    }
    let name = match std::mem::replace(&mut step.node_test, NodeTest::Node) {
        NodeTest::QName(name) => Some((name.prefix, name.local)),
        _ => None,
    };
    let label = siblings.len().to_string();
    siblings.push(NearestSibling {
        follows,
        name,
        label: label.clone(),
    });
    step.axis = Axis::Parent;
    Some(Step {
        axis: Axis::Namespace,
        node_test: NodeTest::QName(QName {
            prefix: None,
            local: label,
        }),
        predicates: Vec::new(),
    })
}

fn filter_parts(filter: &mut FilterExpr, in_element: bool) -> Vec<Part<'_>> {
    let inner = match &mut filter.primary {
        PrimaryExpr::Parenthesized(inner) => std::slice::from_mut(&mut **inner),
        PrimaryExpr::Function(call) => &mut call.args[..],
        PrimaryExpr::Variable(_) | PrimaryExpr::Literal(_) | PrimaryExpr::Number(_) => &mut [],
    };
    inner
        .iter_mut()
        .map(|part| Part::new(part, in_element))
        .chain(
            filter
                .predicates
                .iter_mut()
                .map(|part| Part::new(part, false)),
        )
        .collect()
}
