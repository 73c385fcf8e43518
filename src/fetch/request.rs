//! One of the requests that a job carries.

use crate::expr::{Uuids, Values};
use crate::failure::Failure;
use crate::response::PageRequest;

/// One request, less what is the same in all requests to its endpoint.
#[derive(Clone)]
pub struct JobRequest<R> {
    pub values: Values,
    /// If the endpoint's template has `${@uuid}`.
    pub uuids: Option<Box<Uuids>>,
    /// Where pages stream, which one it is for.
    pub page: Option<Box<PageRequest>>,
    /// Why its result in a batch was not the answer yet.
    pub failure: Option<Box<Failure>>,
    pub requester: R,
}

/// The values of a request that goes into a batch.
pub struct BatchValues<'a> {
    /// The JSON that stands for the request in `${batch}`.
    pub item: &'a [u8],
    /// The text by which a result names the item.
    pub echo: &'a [u8],
    /// The values for the rest of the request. Only requests that agree in these share a batch.
    pub rest: &'a [u8],
}

impl<'a> BatchValues<'a> {
    /// `values` has the item, the echo, and then the rest.
    pub fn of(values: &'a Values) -> Self {
        let mut reader = values.reader();
        Self {
            item: reader.take().unwrap_or_default(),
            echo: reader.take().unwrap_or_default(),
            rest: reader.rest(),
        }
    }

    pub fn rest(&self) -> Values {
        Values::new(self.rest)
    }
}

pub(super) fn batch_values<R>(requests: &[JobRequest<R>]) -> Vec<BatchValues<'_>> {
    requests
        .iter()
        .map(|request| BatchValues::of(&request.values))
        .collect()
}
