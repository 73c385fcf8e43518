//! What a side effect got, in a form that a later run can replay rather than send it again.
//!
//! The JSON is a stored format: it is in journals, and in the `_enrich` member of failed records.

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use serde::{Deserialize, Serialize};

use super::endpoint::Endpoint;
use super::response::{Answer, Outcome, Response};
use crate::capsule::json;
use crate::failure::{Failure, Kind};

/// The member, or the column, in which a failed record carries its receipts.
pub const RECEIPTS_MEMBER: &str = "_enrich";

#[derive(Clone, Serialize, Deserialize)]
pub struct Receipt {
    /// A hash of the request, less its credentials.
    #[serde(with = "hex")]
    pub request: [u8; 16],
    /// See [`super::SideEffectId::place`].
    #[serde(default, with = "hex")]
    pub place: [u8; 8],
    /// The server did what was asked, so not even feeding the record back in sends it again.
    pub acted: bool,
    /// With neither, its batch had no result for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    response: Option<KeptResponse>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    failure: Option<Failure>,
}

/// Only what the step reads of it.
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
    pub fn of_answer(request: [u8; 16], answer: &Answer, endpoint: &Endpoint) -> Self {
        let (handler, page) = (&endpoint.handler, answer.pages.first());
        if answer
            .file
            .as_ref()
            .zip(page)
            .is_some_and(|(file, page)| file.length != page.body.len() as u64)
        {
            let cause = "it was answered, but the download was too large to keep (--max-response)";
            return Self::of_failure(request, Failure::new(Kind::Save, cause), true);
        }
        let masked = |text: &[u8]| {
            let text = handler.secrets.conceal(text, &request);
            let masked = handler
                .secrets
                .mask_credentials(&text, b"", |text| json::validate(text).is_ok());
            masked.unwrap_or(text)
        };
        let response = page.map(|page| {
            let is_read = |(name, _): &(&_, _)| {
                [CONTENT_TYPE, CONTENT_DISPOSITION].contains(name) || handler.reads_header(name)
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
                body: KeptBytes::of(&if endpoint.reuse.keeps_bodies {
                    masked(&page.body)
                } else {
                    Vec::new()
                }),
            }
        });
        let acted = !page.is_some_and(|page| handler.is_declared_failure(page));
        Self {
            request,
            place: [0; 8],
            acted,
            response,
            failure: None,
        }
    }

    pub fn of_failure(request: [u8; 16], failure: Failure, acted: bool) -> Self {
        Self {
            request,
            place: [0; 8],
            acted,
            response: None,
            failure: Some(failure),
        }
    }

    pub fn at(self, place: [u8; 8]) -> Self {
        Self { place, ..self }
    }

    /// What this command makes of it.
    pub fn outcome(&self, endpoint: &Endpoint) -> Outcome {
        let revealed = |text: &[u8]| endpoint.handler.secrets.reveal(text, &self.request);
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
            .map_or_else(|| endpoint.handler.handle(&Answer::of(response)), Err);
        outcome.map_err(|failure| {
            failure.with_hint("an earlier run got this answer, so the request is not sent again")
        })
    }
}

/// A receipt with its place in the run.
#[derive(Clone, Serialize, Deserialize)]
pub struct JournalEntry {
    pub record: u64,
    pub step: usize,
    /// See [`super::SideEffectId::input`].
    pub input: u64,
    /// See [`super::SideEffectId::item`].
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub item: Vec<u64>,
    /// `None` takes back the record's failures so far, so that the next run tries them again.
    pub receipt: Option<Receipt>,
}
