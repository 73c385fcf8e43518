//! The `http` step: it says what a record must ask, and later puts the outcomes into it.

mod apply;
mod merge;
mod requests;
mod start;

pub use self::merge::Merge;
pub use self::requests::{RequestSlot, StepRequests};
pub use self::start::Start;

use std::sync::atomic::AtomicBool;

use super::endpoint::Endpoint;
use crate::expr::{Expr, Path, Placeholder, Template};

pub struct Http {
    pub endpoint: &'static Endpoint,
    pub key: Option<Expr>,
    /// No placeholder reads the key, so a record without it would otherwise be asked about.
    pub requires_key: bool,
    pub each: bool,
    /// Under `--public-ips`, what must be a public address.
    pub public: Option<Subject>,
    /// Whether any record has had an address there, public or not.
    pub has_seen_address: AtomicBool,
    pub skip_existing: bool,
    pub batch_item: Option<&'static Template>,
    pub save: Option<Save>,
    pub effect: Effect,
    pub merge: Option<Merge>,
    /// An expression on the answer reads `$record`.
    pub reads_record: bool,
    /// Setting one target can make or take the room for another.
    pub targets_overlap: bool,
}

pub enum Subject {
    Key,
    Field(&'static Placeholder),
}

pub struct Save {
    pub template: Template,
    pub overwrite: bool,
}

pub enum Effect {
    /// One target for each of the handler's sources, and for each member that `--merge` names.
    Set(Vec<Path>),
    Replace {
        raw: bool,
    },
    Keep,
}

impl Http {
    /// Those of its request.
    pub fn placeholders(&self) -> impl Iterator<Item = &Placeholder> {
        self.endpoint
            .template
            .placeholders()
            .chain(self.batch_item.into_iter().flat_map(Template::placeholders))
    }

    pub fn targets(&self) -> &[Path] {
        match &self.effect {
            Effect::Set(targets) => targets,
            Effect::Replace { .. } | Effect::Keep => &[],
        }
    }
}
