//! Repairing a tool's schema where providers are known to refuse it, since one bad schema fails a
//! whole request. What cannot be repaired is an error.

use anyhow::{Result, bail, ensure};
use hermes_proto::text::one_line;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

const MAX_BYTES: usize = 32_000;
const MAX_DEPTH: usize = 24;
const TYPES: &[&str] = &["array", "boolean", "integer", "null", "number", "object", "string"];
const BRANCHES: &[&str] = &["allOf", "anyOf", "oneOf"];

pub fn portable(mut schema: Value) -> Result<Box<RawValue>> {
    ensure!(schema.to_string().len() <= MAX_BYTES, "its schema is over {MAX_BYTES} bytes");
    let original = schema.clone();
    let Some(top) = schema.as_object_mut() else { bail!("its schema is no object") };
    ensure!(*top.entry("type").or_insert("object".into()) == "object", "it takes no object");
    let mut properties = original["properties"].as_object().cloned().unwrap_or_default();
    // No provider takes a choice at the top, so the branches' properties are offered side by side.
    for branch in BRANCHES.iter().filter_map(|key| original[key].as_array()).flatten() {
        let target = branch["$ref"].as_str().and_then(|to| original.pointer(to.get(1..)?));
        for (name, property) in
            target.unwrap_or(branch)["properties"].as_object().into_iter().flatten()
        {
            properties.entry(name).or_insert_with(|| property.clone());
        }
    }
    let fits = |c: char| c.is_ascii_alphanumeric() || "_.-".contains(c);
    if let Some(invalid) =
        properties.keys().find(|it| !(1..=64).contains(&it.len()) || !it.chars().all(fits))
    {
        bail!("providers refuse a parameter named `{}`", one_line(invalid, 80));
    }
    top.retain(|key, _| {
        !BRANCHES.contains(&key.as_str()) && !["enum", "not"].contains(&key.as_str())
    });
    top.insert("properties".into(), properties.into());
    let whole = schema.clone();
    repair(&mut schema, &whole, 0)?;
    Ok(to_raw_value(&schema)?)
}

fn repair(schema: &mut Value, whole: &Value, depth: usize) -> Result<()> {
    ensure!(depth <= MAX_DEPTH, "its schema is nested too deeply");
    if schema.is_boolean() {
        *schema = json!({});
    }
    let Some(node) = schema.as_object_mut() else { bail!("a part of its schema is no schema") };
    node.retain(|key, value| match key.as_str() {
        "$schema" | "$id" => false,
        "required" => value.is_array(),
        "description" | "title" => value.is_string(),
        _ => true,
    });
    let types = match node.get("type") {
        Some(Value::Array(types)) => types.clone(),
        one => one.into_iter().cloned().collect(),
    };
    if let Some(invalid) = types.iter().find(|kind| !TYPES.iter().any(|known| *kind == known)) {
        bail!("{} is no type of JSON Schema", one_line(&invalid.to_string(), 40));
    }
    if let Some(to) = node.get("$ref") {
        let target = to.as_str().and_then(|to| whole.pointer(to.strip_prefix('#')?));
        ensure!(target.is_some(), "its schema refers to a part that it lacks");
    }
    if types.contains(&"array".into()) {
        let items = node.entry("items").or_insert(json!({}));
        if items.is_array() {
            *items = json!({"anyOf": items.take()});
        }
    }
    let known = node.get("properties").and_then(Value::as_object).cloned();
    if let (Some(Value::Array(required)), Some(known)) = (node.get_mut("required"), known) {
        required.retain(|name| name.as_str().is_some_and(|name| known.contains_key(name)));
    }
    for (key, value) in node {
        let inner: Vec<&mut Value> = match (key.as_str(), value) {
            ("properties" | "$defs" | "definitions", Value::Object(all)) => {
                all.values_mut().collect()
            }
            ("allOf" | "anyOf" | "oneOf" | "prefixItems", Value::Array(all)) => {
                all.iter_mut().collect()
            }
            ("items" | "additionalProperties", one @ Value::Object(_)) => vec![one],
            _ => Vec::new(),
        };
        inner.into_iter().try_for_each(|part| repair(part, whole, depth + 1))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_providers_refuse_is_repaired() {
        let schema = json!({"$schema": "x", "required": ["a", "gone"], "oneOf": [
            {"properties": {"a": {"type": "array", "required": true}}},
            {"properties": {"type": true}},
        ]});
        let repaired: Value = serde_json::from_str(portable(schema).unwrap().get()).unwrap();
        let properties = json!({"a": {"type": "array", "items": {}}, "type": {}});
        assert_eq!(
            repaired,
            json!({"type": "object", "required": ["a"], "properties": properties})
        );
    }

    #[test]
    fn what_cannot_be_repaired_is_an_error() {
        for property in [json!({"type": "str"}), json!({"$ref": "#/$defs/none"}), json!(7)] {
            assert!(portable(json!({"properties": {"a": property}})).is_err(), "{property}");
        }
        assert!(portable(json!({"type": "string"})).is_err());
        assert!(portable(json!({"properties": {"a b": {}}})).is_err());
    }
}
