//! The reference of config keys, made from their declarations and comments.

use std::collections::BTreeMap;

use hermes_home::config::schema::{KeyDoc, SectionDoc, Setting, Shape};
use hermes_home::config::{Config, OLDER_NAMES, fallback_variables};

use super::{assert_current, codes, table};
use crate::support::*;

#[test]
fn the_reference_of_config_keys_is_current() {
    let mut page = String::from(
        "# Config keys\n\n[Configuration](../configuration.md) says how to set them. \
         A key that is not set takes its variable, if it has one, and else its default.\n",
    );
    describe(&Config::doc().unwrap(), "", &mut BTreeMap::new(), &mut page);
    assert_current("config", "`common/home/src/config/keys.rs`", &page);
}

/// Writes a table of the section's values, and then each section within it. `described` has the
/// path under which each type of section was first written.
fn describe(
    section: &SectionDoc,
    prefix: &str,
    described: &mut BTreeMap<&'static str, String>,
    page: &mut String,
) {
    let values = section.keys.iter().filter(|key| key.section.is_none());
    let rows = values.map(|key| row(key, prefix, &section.defaults[key.name]));
    *page += &table(["Key", "Default", "Meaning"], rows);
    for key in &section.keys {
        let Some(inner) = &key.section else { continue };
        let any_name = if matches!(key.shape, Shape::Map(_)) { ".NAME" } else { "" };
        let path = format!("{prefix}{}{any_name}", key.name);
        let level = if prefix.is_empty() { "##" } else { "###" };
        *page += &format!("\n{level} `{path}`\n\n{}\n", key.comment.trim());
        if let Some(first) = described.get(inner.name) {
            *page += &format!("\nIt takes the same keys as `{first}`.\n");
        } else {
            described.insert(inner.name, path.clone());
            describe(inner, &format!("{path}."), described, page);
        }
    }
}

fn row(key: &KeyDoc, prefix: &str, default: &Value) -> [String; 3] {
    let path = format!("{prefix}{}", key.name);
    let default = match default {
        Value::String(text) => codes([text]),
        Value::Bool(_) | Value::Number(_) | Value::Array(_) => codes([default]),
        Value::Null | Value::Object(_) => String::new(),
    };
    let choices = if let Shape::Choice(choices) = key.shape { choices } else { &[] };
    let older = OLDER_NAMES.iter().filter(|(_, now)| *now == path).map(|(old, _)| old);
    let variables = fallback_variables().filter(|(of, _)| *of == path).map(|(_, name)| name);
    let mut meaning = key.comment.to_owned();
    for (label, list) in [
        ("One of", codes(choices.iter().map(|spellings| spellings[0]))),
        ("Also read as", codes(older)),
        ("Variable", codes(variables)),
    ] {
        if !list.is_empty() {
            meaning += &format!(" {label}: {list}.");
        }
    }
    [codes([path]), default, meaning]
}
