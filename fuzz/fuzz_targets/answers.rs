//! Bodies that are tables, XML or HTML. The input is an XPath expression, a line break, and a body.
#![no_main]

use enrich::fuzzing::rows;
use enrich::fuzzing::xpath::{Markup, XPath, evaluate, written_node};
use serde_json::{Map, Value};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut parts = input.splitn(2, |byte| *byte == b'\n');
    let (Some(expression), Some(body)) = (parts.next(), parts.next()) else {
        return;
    };
    let expression = String::from_utf8_lossy(expression);
    for second_kind in [false, true] {
        if str::from_utf8(body).is_ok()
            && let Ok(table) = rows(body.to_vec().into(), second_kind)
        {
            let table: Vec<Map<String, Value>> = serde_json::from_slice(&table).unwrap();
            assert!(table.iter().all(|row| row.keys().eq(table[0].keys())));
        }
        let markup = Markup {
            is_html: second_kind,
            ..Markup::xml(body)
        };
        read(markup, &expression, false);
        let items = read(markup, &expression, true).unwrap_or_default();
        for item in items.as_array().into_iter().flatten() {
            written_node(item.as_str().unwrap());
        }
        check_item(markup, "/*");
        check_item(markup, "(//*)[last()]");
    }
});

/// An item of `--split`, which is read as a document of its own, says what its node said.
fn check_item(markup: Markup, path: &str) {
    let Some(items) = read(markup, path, true) else {
        return;
    };
    let item = Markup::xml(items[0].as_str().unwrap().as_bytes());
    let facts = "concat(P, '|', local-name(P), '|', count(P//*), '|', count(P//@*), '|', P/@*)";
    assert_eq!(
        read(item, &facts.replace('P', "."), false),
        read(markup, &facts.replace('P', path), false)
    );
}

fn read(markup: Markup, expression: &str, lists_nodes: bool) -> Option<Value> {
    let mut xpath = XPath::parse(expression).ok()?;
    if lists_nodes {
        xpath.list_nodes();
    }
    let json = evaluate(markup, &[&xpath]).ok()?.remove(0)?;
    Some(serde_json::from_slice(&json).unwrap())
}
