//! A receipt: what a side effect (a request that may not be repeated) got, in a form that a later
//! run can replay rather than send it again.
//!
//! The JSON is a stored format: it is in the journal of `--resume`, and in the `_enrich` member of
//! failed records.

use base64::prelude::{BASE64_STANDARD, Engine};
use bstr::ByteVec;
use bytes::Bytes;
use http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use serde::{Deserialize, Serialize};

use super::question::Question;
use super::request::{Job, Redirect, Requester};
use crate::capsule::json;
use crate::failure::{Failure, Kind};
use crate::fetch::{Fetched, ResultLink, Standing};
use crate::response::{Answer, Outcome, Response};

/// The member, or the column, in which a failed record carries its receipts.
pub const RECEIPTS_MEMBER: &str = "_enrich";

#[derive(Clone, Serialize, Deserialize)]
pub struct Receipt {
    /// A hash of the request, less its credentials.
    #[serde(with = "hex")]
    pub request: [u8; 16],
    /// Identifies the side effect even if the values in its request have changed; see
    /// [`super::SideEffectId::template_hash`].
    #[serde(rename = "place", default, with = "hex")]
    pub template_hash: [u8; 8],
    /// The server did what was asked. The request is then not sent again, even if the failed record
    /// is fed back in.
    pub acted: bool,
    /// If both this and `failure` are `None`, the request was in a batch that had no result for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    response: Option<KeptResponse>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<Failure>,
    /// Set if the service answered with a redirect to the result. The link in it has its secrets
    /// concealed: replaced by hashes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub redirect: Option<Redirect>,
}

/// The parts of a response that its step reads.
#[derive(Clone, Serialize, Deserialize)]
struct KeptResponse {
    status: u16,
    url: String,
    headers: Vec<(String, String)>,
    #[serde(flatten)]
    body: KeptBytes,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum KeptBytes {
    Text(String),
    Base64(String),
}

impl KeptBytes {
    pub fn of(bytes: &[u8]) -> Self {
        str::from_utf8(bytes).map_or_else(
            |_| Self::Base64(BASE64_STANDARD.encode(bytes)),
            |text| Self::Text(text.into()),
        )
    }

    pub fn bytes(&self) -> Bytes {
        match self {
            Self::Text(text) => text.clone().into(),
            Self::Base64(text) => BASE64_STANDARD.decode(text).unwrap_or_default().into(),
        }
    }
}

impl Receipt {
    /// `None` unless the request is a side effect that reached its server, and receipts are kept.
    pub(super) fn of(requester: &Requester, fetched: &Fetched) -> Option<Box<JournalEntry>> {
        let question = requester.question;
        let id = requester.side_effect.as_ref()?;
        let link = (id.redirect.as_ref()).and_then(|redirect| redirect.link.as_ref());
        let receipt = match fetched {
            _ if !question.reuse.keeps_receipts => return None,
            Fetched::Answer(answer) => Self::of_answer(id.request, answer, question),
            Fetched::Failure(failure, Standing::Rejected { acted }) => {
                Self::of_failure(id.request, failure.clone(), *acted)
            }
            // An earlier run has sent the request, and this run could not even ask for its result.
            Fetched::Failure(failure, _) if link.is_some() => {
                Self::of_failure(id.request, failure.clone(), true)
            }
            Fetched::Failure(..) => return None,
        };
        let secrets = question.endpoint.rules.secrets;
        let conceal = |mut link: ResultLink| {
            link.url = secrets
                .conceal(link.url.as_bytes(), &id.request)
                .into_string_lossy();
            // A secret that is encoded, or that a login has brought, cannot be concealed, so a link
            // that holds one is not stored.
            (!secrets.is_echoed_in(link.url.as_bytes())).then_some(link)
        };
        let lacks_result = receipt.acted && matches!(fetched, Fetched::Failure(..));
        let redirect = id.redirect.as_ref().map(|redirect| Redirect {
            id: redirect.id,
            link: link.filter(|_| lacks_result).cloned().and_then(conceal),
        });
        Some(Box::new(JournalEntry {
            record: requester.record.number,
            step: question.step(),
            input: id.input,
            item: id.item.clone(),
            receipt: Some(Self {
                template_hash: id.template_hash,
                redirect,
                ..receipt
            }),
            lookup: None,
        }))
    }

    /// If a redirect has just turned a side effect into a GET, notes that in the job's requests, and
    /// returns the entries that keep a resumed run from sending the side effect again.
    pub fn of_redirect(job: &mut Job) -> Vec<JournalEntry> {
        let Some(link) = job.result_link() else {
            return Vec::new();
        };
        let cause = format!(
            "it was carried out, but the run stopped before it had fetched the result from {}",
            job.endpoint.rules.secrets.scrub(&link.url)
        );
        let failure = Failure::new(Kind::Redirect, cause);
        let fetched = Fetched::Failure(failure, Standing::Rejected { acted: true });
        let link = job.endpoint.batching.is_none().then_some(link);
        let mut entries = Vec::new();
        for request in &mut job.requests {
            if let Some(id) = &mut request.requester.side_effect {
                id.redirect.get_or_insert_with(|| Redirect {
                    id: fastrand::u64(..).to_le_bytes(),
                    link: link.clone(),
                });
            }
            entries.extend(Self::of(&request.requester, &fetched).map(|entry| *entry));
        }
        entries
    }

    /// The redirect with its secrets put back, if the receipt leaves its result to be fetched.
    pub fn redirect_to_follow(&self, question: &Question) -> Option<Redirect> {
        if question.endpoint.batching.is_some() {
            return None;
        }
        let mut redirect = self.redirect.clone()?;
        let link = redirect.link.as_mut()?;
        let secrets = question.endpoint.rules.secrets;
        link.url = secrets
            .reveal(link.url.as_bytes(), &self.request)
            .into_string_lossy();
        Some(redirect)
    }

    /// Roughly how many bytes of memory the receipt holds.
    pub fn weight(&self) -> usize {
        let body = self.response.as_ref().map_or(0, |kept| match &kept.body {
            KeptBytes::Text(text) | KeptBytes::Base64(text) => text.len(),
        });
        size_of::<Self>() + body
    }

    fn of_answer(request: [u8; 16], answer: &Answer, question: &Question) -> Self {
        let rules = &question.endpoint.rules;
        let page = answer.pages.first();
        if answer.is_only_in_file() {
            let cause = "it was answered, but the download was too large to keep (--max-response)";
            return Self::of_failure(request, Failure::new(Kind::Save, cause), true);
        }
        let masked = |text: &[u8]| {
            let text = rules.secrets.conceal(text, &request);
            let masked = rules
                .secrets
                .mask_credentials(&text, b"", |text| json::validate(text).is_ok());
            masked.unwrap_or(text)
        };
        let response = page.map(|page| {
            let is_read = |(name, _): &(&_, _)| {
                [CONTENT_TYPE, CONTENT_DISPOSITION].contains(name) || question.reads_header(name)
            };
            let headers = page.headers.iter().filter(is_read);
            KeptResponse {
                status: page.status,
                url: page.url.clone(),
                headers: headers
                    .map(|(name, value)| {
                        (
                            name.to_string(),
                            String::from_utf8_lossy(&masked(value.as_bytes())).into(),
                        )
                    })
                    .collect(),
                body: KeptBytes::of(&if question.endpoint.bodies.is_kept {
                    masked(&page.body)
                } else {
                    Vec::new()
                }),
            }
        });
        let acted = !page.is_some_and(|page| rules.is_declared_failure(page));
        Self {
            request,
            template_hash: [0; 8],
            acted,
            response,
            failure: None,
            redirect: None,
        }
    }

    fn of_failure(request: [u8; 16], failure: Failure, acted: bool) -> Self {
        Self {
            request,
            template_hash: [0; 8],
            acted,
            response: None,
            failure: Some(failure),
            redirect: None,
        }
    }

    /// The outcome that the stored response or failure gives under the current run's options.
    pub fn outcome(&self, question: &Question) -> Outcome {
        let revealed = |text: &[u8]| question.endpoint.rules.secrets.reveal(text, &self.request);
        let response = self.response.iter().map(|kept| {
            let header = |(name, value): &(String, String)| {
                Some((
                    name.parse().ok()?,
                    revealed(value.as_bytes()).try_into().ok()?,
                ))
            };
            Response {
                status: kept.status,
                url: kept.url.clone(),
                headers: kept.headers.iter().filter_map(header).collect(),
                body: revealed(&kept.body.bytes()).into(),
            }
        });
        let outcome = self
            .failure
            .clone()
            .map_or_else(|| question.read(&Answer::of(response)), Err);
        outcome.map_err(|failure| {
            failure.with_hint("an earlier run got this answer, so the request is not sent again")
        })
    }
}

/// A receipt, with the record and the step that it belongs to.
#[derive(Clone, Serialize, Deserialize)]
pub struct JournalEntry {
    pub record: u64,
    pub step: usize,
    /// A hash of the record as it was read.
    pub input: u64,
    /// For a record that a split made, the number of its item in each split.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub item: Vec<u64>,
    /// `None` cancels the record's earlier receipts of failures, so that the next run tries those
    /// requests again.
    pub receipt: Option<Receipt>,
    /// An entry that has this is no receipt, and cancels nothing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lookup: Option<KeptLookup>,
}

/// What a record found at the lookup of an upsert, whose answer decides what a later step writes. A
/// resumed run cannot ask again, since the writes that followed have changed the answer.
#[derive(Clone, Serialize, Deserialize)]
pub struct KeptLookup {
    /// The answers, as the pipeline stores them.
    pub found: serde_json::Value,
    /// The answer stands even if no write that followed it has a receipt. That is so if it led to no
    /// write, or if the writes are those of many items.
    pub is_final: bool,
}
