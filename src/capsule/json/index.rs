//! Finds a member of a large object by its name, without going through all the others.

use std::borrow::Cow;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// Building an index costs about as much as this many searches without one. Most objects are
/// searched only a few times, and so never get one.
const SEARCHES_WITHOUT_INDEX: u32 = 32;

/// The position of the last member of each name.
type Positions = foldhash::HashMap<Box<[u8]>, usize>;

#[derive(Debug, Default)]
pub struct NameIndex {
    searches: AtomicU32,
    positions: OnceLock<Box<Positions>>,
}

impl NameIndex {
    /// Counts a search, and gives the index once it is worth building from the object's `names`.
    #[inline(never)]
    pub fn get<'a>(&self, names: impl Iterator<Item = Cow<'a, [u8]>>) -> Option<&Positions> {
        if self.searches.load(Relaxed) < SEARCHES_WITHOUT_INDEX {
            self.searches.fetch_add(1, Relaxed);
            return None;
        }
        let build = || Box::new(names.map(Box::from).zip(0..).collect());
        Some(self.positions.get_or_init(build))
    }

    /// The index, if there is one yet. Whoever adds a member must add it here too.
    #[inline]
    pub fn built(&mut self) -> Option<&mut Positions> {
        self.positions.get_mut().map(Box::as_mut)
    }
}

/// A copy builds its own index, if it is searched often enough.
impl Clone for NameIndex {
    fn clone(&self) -> Self {
        Self::default()
    }
}

/// An index says nothing that the members do not, so it plays no part in comparing outlines.
impl PartialEq for NameIndex {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}
