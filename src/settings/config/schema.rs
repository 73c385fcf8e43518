//! The JSON Schema of job files.

use serde_json::{Map, Value, json};

use super::flags::{ConfigOption, RUN_OPTIONS, STEP_OPTIONS};
use super::step::KINDS;

pub fn schema() -> Value {
    let text = |help: &str| json!({"type": "string", "description": help});
    let steps = json!({"type": "array", "minItems": 1, "items": {"$ref": "#/definitions/step"}});

    let mut request = properties(&STEP_OPTIONS);
    request["url"] = text("The URL, a template");
    request["key"] = text("The path or jq expression whose value is ${data}");
    request["set_key"] = text("The path at which the step sets its value");
    request["condition"] = json!({"type": "object", "description": "Substation's inspectors"});
    let mut forms = vec![map(&request, "url")];
    for kind in &KINDS {
        let mut own = match kind.name {
            "insert" => json!({}),
            "drop" => json!({"const": true}),
            "steps" => steps.clone(),
            _ => json!({"type": "string"}),
        };
        own["description"] = kind.help.into();
        let mut members = json!({kind.name: own});
        for name in kind.other_names() {
            members[name] = request[name].clone();
        }
        forms.push(map(&members, kind.name));
    }

    let mut top = request;
    for option in RUN_OPTIONS.iter() {
        top[&option.name] = option.schema();
    }
    top["$schema"] = text("Where an editor finds this schema");
    top["steps"] = steps.clone();
    top["steps"]["description"] = "What is done for each record, in order".into();
    top["args"] = json!({"type": "object", "description": "Defaults for --arg, by name"});
    top["rawfile"] = json!({
        "type": "object",
        "additionalProperties": {"type": "string"},
        "description": "Make $NAME the text of a file",
    });
    top["input"] = json!({
        "type": ["string", "array"],
        "items": {"type": "string"},
        "description": "The files to read, unless the command line names some",
    });
    json!({
        // Editors support draft 7 of JSON Schema in full, and later drafts only in part.
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "enrich job file",
        "anyOf": [{"$ref": "#/definitions/job"}, steps],
        "definitions": {
            "job": {
                "type": "object",
                "properties": top,
                "oneOf": [{"required": ["steps"]}, {"required": ["url"]}],
                "additionalProperties": false,
            },
            "step": {"anyOf": forms},
        },
    })
}

fn properties(options: &[ConfigOption]) -> Value {
    let schemas = options
        .iter()
        .map(|option| (option.name.clone(), option.schema()));
    Value::Object(Map::from_iter(schemas))
}

fn map(properties: &Value, required: &str) -> Value {
    json!({
        "type": "object",
        "properties": properties,
        "required": [required],
        "additionalProperties": false,
    })
}
