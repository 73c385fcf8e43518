//! The requests that a job carries: one, or a batch of them.

use std::collections::HashMap;

use crate::expr::Values;
use crate::step::{Batching, PageRequest, RequestId, SideEffectId};

#[derive(Default)]
pub struct Batch {
    items: Vec<JobRequest>,
    /// Where results are matched by name, the item that each name stands for.
    echoes: HashMap<Vec<u8>, usize>,
    /// A worker has taken it; until then it keeps filling.
    sealed: bool,
}

/// A record's request, less what is the same in all requests of its step.
pub struct JobRequest {
    pub id: RequestId,
    pub values: Values,
    /// The number of the first record that asked.
    pub record: u64,
    pub side_effect: Option<Box<SideEffectId>>,
    pub page: Option<Box<PageRequest>>,
}

impl JobRequest {
    pub fn batch_value(&self) -> &[u8] {
        self.values.reader().take().unwrap_or_default()
    }

    /// The text by which a result names this value.
    pub fn echo(&self) -> &[u8] {
        let mut values = self.values.reader();
        values.take();
        values.take().unwrap_or_default()
    }
}

impl Batch {
    /// Gives the item back if it must go into another batch.
    pub fn add(
        &mut self,
        item: JobRequest,
        batching: &Batching,
        is_lookup: bool,
    ) -> Result<(), JobRequest> {
        if self.sealed || self.items.len() >= batching.size() {
            return Err(item);
        }
        if batching.correlates_by_name() {
            let first = self
                .echoes
                .entry(item.echo().to_vec())
                .or_insert(self.items.len());
            // The response cannot tell two values with one name apart, but equal lookups may share.
            let may_share =
                |other: &JobRequest| is_lookup && other.batch_value() == item.batch_value();
            if !self.items.get(*first).is_none_or(may_share) {
                return Err(item);
            }
        }
        self.items.push(item);
        Ok(())
    }

    pub fn items(&self) -> &[JobRequest] {
        &self.items
    }

    pub fn seal(&mut self) -> Vec<JobRequest> {
        self.sealed = true;
        std::mem::take(&mut self.items)
    }
}
