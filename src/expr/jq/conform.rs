//! Rewrites the constructs that jaq evaluates otherwise than jq, so that they give jq's outputs in
//! jq's order. The functions whose names start with `_` are in `builtins.rs` and `prelude.jq`.

use std::mem::take;

use jaq_core::load::lex::StrPart;
use jaq_core::load::parse::{BinaryOp, Pattern};
use jaq_core::path::{Opt, Part, Path};

use super::rewrite::{children, constant_text};
use super::syntax::Term;

/// The variable that holds the right side of an assignment. No user can write a name with a space.
const RIGHT: &str = "$ right";

/// Rewrites one term, whose inner terms have been rewritten already.
pub fn conform(term: &mut Term) {
    *term = match take(term) {
        // jaq's update of `.[]` is jq's, and needs no list of paths.
        Term::BinOp(left, BinaryOp::Update, right) if !is_iteration(&left) => {
            Term::Call("_update", vec![paths_of(*left), *right])
        }
        Term::BinOp(left, BinaryOp::Assign, right) => assignment(*left, Term::Var(RIGHT), *right),
        Term::BinOp(left, BinaryOp::UpdateMath(operator), right) => {
            let new = binary(Term::Id, BinaryOp::Math(operator), Term::Var(RIGHT));
            assignment(*left, new, *right)
        }
        Term::BinOp(left, BinaryOp::UpdateAlt, right) => {
            let new = binary(Term::Id, BinaryOp::Alt, Term::Var(RIGHT));
            assignment(*left, new, *right)
        }
        // As a path, jaq's `//` would give the false outputs of its left side with the true ones.
        Term::BinOp(left, BinaryOp::Alt, right) if !is_plain(&left) => {
            let truthy = pipe(*left, Term::Call("_truthy", Vec::new()));
            binary(truthy, BinaryOp::Alt, *right)
        }
        // jq goes on from the last output of a fold's update, or from `null` if there is none. jaq
        // would go on from each output.
        Term::Fold("reduce", source, pattern, mut rest) if rest.len() == 2 => {
            rest[1] = Term::Call("_last", vec![take(&mut rest[1])]);
            Term::Fold("reduce", source, pattern, rest)
        }
        Term::Fold("foreach", source, pattern, mut rest) if matches!(rest.len(), 2 | 3) => {
            let extract = rest.get_mut(2).map(take).unwrap_or_default();
            let step = Term::Call("_step", vec![take(&mut rest[1]), extract]);
            let item = Term::Call("_item", Vec::new());
            let step = binary(item, BinaryOp::Pipe(Some(pattern)), step);
            Term::Call("_foreach", vec![take(&mut rest[0]), *source, step])
        }
        // jaq's own conversion to text cannot fail, so it could not refuse an infinite number.
        Term::Str(None, parts) if parts.iter().any(|part| matches!(part, StrPart::Term(_))) => {
            Term::Str(Some("@text"), parts)
        }
        other => other,
    };
    order_operands(term);
}

/// Binds the term's operands to variables, in the order of jq's loops over their outputs. That
/// order also decides whether an error or an operand with no output ends the term.
fn order_operands(term: &mut Term) {
    let is_path = matches!(term, Term::Path(..));
    let mut outermost_first = match term {
        Term::BinOp(left, BinaryOp::Math(_) | BinaryOp::Cmp(_), right) => {
            vec![&mut **right, &mut **left]
        }
        // `rewrite::apply_our_rules` has turned some comparisons into calls of functions with these
        // names.
        Term::Call("==" | "!=" | "<" | "<=" | ">" | ">=", _) | Term::Str(..) => {
            children(term).into_iter().rev().collect()
        }
        Term::Obj(members) => {
            for (name, value) in members.iter_mut() {
                // `{"\(f)"}` is short for a member with that computed name.
                if value.is_none() && !matches!(name, Term::Var(_)) {
                    let part = (Part::Index(name.clone()), Opt::Essential);
                    *value = Some(Term::Path(Term::Id.into(), Path(vec![part])));
                }
            }
            children(term)
        }
        Term::Path(_, Path(parts)) => {
            let indexes = parts.iter_mut().rev().flat_map(|(part, _)| match part {
                Part::Index(index) => [Some(index), None],
                Part::Range(from, to) => [from.as_mut(), to.as_mut()],
            });
            indexes.flatten().collect()
        }
        _ => return,
    };
    outermost_first.retain(|operand| !is_plain(operand));
    // The innermost operand can stay where it is. In a path, that operand is the value indexed.
    if !is_path {
        outermost_first.pop();
    }
    let mut bindings = Vec::new();
    for (number, operand) in outermost_first.into_iter().enumerate() {
        let name = &*format!("$ {number}").leak();
        bindings.push((name, std::mem::replace(operand, Term::Var(name))));
    }
    for (name, operand) in bindings.into_iter().rev() {
        *term = bind(operand, name, take(term));
    }
}

/// Whether the term has exactly one output, and cannot fail.
fn is_plain(term: &Term) -> bool {
    matches!(term, Term::Id | Term::Num(_) | Term::Var(_)) || constant_text(term).is_some()
}

/// Whether the term is `.[]`.
fn is_iteration(term: &Term) -> bool {
    matches!(term, Term::Path(start, Path(parts))
        if matches!((&**start, &parts[..]), (Term::Id, [(Part::Range(None, None), _)])))
}

fn assignment(left: Term, new: Term, right: Term) -> Term {
    let replace = Term::Call("_replace", vec![paths_of(left), new]);
    bind(right, RIGHT, replace)
}

fn paths_of(term: Term) -> Term {
    Term::Call("_paths", vec![term])
}

fn bind(source: Term, name: &'static str, body: Term) -> Term {
    binary(source, BinaryOp::Pipe(Some(Pattern::Var(name))), body)
}

fn pipe(left: Term, right: Term) -> Term {
    binary(left, BinaryOp::Pipe(None), right)
}

fn binary(left: Term, operator: BinaryOp<&'static str>, right: Term) -> Term {
    Term::BinOp(left.into(), operator, right.into())
}
