//! The prompts of MCP servers as slash commands, and the file in which the daemon keeps what a server
//! has, so that a menu starts no server.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use hermes_proto::text::one_line;
use serde::Deserialize;
use serde_json::Value;

use crate::Home;
use crate::config::Config;
use crate::project::{MenuEntry, words};
use crate::skills::COMMAND_TAG;

/// A prompt of an MCP server.
#[derive(Clone, Debug, Deserialize)]
pub struct ServerPrompt {
    #[serde(skip)]
    pub server: String,
    pub name: String,
    pub description: Option<String>,
    arguments: Option<Vec<Argument>>,
}

#[derive(Clone, Debug, Deserialize)]
struct Argument {
    name: String,
    required: Option<bool>,
}

/// A name with `_` for all but ASCII letters and digits.
pub fn safe_name(name: &str) -> String {
    name.replace(|c: char| !c.is_ascii_alphanumeric(), "_")
}

pub fn cache_file(home: &Home, server: &str) -> PathBuf {
    home.join(format!("cache/mcp/{}.json", safe_name(server)))
}

/// The prompts that the profile's servers had when they last ran.
pub(crate) fn menu(home: &Home, config: &Config) -> Vec<MenuEntry> {
    #[derive(Deserialize)]
    struct Cached {
        prompts: Vec<Value>,
    }
    let cached = |server: &str| {
        let file = std::fs::read(cache_file(home, server)).ok()?;
        Some(ServerPrompt::all(server, &serde_json::from_slice::<Cached>(&file).ok()?.prompts))
    };
    let servers = config.mcp_servers.iter().filter(|(_, server)| server.enabled);
    let entry = |prompt: ServerPrompt| {
        let about = prompt.description.as_deref().unwrap_or_default();
        MenuEntry {
            name: prompt.command(),
            argument_hint: prompt.argument_hint(),
            description: one_line(&format!("(MCP server {}) {about}", prompt.server), 200),
        }
    };
    servers.filter_map(|(name, _)| cached(name)).flatten().map(entry).collect()
}

/// Chat apps change case and allow few marks, and other programs write `mcp__SERVER__PROMPT`.
fn loose(typed: &str) -> String {
    safe_name(typed.strip_prefix("mcp__").unwrap_or(typed)).replace("__", "_").to_lowercase()
}

/// Whether a typed command could be a prompt of this server.
pub fn names_server(typed: &str, server: &str) -> bool {
    loose(typed).starts_with(&loose(&format!("{server}:")))
}

/// A server's name for something, as one word that can be typed.
fn word(name: &str) -> String {
    one_line(name, 80).replace(|c: char| !c.is_alphanumeric() && c != '_', "-")
}

impl ServerPrompt {
    /// Reads the entries of `prompts/list`, without those that are no prompt.
    pub fn all(server: &str, entries: &[Value]) -> Vec<Self> {
        let prompts = entries.iter().filter_map(|entry| Self::deserialize(entry).ok());
        prompts.map(|prompt| Self { server: server.to_owned(), ..prompt }).collect()
    }

    /// The command, without its slash.
    pub fn command(&self) -> String {
        format!("{}:{}", word(&self.server), word(&self.name))
    }

    pub fn is_called(&self, typed: &str) -> bool {
        loose(typed) == loose(&self.command())
    }

    pub fn argument_hint(&self) -> String {
        let hint = |argument: &Argument| match argument.required {
            Some(true) => word(&argument.name),
            _ => format!("[{}]", word(&argument.name)),
        };
        Vec::from_iter(self.arguments.iter().flatten().map(hint)).join(" ")
    }

    /// Gives each `NAME=VALUE` to its argument, and the other words to the rest in order. The last
    /// takes all that remain.
    pub fn bind(&self, typed: &str) -> Result<BTreeMap<String, String>> {
        let arguments = self.arguments.as_deref().unwrap_or_default();
        let (mut bound, mut unnamed) = (BTreeMap::new(), Vec::new());
        for word in words(typed) {
            match word.split_once('=').filter(|it| arguments.iter().any(|own| own.name == it.0)) {
                Some((name, value)) => _ = bound.insert(name.to_owned(), value.to_owned()),
                None => unnamed.push(word),
            }
        }
        let open = Vec::from_iter(arguments.iter().filter(|it| !bound.contains_key(&it.name)));
        if let Some(last) = open.len().checked_sub(1).filter(|last| *last < unnamed.len()) {
            let rest = unnamed.split_off(last).join(" ");
            unnamed.push(rest);
        }
        let lacks = open.iter().skip(unnamed.len()).any(|it| it.required == Some(true));
        ensure!(!lacks, "an argument is missing: /{} {}", self.command(), self.argument_hint());
        bound.extend(open.iter().map(|argument| argument.name.clone()).zip(unnamed));
        Ok(bound)
    }

    /// The person's message. Within the tag, nothing is read as a reference to a file.
    pub fn message(&self, arguments: &str, instructions: &str) -> String {
        let typed = format!("/{} {arguments}", self.command());
        let instructions = instructions.replace(&format!("</{COMMAND_TAG}>"), "[end of command]");
        format!("{}\n\n<{COMMAND_TAG}>\n{instructions}\n</{COMMAND_TAG}>", typed.trim_end())
    }
}
