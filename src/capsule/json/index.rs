//! Finds a member of a large object by its name, without going through all the others.

use std::borrow::Cow;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// Building an index costs about as much as this many searches without one. Most objects are
/// searched only a few times, and so never get one.
const SEARCHES_WITHOUT_INDEX: u32 = 32;

/// For each name, the index of the object's last member of that name.
type Positions = foldhash::HashMap<Box<[u8]>, usize>;

#[derive(Debug, Default)]
pub struct NameIndex {
    searches: AtomicU32,
    positions: OnceLock<Box<Positions>>,
}

impl NameIndex {
    /// Counts a search of the object. Once there have been enough, returns the index, which is
    /// built from `names` the first time.
    #[inline(never)]
    pub fn get<'a>(&self, names: impl Iterator<Item = Cow<'a, [u8]>>) -> Option<&Positions> {
        if self.searches.load(Relaxed) < SEARCHES_WITHOUT_INDEX {
            self.searches.fetch_add(1, Relaxed);
            return None;
        }
        let build = || Box::new(names.map(Box::from).zip(0..).collect());
        Some(self.positions.get_or_init(build))
    }

    /// Roughly the bytes that the index holds.
    pub fn weight(&self) -> usize {
        const BYTES_FOR_A_NAME: usize = 64;
        self.positions
            .get()
            .map_or(0, |positions| positions.len() * BYTES_FOR_A_NAME)
    }

    /// The index, if it has been built. A caller that adds a member to the object must add it to
    /// the index too, or searches would miss it.
    #[inline]
    pub fn built(&mut self) -> Option<&mut Positions> {
        self.positions.get_mut().map(Box::as_mut)
    }
}

/// A clone starts with no index, and builds one only if it is searched often enough.
impl Clone for NameIndex {
    fn clone(&self) -> Self {
        Self::default()
    }
}

/// All indexes are equal, so that comparing two `Outline`s, which each hold one, does not depend on
/// whether either has built its index.
impl PartialEq for NameIndex {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}
