//! Which of the rules in Claude Code's settings, and in definitions, stand against a call.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use hermes_home::{normalize, pattern};
use hermes_proto::tool_rule::{RuleEffect, RuleTarget, ToolRule};

use super::Analysis;
use crate::Context;

/// The lists of rules that bind an agent. A call must pass each of them.
#[derive(Default)]
pub struct Permissions {
    lists: Vec<Vec<ToolRule>>,
    /// Each folder that stands for another, in order, on the way to the person's own checkout.
    aliases: Vec<(PathBuf, PathBuf)>,
    /// The top of the agent's worktree, whose files go by their paths in the checkout alone.
    worktree: Option<PathBuf>,
    /// The home, and the folders in it that an agent is told to read: saved outputs and skills.
    own_files: Option<(PathBuf, [PathBuf; 2])>,
}

impl Permissions {
    pub fn of(cx: &Context<'_>) -> Self {
        let mut permissions = Self::new(cx.tool_rules.iter().copied(), cx.workspace);
        if permissions.lists.is_empty() {
            return permissions;
        }
        let start = cx.backend.start_dir().map(|start| (start, cx.workspace.to_owned()));
        let worktree = cx.bounds.map(|bounds| (bounds.own.clone(), bounds.project.clone()));
        permissions.aliases =
            start.into_iter().chain(permissions.aliases).chain(worktree).collect();
        permissions.worktree = cx.bounds.map(|bounds| bounds.own.clone());
        let own_files = [cx.home.session_files(cx.session), cx.home.join("skills")];
        permissions.own_files = Some((cx.home.join(""), own_files));
        permissions
    }

    pub fn new<'r>(lists: impl IntoIterator<Item = &'r [ToolRule]>, workspace: &Path) -> Self {
        let lists = lists.into_iter().filter(|list| !list.is_empty()).map(<[_]>::to_vec);
        let lists = Vec::from_iter(lists);
        let real = lists.first().and_then(|_| workspace.canonicalize().ok());
        Self {
            lists,
            aliases: Vec::from_iter(real.map(|real| (workspace.to_owned(), real))),
            ..Self::default()
        }
    }

    pub fn limits(&self, target: RuleTarget) -> bool {
        self.lists.iter().flatten().any(|rule| rule.target == target)
    }

    /// The rules against a host, or against the name of an agent, a skill or a tool.
    pub fn against_name(&self, target: RuleTarget, name: &str) -> Vec<&ToolRule> {
        let name = name.trim().trim_end_matches('.').to_lowercase();
        self.against(target, true, &|rule| {
            pattern::matches_command(&rule.pattern.to_lowercase(), &name)
        })
    }

    /// `names` are the paths of one file, with and without its links followed.
    pub fn against_reading(&self, names: &[&Path]) -> Vec<&ToolRule> {
        names.iter().flat_map(|path| self.against_path(RuleTarget::Read, path, true)).collect()
    }

    /// Fails if a rule denies reading the file, for a reader that cannot ask a person.
    pub fn ensure_readable(&self, names: &[&Path]) -> Result<()> {
        ensure_not_denied(&self.against_reading(names))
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
            rules.extend(self.against(RuleTarget::Command, with_default, &|rule| {
                pattern::matches_command(&rule.pattern, command)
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
        let in_worktree = self.worktree.as_ref().is_some_and(|own| given.starts_with(own));
        let paths =
            [if in_worktree { &in_checkout } else { &given }, &in_checkout].map(PathBuf::as_path);
        let is_in = |folder: &PathBuf| paths.iter().any(|path| path.starts_with(folder));
        let own_files = self.own_files.as_ref().filter(|_| target == RuleTarget::Read);
        let home = own_files.filter(|(_, folders)| folders.iter().any(is_in)).map(|it| &*it.0);
        self.against(target, with_default, &|rule| pattern::rule_covers(rule, &paths, home))
    }

    /// Of each list, the last rule that matches, unless it allows.
    fn against(
        &self,
        target: RuleTarget,
        with_default: bool,
        matches: &dyn Fn(&ToolRule) -> bool,
    ) -> Vec<&ToolRule> {
        let applies = |rule: &&ToolRule| {
            let is_default = rule.pattern == ToolRule::ANY;
            rule.target == target
                && (is_default || matches(rule))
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
