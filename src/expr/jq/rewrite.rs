//! Inspects and rewrites an expression's syntax tree before it is compiled.

use jaq_core::load::lex::StrPart;
use jaq_core::load::parse::{BinaryOp, Def, Pattern};
use jaq_core::path::{Opt, Part, Path};

use super::builtins::NAME_SEPARATOR;
use super::syntax::Term;
use crate::capsule::Place;

pub const METADATA: &str = "$metadata";

/// Calls `visit` on every term, inner ones first.
pub fn walk(term: &mut Term, visit: &mut impl FnMut(&mut Term)) {
    children(term)
        .into_iter()
        .for_each(|child| walk(child, visit));
    visit(term);
}

pub fn children(term: &mut Term) -> Vec<&mut Term> {
    match term {
        Term::Id | Term::Recurse | Term::Num(_) | Term::Break(_) | Term::Var(_) => Vec::new(),
        Term::Str(_, parts) => parts
            .iter_mut()
            .filter_map(|part| match part {
                StrPart::Term(inner) => Some(inner),
                _ => None,
            })
            .collect(),
        Term::Arr(inner) => inner.as_deref_mut().into_iter().collect(),
        Term::Obj(members) => members
            .iter_mut()
            .flat_map(|(name, value)| std::iter::once(name).chain(value))
            .collect(),
        Term::Neg(inner) | Term::Label(_, inner) => vec![inner],
        Term::BinOp(left, BinaryOp::Pipe(Some(pattern)), right) => [&mut **left, right]
            .into_iter()
            .chain(pattern_names(pattern))
            .collect(),
        Term::BinOp(left, _, right) => vec![left, right],
        Term::Fold(_, source, pattern, rest) => std::iter::once(&mut **source)
            .chain(rest)
            .chain(pattern_names(pattern))
            .collect(),
        Term::TryCatch(body, handler) => std::iter::once(&mut **body)
            .chain(handler.as_deref_mut())
            .collect(),
        Term::IfThenElse(branches, otherwise) => branches
            .iter_mut()
            .flat_map(|(test, then)| [test, then])
            .chain(otherwise.as_deref_mut())
            .collect(),
        Term::Def(definitions, rest) => definitions
            .iter_mut()
            .map(|definition| &mut definition.body)
            .chain([&mut **rest])
            .collect(),
        Term::Call(_, arguments) => arguments.iter_mut().collect(),
        Term::Path(start, Path(parts)) => {
            let indexes = parts.iter_mut().flat_map(|(part, _)| match part {
                Part::Index(index) => [Some(index), None],
                Part::Range(from, to) => [from.as_mut(), to.as_mut()],
            });
            std::iter::once(&mut **start)
                .chain(indexes.flatten())
                .collect()
        }
    }
}

/// The terms that give the names in a pattern such as `{(.key): $value}`.
fn pattern_names<'a>(pattern: &'a mut Pattern<&'static str>) -> Vec<&'a mut Term> {
    match pattern {
        Pattern::Var(_) => Vec::new(),
        Pattern::Arr(elements) => elements.iter_mut().flat_map(pattern_names).collect(),
        Pattern::Obj(members) => members
            .iter_mut()
            .flat_map(|(name, inner)| std::iter::once(name).chain(pattern_names(inner)))
            .collect(),
    }
}

pub fn literal(term: &Term) -> Option<&'static str> {
    match term {
        Term::Str(None, parts) => match parts[..] {
            [StrPart::Str(text)] => Some(text),
            _ => None,
        },
        _ => None,
    }
}

/// The text of a string that has no interpolation. Unlike a `literal`, it may have escapes.
pub fn constant_text(term: &Term) -> Option<String> {
    let Term::Str(None, parts) = term else {
        return None;
    };
    let texts = parts.iter().map(|part| match part {
        StrPart::Str(text) => Some(text.to_string()),
        StrPart::Char(character) => Some(character.to_string()),
        StrPart::Term(_) => None,
    });
    texts.collect()
}

pub fn leading_names(parts: &[(Part<Term>, Opt)]) -> Vec<&'static str> {
    let names = parts.iter().map_while(|(part, _)| match part {
        Part::Index(index) => literal(index),
        Part::Range(..) => None,
    });
    names.collect()
}

pub fn place_of(names: Vec<&str>) -> Place {
    let mut place = Place::default();
    place.joins = true;
    for name in names {
        place.push(Some(name), None);
    }
    place
}

/// Makes the definition, and each definition inside it, check the evaluation's budget of work and
/// stack at every call if it is recursive. Otherwise endless recursion would overflow the stack.
pub fn bound_recursion(definition: &mut Def) {
    walk(&mut definition.body, &mut |term| {
        if let Term::Def(inner, _) = term {
            inner.iter_mut().for_each(guard);
        }
    });
    guard(definition);
}

fn guard(Def { name, args, body }: &mut Def) {
    let mut is_recursive = false;
    walk(
        body,
        &mut |term| is_recursive |= matches!(term, Term::Call(called, given) if called == name && given.len() == args.len()),
    );
    if is_recursive {
        check_stack_before(body);
    }
}

/// Makes a deeply nested term check the stack at every 32nd level, as a recursive call does.
/// Otherwise a long chain of operators would overflow the stack of a coroutine.
pub fn bound_nesting(term: &mut Term, level: usize) {
    for child in children(term) {
        bound_nesting(child, level + 1);
    }
    // The name in `{$name}` must stay a variable, and a variable nests nothing anyway.
    if level % 32 == 31 && !children(term).is_empty() {
        check_stack_before(term);
    }
}

fn check_stack_before(term: &mut Term) {
    let check = Term::Call("_descend", Vec::new());
    *term = Term::IfThenElse(vec![(check, std::mem::take(term))], None);
}

/// Applies the two intended differences from jq. A comparison calls our function, which reads text
/// beside a number as a number. A path such as `.a.b` also finds a member named `a.b`.
pub fn apply_our_rules(term: &mut Term) {
    *term = match std::mem::take(term) {
        Term::BinOp(left, BinaryOp::Cmp(operator), right)
            if may_be_field_and_number(&left, &right) =>
        {
            Term::Call(operator.as_str(), vec![*left, *right])
        }
        Term::Path(start, Path(mut parts)) if leading_names(&parts).len() > 1 => {
            let names = leading_names(&parts);
            let rest = parts.split_off(names.len());
            let joined = Term::Call(
                "_joined",
                vec![Term::Str(
                    None,
                    vec![StrPart::Str(&*names.join(NAME_SEPARATOR).leak())],
                )],
            );
            let nested = Term::Path(Term::Id.into(), Path(parts));
            let either = Term::IfThenElse(
                vec![(joined.clone(), Term::Call("_getpath", vec![joined]))],
                Some(nested.into()),
            );
            let found = Term::BinOp(start, BinaryOp::Pipe(None), either.into());
            Term::Path(found.into(), Path(rest))
        }
        other => other,
    }
}

/// Whether a comparison could have a field on one side and a number on the other. If either side is
/// a literal that is not a number, jq's own comparison is kept.
fn may_be_field_and_number(left: &Term, right: &Term) -> bool {
    let is_other_literal = |term: &Term| {
        constant_text(term).is_some()
            || matches!(
                term,
                Term::Arr(_) | Term::Obj(_) | Term::Call("null" | "true" | "false", _)
            )
    };
    !is_other_literal(left) && !is_other_literal(right)
}

/// Whether the term binds a variable of this name, which then hides the global variable.
fn binds(term: &Term, name: &str) -> bool {
    fn is_in(pattern: &Pattern<&str>, name: &str) -> bool {
        match pattern {
            Pattern::Var(bound) => *bound == name,
            Pattern::Arr(elements) => elements.iter().any(|inner| is_in(inner, name)),
            Pattern::Obj(members) => members.iter().any(|(_, inner)| is_in(inner, name)),
        }
    }
    match term {
        Term::BinOp(_, BinaryOp::Pipe(Some(pattern)), _) | Term::Fold(_, _, pattern, _) => {
            is_in(pattern, name)
        }
        Term::Def(definitions, _) => definitions.iter().any(|own| own.args.contains(&name)),
        _ => false,
    }
}

/// The names that lead to a value.
#[derive(PartialEq)]
pub struct Field {
    pub in_metadata: bool,
    pub names: Vec<&'static str>,
}

/// What an expression reads of its input and of the metadata.
#[derive(Default)]
pub struct Reads {
    /// The fields that are read, each with the name of the variable that replaces it in the tree.
    pub fields: Vec<(&'static str, Field)>,
    /// The expression needs more of its input than those fields, so the whole input must be parsed.
    pub whole: bool,
}

impl Reads {
    /// Puts variables in place of the input's fields, so that the rest of it need not be parsed.
    pub fn take_fields(&mut self, term: &mut Term) {
        match term {
            Term::Path(start, Path(parts))
                if matches!(**start, Term::Id) && !leading_names(parts).is_empty() =>
            {
                if !self.take_path(term, false) {
                    return self.whole = true;
                }
            }
            Term::Obj(members) => {
                for (name, value) in members
                    .iter_mut()
                    .filter(|(name, value)| value.is_none() && !matches!(name, Term::Var(_)))
                {
                    *value = literal(name).map(|name| self.variable(vec![name], false));
                    self.whole |= value.is_none();
                }
            }
            Term::BinOp(left, BinaryOp::Pipe(None), _) => return self.take_fields(left),
            Term::BinOp(
                _,
                BinaryOp::Pipe(Some(Pattern::Var(_)))
                | BinaryOp::Comma
                | BinaryOp::Alt
                | BinaryOp::Or
                | BinaryOp::And
                | BinaryOp::Math(_)
                | BinaryOp::Cmp(_),
                _,
            )
            | Term::Num(_)
            | Term::Var(_)
            | Term::Str(..)
            | Term::Arr(_)
            | Term::Neg(_)
            | Term::Path(..)
            | Term::Call("true" | "false" | "null" | "empty", _) => {}
            Term::IfThenElse(_, otherwise) => self.whole |= otherwise.is_none(),
            _ => return self.whole = true,
        }
        children(term)
            .into_iter()
            .for_each(|child| self.take_fields(child));
    }

    /// Puts variables in place of paths such as `$metadata.a.b`.
    pub fn take_metadata(&mut self, term: &mut Term) {
        let mut is_hidden = false;
        walk(term, &mut |term| is_hidden |= binds(term, METADATA));
        if is_hidden {
            return;
        }
        walk(term, &mut |term| {
            if matches!(term, Term::Path(start, _) if matches!(**start, Term::Var(METADATA))) {
                self.take_path(term, true);
            }
        });
    }

    /// Replaces the start of a path and its leading names with a variable. Returns whether that was
    /// possible.
    fn take_path(&mut self, term: &mut Term, in_metadata: bool) -> bool {
        let Term::Path(start, Path(parts)) = term else {
            return false;
        };
        let names = leading_names(parts);
        let count = names.len();
        let variable = self.variable(names, in_metadata);
        // With `?`, a name under a scalar gives no output, while a missing member gives `null`. A
        // variable would be `null` for both, so the path is left as it is.
        if parts[..count]
            .iter()
            .any(|(_, opt)| matches!(opt, Opt::Optional))
        {
            return false;
        }
        parts.drain(..count);
        **start = variable;
        if parts.is_empty() {
            *term = std::mem::take(start);
        }
        true
    }

    fn variable(&mut self, names: Vec<&'static str>, in_metadata: bool) -> Term {
        let field = Field { in_metadata, names };
        let known = self.fields.iter().position(|(_, known)| *known == field);
        let index = known.unwrap_or_else(|| {
            self.fields
                .push((format!("${}", self.fields.len()).leak(), field));
            self.fields.len() - 1
        });
        Term::Var(self.fields[index].0)
    }
}
