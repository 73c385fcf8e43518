//! Enriches a stream of records with answers from HTTP services.
//!
//! The library exists for the `enrich` binary and its tests; it is not a stable API.

pub mod address;
pub mod capsule;
pub mod client;
pub mod failure;
pub mod json;
pub mod jsonpath;
pub mod pace;
pub mod response;
pub mod settings;
pub mod step;
pub mod store;
pub mod stream;
pub mod xpath;
