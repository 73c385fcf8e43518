//! XPath 1.0 over a response body.
