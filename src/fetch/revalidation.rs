//! Asks a server whether an expired answer still holds.

use http::HeaderMap;
use http::header::{
    CONTENT_LENGTH, CONTENT_TYPE, ETAG, IF_MODIFIED_SINCE, IF_NONE_MATCH, LAST_MODIFIED,
};

use super::endpoint::Endpoint;
use crate::request::Request;
use crate::response::Answer;

/// A validator is an ETag or a Last-Modified. A longer one than this is not sent back, since a
/// server may refuse so long a header.
const LONGEST_VALIDATOR: usize = 1024;

/// Makes `request` conditional on the ETag and Last-Modified of the expired `answer`, if that is
/// safe. Says whether a condition was added.
pub fn add_validators(answer: &Answer, request: &mut Request, endpoint: &Endpoint) -> bool {
    let pairs = [(ETAG, IF_NONE_MATCH), (LAST_MODIFIED, IF_MODIFIED_SINCE)];
    let users_own = pairs
        .iter()
        .any(|(_, condition)| request.headers.contains_key(condition));
    // A 304 must confirm the whole answer. For one page it would not confirm the other pages, and
    // on a method such as POST a condition is a precondition for acting.
    let whole =
        endpoint.paging.is_none() && endpoint.batching.is_none() && request.method.is_safe();
    let intact = answer.file.as_ref().is_none_or(|file| file.is_intact());
    if !whole || !intact || users_own {
        return false;
    }
    let Some(page) = answer.pages.first() else {
        return false;
    };
    let mut added = false;
    for (validator, condition) in pairs {
        if let Some(value) = page
            .headers
            .get(validator)
            .filter(|value| value.len() <= LONGEST_VALIDATOR)
        {
            request.headers.insert(condition, value.clone());
            added = true;
        }
    }
    added
}

pub fn remove_validators(request: &mut Request) {
    request.headers.remove(IF_NONE_MATCH);
    request.headers.remove(IF_MODIFIED_SINCE);
}

/// The earlier answer, with the headers of the 304 that confirmed it.
pub fn confirmed(earlier: &Answer, fresh: &HeaderMap) -> Answer {
    let mut fresh = fresh.clone();
    fresh.remove(CONTENT_LENGTH);
    fresh.remove(CONTENT_TYPE);
    let mut pages = earlier.pages.clone();
    pages[0].headers.extend(fresh);
    Answer {
        pages,
        file: earlier.file.clone(),
        ..Answer::default()
    }
}
