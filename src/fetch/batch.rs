//! A batch of requests while it fills.

use std::collections::HashMap;

use super::batching::Batching;
use super::request::{BatchValues, JobRequest};

pub struct Batch<R> {
    requests: Vec<JobRequest<R>>,
    /// Where results are matched by name, the index of the request that each name stands for.
    echoes: HashMap<Vec<u8>, usize>,
    /// The most requests that it takes. It is 0 once a worker has taken them.
    size: usize,
}

impl<R> Batch<R> {
    pub(super) fn new(size: usize) -> Self {
        Self {
            requests: Vec::new(),
            echoes: HashMap::new(),
            size,
        }
    }

    /// Gives the request back if it must go into another batch.
    pub fn add(
        &mut self,
        request: JobRequest<R>,
        batching: &Batching,
        is_lookup: bool,
    ) -> Option<JobRequest<R>> {
        if self.is_closed() {
            return Some(request);
        }
        if batching.correlates_by_name() {
            let own = BatchValues::of(&request.values);
            let first = self
                .echoes
                .entry(own.echo.to_vec())
                .or_insert(self.requests.len());
            // The response cannot tell two values with one name apart, but equal lookups may share.
            if let Some(other) = self.requests.get(*first)
                && !(is_lookup && BatchValues::of(&other.values).item == own.item)
            {
                return Some(request);
            }
        }
        self.requests.push(request);
        None
    }

    /// Whether it is full, or has been taken.
    pub fn is_closed(&self) -> bool {
        self.requests.len() >= self.size
    }

    pub fn requests(&self) -> &[JobRequest<R>] {
        &self.requests
    }

    pub(super) fn seal(&mut self) -> Vec<JobRequest<R>> {
        self.size = 0;
        std::mem::take(&mut self.requests)
    }
}
