//! The two tools that list and read the resources of a server that has any.

use anyhow::{Context, Result};
use hermes_core::tool::Output;
use serde_json::{Map, Value, json};

use super::client::{Connection, Requester};
use super::result::Content;

/// One page of resources, and with the first page the templates of others.
pub async fn list(
    connection: &Connection,
    arguments: &Map<String, Value>,
    requester: &mut dyn Requester,
) -> Result<Output> {
    let cursor = arguments.get("cursor").and_then(Value::as_str).filter(|it| !it.is_empty());
    let params = cursor.map_or(json!({}), |cursor| json!({ "cursor": cursor }));
    let page = connection.request("resources/list", params, requester).await;
    // A server may have only one of the two lists.
    let templates = match cursor {
        None => connection.request("resources/templates/list", json!({}), requester).await.ok(),
        Some(_) => None,
    };
    let page = if templates.is_some() && page.is_err() { Value::Null } else { page? };
    let mut result = json!({ "resources": described(&page["resources"]) });
    if let Some(templates) = templates {
        result["templates"] = described(&templates["resourceTemplates"]);
    }
    if let Some(cursor) = page.get("nextCursor") {
        result["next_cursor"] = cursor.clone();
    }
    Ok(Output::json(&result))
}

/// Leaves out what is for screens, such as icons.
fn described(entries: &Value) -> Value {
    const FIELDS: [&str; 6] = ["uri", "uriTemplate", "name", "description", "mimeType", "size"];
    let entries = entries.as_array().into_iter().flatten().filter_map(Value::as_object).cloned();
    let kept = entries.map(|mut entry| {
        entry.retain(|name, _| FIELDS.contains(&name.as_str()));
        Value::Object(entry)
    });
    kept.collect()
}

pub async fn read(
    connection: &Connection,
    arguments: &Map<String, Value>,
    requester: &mut dyn Requester,
    takes_images: bool,
) -> Result<Output> {
    let uri = arguments.get("uri").and_then(Value::as_str).context("give the resource's `uri`")?;
    let answer = connection.request("resources/read", json!({ "uri": uri }), requester).await?;
    let parts = answer["contents"].as_array().map_or(&[][..], Vec::as_slice);
    let Content { text, images } = Content::of(parts, takes_images);
    Ok(Output { images, ..Output::json(&json!({ "result": text })) })
}
