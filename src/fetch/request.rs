//! One of the requests that a job carries.

use crate::digest;
use crate::expr::{Uuids, Values};
use crate::failure::Failure;
use crate::response::PageRequest;

/// The parts of one request that differ from other requests to the same endpoint.
#[derive(Clone)]
pub struct JobRequest<R> {
    pub values: Values,
    /// The values for `${@uuid}`, if the endpoint's template has that placeholder.
    pub uuids: Option<Box<Uuids>>,
    /// The page to ask for, if each page is an answer of its own, as under `--split`.
    pub page: Option<Box<PageRequest>>,
    /// Why the request's last result in a batch was not ready. The request fails with this if it is
    /// not retried again.
    pub failure: Option<Box<Failure>>,
    pub requester: R,
}

/// The values of a request that goes into a batch.
pub struct BatchValues<'a> {
    /// The JSON that stands for the request in `${batch}`.
    pub item: &'a [u8],
    /// The text by which a result in the response names this item.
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

/// The values for `${@uuid}` in a job with these requests. Those of a batch come from all of its
/// requests, since a later run may group them otherwise. If a batch had the idempotency key of its
/// first request, the service would take another batch with that first request for a repeat.
pub fn uuids_of<R>(requests: &[JobRequest<R>]) -> Option<Uuids> {
    let first = requests[0].uuids.as_deref()?;
    if requests.len() == 1 {
        return Some(*first);
    }
    let all = requests.iter().filter_map(|one| one.uuids.as_deref());
    let hash = digest::short(&digest::of(all.map(|uuids| uuids.in_header)));
    let uuid = uuid::Builder::from_random_bytes(hash).into_uuid();
    Some(Uuids {
        in_header: uuid,
        elsewhere: uuid,
    })
}
