//! What an expression's tree says of the lists that it reads and gives.

use jaq_core::load::parse::BinaryOp;
use jaq_core::path::{Part, Path};

use super::rewrite::{children, leading_names};
use super::syntax::{self, Term};

/// The names that lead to the array whose elements the term's result is made from, such as `data`
/// for `.data | map(f)`.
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

/// The names of the field, if the term is only a field, with or without a default after `//`.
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

/// Whether the text is a jq expression that can have several outputs, as `.items[].id` can.
pub fn iterates(text: &str) -> bool {
    syntax::parse(text.to_owned().leak()).is_ok_and(|mut term| has_many_outputs(&mut term))
}

fn has_many_outputs(term: &mut Term) -> bool {
    match term {
        Term::Recurse | Term::BinOp(_, BinaryOp::Comma, _) | Term::Fold("foreach", ..) => true,
        Term::Path(_, Path(parts))
            if parts
                .iter()
                .any(|(part, _)| matches!(part, Part::Range(None, None))) =>
        {
            true
        }
        Term::Call(name, _) => [
            "scan",
            "splits",
            "range",
            "recurse",
            "limit",
            "skip",
            "paths",
            "leaf_paths",
            "combinations",
        ]
        .contains(name),
        Term::Def(_, rest) => has_many_outputs(rest),
        Term::Arr(_)
        | Term::Fold(..)
        | Term::BinOp(
            _,
            BinaryOp::Assign | BinaryOp::Update | BinaryOp::UpdateMath(_) | BinaryOp::UpdateAlt,
            _,
        ) => false,
        _ => children(term).into_iter().any(has_many_outputs),
    }
}
