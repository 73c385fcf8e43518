//! A set of steps that is cheap enough for every record to carry.

/// Each of the first 63 steps has a bit of its own, and all later steps share the last bit. So in a
/// very long config two sets may seem to overlap when they do not, but never the reverse.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct StepSet(u64);

impl StepSet {
    pub const ALL: Self = Self(u64::MAX);

    pub fn insert(&mut self, step: usize) {
        self.0 |= 1 << step.min(63);
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }
}
