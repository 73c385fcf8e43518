//! `--when`: a condition on the record.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::capsule::Capsule;
use crate::expr::{Expr, Side};
use crate::failure::Failure;
use crate::secret::Vault;

pub struct When {
    pub written: String,
    pub test: Expr,
    tried: AtomicBool,
    matched: AtomicBool,
}

impl When {
    pub fn parse(text: &str, vault: &Vault) -> anyhow::Result<Self> {
        Ok(Self {
            written: text.to_owned(),
            test: Expr::condition(text, Side::Record, vault)?,
            tried: false.into(),
            matched: false.into(),
        })
    }

    pub fn holds(&self, capsule: &Capsule) -> Result<bool, Failure> {
        let holds = self.test.holds_for(capsule)?;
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
