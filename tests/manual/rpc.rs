//! The reference of the socket, made from the OpenRPC document that the daemon serves.

use super::{assert_current, codes, table};
use crate::support::*;

#[test]
fn the_reference_of_the_socket_is_current() {
    let document = Hermes::new(scripted_calls).rpc().call("rpc.discover", json!({}));
    let mut page = String::from(
        "# Methods and types of the socket\n\n[The socket](../rpc.md) says how to connect. \
         A name that ends in `?` is optional.\nSee also the [events](#event), and the \
         [data](#error) and [kinds](#kind) of errors.\n\n## Methods\n",
    );
    for method in document["methods"].items() {
        page += &format!("\n### `{}`\n\n{}\n", method["name"].text(), description(method));
        let params = list(&method["params"]).iter();
        let rows = params.map(|it| row(it["name"].text(), it["required"] == true, &it["schema"]));
        page += &table(["Parameter", "Type", "Meaning"], rows);
        page += &format!("\nResult: {}.\n", type_of(&method["result"]["schema"]));
        if let Some(notification) = method.get("x-notification") {
            let carried = type_of(&notification["params"]["properties"]["result"]);
            let name = notification["method"].text();
            page +=
                &format!("Each `{name}` notification has the type {carried} in `params.result`.\n");
        }
    }
    page += "\n## Types\n";
    for (name, schema) in document["components"]["schemas"].as_object().unwrap() {
        page += &format!("\n### {name}\n{}", definition(schema));
    }
    assert_current("rpc", "the types in `proto/`", &page);
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn description(schema: &Value) -> &str {
    schema["description"].as_str().unwrap_or_default()
}

fn row(name: &str, is_required: bool, schema: &Value) -> [String; 3] {
    let mark = if is_required { "" } else { "?" };
    [format!("`{name}{mark}`"), type_of(schema), description(schema).to_owned()]
}

fn fields(schema: &Value) -> Vec<[String; 3]> {
    let is_required = |name: &str| list(&schema["required"]).iter().any(|it| it == name);
    let properties = schema["properties"].as_object().into_iter().flatten();
    properties.map(|(name, field)| row(name, is_required(name), field)).collect()
}

fn definition(schema: &Value) -> String {
    let mut text = match description(schema) {
        "" => String::new(),
        description => format!("\n{description}\n"),
    };
    let variants = list(&schema["oneOf"]);
    if variants.is_empty() && schema.get("properties").is_none() {
        text += &format!("\nType: {}.\n", type_of(schema));
    }
    text += &table(["Field", "Type", "Meaning"], fields(schema));
    text + &table(["One of", "Meaning"], variants.iter().map(variant))
}

fn variant(schema: &Value) -> [String; 2] {
    let explained = fields(schema).into_iter().filter(|[.., meaning]| !meaning.is_empty());
    let notes = explained.map(|[name, _, meaning]| format!(" {name}: {meaning}"));
    [type_of(schema), description(schema).to_owned() + &String::from_iter(notes)]
}

/// The type on one line. A null is left out, since such a field is marked as optional.
fn type_of(schema: &Value) -> String {
    if let Some(reference) = schema["$ref"].as_str() {
        let name = reference.rsplit('/').next().unwrap();
        return format!("[{name}](#{})", name.to_lowercase());
    }
    if let Some(value) = schema.get("const") {
        return codes([value]);
    }
    if let Some(values) = schema["enum"].as_array() {
        return codes(values);
    }
    if let Some(item) = schema.get("items") {
        return format!("list of {}", type_of(item));
    }
    let own = Vec::from_iter(fields(schema).iter().map(|[name, ty, _]| format!("{name} {ty}")));
    let own = (!own.is_empty()).then(|| own.join(", "));
    let parts = Vec::from_iter(own.into_iter().chain(list(&schema["allOf"]).iter().map(type_of)));
    if !parts.is_empty() {
        return parts.join(", and the fields of ");
    }
    let names = list(&schema["type"]).iter().chain([&schema["type"]]).filter_map(Value::as_str);
    let choices = list(&schema["anyOf"]).iter().chain(list(&schema["oneOf"])).map(type_of);
    let mut all = Vec::from_iter(names.map(str::to_owned).chain(choices));
    if all.len() > 1 {
        all.retain(|it| it != "null");
    }
    if all.is_empty() { "any".into() } else { all.join(" or ") }
}
