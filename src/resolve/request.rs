//! A request on its way from the record that needs it to the job that sends it.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::question::{MemoryKey, Question};
use crate::capsule::Location;
use crate::expr::{Uuids, Values};
use crate::fetch::{self, EndpointState, JobRequest, ResultLink};
use crate::response::PageRequest;

/// A request that a record needs, not yet rendered.
#[derive(Clone)]
pub struct RecordRequest {
    pub key: MemoryKey,
    pub values: Values,
    pub uuids: Option<Box<Uuids>>,
    pub side_effect: Option<Box<SideEffectId>>,
    /// The page to ask for, if each page is an answer of its own, as under `--split`.
    pub page: Option<Box<PageRequest>>,
    /// The pending request whose outcome the record waits for, once the resolver has been asked.
    pub awaited: Option<RequestId>,
}

/// Identifies one side effect (a request that may not be repeated) of a record, so that a later run
/// can find its receipt, which holds what the request got.
#[derive(Clone)]
pub struct SideEffectId {
    /// A hash of the request, less its credentials.
    pub request: [u8; 16],
    /// A hash of the record as it was read.
    pub input: u64,
    /// A hash of the step's template, and of the element under `--each`. A lookup at an earlier
    /// step may answer differently in a later run, and so change `request`. This hash still
    /// identifies the side effect then, so that it is not sent twice.
    pub template_hash: [u8; 8],
    /// For a record that a split made, the number of its item in each split.
    pub item: Vec<u64>,
    /// Set once the service has answered with a redirect to the result, in this run or an earlier one.
    pub redirect: Option<Redirect>,
}

/// A redirect that a side effect got. Receipts hold it, so its JSON is a stored format.
#[derive(Clone, Serialize, Deserialize)]
pub struct Redirect {
    /// A random value that all the receipts of one side effect share. Only the last of them counts.
    #[serde(with = "hex")]
    pub id: [u8; 8],
    /// Where the result is. It is `None` in a batch, whose values a later run may group otherwise,
    /// and in a receipt that leaves nothing to fetch.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub link: Option<ResultLink>,
}

/// Names a request from when it is first asked for until it has its outcome.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct RequestId(pub u64);

/// What a job carries for each request, so that its result can be delivered.
#[derive(Clone)]
pub struct Requester {
    pub question: &'static Question,
    pub id: RequestId,
    /// The first record that asked.
    pub record: Location,
    pub side_effect: Option<Box<SideEffectId>>,
}

pub type Job = fetch::Job<Requester>;
pub type JobQueue = VecDeque<Box<Job>>;

/// A request that memory could not answer, on its way to the cache file or into a job.
pub struct NewRequest {
    /// The position, among the records in progress, of the first record that asked.
    pub order: u64,
    pub request: JobRequest<Requester>,
}

impl NewRequest {
    pub fn question(&self) -> &'static Question {
        self.request.requester.question
    }

    pub fn id(&self) -> RequestId {
        self.request.requester.id
    }

    pub fn into_job(self, state: &'static EndpointState) -> Box<Job> {
        Box::new(Job::new(
            &self.question().endpoint,
            state,
            self.order,
            [self.request],
        ))
    }
}
