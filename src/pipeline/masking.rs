//! Masks the credentials in the text of a record that is about to be written or stored.

use memchr::memmem;

use crate::capsule::json;
use crate::operation::Record;
use crate::plan::Plan;
use crate::secret::MASK;

/// The record's text with its credentials masked, if it has any.
pub fn masked(plan: &Plan, record: &Record, text: &[u8]) -> Option<Vec<u8>> {
    let capsule = &record.capsule;
    let mut masked = text.to_vec();
    let original = capsule.data.original();
    let tokens = plan
        .program
        .credential_paths
        .iter()
        .filter_map(|place| place.get(capsule).ok()?);
    // A token that was already in the input record did not come from a step that logs in, so it is
    // not masked.
    let is_from_login = |token: &[u8]| {
        token.len() > 2 && token.starts_with(b"\"") && memmem::find(original, token).is_none()
    };
    for token in tokens.filter(|token| is_from_login(token)) {
        for at in Vec::from_iter(memmem::find_iter(&masked, &token))
            .into_iter()
            .rev()
        {
            masked.splice(at + 1..at + token.len() - 1, MASK.bytes());
        }
    }
    if capsule.data.is_edited()
        && (record.has_credential || !plan.program.credential_paths.is_empty())
    {
        masked = plan
            .secrets
            .mask_credentials(&masked, original, |text| json::validate(text).is_ok())
            .unwrap_or(masked);
    }
    (!capsule.is_binary && masked != text).then_some(masked)
}
