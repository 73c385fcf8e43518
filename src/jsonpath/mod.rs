//! RFC 9535 JSONPath over JSON text.
