//! What is kept of an answer for the records that use it. An extraction is made once, however many
//! records share it.

use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use smallvec::SmallVec;

use super::answer::{Answer, Response, StreamedPage};
use super::content::Content;
use crate::capsule::Outline;
use crate::expr::PageCount;
use crate::failure::{Failure, Kind};
use crate::output::DownloadContent;
use crate::problem::Remark;

pub type Outcome = Result<Extraction, Failure>;

/// Whether the answer behind `outcome` is worth caching. It is even if an expression failed on it,
/// so that the user can mend the expression without paying for the answer again.
pub fn shows_good_answer(outcome: &Outcome) -> bool {
    match outcome {
        Ok(_) => true,
        Err(failure) => failure.kind == Kind::Expression,
    }
}

pub enum Extraction {
    Selected(Selected),
    /// An expression reads `$record`, so each record must select from the answer by itself.
    Whole(Box<Answer>),
    /// Each item of the list becomes a record.
    List(Box<Items>),
    /// The run sends nothing, so the answer is not known.
    Unknown,
}

/// The values that a step takes from an answer.
#[derive(Clone, Default)]
pub struct Selected {
    /// JSON for each source (an expression of `--set`, `--select` or `--merge`), or the one body
    /// that replaces the record.
    pub values: SmallVec<[Bytes; 1]>,
    /// Everything other than values. This is boxed, since most answers have none of it, and
    /// millions of answers may be in memory.
    pub details: Option<Box<Details>>,
}

#[derive(Clone, Default)]
pub struct Details {
    /// The only value is a body that is not text.
    pub is_binary: bool,
    /// The answer is a miss: the service knows nothing of what was asked. No source was tried on
    /// the body.
    pub is_miss: bool,
    /// The answer is a miss, or some source matched nothing.
    pub is_unmatched: bool,
    /// The indexes of the sources that matched nothing.
    pub unmatched_sources: Vec<u32>,
    /// The first page has nothing where `--next` or `--while` looks, so the user is warned of a
    /// possible misspelling.
    pub lacks_next: bool,
    /// A value repeats a credential, which must be masked when the record is written.
    pub has_credential: bool,
    pub remark: Option<Remark>,
    pub download: Option<Download>,
}

#[derive(Clone)]
pub struct Download {
    pub content: DownloadContent,
    pub name: Option<String>,
    /// A hash of the values and the content, by which `--changed-only` tells whether the download
    /// has changed.
    pub digest: Option<[u8; 16]>,
}

/// A list whose items become records. The list comes from an answer, from one page of an answer, or
/// from an array in a record.
#[derive(Default)]
pub struct Items {
    pub list: Bytes,
    pub outline: Outline,
    /// Each item is the XML of a node, as a string.
    pub holds_nodes: bool,
    /// The response that the list came in, without its body, so that an item can still read
    /// `@status` and the headers.
    pub page: Option<Response>,
    pub stream: Option<Box<StreamedPage>>,
    /// The details that hold for every item. If the list is empty, this also has the values that
    /// the parent record gets in place of items.
    pub shared: Selected,
    /// Under `--changed-only`, whether each item has the id of an earlier item, in which case the
    /// id cannot identify it. This is worked out once, for the whole list.
    pub repeats_id: OnceLock<Vec<bool>>,
    /// Under `--since`, a hash of each item, by which an item that has been written is known when
    /// it comes again.
    pub digests: OnceLock<Vec<u128>>,
}

impl Extraction {
    pub fn weight(&self) -> usize {
        let held = match self {
            Self::Selected(selected) => selected.weight(),
            Self::Whole(answer) => answer.weight(),
            Self::List(items) => {
                size_of::<Items>() + items.list.len() + size_of_val(&*items.outline.members)
            }
            Self::Unknown => 0,
        };
        size_of::<Outcome>() + held
    }

    pub fn selected(&self) -> Option<&Selected> {
        match self {
            Self::Selected(selected) => Some(selected),
            Self::List(items) => Some(&items.shared),
            Self::Whole(_) | Self::Unknown => None,
        }
    }

    pub fn download(&self) -> Option<&Download> {
        self.selected()?.details.as_ref()?.download.as_ref()
    }
}

impl From<Selected> for Arc<Outcome> {
    fn from(selected: Selected) -> Self {
        Arc::new(Ok(Extraction::Selected(selected)))
    }
}

impl Selected {
    pub fn details_mut(&mut self) -> &mut Details {
        self.details.get_or_insert_default()
    }

    pub fn value_bytes(&self) -> usize {
        self.values.iter().map(Bytes::len).sum()
    }

    fn weight(&self) -> usize {
        let mut weight = self.value_bytes();
        if let Some(details) = &self.details {
            weight += size_of::<Details>();
            weight += details.remark.as_ref().map_or(0, Remark::weight);
            weight += (details.download.as_ref()).map_or(0, |file| file.content.weight());
        }
        weight
    }
}

impl Items {
    /// `None` unless the outcome is a list.
    pub fn of(outcome: &Outcome) -> Option<&Self> {
        match outcome {
            Ok(Extraction::List(items)) => Some(items),
            _ => None,
        }
    }

    pub fn count(&self) -> usize {
        self.outline.members.len()
    }

    pub fn get(&self, index: usize) -> &[u8] {
        &self.list[self.outline.members[index].value()]
    }

    /// An item of an answer's list, for expressions to read.
    pub fn content_of(&self, index: usize) -> Content<'_> {
        let head = self
            .page
            .as_ref()
            .expect("a list with items has a response");
        let mut content = if self.holds_nodes {
            Content::of_node(head, self.get(index))
        } else {
            Content::of_json(head, self.list.slice_ref(self.get(index)))
        };
        content.count = self.page_count();
        content
    }

    /// The number of pages before this list's page, and of items up to the end of this list.
    pub fn page_count(&self) -> PageCount {
        let stream = self.stream.as_ref();
        stream.map(|stream| stream.count).unwrap_or_default()
    }
}
