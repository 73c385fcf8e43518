//! Turns a simple condition into a test of JSONPath's evaluator, which compares on the scanned
//! bytes and builds no value. A simple condition compares fields and literals, and joins the
//! results with `and`, `or` and `not`.

use jaq_core::load::parse::BinaryOp;
use jaq_core::ops::Cmp;
use jaq_core::path::{Opt, Path};

use super::rewrite::{constant_text, leading_names, place_of};
use super::syntax::Term;
use crate::capsule::json;
use crate::expr::jsonpath::{Operand, Relation, Rules, Test};

/// The test that holds just when the term does, or `None` if the term is not simple.
pub fn test_of(term: &Term) -> Option<Test> {
    let Term::BinOp(left, operator, right) = term else {
        return field(term).map(Test::Truthy);
    };
    let both = || Some(vec![test_of(left)?, test_of(right)?]);
    match (operator, &**right) {
        (BinaryOp::And, _) => both().map(Test::All),
        (BinaryOp::Or, _) => both().map(Test::Any),
        (BinaryOp::Pipe(None), Term::Call("not", arguments)) if arguments.is_empty() => {
            Some(Test::Not(test_of(left)?.into()))
        }
        (BinaryOp::Cmp(operator), _) => comparison(left, *operator, right),
        _ => None,
    }
}

fn comparison(left: &Term, operator: Cmp, right: &Term) -> Option<Test> {
    let either = |is_kind: fn(&Term) -> bool| is_kind(left) || is_kind(right);
    let rules = if either(|side| other_literal(side).is_some()) {
        Rules::Jq
    } else if either(|side| number(side).is_some()) || matches!(operator, Cmp::Eq | Cmp::Ne) {
        Rules::Condition
    } else {
        // Two fields could both be arrays or objects, which only jq can put in order.
        return None;
    };
    let operand = |term| {
        field(term).or_else(|| {
            number(term)
                .or_else(|| other_literal(term))
                .map(Operand::Literal)
        })
    };
    let left = operand(left)?;
    let right = operand(right)?;
    Some(match operator {
        Cmp::Eq => Test::Compare(left, Relation::Equal, right, rules),
        Cmp::Ne => Test::Not(Test::Compare(left, Relation::Equal, right, rules).into()),
        Cmp::Lt => Test::Compare(left, Relation::Less, right, rules),
        Cmp::Le => Test::Compare(left, Relation::LessOrEqual, right, rules),
        Cmp::Gt => Test::Compare(right, Relation::Less, left, rules),
        Cmp::Ge => Test::Compare(right, Relation::LessOrEqual, left, rules),
    })
}

fn field(term: &Term) -> Option<Operand> {
    let Term::Path(start, Path(parts)) = term else {
        return None;
    };
    let names = leading_names(parts);
    let is_field = matches!(**start, Term::Id)
        && names.len() == parts.len()
        && parts.iter().all(|(_, opt)| matches!(opt, Opt::Essential));
    is_field.then(|| Operand::at(place_of(names)))
}

/// The JSON of a literal number.
fn number(term: &Term) -> Option<String> {
    let text = match term {
        Term::Num(digits) => digits.to_string(),
        Term::Neg(inner) => format!("-{}", number(inner)?),
        _ => return None,
    };
    json::validate(text.as_bytes()).is_ok().then_some(text)
}

/// The JSON of a literal string, boolean or `null`.
fn other_literal(term: &Term) -> Option<String> {
    match term {
        Term::Call(word @ ("null" | "true" | "false"), arguments) if arguments.is_empty() => {
            Some(word.to_string())
        }
        _ => serde_json::to_string(&constant_text(term)?).ok(),
    }
}
