//! Reading a model's arguments against a tool's schema. Models send "5" for 5, null for absent and
//! a list as JSON text; what has one clear meaning is converted, and the rest is refused.

use anyhow::{Context, Result, bail};
use hermes_proto::text::one_line;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

/// A JSON object that fits its tool's schema. Keys that the schema lacks are passed on untouched.
#[derive(Debug)]
pub struct Arguments(Value);

impl Arguments {
    pub fn read(text: &str, schema: &Value) -> Result<Self> {
        let text = if text.trim().is_empty() { "{}" } else { text };
        match serde_json::from_str(text) {
            Ok(value) => Ok(Self(convert(value, schema, "")?)),
            Err(error) => bail!("the arguments are not valid JSON ({error}); send one object"),
        }
    }

    pub fn parse<T: DeserializeOwned>(self) -> Result<T> {
        serde_json::from_value(self.0).context("bad arguments")
    }

    /// A string argument, or "" if there is none.
    pub fn text(&self, name: &str) -> &str {
        self.0[name].as_str().unwrap_or_default()
    }

    /// Fails if an argument that the schema lacks has a value.
    pub fn check_all_known(&self, schema: &Value) -> Result<()> {
        let (given, known) = (self.0.as_object().into_iter().flatten(), &schema["properties"]);
        let mut unknown = given.filter(|(name, value)| known[name].is_null() && *value != "");
        let Some((name, _)) = unknown.next() else { return Ok(()) };
        let known = known.as_object().into_iter().flat_map(Map::keys);
        let known = Vec::from_iter(known.map(String::as_str)).join(", ");
        bail!("nothing was done: there is no `{}`; the parameters are {known}", one_line(name, 60))
    }

    pub fn get(&self, name: &str) -> Option<&Value> {
        self.0.get(name)
    }
}

impl std::fmt::Display for Arguments {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

/// `location` names the value in errors, as in `tasks[2].goal`.
fn convert(value: Value, schema: &Value, location: &str) -> Result<Value> {
    let converted = match (schema["type"].as_str().unwrap_or_default(), value) {
        ("object", Value::Object(fields)) => object(fields, schema, location)?,
        ("object", Value::String(text)) => match serde_json::from_str(&text) {
            Ok(fields) => object(fields, schema, location)?,
            Err(_) => return mismatch(location, "a JSON object", &text.into()),
        },
        ("object", other) => return mismatch(location, "a JSON object", &other),
        ("array", value) => {
            let item = |(at, item)| convert(item, &schema["items"], &format!("{location}[{at}]"));
            items(value).into_iter().enumerate().map(item).collect::<Result<_>>()?
        }
        ("string", Value::String(text)) => Value::String(text),
        ("string", scalar @ (Value::Number(_) | Value::Bool(_))) => scalar.to_string().into(),
        ("string", other) => return mismatch(location, "a string", &other),
        ("integer", value) => match number(&value).filter(|number| number.fract() == 0.0) {
            Some(number) => (number as i64).into(),
            None => return mismatch(location, "a whole number", &value),
        },
        ("number", value) => match number(&value) {
            Some(number) => number.into(),
            None => return mismatch(location, "a number", &value),
        },
        ("boolean", value) => match lowercased(&value).as_str() {
            "true" | "yes" | "1" => true.into(),
            "false" | "no" | "0" => false.into(),
            _ => return mismatch(location, "true or false", &value),
        },
        (_, value) => value,
    };
    if let (Some(minimum), Some(number)) = (schema["minimum"].as_f64(), converted.as_f64())
        && number < minimum
    {
        return mismatch(location, &format!("at least {minimum}"), &converted);
    }
    let Some(choices) = schema["enum"].as_array() else { return Ok(converted) };
    match choices.iter().find(|choice| lowercased(choice) == lowercased(&converted)) {
        Some(choice) => Ok(choice.clone()),
        None => {
            let choices: Vec<_> = choices.iter().map(lowercased).collect();
            mismatch(location, &format!("one of {}", choices.join(", ")), &converted)
        }
    }
}

fn object(given: Map<String, Value>, schema: &Value, location: &str) -> Result<Value> {
    let inner =
        |name: &str| if location.is_empty() { name.into() } else { format!("{location}.{name}") };
    let properties = &schema["properties"];
    let mut fields = Map::new();
    for (name, value) in given {
        if !means_absent(&value, &properties[&name]) {
            let value = convert(value, &properties[&name], &inner(&name))?;
            fields.insert(name, value);
        }
    }
    let mut required = schema["required"].as_array().into_iter().flatten().flat_map(Value::as_str);
    if let Some(missing) = required.find(|name| !fields.contains_key(*name)) {
        let known = properties.as_object().into_iter().flat_map(Map::keys);
        let known: Vec<_> = known.map(String::as_str).collect();
        bail!("`{}` is missing; the parameters are {}", inner(missing), known.join(", "));
    }
    Ok(Value::Object(fields))
}

fn means_absent(value: &Value, schema: &Value) -> bool {
    let free_text = schema.is_null() || (schema["type"] == "string" && schema["enum"].is_null());
    let blank = |text: &str| matches!(text.trim(), "" | "null" | "None");
    value.is_null() || (!free_text && value.as_str().is_some_and(blank))
}

fn items(value: Value) -> Vec<Value> {
    match value {
        Value::Array(items) => items,
        Value::String(text) => serde_json::from_str(&text).unwrap_or_else(|_| vec![text.into()]),
        single => vec![single],
    }
}

fn number(value: &Value) -> Option<f64> {
    let number = value.as_f64().or_else(|| value.as_str()?.trim().parse().ok());
    number.filter(|number| number.is_finite())
}

fn lowercased(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), |text| text.trim().to_lowercase())
}

fn mismatch(location: &str, wanted: &str, given: &Value) -> Result<Value> {
    let subject =
        if location.is_empty() { "the arguments".into() } else { format!("`{location}`") };
    bail!("{subject} must be {wanted}, not {}", one_line(&given.to_string(), 60))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(given: &Value) -> Result<Value> {
        let task = json!({"type": "object", "properties": {"goal": {"type": "string"}}, "required": ["goal"]});
        let schema = json!({"type": "object", "required": ["path"], "properties": {
            "path": {"type": "string"},
            "limit": {"type": "integer", "minimum": 1},
            "all": {"type": "boolean"},
            "mode": {"type": "string", "enum": ["replace", "patch"]},
            "tasks": {"type": "array", "items": task},
        }});
        Arguments::read(&given.to_string(), &schema)?.parse()
    }

    #[test]
    fn values_with_one_clear_meaning_are_converted() {
        for (given, expected) in [
            (json!({"path": 7, "limit": "5"}), json!({"path": "7", "limit": 5})),
            (json!({"path": "", "limit": 5.0}), json!({"path": "", "limit": 5})),
            (json!({"path": "null", "all": "True"}), json!({"path": "null", "all": true})),
            (json!({"path": "a", "limit": null, "all": "", "mode": ""}), json!({"path": "a"})),
            (json!({"path": "a", "mode": "Patch"}), json!({"path": "a", "mode": "patch"})),
            (json!(r#"{"path": "a"}"#), json!({"path": "a"})),
            (
                json!({"path": "a", "tasks": r#"[{"goal": "g"}]"#}),
                json!({"path": "a", "tasks": [{"goal": "g"}]}),
            ),
        ] {
            assert_eq!(read(&given).unwrap(), expected);
        }
    }

    #[test]
    fn errors_name_the_argument_and_what_it_takes() {
        for (given, expected) in [
            (json!({"file": "a"}), "`path` is missing; the parameters are path, limit,"),
            (json!({"path": ["a"]}), r#"`path` must be a string, not ["a"]"#),
            (json!({"path": "a", "limit": "ten"}), "`limit` must be a whole number"),
            (json!({"path": "a", "limit": 0}), "`limit` must be at least 1, not 0"),
            (json!({"path": "a", "mode": "x"}), "`mode` must be one of replace, patch"),
            (json!({"path": "a", "tasks": [{"goal": "g"}, {}]}), "`tasks[1].goal` is missing"),
            (json!([1]), "the arguments must be a JSON object"),
        ] {
            let error = read(&given).unwrap_err().to_string();
            assert!(error.starts_with(expected), "{error}");
        }
    }
}
