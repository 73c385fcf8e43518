//! Bounds on what a document may cost: its entities, its tags and its depth.

use std::collections::HashMap;
use std::sync::LazyLock;

use regex::Regex;
use roxmltree::Document;

pub const MAX_DEPTH: usize = 128;
const MAX_ATTRIBUTES: usize = 1024;
const MAX_NAMESPACES: usize = 512;
const MAX_ENTITIES: usize = 1024;
const MAX_EXPANSION: usize = 8 << 20;
/// roxmltree refuses entities that nest deeper than this, so their sizes need be followed no
/// further.
const MAX_ENTITY_NESTING: usize = 10;

static DECLARATION: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"^[\s%]+([^\s"'<>]+)\s+("[^"]*"|'[^']*')"#)
        .expect("the pattern is a valid constant")
});

static REFERENCE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"&[^\s&;#]+;").expect("the pattern is a valid constant"));

/// Matches a tag. Comments, CDATA and processing instructions are matched whole, so that text
/// inside them is not taken for a tag.
static MARKUP: LazyLock<Regex> = LazyLock::new(|| {
    let markup = r#"(?xs)
        <!-- .*? (?:-->|$) | <!\[CDATA\[ .*? (?:\]\]>|$) | <\? .*? (?:\?>|$)
        | < (?: [^"'<>] | "[^"]*(?:"|$) | '[^']*(?:'|$) )* >?"#;
    Regex::new(markup).expect("the pattern is a valid constant")
});

/// Refuses more attributes or namespaces than real documents have: roxmltree's time grows with the
/// square of each.
pub fn check_tags(text: &str) -> Result<(), String> {
    let mut in_scope: Vec<usize> = Vec::new();
    for tag in MARKUP.find_iter(text).map(|tag| tag.as_str()) {
        if tag.starts_with("</") {
            in_scope.pop();
        } else if !tag.starts_with("<!") && !tag.starts_with("<?") {
            let mut attributes = 0;
            let mut namespaces = in_scope.last().copied().unwrap_or(0);
            let mut rest = tag;
            while let Some(at) = rest.find(['"', '\'']) {
                attributes += 1;
                if rest[..at].contains("xmlns:") {
                    namespaces += 1;
                }
                rest = rest[at + 1..]
                    .split_once(char::from(rest.as_bytes()[at]))
                    .unwrap_or_default()
                    .1;
            }
            if attributes > MAX_ATTRIBUTES {
                return Err(format!(
                    "an XML element has more than {MAX_ATTRIBUTES} attributes"
                ));
            }
            if namespaces > MAX_NAMESPACES {
                return Err(format!(
                    "an XML element has more than {MAX_NAMESPACES} namespaces in scope"
                ));
            }
            if !tag.ends_with("/>") {
                in_scope.push(namespaces);
            }
        }
    }
    Ok(())
}

/// Refuses entities that expand too far. roxmltree bounds their nesting, but not one large entity
/// used many times. Anything that looks like a declaration counts, so the estimate is never low.
pub fn check_entities(text: &str) -> Result<(), String> {
    const KEYWORD: &str = "<!ENTITY";
    let starts = memchr::memmem::find_iter(text.as_bytes(), KEYWORD);
    let starts: Vec<_> = starts.take(MAX_ENTITIES + 1).collect();
    if starts.is_empty() {
        return Ok(());
    }
    if starts.len() > MAX_ENTITIES {
        return Err(format!(
            "the XML declares more than {MAX_ENTITIES} entities"
        ));
    }
    let declarations: Vec<[&str; 2]> = starts
        .iter()
        .filter_map(|start| {
            Some(
                DECLARATION
                    .captures(&text[start + KEYWORD.len()..])?
                    .extract()
                    .1,
            )
        })
        .collect();
    let mut sizes = HashMap::new();
    for _ in 0..=MAX_ENTITY_NESTING {
        for &[name, value] in &declarations {
            let size = value.len() + expansion(value, &sizes)?;
            let known = sizes.entry(name).or_insert(0);
            *known = size.max(*known);
        }
    }
    expansion(text, &sizes).map(drop)
}

/// How many bytes the references in `text` bring in.
fn expansion(text: &str, sizes: &HashMap<&str, usize>) -> Result<usize, String> {
    REFERENCE
        .find_iter(text)
        .filter_map(|reference| sizes.get(reference.as_str().trim_matches(['&', ';'])))
        .try_fold(0, |total, size| {
            Some(total + size).filter(|&total| total <= MAX_EXPANSION)
        })
        .ok_or_else(|| {
            format!(
                "the XML's entities expand to more than {}MiB",
                MAX_EXPANSION >> 20
            )
        })
}

pub fn check_depth(document: &Document, most: usize) -> Result<(), String> {
    let mut open = Vec::new();
    for element in document.descendants().filter(|node| node.is_element()) {
        let parent = element.parent_element();
        while open.pop_if(|last| Some(*last) != parent).is_some() {}
        open.push(element);
        if open.len() > most {
            return Err(format!("the XML nests more than {most} deep"));
        }
    }
    Ok(())
}
