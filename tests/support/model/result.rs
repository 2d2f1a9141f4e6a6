//! Reading a result as a model is sent it, a line of fields with text below, back into the one JSON
//! value that the manual describes.

use serde_json::{Value, json};

use crate::support::Json;

pub fn parse(sent: &str) -> Value {
    let (mut result, text) = match (serde_json::from_str::<Value>(sent), sent.split_once('\n')) {
        (Ok(whole), _) => (whole, None),
        (_, Some((fields, text))) => match serde_json::from_str(fields) {
            Ok(fields @ Value::Object(_)) => (fields, Some(text)),
            _ => return sent.into(),
        },
        _ => return sent.into(),
    };
    // The fields tell the tools apart.
    let has = |name: &str| result.get(name).is_some();
    let (name, defaults) = if has("total_count") || has("results") {
        match text {
            Some(text) if has("results") => add_pages(&mut result, text),
            Some(text) => add_search(&mut result, text),
            None => {}
        }
        return result;
    } else if has("uptime_seconds") {
        ("output_preview", json!({}))
    } else if has("session_id") {
        ("output", json!({}))
    } else if has("tool_calls_made") {
        ("output", json!({"stdout_truncated": false}))
    } else if has("exit_code") {
        ("output", json!({"error": null}))
    } else if has("total_lines") {
        ("content", json!({"truncated": false, "is_binary": false, "is_image": false}))
    } else if has("skill_dir") && text.is_some() {
        let defaults = json!({
            "tags": [], "related_skills": [], "linked_files": {}, "setup_needed": false,
            "required_environment_variables": [], "missing_required_environment_variables": [],
            "missing_credential_files": [],
        });
        ("content", defaults)
    } else if has("name") {
        ("content", json!({}))
    } else {
        (if has("error") { "nearest" } else { "diff" }, json!({}))
    };
    if let Some(text) = text {
        result[name] = text.into();
    }
    for (name, value) in defaults.as_object().unwrap() {
        result.as_object_mut().unwrap().entry(name).or_insert(value.clone());
    }
    result
}

fn add_pages(result: &mut Value, text: &str) {
    let pages = result["results"].as_array_mut().unwrap();
    let several = pages.len() > 1;
    let mut texts = text.split("\n\n==> ").map(|page| page.split_once('\n').unwrap().1);
    for page in pages.iter_mut().filter(|page| page.get("content").is_none()) {
        page["content"] = if several { texts.next().unwrap() } else { text }.into();
        page["error"] = Value::Null;
    }
}

fn add_search(result: &mut Value, text: &str) {
    let path = |name: &str| match name.starts_with('"') {
        true => serde_json::from_str(name).unwrap(),
        false => json!(name),
    };
    let numbered = |line: &str| {
        let (number, content) = line.split_at(line.find([':', '-'])?);
        let mut row = json!({"line": number.parse::<u64>().ok()?, "content": content[1..]});
        if content.starts_with('-') {
            row["context"] = true.into();
        }
        Some(row)
    };
    let counted = |line: &str| {
        let (name, count) = line.rsplit_once(": ")?;
        let count = count.parse::<u64>().ok()?;
        Some((path(name).text().to_owned(), json!(count)))
    };
    if text.lines().nth(1).and_then(numbered).is_some() {
        let rows = text.split("\n\n").flat_map(|group| {
            let (name, lines) = group.split_once('\n').unwrap();
            lines.split('\n').map(move |line| {
                let mut row = numbered(line).unwrap();
                row["path"] = path(name);
                row
            })
        });
        result["matches"] = rows.collect();
    } else if let Some(counts) = text.lines().map(counted).collect() {
        result["counts"] = Value::Object(counts);
    } else {
        result["files"] = text.lines().map(path).collect();
    }
}
