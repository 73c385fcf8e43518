//! The `Link` header. The input is read once as headers, and once as a recipe for valid ones.
#![no_main]

use enrich::fuzzing::next_link;
use enrich_fuzz::{parameter_value, printable, token};
use http::header::{HeaderMap, HeaderValue, LINK};
use libfuzzer_sys::arbitrary::{Result, Unstructured};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let lines = input.split(|byte| *byte == b'\n');
    if let Some(target) = next_link(&headers(lines)) {
        let text = String::from_utf8_lossy(input);
        assert!(text.contains(&format!("<{target}>")) && !target.contains('>'));
        assert!(text.replace('\\', "").to_ascii_lowercase().contains("next"));
    }
    if let Ok((text, expected)) = valid_links(&mut Unstructured::new(input)) {
        let found = next_link(&headers(text.lines().map(str::as_bytes)));
        assert_eq!(found, expected, "{text}");
    }
});

fn headers<'a>(lines: impl Iterator<Item = &'a [u8]>) -> HeaderMap {
    let values = lines.filter_map(|line| HeaderValue::from_bytes(line).ok());
    values.map(|value| (LINK, value)).collect()
}

/// Headers by RFC 8288, one a line, and the first target whose relation is `next`.
fn valid_links(recipe: &mut Unstructured) -> Result<(String, Option<String>)> {
    let (mut text, mut next) = (String::new(), None);
    for _ in 0..recipe.int_in_range(1..=4)? {
        let target = printable(recipe.arbitrary()?).replace(['<', '>'], "");
        text += &format!("<{target}>");
        let mut has_relation = false;
        for _ in 0..recipe.int_in_range(0..=4)? {
            text += recipe.choose(&[";", "; ", " ;\t"])?;
            let (name, value) = if recipe.arbitrary()? {
                let relations = [
                    "prev",
                    "next",
                    "NEXT",
                    "last next",
                    "next  a",
                    "nextpage",
                    "x-next",
                ];
                let at = recipe.choose_index(relations.len())?;
                if !std::mem::replace(&mut has_relation, true) && (1..=4).contains(&at) {
                    next.get_or_insert_with(|| target.clone());
                }
                (
                    recipe.choose(&["rel", "REL"])?.to_string(),
                    relations[at].to_owned(),
                )
            } else {
                (
                    format!("x{}", token(recipe.arbitrary()?)),
                    printable(recipe.arbitrary()?),
                )
            };
            let equals = recipe.choose(&["=", " = "])?;
            text += &format!(
                "{name}{equals}{}",
                parameter_value(&value, recipe.arbitrary()?)
            );
        }
        text += recipe.choose(&[",", ", ", " ,, ", "\n"])?;
    }
    Ok((text, next))
}
