//! roxmltree's tree as XPath's data model, and how names in an expression match it.

use std::cmp::Ordering;

use roxmltree::{NS_XML_URI, NodeType};
use xpath_eval::{ExpandedName, Node, NodeKind};

use super::fragment;

/// Stands for the name in `prefix:*`. No XML name can equal it.
pub const ANY_NAME: &str = "*";

/// A node as XPath sees it. The fields are in this order so that the derived `Ord` is document
/// order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct XmlNode<'a> {
    node: roxmltree::Node<'a, 'a>,
    part: NodePart,
    siblings: &'a [NearestSibling],
}

/// The step `following-sibling::NAME[1]` or `preceding-sibling::NAME[1]`. xpath-eval would list
/// every sibling to take the first, which is quadratic. So each element gets a made-up namespace
/// node whose parent is the wanted sibling, and the step is rewritten to go through that node.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct NearestSibling {
    pub follows: bool,
    /// The prefix and local name of the wanted sibling. `None` stands for any element.
    pub name: Option<(Option<String>, String)>,
    /// The made-up node's name, which no XML name can equal.
    pub label: String,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum NodePart {
    Itself,
    Namespace(usize),
    Attribute(usize),
    Sibling(usize),
}

impl<'a> XmlNode<'a> {
    pub fn new(node: roxmltree::Node<'a, 'a>, siblings: &'a [NearestSibling]) -> Self {
        XmlNode {
            node,
            part: NodePart::Itself,
            siblings,
        }
    }

    /// The node as a document of its own.
    pub fn to_xml(self) -> String {
        match self.kind() {
            NodeKind::Root => fragment::of_element(self.node.document().root_element()),
            NodeKind::Element => fragment::of_element(self.node),
            _ => fragment::of_text(&self.string_value()),
        }
    }

    fn nearest(self, wanted: &NearestSibling) -> Option<Self> {
        let others = if wanted.follows {
            self.node.next_siblings()
        } else {
            self.node.prev_siblings()
        };
        let mut elements = others
            .skip(1)
            .filter(|node| node.is_element())
            .map(|node| Self::new(node, self.siblings));
        elements.find(|element| {
            wanted
                .name
                .iter()
                .all(|(prefix, local)| element.has_expanded_name(prefix.as_deref(), local))
        })
    }

    /// roxmltree's node, or `None` if this XPath node is only an attribute or a namespace of it.
    fn itself(self) -> Option<roxmltree::Node<'a, 'a>> {
        (self.part == NodePart::Itself).then_some(self.node)
    }

    /// The prefixes in scope with their URIs, the implicit `xml` first.
    fn bindings(self) -> impl Iterator<Item = (&'a str, &'a str)> {
        let declared = self
            .node
            .namespaces()
            .map(|bound| (bound.name().unwrap_or_default(), bound.uri()));
        std::iter::once(("xml", NS_XML_URI))
            .chain(declared)
            .filter(|(_, uri)| !uri.is_empty())
    }

    /// The namespace URI and the local name.
    fn name(self) -> Option<(Option<&'a str>, &'a str)> {
        match self.part {
            NodePart::Sibling(index) => Some((None, &self.siblings[index].label)),
            NodePart::Namespace(index) => Some((None, self.bindings().nth(index)?.0)),
            NodePart::Attribute(index) => {
                let attribute = self.node.attributes().nth(index)?;
                Some((attribute.namespace(), attribute.name()))
            }
            NodePart::Itself if self.node.is_element() => {
                let name = self.node.tag_name();
                Some((name.namespace().filter(|uri| !uri.is_empty()), name.name()))
            }
            NodePart::Itself => Some((None, self.node.pi()?.target)),
        }
    }
}

impl<'a> Node<'a> for XmlNode<'a> {
    fn kind(self) -> NodeKind {
        match (self.part, self.node.node_type()) {
            (NodePart::Namespace(_) | NodePart::Sibling(_), _) => NodeKind::Namespace,
            (NodePart::Attribute(_), _) => NodeKind::Attribute,
            (_, NodeType::Root) => NodeKind::Root,
            (_, NodeType::Element) => NodeKind::Element,
            (_, NodeType::PI) => NodeKind::ProcessingInstruction,
            (_, NodeType::Comment) => NodeKind::Comment,
            (_, NodeType::Text) => NodeKind::Text,
        }
    }

    fn parent(self) -> Option<Self> {
        if let NodePart::Sibling(index) = self.part {
            return self.nearest(&self.siblings[index]);
        }
        self.itself()
            .map_or(Some(self.node), |node| node.parent())
            .map(|node| Self::new(node, self.siblings))
    }

    fn children(self) -> impl Iterator<Item = Self> + 'a {
        self.itself()
            .into_iter()
            .flat_map(|node| node.children())
            .map(move |node| Self::new(node, self.siblings))
    }

    fn attributes(self) -> impl Iterator<Item = Self> + 'a {
        let count = self.itself().map_or(0, |node| node.attributes().len());
        (0..count).map(move |index| XmlNode {
            part: NodePart::Attribute(index),
            ..self
        })
    }

    fn namespaces(self) -> impl Iterator<Item = Self> + 'a {
        let count = if self.kind() == NodeKind::Element {
            self.bindings().count()
        } else {
            0
        };
        (0..count)
            .map(NodePart::Namespace)
            .chain((0..self.siblings.len()).map(NodePart::Sibling))
            .map(move |part| XmlNode { part, ..self })
    }

    fn expanded_name(self) -> Option<ExpandedName> {
        let (uri, local) = self.name()?;
        Some(ExpandedName {
            namespace_uri: uri.map(str::to_owned),
            local_name: local.to_owned(),
        })
    }

    fn string_value(self) -> String {
        let text = match (self.part, self.node.node_type()) {
            (NodePart::Sibling(_), _) => None,
            (NodePart::Namespace(index), _) => self.bindings().nth(index).map(|(_, uri)| uri),
            (NodePart::Attribute(index), _) => self
                .node
                .attributes()
                .nth(index)
                .map(|attribute| attribute.value()),
            (_, NodeType::PI) => self.node.pi().and_then(|instruction| instruction.value),
            (_, NodeType::Comment | NodeType::Text) => self.node.text(),
            (_, NodeType::Root | NodeType::Element) => {
                let texts = self.node.descendants().filter(|node| node.is_text());
                return texts.filter_map(|node| node.text()).collect();
            }
        };
        text.unwrap_or_default().to_owned()
    }

    fn document_order(self, other: Self) -> Ordering {
        self.cmp(&other)
    }

    /// Whether the node has the name that the expression wrote. `prefix` means whatever the
    /// document binds it to at this node. A name with no prefix matches a node in no namespace, or
    /// an element in the default namespace.
    fn has_expanded_name(self, prefix: Option<&str>, wanted: &str) -> bool {
        self.name().is_some_and(|(uri, local)| {
            (wanted == local || wanted == ANY_NAME)
                && match uri {
                    None => prefix.is_none(),
                    Some(_) if prefix.is_none() && self.part != NodePart::Itself => false,
                    Some(uri) => self
                        .bindings()
                        .any(|bound| bound == (prefix.unwrap_or_default(), uri)),
                }
        })
    }

    fn is_id_attribute(self) -> bool {
        self.name() == Some((Some(NS_XML_URI), "id"))
    }
}
