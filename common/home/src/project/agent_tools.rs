//! The tools that an agent's definition names, in other programs' words and in ours.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use serde_json::Value;

use crate::config::schema::parse_flag;
use crate::skills::front_matter::{items, scalar};

/// Names in lower case, and the tools of ours that they stand for.
const NAMES: [(&str, &str); 19] = [
    ("bash shell run_in_terminal terminal", "terminal process"),
    ("bashoutput killshell killbash process", "process"),
    ("read notebookread read_file", "read_file"),
    ("write create_file write_file", "write_file"),
    ("edit multiedit notebookedit insert_edit_into_file patch apply_patch", "patch"),
    ("grep glob ls list grep_search file_search search_files", "search_files"),
    ("file", "read_file write_file patch search_files"),
    ("webfetch web_extract", "web_extract"),
    ("websearch search web_search", "web_search"),
    ("web", "web_search web_extract"),
    ("agent task delegation delegate_task", "delegate_task"),
    ("todowrite todoread taskcreate taskupdate tasklist taskget todo", "todo"),
    ("skill", "skills_list skill_view"),
    ("skills", "skills_list skill_view skill_manage"),
    ("skills_list", "skills_list"),
    ("skill_view", "skill_view"),
    ("skill_manage", "skill_manage"),
    ("session_search", "session_search"),
    // No subagent has these.
    ("askuserquestion question clarify", ""),
];

/// What a definition leaves an agent of its parent's tools.
#[derive(Debug, Default)]
pub(super) struct ToolChoice {
    /// None stands for all. `mcp-SERVER` is a whole server, and `mcp-SERVER#TOOL` one of its tools.
    pub allowed: Option<BTreeSet<String>>,
    pub denied: BTreeSet<String>,
    /// Limits within a tool, such as `Bash(git diff:*)`, which the agent can only be told.
    pub limits: Vec<String>,
    pub unknown: Vec<String>,
    has_listed_commands: bool,
}

impl ToolChoice {
    pub fn of(fields: &Value) -> Result<Self> {
        let mut choice = Self::default();
        for listed in [&fields["tools"], &fields["toolsets"]] {
            match listed {
                Value::Null => {}
                Value::Object(switches) => {
                    for (name, switch) in switches {
                        let Some(is_on) = scalar(switch).as_deref().and_then(parse_flag) else {
                            bail!("`tools.{name}` must be true or false");
                        };
                        choice.switch(name, is_on);
                    }
                }
                list => choice.allow(&names(list)),
            }
        }
        for key in ["disallowedTools", "disallowed-tools", "disallowed_tools"] {
            for name in names(&fields[key]) {
                choice.switch(name.split('(').next().unwrap_or_default(), false);
            }
        }
        match &fields["permission"] {
            Value::Object(rules) => rules.iter().for_each(|(name, rule)| choice.permit(name, rule)),
            rule => choice.permit("*", rule),
        }
        Ok(choice)
    }

    /// An agent that may write no file, and run only some commands, is meant to change nothing.
    pub fn implies_read_only(&self) -> bool {
        let has = |tool: &str| {
            !self.denied.contains(tool) && self.allowed.as_ref().is_none_or(|it| it.contains(tool))
        };
        self.has_listed_commands && !has("write_file") && !has("patch")
    }

    fn allow(&mut self, names: &[String]) {
        if names.iter().any(|name| name == "*" || name.eq_ignore_ascii_case("all")) {
            return;
        }
        self.allowed.get_or_insert_default();
        for written in names {
            let (name, limit) = written.split_once('(').unwrap_or((written, ""));
            let tools = self.ours(name);
            if !matches!(limit, "" | "*)") && !names.iter().any(|other| other == name) {
                self.has_listed_commands |= tools.iter().any(|tool| tool == "terminal");
                self.limits.push(format!("allow {written}"));
            }
            self.allowed.get_or_insert_default().extend(tools);
        }
    }

    fn switch(&mut self, name: &str, is_on: bool) {
        if name == "*" {
            self.allowed = (!is_on).then(BTreeSet::new);
            return;
        }
        let tools = self.ours(name);
        match &mut self.allowed {
            _ if !is_on => self.denied.extend(tools),
            Some(allowed) => allowed.extend(tools),
            None => {}
        }
    }

    /// Takes one of opencode's rules: `allow`, `ask` or `deny`, or one of them for each pattern.
    fn permit(&mut self, name: &str, rule: &Value) {
        let is_denied = match rule {
            Value::Null => return,
            Value::Object(patterns) => {
                let is_denied = rule["*"] == "deny" && patterns.values().all(|it| it == "deny");
                self.has_listed_commands |=
                    name == "bash" && !is_denied && (rule["*"] == "deny" || rule["*"] == "ask");
                for (pattern, verdict) in patterns.iter().filter(|_| !is_denied) {
                    let verdict = scalar(verdict).unwrap_or_default();
                    self.limits.push(format!("{verdict} {name}({pattern})"));
                }
                is_denied
            }
            _ if rule == "ask" => {
                self.has_listed_commands |= name == "bash";
                self.limits.push(format!("ask {name}(*)"));
                false
            }
            _ => rule != "allow",
        };
        if is_denied || name != "*" {
            self.switch(name, !is_denied);
        }
        if name == "edit" {
            self.switch("write", !is_denied);
        }
    }

    fn ours(&mut self, name: &str) -> Vec<String> {
        if let Some(rest) = name.strip_prefix("mcp__") {
            return vec![match rest.split_once("__") {
                Some((server, "*")) => format!("mcp-{server}"),
                Some((server, tool)) => format!("mcp-{server}#{tool}"),
                None => format!("mcp-{rest}"),
            }];
        }
        if name.starts_with("mcp-") {
            return vec![name.to_owned()];
        }
        // opencode names all the tools of a server so.
        if let Some(server) = name.strip_suffix('*') {
            return vec![format!("mcp-{}", server.trim_end_matches('_'))];
        }
        let lower = name.to_lowercase();
        let row = NAMES.iter().find(|(names, _)| names.split(' ').any(|known| known == lower));
        if row.is_none() {
            self.unknown.push(name.to_owned());
        }
        row.iter().flat_map(|(_, tools)| tools.split_whitespace()).map(Into::into).collect()
    }
}

fn names(value: &Value) -> Vec<String> {
    items(value, |c| c == ',' || c.is_whitespace())
}
