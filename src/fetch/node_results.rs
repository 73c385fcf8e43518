//! `--batch-results xpath:...`: makes JSON of a document's nodes, so that they are matched to their
//! values as any other results are.

use anyhow::{Context, Result, bail};
use bytes::Bytes;

use crate::capsule::json;
use crate::expr::XPath;
use crate::failure::{Failure, Kind};
use crate::response::Content;

pub struct NodeResults {
    list: XPath,
    /// The echo: selects from a node the value that the node is a result for, or that value's index
    /// in the batch. `None` if the nodes are in the order of the values.
    echo: Option<XPath>,
}

impl NodeResults {
    /// `matching` is `--batch-match`. Also returns the `--batch-match` that does the same for the
    /// JSON of [`Self::read`].
    pub fn new(list: &str, matching: &str) -> Result<(Self, &'static str)> {
        let (echo, in_json) = match matching.split_once("xpath:") {
            None if matching == "position" => (None, "position"),
            Some(("", echo)) => (Some(echo), ".xml_echo"),
            Some(("position:", index)) => (Some(index), "position:.xml_echo"),
            _ => bail!(
                "--batch-results with xpath: needs --batch-match position, xpath:EXPR or position:xpath:EXPR"
            ),
        };
        let mut list = XPath::parse(list).context("--batch-results")?;
        list.list_nodes();
        let echo = echo
            .map(XPath::parse)
            .transpose()
            .context("--batch-match")?;
        Ok((Self { list, echo }, in_json))
    }

    /// An array with an object for each node, which holds the node's XML and its echo.
    pub fn read(&self, content: &Content) -> Result<Bytes, Failure> {
        let Some(list) = content.evaluate(&[&self.list])?.pop().flatten() else {
            let cause = "the document has no list at --batch-results";
            return Err(Failure::new(Kind::Response, cause));
        };
        let mut results = Vec::new();
        for node in json::elements(&list).into_iter().flatten() {
            let echo =
                Content::of_node(content.page, node).evaluate(self.echo.as_ref().as_slice())?;
            let echo = echo
                .iter()
                .flatten()
                .next()
                .map_or(json::NULL, Vec::as_slice);
            results.push([b"{\"xml\":", node, b",\"xml_echo\":", echo, b"}"].concat());
        }
        Ok(json::array(results).into())
    }

    /// The XML in one of the objects that [`Self::read`] made.
    pub fn xml_of(result: &[u8]) -> Bytes {
        let xml = &result[json::Outline::of_valid(result).members[0].value()];
        json::bytes_of(xml).unwrap_or_default().into_owned().into()
    }
}
