//! How far the output has come within an input record that `--split` makes into several.
//!
//! The JSON is part of the checkpoint's format.

use serde::{Deserialize, Serialize};

use crate::expr::PageCount;
use crate::secret::{MASK, Secrets};

/// A checkpoint has this much room for each split, and is not moved to a page whose address needs more.
pub const ROOM_FOR_A_SPLIT: usize = 16 << 10;

/// All that it takes to ask for one page of a request. The default is the first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PagePosition {
    pub count: PageCount,
    /// As JSON.
    pub cursor: Option<String>,
    pub link: Option<String>,
    /// Some hop went to another origin, so the link gets no credentials.
    pub has_crossed_origin: bool,
}

/// A place among the items of one split. There is one for each split that a record is inside.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ItemPosition {
    pub step: usize,
    /// A hash of the request, less its credentials. It is all zeros if the list was at hand.
    #[serde(with = "hex")]
    pub request: [u8; 16],
    pub page: PagePosition,
    /// Of the page's list, once it has been seen.
    pub hash: u64,
    /// The items of earlier pages.
    pub first: u64,
    /// The items of this page before the place.
    pub done: u64,
    /// A page has failed here, the failure was ignored, and the record itself has gone on.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_cut_short: bool,
}

impl ItemPosition {
    /// If either list was at hand, only the hashes of the lists can tell them apart.
    pub fn is_of_request(&self, request: [u8; 16]) -> bool {
        self.request == request || self.request == [0; 16] || request == [0; 16]
    }
}

/// The number of the item at each place, from 0.
pub fn item_numbers(positions: &[ItemPosition]) -> Vec<u64> {
    positions.iter().map(|at| at.first + at.done).collect()
}

impl PagePosition {
    /// As it may be stored. The first request gives a link its secret parameters again.
    pub fn conceal(&mut self, secrets: &Secrets, salt: &[u8]) {
        if let Some(link) = self
            .link
            .as_mut()
            .filter(|link| !self.has_crossed_origin && secrets.found_in(link.as_bytes()))
            && let Some((path, query)) = link.split_once('?')
        {
            // A parameter that only holds a secret among other text may say which page it is.
            let is_secret = |pair: &str| {
                pair.split_once('=')
                    .is_some_and(|(_, value)| secrets.scrub(value) == MASK)
            };
            let kept = query.split('&').filter(|pair| !is_secret(pair));
            *link = format!("{path}?{}", Vec::from_iter(kept).join("&"));
        }
        self.change(|text| secrets.conceal(text, salt));
    }

    pub fn reveal(&mut self, secrets: &Secrets, salt: &[u8]) {
        self.change(|text| secrets.reveal(text, salt));
    }

    fn change(&mut self, change: impl Fn(&[u8]) -> Vec<u8>) {
        for text in self.cursor.iter_mut().chain(&mut self.link) {
            *text = String::from_utf8_lossy(&change(text.as_bytes())).into();
        }
    }

    /// Once it is concealed. An encoded secret could not be revealed, and JSON may double a length.
    pub fn can_be_stored(&self, secrets: &Secrets) -> bool {
        self.cursor.iter().chain(&self.link).all(|text| {
            2 * text.len() + 512 < ROOM_FOR_A_SPLIT && !secrets.found_in(text.as_bytes())
        })
    }
}
