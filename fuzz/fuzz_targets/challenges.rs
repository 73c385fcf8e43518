//! `WWW-Authenticate`. The input is read once as a header, and once as a recipe for a valid one.
#![no_main]

use enrich::fuzzing::{Challenge, parse_challenges};
use enrich_fuzz::{parameter_value, printable, token};
use libfuzzer_sys::arbitrary::{Result, Unstructured};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let header = String::from_utf8_lossy(input);
    let lower = header.to_ascii_lowercase();
    let challenges = parse_challenges(&header);
    for challenge in &challenges {
        assert!(!challenge.scheme.is_empty() && lower.contains(&challenge.scheme));
        assert!(challenge.token.iter().all(|token| header.contains(token)));
        assert!(
            challenge
                .parameters
                .iter()
                .all(|(name, _)| lower.contains(name))
        );
    }
    // What follows a valid challenge cannot take it away.
    let behind = parse_challenges(&format!("Basic realm=\"a\", Other, {header}"));
    assert_eq!(behind[0].parameters, [("realm".into(), "a".into())]);
    assert_eq!(behind[2..], challenges);

    if let Ok((header, expected)) = valid_header(&mut Unstructured::new(input)) {
        assert_eq!(parse_challenges(&header), expected, "{header}");
    }
});

/// A header by RFC 9110, section 11, and what it means.
fn valid_header(recipe: &mut Unstructured) -> Result<(String, Vec<Challenge>)> {
    const COMMAS: [&str; 4] = [",", ", ", " ,\t", ", , "];
    let (mut header, mut challenges) = (String::new(), Vec::new());
    for _ in 0..recipe.int_in_range(1..=4)? {
        let scheme = token(recipe.arbitrary()?);
        header += &format!("{scheme}{}", recipe.choose(&[" ", "  "])?);
        let mut challenge = Challenge {
            scheme: scheme.to_ascii_lowercase(),
            ..Challenge::default()
        };
        if recipe.arbitrary()? {
            let body = token(recipe.arbitrary()?).replace(|next| "!#$%&'*^`|".contains(next), "/");
            let token68 = body + recipe.choose(&["", "=", "=="])?;
            header += &token68;
            challenge.token = Some(token68);
        } else {
            for _ in 0..recipe.int_in_range(0..=4)? {
                let (name, value) = (token(recipe.arbitrary()?), printable(recipe.arbitrary()?));
                let equals = recipe.choose(&["=", " =", "= ", "\t=\t"])?;
                header += &format!(
                    "{name}{equals}{}",
                    parameter_value(&value, recipe.arbitrary()?)
                );
                header += recipe.choose(&COMMAS)?;
                challenge
                    .parameters
                    .push((name.to_ascii_lowercase(), value));
            }
        }
        header += recipe.choose(&COMMAS)?;
        challenges.push(challenge);
    }
    Ok((header, challenges))
}
