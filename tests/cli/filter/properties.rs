//! Seeded property tests. Each run of the binary takes many generated records.

use base64::Engine;
use fastrand::Rng;
use serde_json::{Map, Value, json};

use crate::support::{Reply, Server, enrich};

/// Few, so that paths often find something, and members are often duplicated.
const NAMES: [&str; 5] = ["a", "b", "c", "é", "q\"}"];
const ANSWER: &str = r#"{"new":[1.10,"\u00e9"]}"#;

fn pick<'a>(rng: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[rng.usize(..choices.len())]
}

fn space(rng: &mut Rng) -> &'static str {
    pick(rng, &["", "", "", " ", "\t ", "  "])
}

/// The text as a JSON string, with some characters escaped that need not be.
fn string(rng: &mut Rng, text: &str) -> String {
    let mut spell = |character: char| match json!(character).to_string() {
        plain if rng.u8(..4) > 0 => plain[1..plain.len() - 1].to_owned(),
        _ => character
            .encode_utf16(&mut [0; 2])
            .iter()
            .map(|unit| format!("\\u{unit:04X}"))
            .collect(),
    };
    format!("\"{}\"", text.chars().map(&mut spell).collect::<String>())
}

fn text(rng: &mut Rng) -> String {
    let pieces = [
        "${.k}",
        "${SECRETS_ENV:HOME}",
        "$${",
        "%2F",
        "%",
        "../",
        ".",
        "\\",
        "\"",
        "\\u0041",
        "&amp;",
        "]]>",
        "\r\n",
        "{\"a\":",
        "+",
        " ",
    ];
    let piece = |rng: &mut Rng| match rng.u8(..6) {
        0 | 1 => pick(rng, &pieces).to_owned(),
        2 => rng.char(..).to_string(),
        _ => rng.char('\0'..='\u{a0}').to_string(),
    };
    (0..rng.usize(1..8)).map(|_| piece(rng)).collect()
}

fn value(rng: &mut Rng, depth: u8) -> String {
    let value = match rng.u8(..if depth == 0 { 2 } else { 6 }) {
        0 => pick(
            rng,
            &[
                "1.10",
                "-0",
                "1E+2",
                "12345678901234567890123",
                "true",
                "false",
            ],
        )
        .to_owned(),
        1 => {
            let text = text(rng);
            string(rng, &text)
        }
        2 => {
            let elements: Vec<String> = (0..rng.u8(..3)).map(|_| value(rng, depth - 1)).collect();
            format!("[{}{}]", elements.join(","), space(rng))
        }
        _ => object(rng, depth - 1),
    };
    format!("{}{value}{}", space(rng), space(rng))
}

fn object(rng: &mut Rng, depth: u8) -> String {
    let member = |rng: &mut Rng| {
        let name = pick(rng, &NAMES);
        format!(
            "{}{}{}:{}",
            space(rng),
            string(rng, name),
            space(rng),
            value(rng, depth)
        )
    };
    let members: Vec<String> = (0..rng.u8(..5)).map(|_| member(rng)).collect();
    format!("{{{}{}}}", members.join(","), space(rng))
}

/// The model: sets the answer in a parsed record. It gives the value that was there, or fails if a parent is no object.
fn set(record: &mut Value, path: &[&str]) -> Result<Option<Value>, ()> {
    let members = record.as_object_mut().ok_or(())?;
    match path {
        [name] => Ok(members.insert(name.to_string(), serde_json::from_str(ANSWER).unwrap())),
        _ => set(
            members.entry(path[0]).or_insert(Map::new().into()),
            &path[1..],
        ),
    }
}

/// Whether `after` is `before` with the old value's bytes swapped for the answer's, or with one insertion.
fn is_one_splice(before: &str, after: &str, old: Option<Value>) -> bool {
    let Some(old) = old else {
        let same_start = before
            .bytes()
            .zip(after.bytes())
            .take_while(|(a, b)| a == b)
            .count();
        return after.contains(ANSWER)
            && after.as_bytes().ends_with(&before.as_bytes()[same_start..]);
    };
    let removed = after
        .split_once(ANSWER)
        .and_then(|(start, end)| before.strip_prefix(start)?.strip_suffix(end));
    removed.is_some_and(|removed| {
        removed == removed.trim()
            && serde_json::from_str::<Value>(removed).is_ok_and(|value| value == old)
    })
}

#[test]
fn splicing_agrees_with_a_parse_and_set_model_and_touches_no_other_byte() {
    let server = Server::always(Reply::json(ANSWER));
    let mut seen = [0; 3];
    for seed in 0..18 {
        let rng = &mut Rng::with_seed(seed);
        let path: Vec<&str> = (0..=seed % 3).map(|_| pick(rng, &NAMES)).collect();
        let quoted = |form: fn(Value) -> String| {
            path.iter()
                .map(|name| form(json!(name)))
                .collect::<String>()
        };
        let spelling = match seed / 3 % 3 {
            0 => path.join("."),
            1 => quoted(|name| format!(".{name}")),
            _ => format!("${}", quoted(|name| format!("[{name}]"))),
        };
        let input: Vec<String> = (0..300)
            .map(|_| format!("{}{}{}", space(rng), object(rng, 3), space(rng)))
            .collect();
        let output = enrich(&[&server.url("/"), "-q", "--set-key", &spelling])
            .lines(&input)
            .run();
        assert_eq!(output.lines().len(), input.len(), "{output}");
        for (before, after) in input.iter().zip(output.lines()) {
            let case = format!("seed {seed}, --set-key {spelling}\n{before}\n{after}");
            let mut model: Value = serde_json::from_str(before).unwrap();
            let Ok(old) = set(&mut model, &path) else {
                assert!(after == before && output.code() == 1, "{case}");
                seen[2] += 1;
                continue;
            };
            seen[usize::from(old.is_some())] += 1;
            assert_eq!(
                serde_json::from_str::<Value>(after)
                    .expect(&case)
                    .to_string(),
                model.to_string(),
                "{case}"
            );
            assert!(is_one_splice(before, after, old), "{case}");
        }
    }
    assert!(
        seen.iter().all(|count| *count > 300),
        "inserted, replaced, failed: {seen:?}"
    );
}

/// Sends many texts through one position of a template. The server answers with what `decode` finds there.
fn assert_survives(
    path: &str,
    args: &[&str],
    fits: fn(&str) -> bool,
    decode: fn(&crate::support::Request) -> String,
) {
    let rng = &mut Rng::with_seed(7);
    let texts: Vec<String> = (0..400)
        .map(|_| text(rng))
        .filter(|text| fits(text))
        .collect();
    assert!(texts.len() > 100);
    let input: Vec<String> = texts
        .iter()
        .map(|text| format!(r#"{{"k":{}}}"#, string(rng, text)))
        .collect();
    let server = Server::start(move |request| Reply::json(json!(decode(request))));
    let output = enrich(&[&server.url(path), "--lookup"])
        .args(args)
        .lines(&input)
        .run();
    assert_eq!(output.assert_code(0).lines().len(), texts.len());
    for (text, decoded) in texts.iter().zip(output.records()) {
        assert_eq!(decoded, *text, "{path} {args:?}");
    }
}

fn any(_: &str) -> bool {
    true
}

#[test]
fn any_text_survives_in_a_url() {
    assert_survives(
        "/x/${.k}",
        &[],
        |text| !matches!(text, "." | ".."),
        |request| request.last_segment(),
    );
    assert_survives("/?a=1&q=${.k}&z=2", &[], any, |request| {
        request.query("q").unwrap()
    });
    assert_survives("/", &["--query", "q=${.k}"], any, |request| {
        request.query("q").unwrap()
    });
    assert_survives("/${.k|base64url}", &[], any, |request| {
        String::from_utf8(
            base64::prelude::BASE64_URL_SAFE_NO_PAD
                .decode(request.last_segment())
                .unwrap(),
        )
        .unwrap()
    });
}

#[test]
fn any_text_without_control_characters_survives_in_a_header() {
    assert_survives(
        "/",
        &["-H", "X-Text: <${.k}>"],
        |text| !text.contains(char::is_control),
        |request| {
            let value = request.header("X-Text").unwrap();
            value[1..value.len() - 1].to_owned()
        },
    );
}

#[test]
fn any_text_survives_in_a_body() {
    for template in [r#"{"q":"${.k}"}"#, r#"{"q":${.k}}"#] {
        assert_survives("/", &["--body", template], any, |request| {
            request.json()["q"].as_str().unwrap().to_owned()
        });
    }
    assert_survives(
        "/",
        &["--form", "q=${.k}", "--form", "z=1"],
        any,
        |request| request.form("q").unwrap(),
    );
    assert_survives("/", &["--body-key", "k"], any, |request| {
        request.text().to_owned()
    });
}

#[test]
fn any_text_that_xml_can_hold_survives_in_an_element_and_an_attribute() {
    let args = [
        "-H",
        "Content-Type: text/xml",
        "--body",
        r#"<q a='${.k}' b="${.k}">${.k}</q>"#,
    ];
    let fits = |text: &str| {
        text.chars()
            .all(|character| character >= ' ' || "\t\r\n".contains(character))
    };
    assert_survives("/", &args, fits, |request| {
        let document = roxmltree::Document::parse(request.text()).unwrap();
        let element = document.root_element();
        assert_eq!(
            [element.attribute("a"), element.attribute("b")],
            [element.text(); 2]
        );
        element.text().unwrap().to_owned()
    });
}
