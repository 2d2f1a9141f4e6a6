//! What a `SKILL.md` or a like file says about itself, in YAML between two `---` lines.

use anyhow::{Result, anyhow, bail};
use hermes_proto::text::one_line;
use serde::Serialize;
use serde_json::Value;

use crate::config::schema::parse_flag;
use crate::config::yaml;
use crate::project::CommandOptions;

const MAX_BYTES: usize = 64 << 10;

/// The metadata at the top of a `SKILL.md`.
#[derive(Clone, Debug, Default, Serialize)]
pub struct FrontMatter {
    pub name: String,
    pub description: String,
    pub tags: Vec<String>,
    pub related_skills: Vec<String>,
    pub required_environment_variables: Vec<String>,
    /// These paths are relative to the home.
    pub required_credential_files: Vec<String>,
    #[serde(skip)]
    pub platforms: Vec<String>,
    /// The skill is of use only with all of these.
    #[serde(skip)]
    pub requires_tools: Vec<String>,
    #[serde(skip)]
    pub requires_toolsets: Vec<String>,
    /// The skill is a fallback for these, and is hidden when any of them is available.
    #[serde(skip)]
    pub fallback_for_tools: Vec<String>,
    #[serde(skip)]
    pub fallback_for_toolsets: Vec<String>,
    /// Only a person may call it, as `/NAME`.
    #[serde(skip)]
    pub is_for_people: bool,
    #[serde(skip)]
    pub options: CommandOptions,
}

impl FrontMatter {
    /// Reads only what is written, so `name` and `description` may be empty.
    pub fn parse(text: &str) -> Result<Self> {
        let fields = fields(split(text)?.0)?;
        let hermes = &fields["metadata"]["hermes"];
        let either = |key: &str| names(hermes.get(key).unwrap_or(&fields[key]));
        let mut variables = names(&fields["required_environment_variables"]);
        variables.extend(names(&fields["prerequisites"]["env_vars"]));
        let line = |key: &str, max| match &fields[key] {
            Value::Array(_) | Value::Object(_) => bail!("`{key}` must be text; put it in quotes"),
            value => Ok(one_line(&scalar(value).unwrap_or_default(), max)),
        };
        Ok(Self {
            name: line("name", 64)?,
            description: line("description", MAX_BYTES)?,
            tags: either("tags"),
            related_skills: either("related_skills"),
            required_environment_variables: variables,
            required_credential_files: names(&fields["required_credential_files"]),
            platforms: names(&fields["platforms"]),
            requires_tools: either("requires_tools"),
            requires_toolsets: either("requires_toolsets"),
            fallback_for_tools: either("fallback_for_tools"),
            fallback_for_toolsets: either("fallback_for_toolsets"),
            is_for_people: flag(&fields, "disable-model-invocation")? == Some(true),
            options: CommandOptions::of(&fields),
        })
    }

    /// As [`Self::parse`], but a missing name is the folder's and a missing description is the first
    /// line of the body.
    pub(crate) fn complete(text: &str, folder_name: &str) -> Result<Self> {
        let mut about = Self::parse(text)?;
        if about.name.is_empty() {
            about.name = one_line(folder_name, 64);
        }
        if about.description.is_empty() {
            let mut lines = split(text)?.1.lines().map(str::trim);
            let Some(line) = lines.find(|line| !line.is_empty() && !line.starts_with('#')) else {
                bail!("it has no description and no instructions");
            };
            about.description = line.to_owned();
        }
        about.description = one_line(&about.description, 1024);
        Ok(about)
    }

    pub(crate) fn suits_linux(&self) -> bool {
        self.platforms.is_empty() || self.platforms.iter().any(|p| p.eq_ignore_ascii_case("linux"))
    }
}

/// The front matter, from its opening `---` so that line numbers hold, and the body.
pub(super) fn split(text: &str) -> Result<(&str, &str)> {
    let text = text.trim_start_matches('\u{feff}').trim_start();
    let mut lines = text.split_inclusive('\n');
    let Some(opening) = lines.next().filter(|line| line.trim_end() == "---") else {
        return Ok(("", text));
    };
    let mut end = opening.len();
    for line in lines {
        if line.trim_end() == "---" {
            return Ok((&text[..end], &text[end + line.len()..]));
        }
        end += line.len();
    }
    bail!("its front matter has no closing `---` line")
}

/// The fields of a file's front matter, and its body.
pub(crate) fn read(text: &str) -> Result<(Value, &str)> {
    let (front_matter, body) = split(text)?;
    Ok((fields(front_matter)?, body.trim()))
}

fn fields(text: &str) -> Result<Value> {
    if text.len() > MAX_BYTES {
        bail!("its front matter is larger than 64 KiB");
    }
    let fields =
        yaml::parse(text).or_else(|problem| yaml::parse(&quote_prose(text)).or(Err(problem)));
    fields.map(|fields| as_json(&fields)).map_err(|problem| {
        anyhow!("line {} of its front matter: {problem}", problem.line.unwrap_or(1))
    })
}

/// A name such as `yes` or `1.10` is text, whatever YAML makes of it.
fn as_json(fields: &yaml::Node) -> Value {
    let mut json = fields.to_json();
    for key in ["name", "description", "agent"] {
        if let Some(yaml::NodeKind::Text { text, .. }) = fields.find(key).map(|node| &node.kind)
            && matches!(json[key], Value::Bool(_) | Value::Number(_))
        {
            json[key] = text.as_str().into();
        }
    }
    json
}

/// YAML takes a pattern that starts with `*` or `{` for an alias or a map.
fn quote_patterns(list: &str) -> Value {
    let patterns = list.lines().map(|line| {
        let line = line.split(" #").next().unwrap_or_default().trim();
        let line = line.strip_prefix("- ").unwrap_or(line).trim_start();
        let inner = line.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
        inner.unwrap_or(line).replace(['"', '\''], "")
    });
    patterns.filter(|it| !it.starts_with('#') && !matches!(it.as_str(), "[" | "]")).collect()
}

/// `description: Use when: …` and `argument-hint: [a] [b]` are not YAML, but they are common and
/// their meaning is plain. Such prose may go on over lines that are not indented.
fn quote_prose(yaml: &str) -> String {
    const PROSE_KEYS: [&str; 5] =
        ["paths:", "globs:", "description:", "argument-hint:", "when_to_use:"];
    let starts_field = |line: &str| {
        line.split_once(':').is_some_and(|(key, _)| {
            key.starts_with(|c: char| c.is_ascii_lowercase())
                && key.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
                && !matches!(key, "user" | "assistant")
        })
    };
    let (mut quoted, mut lines) = (String::new(), yaml.lines().peekable());
    while let Some(line) = lines.next() {
        let mut field = line.to_owned();
        if let Some(key) = PROSE_KEYS.into_iter().find(|key| line.starts_with(key)) {
            while let Some(more) = lines.next_if(|next| !starts_field(next)) {
                field = field + "\n" + more;
            }
            if !yaml::parse(&field).is_ok_and(|parsed| parsed.entries().len() == 1) {
                let written = field[key.len()..].trim();
                let is_patterns = matches!(key, "paths:" | "globs:");
                let value = if is_patterns { quote_patterns(written) } else { written.into() };
                field = format!("{key} {value}");
            }
        }
        quoted = quoted + &field + "\n";
    }
    quoted
}

/// A field that is text, unless it is blank.
pub(crate) fn text(fields: &Value, key: &str) -> Option<String> {
    scalar(&fields[key]).map(|text| text.trim().to_owned()).filter(|text| !text.is_empty())
}

pub(crate) fn flag(fields: &Value, key: &str) -> Result<Option<bool>> {
    let parse =
        |word: String| parse_flag(&word).ok_or_else(|| anyhow!("`{key}` must be true or false"));
    text(fields, key).map(parse).transpose()
}

/// The items of a list or of one text, each split further at a separator that is not in brackets.
pub(crate) fn items(value: &Value, is_separator: fn(char) -> bool) -> Vec<String> {
    let texts = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    let mut items = Vec::new();
    for text in texts.iter().filter_map(scalar) {
        let mut depth = 0_usize;
        let parts = text.split(|c| {
            match c {
                '(' | '{' => depth += 1,
                ')' | '}' => depth = depth.saturating_sub(1),
                _ => {}
            }
            depth == 0 && is_separator(c)
        });
        items.extend(parts.map(str::trim).filter(|item| !item.is_empty()).map(str::to_owned));
    }
    items
}

/// Reads names from a list of names or of maps, or from one text with commas.
fn names(value: &Value) -> Vec<String> {
    let name = |item: &Value| scalar(item.get("path").or(item.get("name")).unwrap_or(item));
    let names: Vec<String> = match value {
        Value::Array(items) => items.iter().filter_map(name).collect(),
        one => name(one).unwrap_or_default().split(',').map(str::to_owned).collect(),
    };
    names.iter().map(|name| name.trim().to_owned()).filter(|name| !name.is_empty()).collect()
}

pub(crate) fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn front_matter_reads_as_its_author_meant() {
        let text = "---\nname: ship\ndescription: Use when: it is time\ntags: a, b\n\
                    required_environment_variables:\n  - A\n  - name: B\n\
                    metadata:\n  hermes:\n    requires_tools: [terminal]\n---\nBody";
        let about = FrontMatter::complete(text, "folder").unwrap();
        assert_eq!((&*about.name, &*about.description), ("ship", "Use when: it is time"));
        assert_eq!(about.tags, ["a", "b"]);
        assert_eq!(about.required_environment_variables, ["A", "B"]);
        assert_eq!(about.requires_tools, ["terminal"]);
        for bare in ["# Title\n\nDo it.\n", "---\n---\nDo it."] {
            let about = FrontMatter::complete(bare, "folder").unwrap();
            assert_eq!((&*about.name, &*about.description), ("folder", "Do it."));
        }
    }

    #[test]
    fn broken_front_matter_is_an_error() {
        let level = |n: u32| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9));
        let bomb = format!("---\na0: &a0 x\n{}---\nBody", (1..12).map(level).collect::<String>());
        let deep = format!("---\na: {}\n---\nBody", "[".repeat(30_000));
        for text in
            ["", "---\nname: a\n", "---\nname: [a\n---\nB", "---\n- a\n---\nB", &bomb, &deep]
        {
            assert!(FrontMatter::complete(text, "folder").is_err(), "{text:.40}");
        }
    }
}
