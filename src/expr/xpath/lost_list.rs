//! Tells a document whose list is empty from a document of another kind, such as a login page.

use roxmltree::Document;
use xpath_eval::{Axis, Expr, LocationPath, NodeTest, PathExpr, Step, Value};

const HTML_ELEMENTS: &str = "\
    a abbr address area article aside audio b base bdi bdo big blockquote body br button canvas \
    caption center cite code col colgroup data datalist dd del details dfn dialog div dl dt em \
    embed fieldset figcaption figure font footer form frame frameset h1 h2 h3 h4 h5 h6 head header \
    hgroup hr html i iframe img input ins kbd label legend li link main map mark math menu meta \
    meter nav noscript object ol optgroup option output p param picture pre progress q rp rt ruby \
    s samp script search section select slot small source span strike strong style sub summary sup \
    svg table tbody td template textarea tfoot th thead time title tr track tt u ul var video wbr";

/// Whether `expression`, which has matched no nodes, failed because the document is of another
/// kind, and not because its list is empty.
pub fn is_lost(expression: &Expr, document: &Document) -> bool {
    let Expr::Path(PathExpr::Location(path)) = expression else {
        return false;
    };
    lacks_start(path, document) || super::is_html(document) && names_foreign_element(path)
}

/// Whether the document lacks the element that a longer path starts with, as `channel` in `channel/item`.
fn lacks_start(path: &LocationPath, document: &Document) -> bool {
    let [first, _, ..] = &path.steps[..] else {
        return false;
    };
    let start = Expr::Path(PathExpr::Location(LocationPath {
        is_absolute: path.is_absolute,
        steps: vec![Step {
            // A predicate may rightly filter out every element.
            predicates: Vec::new(),
            ..first.clone()
        }],
    }));
    first.axis == Axis::Child
        && matches!(super::run(&start, &[], document), Ok(Value::NodeSet(nodes)) if nodes.is_empty())
}

/// Whether the first element that the path names is in no web page, such as `item` or `entry`. Later
/// names may rightly be those of SVG. The name of a custom element has a hyphen.
fn names_foreign_element(path: &LocationPath) -> bool {
    let first = path.steps.iter().find_map(|step| match &step.node_test {
        NodeTest::QName(name) if step.axis != Axis::Attribute => Some(&name.local),
        _ => None,
    });
    first.is_some_and(|name| {
        !name.contains('-') && !HTML_ELEMENTS.split(' ').any(|known| known == name)
    })
}
