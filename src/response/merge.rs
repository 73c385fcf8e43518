//! Takes the object of `--merge` apart, once for each answer.

use bytes::Bytes;
use smallvec::SmallVec;

use crate::capsule::{Outline, Shape, json};

/// Puts in place of the last value one for each of `names`, empty where the object lacks it, and then
/// an object of its other members. Says whether any member has a value; fails if it is no object.
pub fn split_members(names: &[&str], values: &mut SmallVec<[Bytes; 1]>) -> Result<bool, ()> {
    let object = values.pop().unwrap_or_default();
    if object == json::NULL {
        values.extend(std::iter::repeat_n(object, names.len()).chain([Bytes::new()]));
        return Ok(false);
    }
    let outline = Outline::of(&object)
        .ok()
        .filter(|outline| outline.shape == Shape::Object)
        .ok_or(())?;
    let named = |name: &&str| {
        outline
            .position_of(&object, name.as_bytes())
            .map(|at| object.slice(outline.members[at].value()))
    };
    values.extend(names.iter().map(|name| named(name).unwrap_or_default()));
    let others = outline.members.iter().filter(|member| {
        !names
            .iter()
            .any(|name| json::is_named(&object[member.name()], name.as_bytes()))
    });
    values.push(
        match Vec::from_iter(others.map(|member| &object[member.span()])) {
            others if others.is_empty() => Bytes::new(),
            others => [b"{", &others.join(&b',')[..], b"}"].concat().into(),
        },
    );
    Ok(outline
        .members
        .iter()
        .any(|member| object[member.value()] != *json::NULL))
}
