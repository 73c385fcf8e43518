//! In a condition on a table, an empty cell equals both `""` and `null`.

use jaq_core::load::parse::BinaryOp;
use jaq_core::ops::Cmp;

use super::syntax::Term;

/// If the term compares a value with `null` or `""`, makes it compare the value with both.
pub fn compare_with_both(term: &mut Term) {
    let Term::BinOp(left, BinaryOp::Cmp(operator @ (Cmp::Eq | Cmp::Ne)), right) = term else {
        return;
    };
    let value = match (is_empty(left), is_empty(right)) {
        (false, true) => left,
        (true, false) => right,
        _ => return,
    };
    let with = |other| {
        Box::new(Term::BinOp(
            value.clone(),
            BinaryOp::Cmp(*operator),
            Box::new(other),
        ))
    };
    let joint = if *operator == Cmp::Eq {
        BinaryOp::Or
    } else {
        BinaryOp::And
    };
    *term = Term::BinOp(
        with(Term::Call("null", Vec::new())),
        joint,
        with(Term::Str(None, Vec::new())),
    );
}

fn is_empty(term: &Term) -> bool {
    match term {
        Term::Call("null", arguments) => arguments.is_empty(),
        Term::Str(None, parts) => parts.is_empty(),
        _ => false,
    }
}
