//! Finds the paths that overlap a given one, without comparing it to every other.

use std::collections::BTreeMap;

use crate::expr::Path;

/// Each path has a value of type `T`. Paths are filed under the names that they begin with, so those
/// around a path are on the way down to it, and those inside it are below.
pub struct PathIndex<T> {
    values: Vec<T>,
    below: BTreeMap<String, Self>,
}

impl<T> Default for PathIndex<T> {
    fn default() -> Self {
        Self {
            values: Vec::new(),
            below: BTreeMap::new(),
        }
    }
}

/// An index could be any element, so the names end at the first index. A path that is longer than
/// the limit here is taken to overlap all that begins like it, which keeps the tree shallow.
fn names(path: &Path) -> impl Iterator<Item = &str> {
    const MOST_NAMES: usize = 32;
    let document = if path.in_metadata() {
        "metadata"
    } else {
        "data"
    };
    std::iter::once(document).chain(path.place().leading_names().take(MOST_NAMES))
}

impl<T> PathIndex<T> {
    pub fn insert(&mut self, path: &Path, value: T) {
        let mut node = self;
        for name in names(path) {
            node = node.below.entry(name.to_owned()).or_default();
        }
        node.values.push(value);
    }

    pub fn has_overlap(&self, path: &Path) -> bool {
        let mut node = self;
        for name in names(path) {
            match node.below.get(name) {
                _ if !node.values.is_empty() => return true,
                Some(next) => node = next,
                None => return false,
            }
        }
        true
    }

    /// The values of the paths that are this one, or are inside it or around it.
    pub fn overlapping(&self, path: &Path) -> Vec<&T> {
        let (mut found, mut node) = (Vec::new(), self);
        for name in names(path) {
            found.extend(&node.values);
            match node.below.get(name) {
                Some(next) => node = next,
                None => return found,
            }
        }
        let mut inside = vec![node];
        while let Some(node) = inside.pop() {
            found.extend(&node.values);
            inside.extend(node.below.values());
        }
        found
    }
}
