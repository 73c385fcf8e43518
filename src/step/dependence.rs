//! What a step can still say of a record when an answer that it depends on was never asked for.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::endpoint::RequestKey;
use super::http::Http;
use crate::capsule::Capsule;
use crate::digest::chain;
use crate::expr::{Path, Source, Values, push_bytes};

#[derive(Default)]
pub struct Dependence {
    /// What it does depends on an earlier answer.
    pub action: bool,
    /// Whether it applies does.
    pub condition: bool,
    /// All that it reads of the record.
    pub places: Vec<Path>,
    /// It has met a record that lacked such an answer.
    pub has_guessed: AtomicBool,
    /// A list that it would have gone through was not known.
    pub has_lacked_list: AtomicBool,
}

pub fn note(flag: &AtomicBool) {
    // Read first: a store would make the scanners fight over the cache line.
    if !flag.load(Relaxed) {
        flag.store(true, Relaxed);
    }
}

impl Dependence {
    /// A hash that is equal for two records if the step would do the same for both. `unknown` stands
    /// for the answers that they lack.
    pub fn identity(&self, capsule: &Capsule, unknown: u64) -> u64 {
        let add = |hash, place: &Path| {
            xxh3_64_with_seed(&place.get(capsule).ok().flatten().unwrap_or_default(), hash)
        };
        self.places.iter().fold(unknown, add)
    }

    /// Stands for the request that this record would make.
    pub fn guess(&self, http: &Http, capsule: &Capsule, unknown: u64) -> RequestKey {
        let is_own = http
            .placeholders()
            .any(|used| matches!(used.source, Source::Line | Source::File));
        let hash = chain(
            self.identity(capsule, unknown),
            if is_own { capsule.location.number } else { 0 },
        );
        let mut filled = Vec::new();
        // As a batch's value, and as the text that its result echoes.
        (0..2).for_each(|_| push_bytes(&mut filled, &hash.to_le_bytes()));
        RequestKey {
            key: (chain(hash, http.endpoint.step as u64), hash),
            values: Values::new(&filled),
            side_effect: None,
            page: None,
            is_guess: true,
        }
    }
}
