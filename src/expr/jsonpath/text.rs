//! The children of valid JSON text, as JSONPath sees them. `outline` is always that of `text`.

use std::borrow::Cow;

use hashlink::LinkedHashMap;

use crate::capsule::{Outline, Shape, json};

/// An object's values by name. If a name is repeated, its last value is kept, in the order of its
/// first, as in jq.
pub fn members<'a>(text: &'a [u8], outline: &Outline) -> LinkedHashMap<Cow<'a, [u8]>, &'a [u8]> {
    let mut members = LinkedHashMap::new();
    for member in &outline.members {
        let name = json::bytes_of(&text[member.name()]).unwrap_or_default();
        members.replace(name, &text[member.value()]);
    }
    members
}

/// An array's elements or an object's values.
pub fn children<'a>(text: &'a [u8], outline: &Outline) -> Vec<&'a [u8]> {
    if outline.shape == Shape::Object {
        return members(text, outline).values().copied().collect();
    }
    let elements = outline.members.iter();
    elements.map(|element| &text[element.value()]).collect()
}
