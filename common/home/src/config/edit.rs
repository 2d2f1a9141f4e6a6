//! Changing `config.yaml` and `.env`. An edit is atomic, waits for other writers, keeps the rest of
//! the file as it is, and refuses a file that it cannot parse.

use anyhow::{Result, anyhow, bail, ensure};
use serde_json::Value;

use super::schema::Setting;
use super::yaml::{self, Node, NodeKind};
use super::{Config, OLDER_NAMES, dotenv, file, parts, splice};
use crate::Home;
use crate::sensitivity::CONFIG_SECRET_PREFIX;

/// Sets a dotted key of `config.yaml`. A value that the key cannot take is refused.
pub fn set(home: &Home, key: &str, value: &Value) -> Result<()> {
    let key = if value.is_object() { key } else { current_name(key) };
    let node = yaml::parse_value(&splice::inline(value))?;
    // What a variable will hold is not known yet.
    if !node.as_text().is_some_and(|text| text.contains("${")) {
        let mut alone = Config::default();
        alone.read_key(key, &node)?;
        alone.gateway.owners.retain(|owner| !owner.contains("${"));
        crate::gateway::owners(&alone)?;
        let word = node.as_text().unwrap_or_default();
        if let Some(choices) = super::shape_of(key).and_then(|shape| shape.choices_lacking(word)) {
            bail!("`{key}` must be {choices}");
        }
    }
    let alone = parts(key).into_iter().rfold(node, Node::under);
    super::safety::check(&alone)?;
    super::secrets_in(&alone)?;
    update_config(home, |text, document| {
        let bare_model = document.find("model").filter(|node| !node.is_blank());
        match bare_model.and_then(Node::as_text) {
            Some(_) if key == "model.default" => splice::set(text, &["model"], value),
            Some(name) if key.starts_with("model.") => {
                let text = splice::set(text, &["model"], &serde_json::json!({"default": name}))?;
                splice::set(&text, &path(key)?, value)
            }
            _ => splice::set(text, &path(key)?, value),
        }
    })
    .map(drop)
}

/// Removes a key under all of its names. Says whether it was there.
pub fn unset(home: &Home, key: &str) -> Result<bool> {
    let key = if key == "model" { key } else { current_name(key) };
    update_config(home, |text, document| {
        let older = OLDER_NAMES.iter().filter(|(old, new)| {
            *new == key && document.find(old).is_some_and(|node| node.as_text().is_some())
        });
        let mut names = older.map(|(old, _)| *old).chain([key]);
        names.try_fold(text.to_owned(), |text, name| splice::remove(&text, &path(name)?))
    })
}

/// Adds to a list in `config.yaml` those values that it does not hold yet.
pub fn append_to_list(home: &Home, key: &str, values: &[String]) -> Result<()> {
    let path = path(key)?;
    update_config(home, |text, _| {
        values.iter().try_fold(text.to_owned(), |text, value| {
            let document = yaml::parse(&text)?;
            let list = document.find(key).filter(|node| !node.is_blank());
            let mut items = Vec::<String>::new();
            list.map_or(Ok(()), |list| items.read(list)).map_err(|problem| problem.under(key))?;
            if items.contains(value) {
                Ok(text)
            } else if let Some(NodeKind::List(written)) = list.map(|list| &list.kind) {
                let index = written.len().to_string();
                splice::set(&text, &[&path[..], &[&index]].concat(), &value.as_str().into())
            } else {
                items.push(value.clone());
                splice::set(&text, &path, &items.into())
            }
        })
    })
    .map(drop)
}

/// The text of a config with its keys and tokens taken out. References to a person's own
/// variables stay.
pub fn without_secrets(text: &str) -> Result<String> {
    let document = yaml::parse(text)?;
    let is_reference = |text: &str| {
        let text = text.trim_start_matches("Bearer ");
        text.strip_prefix("${")
            .and_then(|rest| rest.strip_suffix('}'))
            .is_some_and(|name| dotenv::is_name(name) && !name.starts_with(CONFIG_SECRET_PREFIX))
    };
    let mut found: Vec<&Node> = document.secrets().into_iter().map(|(_, node)| node).collect();
    found.retain(|node| !node.as_text().is_some_and(is_reference));
    let aliased = found.iter().filter(|node| node.style == yaml::NodeStyle::Alias);
    let aliased: Vec<_> = aliased.map(|node| node.as_text()).collect();
    let all = document.texts().into_iter().map(|(_, node)| node);
    found.extend(all.filter(|node| aliased.contains(&node.as_text())));
    found.sort_by_key(|node| std::cmp::Reverse(node.span.start));
    found.dedup_by_key(|node| node.span.start);
    let mut text = text.to_owned();
    for node in found {
        let blank = if node.style == yaml::NodeStyle::Block { "" } else { "\"\"" };
        text.replace_range(node.span.clone(), blank);
    }
    Ok(text.split_inclusive('\n').map(without_commented_secret).collect())
}

/// People keep a spare key in a comment, as in `# api_key: …`.
fn without_commented_secret(line: &str) -> String {
    let comment = line.trim_start().strip_prefix('#').and_then(|rest| rest.split_once([':', '=']));
    match comment.map(|(name, value)| (name.trim_matches(['#', ' ', '-']), value)) {
        Some((name, value)) if dotenv::is_name(name) && super::is_secret(name, value) => {
            format!("{}{}", &line[..line.len() - value.len()], &value[value.trim_end().len()..])
        }
        _ => line.to_owned(),
    }
}

pub fn current_name(key: &str) -> &str {
    OLDER_NAMES.iter().find(|(old, _)| *old == key).map_or(key, |(_, new)| new)
}

pub fn path(key: &str) -> Result<Vec<&str>> {
    let names = parts(key);
    let odd = |name: &&str| name.is_empty() || name.contains(char::is_control);
    ensure!(!names.iter().any(odd), "{key:?} is not a key; write one like `model.default`");
    Ok(names)
}

fn update_config(home: &Home, change: impl FnOnce(&str, &Node) -> Result<String>) -> Result<bool> {
    let path = home.config();
    file::update(&path, |text| {
        let document = yaml::parse(text).map_err(|problem| problem.in_file(&path))?;
        change(text, &document).map_err(|error| anyhow!("{}: {error}", path.display()))
    })
}

/// Sets a variable in `.env`.
pub fn set_variable(home: &Home, name: &str, value: &str) -> Result<()> {
    ensure!(dotenv::is_name(name), "{name:?} is not the name of a variable");
    dotenv::check_value(name, value)?;
    update_variable(home, name, Some(value)).map(drop)
}

/// Removes a variable from `.env`, and says whether it was there.
pub fn unset_variable(home: &Home, name: &str) -> Result<bool> {
    update_variable(home, name, None)
}

fn update_variable(home: &Home, name: &str, value: Option<&str>) -> Result<bool> {
    let path = home.dotenv();
    file::update(&path, |text| {
        let bindings = dotenv::parse(text).map_err(|problem| problem.in_file(&path))?;
        with_variable(text, &bindings, name, value)
    })
}

/// Changes every line that sets the name, so that no old key stays behind.
pub(super) fn with_variable(
    text: &str,
    bindings: &[dotenv::Binding],
    name: &str,
    value: Option<&str>,
) -> Result<String> {
    let (mut text, written) = (text.to_owned(), value.map(quote).transpose()?);
    let lines: Vec<_> = bindings.iter().filter(|binding| binding.name == name).collect();
    for line in lines.iter().rev() {
        match &written {
            Some(written) => {
                // A comment may touch a closing quote, but would become part of a bare value.
                let touches = text[line.value_span.end..].starts_with(|c: char| !c.is_whitespace());
                let gap = if touches { " " } else { "" };
                text.replace_range(line.value_span.clone(), &format!("{written}{gap}"));
            }
            None => text.replace_range(line.span.clone(), ""),
        }
    }
    if let Some(written) = written.filter(|_| lines.is_empty()) {
        let newline = splice::newline(&text);
        let open_line = !text.is_empty() && !text.ends_with(['\n', '\r']);
        text.extend([if open_line { newline } else { "" }, name, "=", &written, newline]);
    }
    Ok(text)
}

fn quote(value: &str) -> Result<String> {
    let plain = |c: char| c.is_ascii_alphanumeric() || "_-.,:/@+=%${}~".contains(c);
    if value.contains('\0') {
        bail!("a variable cannot hold a NUL byte");
    } else if !value.is_empty() && value.chars().all(plain) {
        return Ok(value.to_owned());
    }
    let escapes = [('\\', r"\\"), ('"', "\\\""), ('\n', r"\n"), ('\r', r"\r")];
    let escaped = escapes.iter().fold(value.to_owned(), |text, (c, by)| text.replace(*c, by));
    Ok(format!("\"{escaped}\""))
}
