//! Job files, XPath, saving and routing.

mod conditions;
mod config_errors;
mod config_files;
mod job_files;
mod jsonpath;
mod migrating;
mod overlap;
mod routing;
mod saving;
mod steps;
mod xpath;

use std::fmt::Display;

use serde_json::{Value, json};

use crate::support::{Command, Reply, enrich};

/// The binary with this config as `pipeline.json`.
fn configured(config: impl Display) -> Command {
    enrich(&["--config", "pipeline.json"]).file("pipeline.json", config.to_string())
}

fn step(kind: &str, settings: Value) -> Value {
    json!({"type": kind, "settings": settings})
}

/// An `http` step that sets its answer at `set_key`.
fn lookup(url: String, set_key: &str) -> Value {
    step("http", json!({"set_key": set_key, "options": {"url": url}}))
}

fn xml(body: impl AsRef<[u8]>) -> Reply {
    Reply::bytes("application/xml", body)
}
