//! Takes the object of `--merge` apart, once for each answer.

use bytes::Bytes;
use smallvec::SmallVec;

use crate::capsule::{Outline, Shape, json};

/// Takes apart the object that is the last of `values`. The object is replaced by one value for
/// each of `names`, which is empty if the object lacks that member, and then by an object of the
/// remaining members. Returns whether any member is other than `null`. Fails if the last value is
/// neither an object nor `null`.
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
