//! What an expression's tree says of the members in its result, for `--merge`. That option replaces
//! a record's member only if the expression names it.

use jaq_core::load::parse::BinaryOp;
use jaq_core::ops::Math;
use jaq_core::path::Path;

use super::rewrite::{leading_names, literal};
use super::syntax::Term;

#[derive(Clone, Debug, Default)]
pub struct MemberNames {
    /// The names that the expression spells out. A name counts only if no branch could pass on a
    /// member of that name from the input without naming it.
    pub literal: Vec<&'static str>,
    /// The names in `literal` that every branch gives.
    always: Vec<&'static str>,
    /// The result may also have members whose names the expression does not spell out.
    pub has_others: bool,
}

impl MemberNames {
    pub fn unknown() -> Self {
        Self {
            has_others: true,
            ..Self::default()
        }
    }

    /// The members of an object with these names, where `None` stands for a name that is computed.
    fn spelt(names: impl Iterator<Item = Option<&'static str>>) -> Self {
        let mut members = Self::default();
        for name in names {
            match name {
                None => members.has_others = true,
                Some(name) if !members.literal.contains(&name) => members.literal.push(name),
                Some(_) => {}
            }
        }
        Self {
            always: members.literal.clone(),
            ..members
        }
    }

    /// The members of the result of `term`, given that `self` describes its input.
    pub fn after(&self, term: &Term) -> Self {
        match term {
            Term::Id | Term::Call("select", _) => self.clone(),
            Term::Obj(members) => Self::spelt(members.iter().map(|member| match member {
                (Term::Var(variable), None) => Some(&variable[1..]),
                (name, _) => literal(name),
            })),
            Term::Call("null" | "empty" | "error", _) => Self::default(),
            Term::Call("pick", paths) => Self::spelt(
                paths
                    .iter()
                    .flat_map(listed)
                    .map(|path| names_in(path)?.0.first().copied()),
            ),
            // A function such as `with_entries` is likely to pass the members on.
            Term::Call(..) => Self {
                literal: self.literal.clone(),
                ..Self::unknown()
            },
            Term::BinOp(left, operator, right) => match operator {
                BinaryOp::Pipe(None) => self.after(left).after(right),
                BinaryOp::Pipe(Some(_)) => self.after(right),
                BinaryOp::Math(Math::Add | Math::Mul) => self.after(left).under(self.after(right)),
                BinaryOp::Alt => self.after(left).or(self.after(right)),
                BinaryOp::Assign
                | BinaryOp::Update
                | BinaryOp::UpdateMath(_)
                | BinaryOp::UpdateAlt => {
                    // Only an assignment to a whole member names it. After `.a.b = 1`, the rest of
                    // `.a` still comes from the answer.
                    let member = |path| match names_in(path)? {
                        (names, 1) => names.first().copied(),
                        _ => None,
                    };
                    let assigned = Self::spelt(listed(left).into_iter().map(member));
                    let has_others = self.has_others || assigned.has_others;
                    Self {
                        has_others,
                        ..self.clone().under(Self {
                            has_others: false,
                            ..assigned
                        })
                    }
                }
                _ => Self::unknown(),
            },
            Term::Def(_, rest) | Term::TryCatch(rest, None) => Self {
                always: Vec::new(),
                ..self.after(rest)
            },
            Term::TryCatch(body, Some(handler)) => {
                self.after(body).or(Self::unknown().after(handler))
            }
            Term::IfThenElse(branches, otherwise) => {
                let last = self.after(otherwise.as_deref().unwrap_or(&Term::Id));
                branches
                    .iter()
                    .rfold(last, |later, (_, then)| self.after(then).or(later))
            }
            _ => Self::unknown(),
        }
    }

    /// Whether a member of this name could come from the answer without being named.
    fn may_pass(&self, name: &str) -> bool {
        self.has_others && !self.literal.contains(&name)
    }

    fn or(self, other: Self) -> Self {
        let mut always = self.always.clone();
        always.retain(|name| other.always.contains(name));
        self.joined(&other, always, |name| {
            !self.may_pass(name) && !other.may_pass(name)
        })
    }

    /// The members of `self + top`. Where both objects have a member, the value from `top` is kept.
    fn under(self, top: Self) -> Self {
        let always = [&self.always[..], &top.always].concat();
        self.joined(&top, always, |name| {
            top.always.contains(&name) || !self.may_pass(name) && !top.may_pass(name)
        })
    }

    fn joined(
        &self,
        other: &Self,
        mut always: Vec<&'static str>,
        is_kept: impl Fn(&str) -> bool,
    ) -> Self {
        let names = self.literal.iter().chain(&other.literal).copied();
        let literal = Self::spelt(names.filter(|name| is_kept(name)).map(Some)).literal;
        always.retain(|name| literal.contains(name));
        Self {
            literal,
            always,
            has_others: self.has_others || other.has_others,
        }
    }
}

/// The terms that `term` joins with commas, or else `term` alone.
fn listed(term: &Term) -> Vec<&Term> {
    match term {
        Term::BinOp(left, BinaryOp::Comma, right) => [listed(left), listed(right)].concat(),
        _ => vec![term],
    }
}

/// For a path from the input, the names that it starts with, and how many parts it has in all.
fn names_in(term: &Term) -> Option<(Vec<&'static str>, usize)> {
    match term {
        Term::Path(start, Path(parts)) if matches!(**start, Term::Id) => {
            Some((leading_names(parts), parts.len()))
        }
        _ => None,
    }
}
