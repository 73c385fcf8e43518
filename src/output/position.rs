//! How far the output has come within an input record that `--split` makes into several.
//!
//! These types are stored as JSON in the checkpoint, the file from which `--resume` continues, so
//! their fields are part of its format.

use serde::{Deserialize, Serialize};

use crate::expr::PageCount;
use crate::secret::{MASK, Secrets};

/// A checkpoint has this many bytes for each split. The position of a page whose cursor or link needs
/// more is not stored.
pub const ROOM_FOR_A_SPLIT: usize = 16 << 10;

/// All that it takes to ask for one page of a request. The default value asks for the first page.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PagePosition {
    pub count: PageCount,
    /// The value of `${@cursor}`, as JSON.
    pub cursor: Option<String>,
    pub link: Option<String>,
    /// Some redirect or page went to another origin, so the link gets no credentials.
    pub has_crossed_origin: bool,
}

/// A position among the items of one split. An item has one position for each split that it is inside.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ItemPosition {
    pub step: usize,
    /// A hash of the request, less its credentials. It is all zeros if the list needed no request.
    #[serde(with = "hex")]
    pub request: [u8; 16],
    pub page: PagePosition,
    /// A hash of the page's list once that has been seen, by which a resumed run tells whether it has changed.
    pub hash: u64,
    /// How many items the earlier pages had.
    pub first: u64,
    /// How many items of this page come before the position.
    pub done: u64,
    /// A page has failed here, the failure was ignored, and the record itself has gone on.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_cut_short: bool,
    /// A resumed run has found the list changed, so a later item may be one that is written already.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_shifted: bool,
}

impl ItemPosition {
    /// Whether the position may belong to the list that `request` gets. A hash of zeros matches any
    /// request, and then only the hashes of the two lists can tell them apart.
    pub fn is_of_request(&self, request: [u8; 16]) -> bool {
        self.request == request || self.request == [0; 16] || request == [0; 16]
    }
}

/// The number of the item at each position, from 0.
pub fn item_numbers(positions: &[ItemPosition]) -> Vec<u64> {
    positions.iter().map(|at| at.first + at.done).collect()
}

impl PagePosition {
    /// Whether the page is asked for by its number or its offset, and so holds other items once the
    /// list has shifted. A cursor or a link is taken to do so if such a number is a part of it.
    pub fn is_numbered(&self) -> bool {
        let Some(address) = self.cursor.as_ref().or(self.link.as_ref()) else {
            return true;
        };
        let PageCount { before, items } = self.count;
        // A service may count from 0 or from 1.
        let numbers = [before, before + 1, items, items + 1];
        let mut parts = address.split(['/', '=', '&', '"']);
        parts.any(|part| part.parse().is_ok_and(|number| numbers.contains(&number)))
    }

    /// Takes the secrets out of the cursor and the link, so that they may be stored. A parameter of the link
    /// whose value is a secret is dropped: a resumed run copies it from the request for the first page.
    pub fn conceal(&mut self, secrets: &Secrets, salt: &[u8]) {
        if let Some(link) = self
            .link
            .as_mut()
            .filter(|link| !self.has_crossed_origin && secrets.found_in(link.as_bytes()))
            && let Some((path, query)) = link.split_once('?')
        {
            // A parameter that has other text beside a secret is kept, since that text may name the page.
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

    /// Whether a position that has been concealed may go into the checkpoint. It must fit even if JSON's
    /// escapes double its length, and must hold no secret: `conceal` leaves one that is encoded.
    pub fn can_be_stored(&self, secrets: &Secrets) -> bool {
        self.cursor.iter().chain(&self.link).all(|text| {
            2 * text.len() + 512 < ROOM_FOR_A_SPLIT && !secrets.found_in(text.as_bytes())
        })
    }
}
