//! The languages in which users name values: paths, jq, JSONPath, inspectors, XPath and templates.

mod expression;
mod inspectors;
mod jq;
mod jsonpath;
mod path;
mod template;
mod text_functions;
pub mod xpath;

pub use self::expression::Expr;
pub use self::inspectors::Condition;
pub use self::jq::{Jq, MemberNames, PageCount, Side, Variables};
pub use self::path::Path;
pub use self::template::{
    Draft, FillError, LateValues, Placeholder, Position, Rendering, Scope, Secrecy, Section,
    Source, Template, UrlLayout, Uuids, Value, Values, first_placeholder, json_positions,
    proxy_url, push_bytes, push_value, split_outside_placeholders, xml_positions,
};
pub use self::xpath::XPath;
