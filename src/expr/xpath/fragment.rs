//! Writes one node as a document of its own, so that it can be read apart from the rest.

use roxmltree::{Document, NS_XML_URI, Node};

/// The element as XML, with the namespaces that are in scope. Comments are left out.
pub fn of_element(element: Node) -> String {
    let mut out = String::new();
    write_element(element, None, &mut out);
    out
}

/// A document for a node that is no element, such as an attribute.
pub fn of_text(text: &str) -> String {
    let mut out = "<text>".to_owned();
    escape_into(text, &mut out);
    out + "</text>"
}

/// What the output gets for a document that `of_element` or `of_text` made: its text if it has no
/// child elements, and otherwise its XML.
pub fn written(fragment: &str) -> String {
    // Every other `<` is escaped, so a third one starts a child.
    let has_children = fragment.matches('<').nth(2).is_some();
    if !has_children && let Ok(document) = Document::parse(fragment) {
        return document.root_element().text().unwrap_or_default().into();
    }
    fragment.into()
}

/// `parent` is `None` for the outermost element, which declares every namespace.
fn write_element(element: Node, parent: Option<Node>, out: &mut String) {
    let name = element.tag_name();
    let name = if name.namespace() == element.default_namespace() {
        name.name().into()
    } else {
        qualified(element, name.namespace(), name.name())
    };
    out.extend(["<", &name]);
    for bound in element.namespaces() {
        if parent.and_then(|parent| parent.lookup_namespace_uri(bound.name())) != Some(bound.uri())
        {
            let name = bound
                .name()
                .map_or("xmlns".into(), |prefix| format!("xmlns:{prefix}"));
            write_attribute(&name, bound.uri(), out);
        }
    }
    for attribute in element.attributes() {
        let name = qualified(element, attribute.namespace(), attribute.name());
        write_attribute(&name, attribute.value(), out);
    }
    if !element.has_children() {
        return out.push_str("/>");
    }
    out.push('>');
    for child in element.children() {
        if child.is_element() {
            write_element(child, Some(element), out);
        } else if child.is_text() {
            escape_into(child.text().unwrap_or_default(), out);
        }
    }
    out.extend(["</", &name, ">"]);
}

/// The name with a prefix that stands for `uri` at this element.
fn qualified(element: Node, uri: Option<&str>, local: &str) -> String {
    let mut bindings = element
        .namespaces()
        .filter(|bound| Some(bound.uri()) == uri);
    match bindings.find_map(|bound| bound.name()) {
        _ if uri == Some(NS_XML_URI) => format!("xml:{local}"),
        Some(prefix) => format!("{prefix}:{local}"),
        None => local.into(),
    }
}

pub fn write_attribute(name: &str, value: &str, out: &mut String) {
    let mut escaped = String::new();
    escape_into(value, &mut escaped);
    // A parser would turn a raw tab or line break in an attribute into a space.
    let escaped = escaped
        .replace('"', "&quot;")
        .replace('\t', "&#9;")
        .replace('\n', "&#10;");
    out.extend([" ", name, "=\"", &escaped, "\""]);
}

/// Writes text so that a parser reads it back. A control character that XML cannot hold becomes U+FFFD.
pub fn escape_into(text: &str, out: &mut String) {
    for character in text.chars() {
        match character {
            '&' => out.push_str("&amp;"),
            '<' => out.push_str("&lt;"),
            '>' => out.push_str("&gt;"),
            '\r' => out.push_str("&#13;"),
            '\t' | '\n' | ' '..='\u{fffd}' | '\u{10000}'.. => out.push(character),
            _ => out.push(char::REPLACEMENT_CHARACTER),
        }
    }
}
