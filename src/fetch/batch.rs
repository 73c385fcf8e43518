//! A batch of requests while it fills.

use std::collections::HashMap;

use super::batching::Batching;
use super::request::{BatchValues, JobRequest};

pub struct Batch<R> {
    requests: Vec<JobRequest<R>>,
    /// If results are matched to requests by name: for each name, the index of the first request
    /// that has it.
    echoes: HashMap<Vec<u8>, usize>,
    /// The most requests that the batch takes. This is set to 0 when a worker takes the requests,
    /// so that no more can join.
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

    /// Adds a request, or gives it back if it must go into another batch.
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
            // A result is matched by name, so two different values with one name cannot be in one
            // batch. Two read-only requests for the same value can, since they may share a result.
            if let Some(other) = self.requests.get(*first)
                && !(is_lookup && BatchValues::of(&other.values).item == own.item)
            {
                return Some(request);
            }
        }
        self.requests.push(request);
        None
    }

    /// Whether the batch is full, or a worker has taken its requests.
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
