//! Templates, in which a value must stay a value. The input is a template, a line break, a record.
#![no_main]

use std::cell::Cell;

use enrich::fuzzing::{
    Draft, Position, Scope, UrlLayout, Value, json_positions, split_outside_placeholders,
};
use enrich::fuzzing::{Outline, Shape};
use enrich::fuzzing::{Secrets, Vault};
use enrich_fuzz::{capsule, is_json};
use libfuzzer_sys::Corpus;
use percent_encoding::percent_decode;
use url::Url;

const SECRET: &str = "ENRICH_FUZZ_SECRET";

libfuzzer_sys::fuzz_target!(|input: &str| -> Corpus {
    let (text, record) = input
        .split_once('\n')
        .unwrap_or((input, r#"{"a":"../@?&#\"\\"}"#));
    // The other sources read files and run a command, so no input may name them.
    let is_ours = |rest: &str| {
        rest.strip_prefix("ENV:")
            .is_some_and(|name| name.starts_with(SECRET))
    };
    if !text.split("SECRETS_").skip(1).all(is_ours) {
        return Corpus::Reject;
    }
    escapes_are_reversible(record);
    let mut vault = Vault::new(secrets());
    let split = split_outside_placeholders(text, ':');
    let Ok(whole) = Draft::parse(text, &mut vault) else {
        return Corpus::Keep;
    };
    let draft = |text| Draft::parse(text, &mut Vault::new(vault.secrets)).unwrap();
    let halves = split.map(|(name, value)| (draft(name), draft(value)));
    assert_eq!(
        halves
            .as_ref()
            .map(|(name, value)| (name.skeleton(), value.skeleton())),
        whole.skeleton().split_once(':')
    );

    let capsule = capsule(record);
    let scope = Scope::new(&capsule, Scope::data(&capsule, None).unwrap(), 0);
    // Secrets are masked, and constants become text.
    let holes = whole.skeleton().matches('\0').count();
    if let Ok(plain) = whole.finish(Position::Text, &vault)
        && plain.placeholders().count() == holes
    {
        assert_eq!(plain.describe(), text);
    }
    json_keeps_its_shape(draft(text), &vault, &scope);
    if let Ok(layout) = UrlLayout::new(draft(text), &vault) {
        url_keeps_its_shape(text, &layout, &scope);
    }
    Corpus::Keep
});

/// A vault's secrets are never freed, and grow with each URL, so a few runs share one set.
fn secrets() -> &'static Secrets {
    thread_local!(static SHARED: Cell<Option<(&'static Secrets, u8)>> = const { Cell::new(None) });
    let (secrets, uses) = match SHARED.get() {
        Some((secrets, uses)) if uses < u8::MAX => (secrets, uses + 1),
        _ => (&*Box::leak(Box::default()), 0),
    };
    SHARED.set(Some((secrets, uses)));
    secrets
}

fn escapes_are_reversible(text: &str) {
    let write = |position: Position| {
        let mut out = Vec::new();
        position
            .write(&Value::Text(text.into()), &mut out)
            .map(|()| out)
    };
    for position in [Position::Path, Position::Query] {
        let out = write(position).unwrap();
        assert!(
            out.iter()
                .all(|byte| byte.is_ascii_graphic() && !b"/\\?#&=+;".contains(byte))
        );
        assert!(percent_decode(&out).eq(text.bytes()));
    }
    if let Ok(out) = write(Position::Header) {
        assert!(http::HeaderValue::from_bytes(&out).is_ok());
    }
    if let Ok(out) = write(Position::FileName) {
        assert!(!out.contains(&b'/') && !matches!(&out[..], b"" | b"." | b".."));
    }
}

fn json_keeps_its_shape(draft: Draft, vault: &Vault, scope: &Scope) {
    let Ok(positions) = json_positions(&draft) else {
        return;
    };
    assert_eq!(positions.len(), draft.skeleton().matches('\0').count());
    // As at start: only a template whose sample is valid gets used.
    if let Ok(template) = draft.finish_at(&positions, vault)
        && let Ok(sample) = template.sample()
        && Outline::of(&sample).is_ok()
        && let Ok(filled) = template.render(scope)
    {
        assert!(is_json(&filled), "{}", filled.escape_ascii());
        assert!(same_shape(&sample, &filled), "{}", filled.escape_ascii());
    }
}

/// A placeholder outside quotes has the sample `null`, and may become any one value.
fn same_shape(sample: &[u8], filled: &[u8]) -> bool {
    let (Ok(wanted), Ok(found)) = (Outline::of(sample), Outline::of(filled)) else {
        // Valid, but now nested too deep to compare.
        return true;
    };
    match sample.trim_ascii() {
        b"null" => true,
        [b'"', ..] => filled.trim_ascii().starts_with(b"\""),
        scalar if wanted.shape == Shape::Scalar => scalar == filled.trim_ascii(),
        _ => {
            let mut pairs = wanted.members.iter().zip(&found.members);
            (wanted.shape, wanted.members.len()) == (found.shape, found.members.len())
                && pairs
                    .all(|(one, other)| same_shape(&sample[one.value()], &filled[other.value()]))
        }
    }
}

fn url_keeps_its_shape(text: &str, layout: &UrlLayout, scope: &Scope) {
    let parse = |bytes: Vec<u8>| Url::parse(&String::from_utf8(bytes).unwrap()).ok();
    let Some(filled) = layout.template.render(scope).ok().and_then(parse) else {
        return;
    };
    let Some(sample) = layout.template.sample().ok().and_then(parse) else {
        return;
    };
    if !layout.record_chooses_host {
        assert_eq!(filled.origin(), sample.origin());
    }
    if !text.starts_with("${") && !text.contains("raw") {
        let separators = |url: &Url| Some(url.query()?.matches(['&', '=']).count());
        assert_eq!(separators(&filled), separators(&sample), "{filled}");
        assert_eq!(filled.fragment(), None);
    }
}
