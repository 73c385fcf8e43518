//! Finds the paths that overlap a given one, without comparing it to every other.

use std::collections::BTreeMap;

use crate::expr::Path;

/// A tree of paths, each with a value of type `T`. A path is filed under its successive names. So
/// the paths that contain it are on the way down to its node, and the paths inside it are below
/// that node.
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

/// The names under which a path is filed. They end at the path's first array index, since different
/// indexes, such as 0 and -1, may mean the same element. They also end after `MOST_NAMES`, which
/// keeps the tree shallow. A path that is cut short overlaps every path that begins like it.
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

    /// The values of the paths that equal `path`, lie inside it, or contain it.
    pub fn overlapping(&self, path: &Path) -> Vec<&T> {
        let mut found = Vec::new();
        let mut node = self;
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
