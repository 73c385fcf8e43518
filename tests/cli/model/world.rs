//! What the service knows, and which requests it fails. All of it follows from the seed, so the
//! model can tell without asking.

use fastrand::Rng;
use serde_json::{Value, json};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::job::{DIGITS, Paging};

pub const PAGE_SIZE: usize = 2;

#[derive(Clone, Copy)]
pub struct World {
    pub seed: u64,
}

/// How a request fails for a whole round.
#[derive(Clone, Copy)]
pub enum Fault {
    /// This status, and nothing is done.
    Rejected(u16),
    /// A write is carried out, and a gateway answers 504. A lookup is rejected.
    GatewayTimeout,
    /// A write is carried out, and the connection is closed. A lookup is rejected.
    HangUp,
}

impl World {
    fn random(self, purpose: &str, step: usize, key: &str) -> Rng {
        let text = format!("{purpose} {step} {key}");
        Rng::with_seed(xxh3_64_with_seed(text.as_bytes(), self.seed))
    }

    pub fn digit(self, step: usize, key: &str) -> &'static str {
        self.random("digit", step, key).choice(DIGITS).unwrap()
    }

    /// Whether a lookup of this key finds nothing.
    pub fn is_unknown(self, step: usize, key: &str) -> bool {
        self.random("unknown", step, key).u8(..8) == 0
    }

    pub fn list(self, step: usize, key: &str) -> Vec<Value> {
        let mut random = self.random("list", step, key);
        let length = random.choice([0, 1, 1, 2, 2, 3, 4, 5]).unwrap();
        let item = |index| {
            let (group, state) = (random.choice(["g", "m", "n"]), random.choice(DIGITS));
            let id = format!("{key}-{step}-{index}");
            json!({"id": id, "group": group, "state": state, "trail": "t"})
        };
        Vec::from_iter((0..length).map(item))
    }

    /// The pages of a list, up to the last that is asked for.
    pub fn pages(self, step: usize, key: &str, paging: Paging) -> Vec<Vec<Value>> {
        let list = self.list(step, key);
        let mut pages = Vec::from_iter(list.chunks(PAGE_SIZE).map(<[Value]>::to_vec));
        match paging {
            Paging::None => return vec![list],
            // Counted pages end only at an empty one.
            Paging::Page | Paging::Offset => pages.push(Vec::new()),
            // A service that filters its pages may give an empty one anywhere.
            Paging::Cursor | Paging::Link => {
                let mut random = self.random("empty pages", step, key);
                while pages.is_empty() || random.u8(..3) == 0 {
                    pages.insert(random.usize(..=pages.len()), Vec::new());
                }
            }
        }
        pages
    }

    /// The fault of each round from the first, for requests about this key. Later rounds have none.
    pub fn faults(self, step: usize, key: &str) -> Vec<Fault> {
        use Fault::{GatewayTimeout, HangUp, Rejected};
        let mut random = self.random("faults", step, key);
        let one_in = [4, 8, 16][self.seed as usize % 3];
        if random.u8(..one_in) != 0 {
            return Vec::new();
        }
        let kinds = [Rejected(409), Rejected(422), GatewayTimeout, HangUp];
        let rounds = random.choice([1, 1, 2, 3]).unwrap();
        Vec::from_iter((0..rounds).map(|_| random.choice(kinds).unwrap()))
    }

    /// Whether the first request about this key meets trouble that a retry gets past. That is rare,
    /// since each retry waits.
    pub fn is_busy_at_first(self, step: usize, key: &str) -> bool {
        self.random("busy", step, key).u8(..100) == 0
    }
}

/// The key under which a page has its faults. The first page has the index 0.
pub fn page_key(key: &str, index: usize) -> String {
    format!("{key} page {index}")
}
