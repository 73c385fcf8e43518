//! Parses HTML as a browser does, and writes its tree as XML, so that XPath has one kind of tree.

use std::sync::LazyLock;

use ego_tree::iter::Edge;
use encoding_rs::{Encoding, UTF_8, WINDOWS_1252};
use html5ever::tendril::TendrilSink;
use regex::bytes::Regex;
use scraper::{Html, HtmlTreeSink, Node};

use super::fragment::{escape_into, write_attribute};

/// Browsers nest no deeper than this either. The parser's time grows with the square of the depth.
pub const MAX_DEPTH: usize = 512;
/// The depth is checked after each piece of this size.
const PIECE: usize = 4 << 10;

static META_CHARSET: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?si-u)<!--.*?-->|<meta\s[^>]*?charset\s*=\s*["']?\s*([\w.:-]+)"#)
        .expect("the pattern is a valid constant")
});

/// `charset` is the Content-Type's. Comments are left out, and so are attributes whose names XML cannot hold.
pub fn to_xml(body: &[u8], charset: Option<&str>) -> Result<String, String> {
    let (text, ..) = encoding(body, charset).decode(body);
    let html = parse(&text)?;
    let mut out = String::with_capacity(text.len());
    for edge in html.tree.root().traverse() {
        match edge {
            Edge::Open(node) => match node.value() {
                Node::Text(text) => escape_into(text, &mut out),
                Node::Element(element) => {
                    out.extend(["<", &xml_name(element.name())]);
                    for (name, value) in &element.attrs {
                        let is_plain = name.prefix.is_none() && &*name.local != "xmlns";
                        if is_plain && xml_name(&name.local) == *name.local {
                            write_attribute(&name.local, value, &mut out);
                        }
                    }
                    out.push('>');
                }
                _ => {}
            },
            Edge::Close(node) => {
                if let Node::Element(element) = node.value() {
                    out.extend(["</", &xml_name(element.name()), ">"]);
                }
            }
        }
    }
    Ok(out)
}

fn parse(mut text: &str) -> Result<Html, String> {
    let sink = HtmlTreeSink::new(Html::new_document());
    let mut parser = html5ever::parse_document(sink, Default::default());
    while !text.is_empty() {
        let (piece, rest) = text.split_at(text.floor_char_boundary(PIECE));
        parser.process(piece.into());
        text = rest;
        let so_far = parser.tokenizer.sink.sink.0.borrow();
        let newest = so_far.tree.nodes().next_back();
        if newest.is_some_and(|node| node.ancestors().nth(MAX_DEPTH + 1).is_some()) {
            return Err(format!("the HTML nests more than {MAX_DEPTH} deep"));
        }
    }
    Ok(parser.finish())
}

/// The encoding that the header or else a `<meta>` names. A byte order mark overrules it on decoding.
fn encoding(body: &[u8], charset: Option<&str>) -> &'static Encoding {
    let named = Encoding::for_label_no_replacement;
    let declared = || {
        let mut labels = META_CHARSET
            .captures_iter(body)
            .filter_map(|found| found.get(1));
        // A declaration that can be read as ASCII is not in UTF-16, whatever it says.
        labels
            .find_map(|label| named(label.as_bytes()))
            .map(Encoding::output_encoding)
    };
    let guessed = || {
        if str::from_utf8(body).is_ok() {
            UTF_8
        } else {
            WINDOWS_1252
        }
    };
    let labelled = charset.and_then(|label| named(label.as_bytes()));
    labelled.or_else(declared).unwrap_or_else(guessed)
}

/// The name with `_` for each character that a plain XML name cannot have there.
fn xml_name(name: &str) -> String {
    let fitted = |(at, character): (usize, char)| match character {
        'a'..='z' | 'A'..='Z' => character,
        '0'..='9' | '-' | '.' if at > 0 => character,
        _ => '_',
    };
    name.char_indices().map(fitted).collect()
}
