//! Which of the rules in Claude Code's settings, and in definitions, stand against a call.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use hermes_home::normalize;
use hermes_proto::tool_rule::{RuleEffect, RuleTarget, ToolRule};

use super::{Analysis, pattern};
use crate::Context;

/// The lists of rules that bind an agent. A call must pass each of them.
#[derive(Default)]
pub struct Permissions {
    lists: Vec<Vec<ToolRule>>,
    /// Each folder that stands for another, in order, on the way to the person's own checkout.
    aliases: Vec<(PathBuf, PathBuf)>,
}

impl Permissions {
    pub fn of(cx: &Context<'_>) -> Self {
        let lists = cx.tool_rules.iter().copied().chain([&*cx.config.approvals.tool_rules]);
        let mut permissions = Self::new(lists, cx.workspace);
        if permissions.lists.is_empty() {
            return permissions;
        }
        let start = cx.backend.start_dir().map(|start| (start, cx.workspace.to_owned()));
        let worktree = cx.bounds.map(|bounds| (bounds.own.clone(), bounds.project.clone()));
        permissions.aliases =
            start.into_iter().chain(permissions.aliases).chain(worktree).collect();
        permissions
    }

    pub fn new<'r>(lists: impl IntoIterator<Item = &'r [ToolRule]>, workspace: &Path) -> Self {
        let lists = lists.into_iter().filter(|list| !list.is_empty()).map(<[_]>::to_vec);
        let lists = Vec::from_iter(lists);
        let real = lists.first().and_then(|_| workspace.canonicalize().ok());
        Self { lists, aliases: Vec::from_iter(real.map(|real| (workspace.to_owned(), real))) }
    }

    pub fn limits(&self, target: RuleTarget) -> bool {
        self.lists.iter().flatten().any(|rule| rule.target == target)
    }

    /// The rules against a host, or against the name of an agent, a skill or a tool.
    pub fn against_name(&self, target: RuleTarget, name: &str) -> Vec<&ToolRule> {
        let name = name.trim().trim_end_matches('.').to_lowercase();
        self.against(target, true, &|pattern| {
            pattern::matches_command(&pattern.to_lowercase(), &name)
        })
    }

    /// `names` are the paths of one file, with and without its links followed.
    pub fn against_reading(&self, names: &[&Path]) -> Vec<&ToolRule> {
        names.iter().flat_map(|path| self.against_path(RuleTarget::Read, path, true)).collect()
    }

    /// An edit shows parts of its file, so a rule that names the file for reading holds too.
    pub fn against_editing(&self, path: &Path) -> Vec<&ToolRule> {
        let mut rules = self.against_path(RuleTarget::Edit, path, true);
        rules.extend(self.against_path(RuleTarget::Read, path, false));
        rules
    }

    /// A list's default is for the commands as they are written. What they wrap, and the files that
    /// they name, meet only its specific rules: `uv run *` may be allowed where `pytest` is not.
    pub(super) fn against_script(&self, analysis: &Analysis, text: &str) -> Vec<&ToolRule> {
        let written = analysis.written.iter().map(|command| (command.as_str(), true));
        let inner = analysis.commands.iter().map(String::as_str).chain([text.trim()]);
        let mut rules = Vec::new();
        for (command, with_default) in written.chain(inner.map(|command| (command, false))) {
            rules.extend(self.against(RuleTarget::Command, with_default, &|pattern| {
                pattern::matches_command(pattern, command)
            }));
        }
        let reads = analysis.reads.iter().map(|path| (RuleTarget::Read, path));
        let writes = analysis.writes.iter().map(|(_, path)| (RuleTarget::Edit, path));
        for (target, path) in reads.chain(writes) {
            rules.extend(self.against_path(target, path, false));
        }
        rules
    }

    fn against_path(&self, target: RuleTarget, path: &Path, with_default: bool) -> Vec<&ToolRule> {
        if !self.limits(target) {
            return Vec::new();
        }
        let given = normalize(path);
        let in_checkout = self.aliases.iter().fold(given.clone(), |path, (alias, folder)| {
            path.strip_prefix(alias).map_or_else(|_| path.clone(), |inner| folder.join(inner))
        });
        self.against(target, with_default, &|pattern| {
            [&given, &in_checkout].iter().any(|path| pattern::matches_path(pattern, path))
        })
    }

    /// Of each list, the last rule that matches, unless it allows.
    fn against(
        &self,
        target: RuleTarget,
        with_default: bool,
        matches: &dyn Fn(&str) -> bool,
    ) -> Vec<&ToolRule> {
        let applies = |rule: &&ToolRule| {
            let is_default = rule.pattern == ToolRule::ANY;
            rule.target == target
                && (is_default || matches(&rule.pattern))
                && (!is_default || with_default || rule.effect == RuleEffect::Allow)
        };
        let deciding = self.lists.iter().filter_map(|list| list.iter().rfind(applies));
        deciding.filter(|rule| rule.effect != RuleEffect::Allow).collect()
    }
}

/// Fails if one of these rules denies.
pub fn ensure_not_denied(rules: &[&ToolRule]) -> Result<()> {
    if let Some(rule) = rules.iter().find(|rule| rule.effect == RuleEffect::Deny) {
        let (written, file) = (&rule.written, rule.file.display());
        bail!("the user forbids it (`{written}` in {file})");
    }
    Ok(())
}
