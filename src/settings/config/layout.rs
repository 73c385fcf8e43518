//! The four layouts of a config file, and the JSON Schema of them all.

use anyhow::Result;
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::node::ConfigNode;
use super::processor::{ProcessorKind, canonical};

// The types below check the outer names of a config, and give the schema. They skip the processors,
// which are read one by one from their nodes, so that an error can say which processor is wrong.

/// The steps that enrich applies to each record, in order.
#[derive(JsonSchema)]
#[schemars(untagged, title = "enrich config")]
#[expect(dead_code, reason = "only its schema is used")]
enum ConfigLayout {
    One(ProcessorKind),
    List(Vec<ProcessorKind>),
    Whole(Application),
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[expect(dead_code, reason = "checked, not read")]
struct Application {
    #[serde(rename = "$schema")]
    schema: Option<String>,
    #[schemars(with = "Option<Vec<ProcessorKind>>")]
    processors: Option<Vec<IgnoredAny>>,
    transform: Option<Transform>,
    sink: Option<SinkConfig>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[expect(dead_code, reason = "checked, not read")]
struct Transform {
    #[serde(rename = "type")]
    kind: Option<TransformKind>,
    settings: TransformSettings,
}

/// Substation's ways to schedule processors. They mean the same here.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum TransformKind {
    Batch,
    Stream,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[expect(dead_code, reason = "checked, not read")]
struct TransformSettings {
    #[schemars(with = "Vec<ProcessorKind>")]
    processors: Vec<IgnoredAny>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[expect(dead_code, reason = "checked, not read")]
struct SinkConfig {
    #[serde(rename = "type")]
    #[schemars(extend("const" = "stdout"))]
    kind: String,
    #[schemars(with = "Option<serde_json::Value>")]
    settings: Option<IgnoredAny>,
}

pub fn schema() -> serde_json::Value {
    // Editors support draft 7 of JSON Schema in full, and later drafts only in part.
    SchemaSettings::draft07()
        .into_generator()
        .into_root_schema_for::<ConfigLayout>()
        .to_value()
}

/// The file's processors, whichever layout it has.
pub fn processors(root: ConfigNode) -> Result<Vec<ConfigNode>> {
    let is_whole = root.is_map() && root.get("type")?.or(root.get("settings")?).is_none();
    let list = if is_whole { application(&root)? } else { root };
    match list.items() {
        items if items.is_empty() => Err(list.error("there are no processors")),
        items => Ok(items),
    }
}

fn application<'a>(root: &ConfigNode<'a>) -> Result<ConfigNode<'a>> {
    if let Some(transforms) = root.get("transforms")? {
        return Err(transforms
            .error("this is the layout of Substation 1 and 2; enrich reads v0.9's `processors`"));
    }
    let application: Application = root.parse(&canonical(root, false)?)?;
    if let Some(SinkConfig { kind, .. }) = application.sink.filter(|sink| sink.kind != "stdout") {
        let message =
            format!("the `{kind}` sink is not supported; use stdout, and pipe the output on");
        return Err(root.require("sink")?.error(message));
    }
    match (root.get("transform")?, root.get("processors")?) {
        (Some(_), Some(_)) => Err(root.error("give `processors` or `transform`, not both")),
        (Some(transform), None) => transform.require("settings")?.require("processors"),
        (None, _) => root.require("processors"),
    }
}
