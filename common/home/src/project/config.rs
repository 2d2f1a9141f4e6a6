//! A project's `.hermes/config.yaml`: defaults for tasks, and limits that only ever tighten.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use hermes_proto::budget::Budget;
use hermes_proto::env::Env;
use hermes_proto::tool_rule::ToolRule;
use serde::Serialize;

use super::{Cause, Project};
use crate::Home;
use crate::config::schema::Setting;
use crate::config::yaml::{self, Node};
use crate::config::{
    ApprovalMode, Config, ConfigError, CronMode, RunBudget, Settings, check_safety_keys, file,
};
use crate::trust::{TrustItem, TrustKind, TrustStore};

const TASK_KEYS: [&str; 3] = ["check", "setup", "worktree"];

/// What the config files of a project say together. The nearest gives the defaults.
#[derive(Debug, Default, Serialize)]
pub struct ProjectConfig {
    pub files: Vec<PathBuf>,
    pub check: Option<DefaultCommand>,
    pub setup: Option<DefaultCommand>,
    pub worktree: Option<bool>,
    /// Commands ask for approval even if the profile has that turned off.
    pub asks: bool,
    pub cron_denies: bool,
    pub deny: Vec<String>,
    /// The `permissions` of Claude Code's settings.
    pub tool_rules: Vec<ToolRule>,
    pub session_budget: Budget,
    pub cron_run_budget: Budget,
    pub day_budget: Budget,
}

/// A `check` or a `setup`, and the file that gives it.
#[derive(Debug, Serialize)]
pub struct DefaultCommand {
    pub command: String,
    pub file: PathBuf,
}

impl Settings {
    /// The profile's settings, as the project that holds `folder` tightens them.
    pub fn in_folder(home: &Home, env: &Env, folder: &Path) -> Result<Self> {
        let mut settings = Self::load(home, env)?;
        let own = Project::of(home, &settings.config, folder).own_config()?;
        own.tighten(&mut settings.config);
        Ok(settings)
    }
}

impl Project<'_> {
    /// A broken file is an error, since it may hold limits.
    pub fn own_config(&self) -> Result<ProjectConfig> {
        let mut own =
            ProjectConfig { tool_rules: self.permission_rules()?, ..ProjectConfig::default() };
        for layer in self.limiting_layers() {
            let folder = layer.join(".hermes");
            let path = folder.join("config.yaml");
            if path.symlink_metadata().is_err() || self.is_profile(&folder) {
                continue;
            }
            if path.starts_with(&self.root) && self.admit(&path).is_none() {
                let reason = self.passed_over().pop().map(|entry| entry.reason).unwrap_or_default();
                bail!("{} cannot be used: {reason}", path.display());
            }
            let read =
                yaml::parse(&file::read(&path)?.text).and_then(|it| self.add(&mut own, &path, &it));
            read.map_err(|problem| problem.in_file(&path))?;
            own.files.push(path);
        }
        Ok(own)
    }

    /// The default `check` and `setup`, as far as they are trusted.
    pub fn task_commands(&self, own: &ProjectConfig) -> [Option<String>; 2] {
        [("check", &own.check), ("setup", &own.setup)].map(|(key, default)| {
            let DefaultCommand { command, file } = default.as_ref()?;
            let item =
                TrustItem::command_in(TrustKind::Setting, &self.root, &self.cwd, file, command);
            if self.trusts(item.labelled(key)) {
                return Some(command.clone());
            }
            self.pass_over(
                file,
                Cause::Untrusted,
                self.needs_trust(&format!("its `{key}` runs a command")),
            );
            None
        })
    }

    /// Whether a person has trusted anything of the project, and so counts on its `check`.
    pub fn was_trusted(&self) -> bool {
        !TrustStore::load(self.home, &self.root).is_empty()
    }

    fn add(
        &self,
        own: &mut ProjectConfig,
        path: &Path,
        document: &Node,
    ) -> Result<(), ConfigError> {
        check_safety_keys(document)?;
        let find = |key: &str| document.find(key).filter(|node| !node.is_blank());
        let read = |key: &str, setting: &mut dyn FnMut(&Node) -> Result<(), ConfigError>| {
            let node = find(key).or_else(|| find(&format!("delegation.{key}")));
            node.map_or(Ok(()), setting).map_err(|problem| problem.under(key))
        };
        let is_own = path.starts_with(&self.root);
        if !is_own && TASK_KEYS.iter().any(|key| find(key).is_some()) {
            let reason =
                "of an enclosing repository only the limits hold, not the defaults for tasks";
            self.pass_over(path, Cause::Unused, reason);
        }
        for (key, default) in [("check", &mut own.check), ("setup", &mut own.setup)] {
            let mut command = String::new();
            read(key, &mut |node| command.read(node))?;
            if is_own && default.is_none() && !command.is_empty() {
                *default = Some(DefaultCommand { command, file: path.to_owned() });
            }
        }
        let (mut worktree, mut written) = (None, Config::default());
        read("worktree", &mut |node| worktree.read(node))?;
        read("approvals", &mut |node| written.approvals.read(node))?;
        read("budget", &mut |node| written.budget.read(node))?;
        own.worktree = own.worktree.or(worktree.filter(|_| is_own));
        let (approvals, budget) = (written.approvals, written.budget);
        for (key, is_strict, flag) in [
            ("approvals.mode", approvals.mode == ApprovalMode::Manual, &mut own.asks),
            ("approvals.cron_mode", approvals.cron_mode == CronMode::Deny, &mut own.cron_denies),
        ] {
            match find(key) {
                Some(_) if is_strict => *flag = true,
                Some(_) => {
                    self.pass_over(path, Cause::Unused, format!("a project cannot loosen `{key}`"))
                }
                None => {}
            }
        }
        own.deny.extend(approvals.deny);
        let profile = &self.config.budget;
        for (key, limit, given, profiles) in [
            (
                "session",
                &mut own.session_budget,
                (&budget.session).into(),
                (&profile.session).into(),
            ),
            (
                "cron_run",
                &mut own.cron_run_budget,
                (&budget.cron_run).into(),
                (&profile.cron_run).into(),
            ),
            ("day", &mut own.day_budget, Budget::from(&budget.day), Budget::from(&profile.day)),
        ] {
            *limit = lower(*limit, given);
            if given.or(profiles) != lower(given, profiles) {
                self.pass_over(
                    path,
                    Cause::Unused,
                    format!("a project cannot raise `budget.{key}`"),
                );
            }
        }
        self.note_other_keys(path, document);
        Ok(())
    }

    fn note_other_keys(&self, path: &Path, document: &Node) {
        let mut others = Vec::new();
        for entry in document.entries() {
            match &*entry.key {
                "approvals" | "budget" | "hooks" | "mcp_servers" => {}
                "delegation" => {
                    let keys = entry.value.entries().iter().map(|inner| &*inner.key);
                    let keys = keys.filter(|key| !TASK_KEYS.contains(key));
                    others.extend(keys.map(|key| format!("delegation.{key}")));
                }
                key if TASK_KEYS.contains(&key) => {}
                key => others.push(key.to_owned()),
            }
        }
        if !others.is_empty() {
            let keys = hermes_proto::text::one_line(&others.join(", "), 300);
            self.pass_over(path, Cause::Unused, format!("a project cannot set {keys}"));
        }
    }
}

impl ProjectConfig {
    fn tighten(self, config: &mut Config) {
        let (approvals, budget) = (&mut config.approvals, &mut config.budget);
        if self.asks {
            approvals.mode = ApprovalMode::Manual;
        }
        if self.cron_denies {
            approvals.cron_mode = CronMode::Deny;
        }
        approvals.deny.extend(self.deny);
        approvals.tool_rules = self.tool_rules;
        let (session, cron_run) = (Budget::from(&budget.session), Budget::from(&budget.cron_run));
        // A scheduled run has the limits of a session where it has none of its own.
        let (cron_run, own_cron_run) =
            (cron_run.or(session), self.cron_run_budget.or(self.session_budget));
        for (limits, profiles, own) in [
            (&mut budget.session, session, self.session_budget),
            (&mut budget.cron_run, cron_run, own_cron_run),
        ] {
            if own.if_any().is_some() {
                let Budget { tokens, usd, seconds } = lower(profiles, own);
                *limits = RunBudget { tokens, usd, seconds };
                budget.set_by_project.extend(own.without(profiles).if_any());
            }
        }
        let day = lower((&budget.day).into(), self.day_budget);
        (budget.day.tokens, budget.day.usd) = (day.tokens, day.usd);
    }
}

fn lower(one: Budget, other: Budget) -> Budget {
    let least = |one: Option<f64>, other| one.into_iter().chain(other).min_by(f64::total_cmp);
    Budget {
        tokens: one.tokens.into_iter().chain(other.tokens).min(),
        usd: least(one.usd, other.usd),
        seconds: least(one.seconds, other.seconds),
    }
}
