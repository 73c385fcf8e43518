//! `--when`: a JSONPath filter on the record.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::capsule::Capsule;
use crate::expr::Filter;
use crate::failure::Failure;

pub struct When {
    pub written: String,
    filter: Filter,
    tried: AtomicBool,
    matched: AtomicBool,
}

impl When {
    pub fn parse(text: &str) -> anyhow::Result<Self> {
        Ok(Self {
            written: text.to_owned(),
            filter: Filter::parse(text)?,
            tried: false.into(),
            matched: false.into(),
        })
    }

    pub fn holds(&self, capsule: &Capsule) -> Result<bool, Failure> {
        let holds = self
            .filter
            .matches_scanned(capsule.data.text(), capsule.data.outline()?);
        if !self.matched.load(Relaxed) {
            self.tried.store(true, Relaxed);
            self.matched.fetch_or(holds, Relaxed);
        }
        Ok(holds)
    }

    pub fn never_matched(&self) -> bool {
        self.tried.load(Relaxed) && !self.matched.load(Relaxed)
    }
}
