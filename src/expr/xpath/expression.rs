//! Parses an expression, and finds at the start every error that it could meet on a document.

use anyhow::{Result, anyhow, ensure};
use roxmltree::Document;
use xpath_eval::{Expr, FilterExpr, LocationPath, NodeTest, PathExpr, PrimaryExpr, QName};

use super::node::ANY_NAME;

// xpath-eval parses and evaluates by recursion, with no bound of its own.
const MAX_LENGTH: usize = 2048;
const MAX_BRACKETS: usize = 16;
const MAX_DEPTH: usize = 64;

pub fn parse(source: &str) -> Result<Expr> {
    ensure!(
        source.len() <= MAX_LENGTH,
        "it is longer than {MAX_LENGTH} bytes"
    );
    ensure!(
        bracket_depth(source) <= MAX_BRACKETS,
        "brackets nest more than {MAX_BRACKETS} deep"
    );
    let mut expression = xpath_eval::parse(source).map_err(|error| anyhow!("{error}"))?;
    prepare(&mut expression, &Document::parse("<empty/>")?, 0)?;
    Ok(expression)
}

fn bracket_depth(source: &str) -> usize {
    let (mut depth, mut deepest) = (0usize, 0);
    let mut characters = source.chars();
    while let Some(character) = characters.next() {
        match character {
            '"' | '\'' => drop(characters.find(|&next| next == character)),
            '(' | '[' => depth += 1,
            ')' | ']' => depth = depth.saturating_sub(1),
            _ => {}
        }
        deepest = deepest.max(depth);
    }
    deepest
}

/// Runs every part of `expression` on an empty document. XPath's types do not depend on the
/// document, so this finds unknown functions, variables and wrong arguments wherever they stand.
fn prepare(expression: &mut Expr, empty: &Document, depth: usize) -> Result<()> {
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
        | Expr::Multiplicative(left, _, right) => vec![&mut **left, &mut **right],
        Expr::Negate(inner) => vec![&mut **inner],
        Expr::Path(PathExpr::Location(path)) => prepare_steps(path),
        Expr::Path(PathExpr::Filter(filter)) => filter_parts(filter),
        Expr::Path(PathExpr::FilterLocation(filter, path)) => filter_parts(filter)
            .into_iter()
            .chain(prepare_steps(path))
            .collect(),
    };
    for part in parts {
        prepare(part, empty, depth + 1)?;
    }
    super::run(expression, empty)?;
    Ok(())
}

/// Turns `prefix:*` into a name test, the only kind whose prefix reaches our nodes, and gives the
/// steps' predicates.
fn prepare_steps(path: &mut LocationPath) -> Vec<&mut Expr> {
    let mut predicates = Vec::new();
    for step in &mut path.steps {
        if let NodeTest::NamespaceWildcard(prefix) = &step.node_test {
            let name = QName {
                prefix: Some(prefix.clone()),
                local: ANY_NAME.to_owned(),
            };
            step.node_test = NodeTest::QName(name);
        }
        predicates.extend(&mut step.predicates);
    }
    predicates
}

fn filter_parts(filter: &mut FilterExpr) -> Vec<&mut Expr> {
    let inner = match &mut filter.primary {
        PrimaryExpr::Parenthesized(inner) => std::slice::from_mut(&mut **inner),
        PrimaryExpr::Function(call) => &mut call.args[..],
        PrimaryExpr::Variable(_) | PrimaryExpr::Literal(_) | PrimaryExpr::Number(_) => &mut [],
    };
    inner.iter_mut().chain(&mut filter.predicates).collect()
}
