//! What a step takes from an answer.

use std::num::NonZeroU64;
use std::sync::Arc;

use bytes::Bytes;
use smallvec::SmallVec;

use super::answer::{Answer, Response, StreamedPage};
use crate::capsule::Outline;
use crate::failure::{Failure, Kind};
use crate::output::DownloadContent;
use crate::problem::Remark;

pub type Outcome = Result<Extraction, Failure>;

/// An answer that only an expression failed on is worth keeping, so that mending that costs nothing.
pub fn shows_good_answer(outcome: &Outcome) -> bool {
    outcome
        .as_ref()
        .err()
        .is_none_or(|failure| failure.kind == Kind::Expression)
}

#[derive(Clone, Default)]
pub struct Extraction {
    /// JSON for each source, or the one body that replaces the record.
    pub values: SmallVec<[Bytes; 1]>,
    pub binary: bool,
    /// In a run that sends nothing, this hash of the request stands in for the rest.
    pub unknown: Option<NonZeroU64>,
    /// A miss, or a source that matched nothing.
    pub unmatched: bool,
    /// A value repeats a credential, which must be masked when the record is written.
    pub has_credential: bool,
    pub remark: Option<Arc<Remark>>,
    pub download: Option<Box<Download>>,
    /// In place of the values, where an expression reads `$record`: each record must read this itself.
    pub unread: Option<Arc<Answer>>,
    /// Under `--split`. The rest is then for a record that gets no items.
    pub items: Option<Arc<Items>>,
    /// Of the values and the download, under `--changed-only`.
    pub digest: [u8; 16],
}

#[derive(Clone)]
pub struct Download {
    pub content: DownloadContent,
    pub name: Option<String>,
}

impl Extraction {
    pub fn weight(&self) -> usize {
        let download = self
            .download
            .as_ref()
            .map_or(0, |download| download.content.weight());
        let items = self.items.as_ref().map_or(0, |items| {
            size_of::<Items>() + items.list.len() + size_of_val(&*items.outline.members)
        });
        size_of::<Outcome>()
            + items
            + self.value_bytes()
            + download
            + self.unread.as_deref().map_or(0, Answer::weight)
    }

    pub fn has_only_values(&self) -> bool {
        let Self {
            values: _,
            binary,
            unknown,
            unmatched,
            has_credential,
            remark,
            download,
            unread,
            items,
            digest,
        } = self;
        !(*binary || *unmatched || *has_credential)
            && unknown.is_none()
            && remark.is_none()
            && download.is_none()
            && unread.is_none()
            && items.is_none()
            && *digest == [0; 16]
    }

    pub fn value_bytes(&self) -> usize {
        self.values.iter().map(Bytes::len).sum()
    }
}

/// The list that `--split` names, in one answer or page.
pub struct Items {
    pub list: Bytes,
    pub outline: Outline,
    /// Without its body. A value that its batch had no result for has none.
    pub page: Option<Response>,
    pub stream: Option<Box<StreamedPage>>,
}
