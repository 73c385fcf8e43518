//! The members of `--merge` that its expression does not name. They fill only what the record lacks.

#![expect(
    clippy::disallowed_methods,
    reason = "only plain threads run this file"
)]

use std::collections::HashMap;
use std::sync::RwLock;

use crate::capsule::{Capsule, Outline, json};
use crate::failure::{Failure, Kind};

/// The summary names this many members that clashed.
const MOST_CLASHES: usize = 50;

#[derive(Default)]
pub struct Merge {
    clashes: RwLock<Vec<&'static str>>,
}

impl Merge {
    pub fn check_room(&self, capsule: &Capsule) -> Result<(), Failure> {
        capsule.data.outline()?;
        capsule
            .data
            .is_object()
            .then_some(())
            .ok_or_else(|| Failure::new(Kind::Input, "cannot merge: the record is not an object"))
    }

    /// Returns the names of the members that the record has another value for.
    pub fn fill(&self, capsule: &mut Capsule, object: &[u8]) -> Result<Vec<&'static str>, Failure> {
        let (text, outline) = (capsule.data.text(), capsule.data.outline()?);
        let name_of = |quoted| json::text_of(quoted).unwrap_or_default();
        let own: HashMap<_, _> = outline
            .members
            .iter()
            .map(|member| (name_of(&text[member.name()]), member.value()))
            .collect();
        let (mut filled, mut added, mut clashes) = (Vec::new(), Vec::new(), Vec::new());
        for member in &Outline::of_valid(object).members {
            let (name, value) = (name_of(&object[member.name()]), &object[member.value()]);
            match own.get(&name) {
                None => added.push(&object[member.span()]),
                Some(range) if text[range.clone()] == *json::NULL => {
                    filled.push((range.clone(), value))
                }
                Some(range) if text[range.clone()] == *value || value == json::NULL => {}
                Some(_) => clashes.push(self.kept(&name)),
            }
        }
        // All in one pass, since an answer may have thousands of members.
        filled.sort_by_key(|(range, _)| range.start);
        filled.dedup_by_key(|(range, _)| range.start);
        let (mut out, mut from) = (Vec::with_capacity(text.len() + object.len()), 0);
        for (range, value) in filled {
            out.extend_from_slice(&text[from..range.start]);
            out.extend_from_slice(value);
            from = range.end;
        }
        let end = outline
            .members
            .last()
            .map_or(outline.span.start + 1, |last| last.span().end);
        out.extend_from_slice(&text[from..end]);
        for (index, member) in added.into_iter().enumerate() {
            out.extend((index > 0 || !own.is_empty()).then_some(b','));
            out.extend_from_slice(member);
        }
        out.extend_from_slice(&text[end..]);
        capsule.data.replace(&out);
        Ok(clashes)
    }

    fn kept(&self, name: &str) -> &'static str {
        let find = |known: &[&'static str]| {
            let found = known.iter().copied().find(|known| *known == name);
            found.or((known.len() == MOST_CLASHES).then_some("other members"))
        };
        self.clashes
            .read()
            .ok()
            .and_then(|known| find(&known))
            .unwrap_or_else(|| {
                let name = &*name.to_owned().leak();
                if let Ok(mut known) = self.clashes.write()
                    && find(&known).is_none()
                {
                    known.push(name);
                }
                name
            })
    }
}
