//! The MCP servers that a project defines, in the files of Claude Code, Codex, opencode or Hermes.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use hermes_proto::env::Env;
use hermes_proto::text::one_line;
use serde_json::Value;

use crate::Home;
use crate::config::{Config, McpServer};
use crate::hooks::CLAUDE_FILES;
use crate::project_file::{
    self, HERMES_CONFIG, ProjectFile, Skipped, flag, is_blank, number, text, texts,
};
use crate::trust::{self, TrustItem, TrustKind, scripts};

/// Each file with the key that holds its servers. Of two definitions in one folder, the first wins.
const FILES: [(&str, &str); 5] = [
    (HERMES_CONFIG, "mcp_servers"),
    (".mcp.json", "mcpServers"),
    (".codex/config.toml", "mcp_servers"),
    ("opencode.json", "mcp"),
    ("opencode.jsonc", "mcp"),
];
const MAX_SERVERS: usize = 100;
const MAX_DEFINITION_BYTES: usize = 64 * 1024;

/// An MCP server of a project.
#[derive(Clone, Debug, PartialEq)]
pub struct ProjectServer {
    pub name: String,
    pub file: PathBuf,
    pub item: TrustItem,
    root: PathBuf,
    folder: PathBuf,
    /// With its variables not yet replaced.
    written: McpServer,
}

/// The servers that a session would have, trusted or not.
#[derive(Debug, Default)]
pub struct DiscoveredServers {
    pub servers: Vec<ProjectServer>,
    pub skipped: Vec<Skipped>,
}

/// Of two servers with one name, the profile's wins, and then the one nearest to `cwd`.
pub fn discover(home: &Home, config: &Config, cwd: &Path) -> DiscoveredServers {
    let (root, mut found) = (trust::project_root(cwd), DiscoveredServers::default());
    let names = FILES.map(|(name, _)| name);
    let mut files = project_file::find(home, &root, cwd, &names, &mut found.skipped);
    if files.is_empty() {
        return found;
    }
    files.sort_by_key(|file| std::cmp::Reverse(file.folder.as_os_str().len()));
    let settings = project_file::find(home, &root, cwd, &CLAUDE_FILES, &mut Vec::new());
    let off =
        Vec::from_iter(settings.iter().flat_map(|it| texts(&it.content["disabledMcpjsonServers"])));
    for file in &files {
        let key = FILES.iter().find(|(name, _)| *name == file.name).map_or("", |(_, key)| key);
        let mut skip = |reason| found.skipped.push(Skipped { file: file.path(), reason });
        // A plugin's `.mcp.json` has its servers at the top.
        let is_bare = file.name == ".mcp.json" && file.content.get(key).is_none();
        let section = if is_bare { &file.content } else { &file.content[key] };
        if !section.is_object() && !is_blank(section) {
            skip(format!("`{key}` must map each name to a server"));
        }
        for (index, (name, entry)) in section.as_object().into_iter().flatten().enumerate() {
            let is_off = flag(&entry["enabled"]) == Some(false)
                || flag(&entry["disabled"]) == Some(true)
                || off.contains(name);
            if is_off || name.starts_with('$') || found.servers.iter().any(|it| it.name == *name) {
                continue;
            } else if found.servers.len().max(index) >= MAX_SERVERS {
                skip(format!("a project may have {MAX_SERVERS} MCP servers"));
                break;
            }
            match ProjectServer::read(name, entry, file, &root, config) {
                Ok(server) => found.servers.push(server),
                Err(error) => skip(format!("the MCP server `{}`: {error:#}", one_line(name, 60))),
            }
        }
    }
    found
}

impl ProjectServer {
    fn read(
        name: &str,
        entry: &Value,
        file: &ProjectFile,
        root: &Path,
        config: &Config,
    ) -> Result<Self> {
        ensure!(!config.mcp_servers.contains_key(name), "the profile has one of that name");
        let is_plain = |c: char| c.is_alphanumeric() || "-_.@/ ".contains(c);
        ensure!(
            (1..=100).contains(&name.trim().len()) && name.chars().all(is_plain),
            "its name must be up to 100 letters, digits, `-` and `_`"
        );
        ensure!(entry.to_string().len() <= MAX_DEFINITION_BYTES, "it is over 64 KiB");
        let written = settings(entry)?;
        let folder = file.folder.join(written.cwd.as_deref().unwrap_or_default());
        let (path, folder) = (file.path(), folder.components().collect::<PathBuf>());
        let text = describe(&written);
        let item = TrustItem::command_in(TrustKind::McpServer, root, &folder, &path, &text);
        let (name, root) = (name.to_owned(), root.to_owned());
        Ok(Self { item: item.labelled(&name), name, file: path, root, folder, written })
    }

    /// Its settings, with the variables of `env` put in.
    pub fn settings(&self, env: &Env) -> McpServer {
        let mut settings = self.written.clone();
        let McpServer { command, url, args, env: variables, headers, .. } = &mut settings;
        let lists = args.iter_mut().chain(variables.values_mut()).chain(headers.values_mut());
        let folder = self.folder.to_string_lossy();
        for value in command.iter_mut().chain(url).chain(lists) {
            *value = expand(&value.replace("${CLAUDE_PROJECT_DIR}", &folder), env);
        }
        settings.cwd = Some(folder.into_owned());
        settings
    }

    /// Whether its scripts are still those that it was found with.
    pub fn is_unchanged(&self) -> bool {
        scripts::run_by(&self.item.text, &self.root, &self.folder) == self.item.scripts
    }
}

/// The programs' keys do not clash, so all are read from any file.
fn settings(entry: &Value) -> Result<McpServer> {
    let pairs = |keys: [&str; 2]| -> BTreeMap<String, String> {
        let all = keys.into_iter().filter_map(|key| entry[key].as_object()).flatten();
        all.filter_map(|(name, value)| Some((name.clone(), text(value)?))).collect()
    };
    let mut words = texts(&entry["command"]).into_iter().chain(texts(&entry["args"]));
    let mut server = McpServer {
        command: words.next().filter(|_| !is_blank(&entry["command"])),
        args: words.collect(),
        env: pairs(["env", "environment"]),
        cwd: text(&entry["cwd"]),
        url: text(&entry["url"]),
        headers: pairs(["headers", "http_headers"]),
        ..McpServer::default()
    };
    ensure!(server.command.is_some() != server.url.is_some(), "give a `command` or a `url`");
    ensure!(
        entry["type"] != "sse" && entry["transport"] != "sse",
        "the old SSE transport is not supported; give its URL for streamable HTTP"
    );
    for name in texts(&entry["env_vars"]) {
        server.env.insert(name.clone(), format!("${{{name}:-}}"));
    }
    for (header, name) in pairs(["env_http_headers"; 2]) {
        server.headers.insert(header, format!("${{{name}:-}}"));
    }
    if let Some(name) = text(&entry["bearer_token_env_var"]) {
        server.headers.insert("Authorization".into(), format!("Bearer ${{{name}}}"));
    }
    let seconds = |key: &str| number(&entry[key]).map(|it| it.min(86_400.0).ceil() as u64);
    server.connect_timeout = seconds("startup_timeout_sec").unwrap_or(server.connect_timeout);
    server.timeout = seconds("tool_timeout_sec").unwrap_or(server.timeout);
    let (tools, both) = (&entry["tools"], |a: &Value, b: &Value| [texts(a), texts(b)].concat());
    server.tools.include = both(&entry["enabled_tools"], &tools["include"]);
    server.tools.exclude = both(&entry["disabled_tools"], &tools["exclude"]);
    // Codex applies its two lists in turn, while our `include` wins over `exclude`.
    let (disabled, include) = (texts(&entry["disabled_tools"]), &mut server.tools.include);
    let has_list = !include.is_empty();
    include.retain(|tool| !disabled.contains(tool));
    ensure!(!has_list || !include.is_empty(), "`disabled_tools` leaves it no tool");
    Ok(server)
}

/// All that decides what runs and what it is sent, in the form of a command.
fn describe(server: &McpServer) -> String {
    let quote = crate::hooks::quote_if_needed;
    let mut words = Vec::from_iter(server.cwd.iter().map(|cwd| format!("cd {} &&", quote(cwd))));
    words.extend(server.env.iter().map(|(name, it)| format!("{}={}", quote(name), quote(it))));
    words.extend(server.command.iter().chain(&server.url).chain(&server.args).map(|it| quote(it)));
    for (name, value) in &server.headers {
        words.push(format!("--header {}", quote(&format!("{name}: {value}"))));
    }
    words.join(" ")
}

/// Replaces `${VAR}`, `${VAR:-default}` and opencode's `{env:VAR}`. An unset `${VAR}` stays as it is.
fn expand(text: &str, env: &Env) -> String {
    let (mut expanded, mut rest) = (String::new(), text);
    while let Some(start) = ["${", "{env:"].iter().filter_map(|open| rest.find(open)).min()
        && let Some(length) = rest[start..].find('}')
    {
        let whole = &rest[start..=start + length];
        let inner = &whole[..length];
        let (name, default) = match inner.strip_prefix("${") {
            Some(inner) => inner.split_once(":-").unwrap_or((inner, whole)),
            None => (&inner["{env:".len()..], ""),
        };
        expanded += &rest[..start];
        expanded += env.value(name).unwrap_or(default);
        rest = &rest[start + whole.len()..];
    }
    expanded + rest
}
