//! What an expression's tree says of the lists that it reads.

use jaq_core::load::parse::BinaryOp;
use jaq_core::path::{Part, Path};

use super::rewrite::leading_names;
use super::syntax::Term;

/// The names that lead to the array whose elements its result is made from, as `.data` in `.data | map(f)`.
pub fn list_gone_through(term: &Term) -> Option<Vec<&'static str>> {
    match term {
        Term::Call("first" | "last" | "nth" | "getpath", _) => None,
        Term::Call(..) => Some(Vec::new()),
        Term::Arr(Some(inner)) => list_gone_through(inner),
        Term::Path(start, Path(parts)) if matches!(**start, Term::Id) => {
            let names = leading_names(parts);
            matches!(parts.get(names.len()), Some((Part::Range(..), _))).then_some(names)
        }
        Term::BinOp(left, BinaryOp::Pipe(Some(_)), right) => {
            list_gone_through(left).or_else(|| list_gone_through(right))
        }
        Term::BinOp(left, BinaryOp::Pipe(None), right) => match field(left) {
            Some(names) => Some([names, list_gone_through(right)?].concat()),
            None => list_gone_through(left),
        },
        _ => None,
    }
}

/// Its names, if it is only a field, with or without a default.
fn field(term: &Term) -> Option<Vec<&'static str>> {
    match term {
        Term::Id => Some(Vec::new()),
        Term::Path(start, Path(parts)) if matches!(**start, Term::Id) => {
            Some(leading_names(parts)).filter(|names| names.len() == parts.len())
        }
        Term::BinOp(left, BinaryOp::Alt, _) => field(left),
        _ => None,
    }
}
