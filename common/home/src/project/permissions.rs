//! Rules such as `Bash(git push:*)`: reading them from Claude Code's settings, and putting them in
//! our terms. They only ever restrict, so they need no trust.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use hermes_proto::text::one_line;
use hermes_proto::tool_rule::{RuleEffect, RuleTarget, ToolRule};

use super::agent_tools::{split_rule, target_of, tools_named};
use super::{Cause, Project};
use crate::hooks::CLAUDE_FILES;
use crate::mcp_catalog::safe_name;
use crate::{document, project_file, user_home};

const MAX_RULES: usize = 2000;
const MAX_RULE_BYTES: usize = 2000;
/// What the name `*` stands for.
const EVERY_TOOL: &str = "bash read edit webfetch websearch agent skill mcp__*";
/// Minor tools of Claude Code. To turn one off is not meant to stop all reads or edits.
const MINOR_TOOLS: [&str; 3] = ["multiedit", "notebookedit", "notebookread"];

impl Project<'_> {
    /// The `ask` and `deny` rules of the person's settings and of the project's.
    pub fn permission_rules(&self) -> Result<Vec<ToolRule>> {
        let mut files = Vec::new();
        for folder in self.limiting_layers() {
            files.extend(CLAUDE_FILES.map(|name| (folder.join(name), folder.to_owned())));
        }
        let personal = user_home().ok().map(|user| user.join(CLAUDE_FILES[0]));
        files.retain(|(file, _)| Some(file) != personal.as_ref());
        files.extend(personal.map(|file| (file, self.root.clone())));
        let mut rules = Vec::new();
        for (file, folder) in files.iter().filter(|(file, _)| file.exists()) {
            let read = written_in(file).and_then(|it| self.tool_rules(file, folder, &it));
            rules.extend(read.with_context(|| {
                format!("the `permissions` of {} cannot be read", file.display())
            })?);
        }
        // The last match decides, and a denial must win.
        rules.sort_by_key(|rule| rule.effect == RuleEffect::Deny);
        Ok(rules)
    }

    /// Translates the rules that `file` has. Their paths start at `folder`.
    pub(super) fn tool_rules(
        &self,
        file: &Path,
        folder: &Path,
        all: &[(RuleEffect, String)],
    ) -> Result<Vec<ToolRule>> {
        ensure!(
            all.len() <= MAX_RULES && all.iter().all(|(_, rule)| rule.len() <= MAX_RULE_BYTES),
            "it may have {MAX_RULES} rules for tools, each of {MAX_RULE_BYTES} bytes"
        );
        let mut rules = Vec::new();
        for (effect, written) in all {
            let (name, pattern) = split_rule(written);
            if matches!(pattern, None | Some(ToolRule::ANY))
                && MINOR_TOOLS.contains(&&*name.to_lowercase())
            {
                continue;
            }
            let names = if name == "*" { EVERY_TOOL } else { name }.split(' ');
            let tools = Vec::from_iter(names.filter_map(tools_named));
            if tools.is_empty() {
                let reason = format!("`{}` names no tool that is here", one_line(written, 100));
                self.pass_over(file, Cause::Unused, reason);
            }
            for (effect, target, pattern) in tools.iter().flat_map(|it| parts(*effect, it, pattern))
            {
                let patterns = match target {
                    RuleTarget::Read | RuleTarget::Edit => self.anchored(&pattern, folder),
                    RuleTarget::Host => vec![pattern.trim_start_matches("domain:").to_owned()],
                    _ => vec![pattern.clone()],
                };
                rules.extend(patterns.into_iter().map(|anchored| {
                    let is_path = matches!(target, RuleTarget::Read | RuleTarget::Edit);
                    let except = (is_path && self.means_outside(&pattern, &anchored))
                        .then(|| self.root.clone());
                    let (written, file) = (written.clone(), file.to_owned());
                    ToolRule { effect, target, pattern: anchored, except, written, file }
                }));
            }
        }
        rules.dedup();
        Ok(rules)
    }

    /// Whether a pattern such as `../**` or `/home/**` is about what lies around the project.
    fn means_outside(&self, written: &str, anchored: &str) -> bool {
        let root = glob::Pattern::escape(&self.root.to_string_lossy());
        let has_one_slash = written.starts_with('/') && !written.starts_with("//");
        written.split('/').any(|part| part == "..")
            || (has_one_slash && !Path::new(anchored).starts_with(root))
    }

    /// The absolute patterns that a pattern of paths stands for. As in `.gitignore`, a name without
    /// a folder matches at any depth.
    fn anchored(&self, pattern: &str, folder: &Path) -> Vec<String> {
        let below = |folder: &Path, rest: &str| {
            let mut path = PathBuf::from(glob::Pattern::escape(&folder.to_string_lossy()));
            for part in rest.split('/').filter(|part| !matches!(*part, "" | ".")) {
                if part == ".." { _ = path.pop() } else { path.push(part) }
            }
            path.to_string_lossy().into_owned()
        };
        if pattern == ToolRule::ANY {
            vec![pattern.to_owned()]
        } else if let Some(rest) = pattern.strip_prefix("//") {
            vec![below(Path::new("/"), rest)]
        } else if let Some(rest) = pattern.strip_prefix("~/") {
            Vec::from_iter(user_home().map(|user| below(&user, rest)))
        } else if pattern.starts_with('/') {
            // People often mean an absolute path by it.
            vec![below(folder, pattern), below(Path::new("/"), pattern)]
        } else {
            let pattern = pattern.trim_start_matches("./").trim_end_matches('/');
            let depth = if pattern.contains('/') { "" } else { "**/" };
            [folder, &self.cwd].map(|start| below(start, &format!("{depth}{pattern}"))).into()
        }
    }
}

/// A broken file is an error only if it may hold rules. Otherwise the hooks' reader reports it.
fn written_in(file: &Path) -> Result<Vec<(RuleEffect, String)>> {
    let may_hold_rules = || {
        document::read(file).is_ok_and(|text| {
            let has_key = |key: &str| text.contains(&format!("\"{key}\""));
            has_key("permissions") && (has_key("deny") || has_key("ask"))
        })
    };
    let content = match project_file::read(file) {
        Err(error) if may_hold_rules() => return Err(error),
        content => content.ok().flatten().unwrap_or_default(),
    };
    let listed = |effect: RuleEffect| {
        let rules = project_file::texts(&content["permissions"][effect.name()]);
        rules.into_iter().map(move |rule| (effect, rule))
    };
    Ok(listed(RuleEffect::Ask).chain(listed(RuleEffect::Deny)).collect())
}

/// What a rule says of the tools of ours that its name stands for.
fn parts(
    effect: RuleEffect,
    tools: &[String],
    pattern: Option<&str>,
) -> Vec<(RuleEffect, RuleTarget, String)> {
    let narrow = pattern.filter(|pattern| *pattern != ToolRule::ANY);
    let part = |tool: &String| {
        let whole = |effect| Some((effect, RuleTarget::Tool, name_pattern(tool)));
        match (target_of(tool), narrow) {
            // An agent that is denied `Write` may still edit.
            _ if tool == "write_file" && pattern.is_none() && effect == RuleEffect::Deny => {
                whole(effect)
            }
            (Some(target), _) => Some((effect, target, narrow.unwrap_or(ToolRule::ANY).into())),
            // What `process` types is judged as a command.
            _ if tools.len() > 1 && (narrow.is_some() || tool == "process") => None,
            (None, None) => whole(effect),
            (None, Some(paths)) if tool == "search_files" && effect != RuleEffect::Allow => {
                Some((effect, RuleTarget::Read, paths.into()))
            }
            // We cannot test this pattern, so a person does.
            (None, Some(_)) => whole(RuleEffect::Ask),
        }
    };
    tools.iter().filter_map(part).collect()
}

/// The names by which a model calls the tools of a right.
fn name_pattern(right: &str) -> String {
    let Some(rest) = right.strip_prefix("mcp-") else { return right.to_owned() };
    let (server, tool) = rest.split_once('#').unwrap_or((rest, "*"));
    let safe = |name: &str| Vec::from_iter(name.split('*').map(safe_name)).join("*");
    format!("mcp__{}__{}", safe(server), safe(tool))
}
