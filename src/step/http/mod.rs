//! The `http` step: it says what a record must ask, and later puts the outcomes into it.

mod apply;
mod ask;

use std::sync::Arc;

use smallvec::SmallVec;

pub use self::ask::Start;

use super::endpoint::{Endpoint, RequestKey};
use super::response::{Extraction, Outcome};
use crate::capsule::{Path, Splice};
use crate::expr::{Placeholder, Source, Template};

pub struct Http {
    pub endpoint: &'static Endpoint,
    pub key: Option<Path>,
    /// No placeholder speaks for the key, so the step itself skips a record without it.
    pub requires_key: bool,
    pub each: bool,
    /// Under `--public-ips`, what must be a public address.
    pub public: Option<Subject>,
    pub skip_existing: bool,
    pub batch_item: Option<&'static Template>,
    pub save: Option<Save>,
    pub effect: Effect,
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
    /// One target for each of the judge's sources.
    Set(Vec<Path>),
    Replace {
        raw: bool,
    },
    Keep,
}

/// What one record has asked of one step.
#[derive(Default)]
pub struct StepRequests {
    pub cells: SmallVec<[RequestSlot; 1]>,
    /// Under `--each`, the cells make an array.
    is_list: bool,
    /// Where the first target goes.
    splice: Option<Splice>,
}

pub enum RequestSlot {
    /// An element that needs no request.
    Skipped,
    Asking(RequestKey),
    Answered {
        outcome: Arc<Outcome>,
        saved_as: Option<Box<str>>,
    },
}

impl RequestSlot {
    pub fn answered(outcome: Arc<Outcome>) -> Self {
        Self::Answered {
            outcome,
            saved_as: None,
        }
    }

    pub fn extraction(&self) -> Option<&Extraction> {
        match self {
            Self::Answered { outcome, .. } => (**outcome).as_ref().ok(),
            _ => None,
        }
    }

    fn weight(&self) -> usize {
        size_of::<Self>()
            + if let Self::Asking(ask) = self {
                2 * ask.values.weight()
            } else {
                0
            }
    }
}

impl StepRequests {
    /// The bytes held here and by the jobs, answers aside.
    pub fn weight(&self) -> usize {
        self.cells.iter().map(RequestSlot::weight).sum()
    }
}

impl Http {
    /// The fields that a request is made from, unless it takes anything else from its record.
    pub fn input_fields(&self) -> Option<Vec<&Path>> {
        let template = &self.endpoint.template;
        let mut paths: Vec<_> = self.key.iter().chain(template.body_key()).collect();
        let in_item = self.batch_item.into_iter().flat_map(Template::placeholders);
        for used in template.placeholders().chain(in_item) {
            match &used.source {
                Source::Path(path) => paths.push(path),
                Source::Data if self.key.is_some() => {}
                source if source.is_late() => {}
                _ => return None,
            }
        }
        (!paths.is_empty() && paths.iter().all(|path| path.is_field())).then_some(paths)
    }

    pub fn targets(&self) -> &[Path] {
        match &self.effect {
            Effect::Set(targets) => targets,
            Effect::Replace { .. } | Effect::Keep => &[],
        }
    }
}
