//! The tools that an agent's definition names, in other programs' words and in ours.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use hermes_proto::tool_rule::{RuleEffect, RuleTarget, ToolRule};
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
    ("askuserquestion question clarify", "clarify"),
];

/// What a definition leaves an agent of its parent's tools.
#[derive(Debug, Default)]
pub(super) struct ToolChoice {
    /// None stands for all. `mcp-SERVER` is a whole server, and `mcp-SERVER#TOOL` one of its tools.
    pub allowed: Option<BTreeSet<String>>,
    pub denied: BTreeSet<String>,
    /// Limits within a tool, such as `Bash(git diff:*)`. The last one that matches decides.
    pub limits: Vec<(RuleEffect, String)>,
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
        match &fields["permission"] {
            Value::Object(rules) => rules.iter().for_each(|(name, rule)| choice.permit(name, rule)),
            rule => choice.permit("*", rule),
        }
        for written in disallowed(fields) {
            match split_rule(&written) {
                (name, None | Some(ToolRule::ANY)) => choice.switch(name, false),
                _ => choice.limits.push((RuleEffect::Deny, written.clone())),
            }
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
        let (mut whole, mut limited) = (Vec::new(), Vec::new());
        for written in names {
            let (name, pattern) = split_rule(written);
            let tools = self.ours(name);
            // `Edit` and `Write` share their rules, so either one listed whole lifts them.
            let key = tools.iter().find_map(|tool| target_of(tool)).ok_or_else(|| tools.clone());
            match pattern {
                None | Some(ToolRule::ANY) => whole.push(key),
                Some(_) => limited.push((key, name, written)),
            }
            self.allowed.get_or_insert_default().extend(tools);
        }
        for (key, name, written) in limited.into_iter().filter(|it| !whole.contains(&it.0)) {
            self.has_listed_commands |= key == Ok(RuleTarget::Command);
            let default = (RuleEffect::Deny, format!("{name}(*)"));
            if !self.limits.contains(&default) {
                self.limits.insert(0, default);
            }
            self.limits.push((RuleEffect::Allow, written.clone()));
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
                    let effect = match verdict.as_str() {
                        Some("allow") => RuleEffect::Allow,
                        Some("ask") => RuleEffect::Ask,
                        _ => RuleEffect::Deny,
                    };
                    self.limits.push((effect, format!("{name}({pattern})")));
                }
                is_denied
            }
            _ if rule == "ask" => {
                self.has_listed_commands |= name == "bash";
                self.limits.push((RuleEffect::Ask, format!("{name}(*)")));
                false
            }
            // It makes an exception to an earlier `"*": ask`.
            _ if rule == "allow" && self.limits.iter().any(|(_, it)| split_rule(it).0 == "*") => {
                self.limits.push((RuleEffect::Allow, format!("{name}(*)")));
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
        let Some(mut tools) = tools_named(name) else {
            self.unknown.push(name.to_owned());
            return Vec::new();
        };
        // No subagent has it.
        tools.retain(|tool| tool != "clarify");
        tools
    }
}

/// The rights of ours that a name stands for, if it is known.
pub(super) fn tools_named(name: &str) -> Option<Vec<String>> {
    if let Some(rest) = name.strip_prefix("mcp__") {
        return Some(vec![match rest.split_once("__") {
            Some((server, "*")) => format!("mcp-{server}"),
            Some((server, tool)) => format!("mcp-{server}#{tool}"),
            None => format!("mcp-{rest}"),
        }]);
    }
    if name.starts_with("mcp-") {
        return Some(vec![name.to_owned()]);
    }
    // opencode names all the tools of a server so.
    if let Some(server) = name.strip_suffix('*') {
        return Some(vec![format!("mcp-{}", server.trim_end_matches('_'))]);
    }
    let lower = name.to_lowercase();
    let (_, tools) = NAMES.iter().find(|(names, _)| names.split(' ').any(|it| it == lower))?;
    Some(tools.split_whitespace().map(Into::into).collect())
}

/// What a pattern after the tool's name is about.
pub(super) fn target_of(tool: &str) -> Option<RuleTarget> {
    Some(match tool {
        "terminal" => RuleTarget::Command,
        "read_file" => RuleTarget::Read,
        "write_file" | "patch" => RuleTarget::Edit,
        "web_extract" => RuleTarget::Host,
        "delegate_task" => RuleTarget::Agent,
        "skill_view" => RuleTarget::Skill,
        _ => return None,
    })
}

/// The name and the pattern of a rule such as `Bash(git diff:*)`.
pub(super) fn split_rule(written: &str) -> (&str, Option<&str>) {
    let (name, rest) = written.trim().split_once('(').unwrap_or((written, ""));
    let pattern = rest.strip_suffix(')').unwrap_or(rest).trim();
    (name.trim(), Some(pattern).filter(|pattern| !pattern.is_empty()))
}

pub(super) fn disallowed(fields: &Value) -> Vec<String> {
    let keys = ["disallowedTools", "disallowed-tools", "disallowed_tools"];
    keys.iter().flat_map(|key| names(&fields[key])).collect()
}

fn names(value: &Value) -> Vec<String> {
    items(value, |c| c == ',' || c.is_whitespace())
}
