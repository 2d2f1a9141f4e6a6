//! What a repository has set up for agents: its rules, skills, commands, named agents and config.
//!
//! All of it is read from the person's own checkout, also for an agent in a worktree, which lacks
//! the files that git ignores.

mod agent_tools;
mod agents;
mod commands;
mod config;
pub mod excerpt;
mod expansion;
mod files;
mod mentions;
mod permissions;
mod rules;
mod shell_arguments;
mod shell_text;
mod skills;
mod template;

use std::cell::{OnceCell, RefCell};
use std::path::{Path, PathBuf};

use serde::Serialize;

pub use self::agents::{AgentCatalog, NamedAgent};
pub use self::commands::{CommandOptions, CustomCommand, MenuEntry};
pub use self::config::ProjectConfig;
pub use self::expansion::Expansion;
pub use self::rules::RuleFile;
pub use self::shell_arguments::ShellScript;
pub use self::template::Piece;
pub(crate) use self::template::words;
use crate::config::Config;
use crate::trust::{self, TrustItem, TrustStore};
use crate::worktree::WorktreeBounds;
use crate::{Home, user_home};

/// The folders that hold definitions. Of two with one name, that of the earlier folder is used.
const TOOL_FOLDERS: [&str; 5] = [".hermes", ".agents", ".claude", ".opencode", ".codex"];

/// A reader of the project that a folder lies in. It blocks, and remembers what it passed over.
pub struct Project<'a> {
    home: &'a Home,
    config: &'a Config,
    /// The top of the repository, or `cwd` if there is none. Links are resolved in both.
    pub root: PathBuf,
    pub cwd: PathBuf,
    tool_folders: OnceCell<Vec<PathBuf>>,
    trust: OnceCell<TrustStore>,
    trust_items: RefCell<Vec<TrustItem>>,
    passed_over: RefCell<Vec<PassedOver>>,
}

/// A file, or a part of one, that is not used.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct PassedOver {
    pub file: PathBuf,
    pub cause: Cause,
    pub reason: String,
}

/// Why something of a project is not used.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    /// It cannot be read, is too large, or is unsafe to send to a model.
    Broken,
    /// Another file takes its place.
    Shadowed,
    Untrusted,
    /// It is turned off, or means nothing here.
    Unused,
}

/// All that a session in `cwd` would need trust for, whether it has been given or not.
pub fn trust_items(home: &Home, cwd: &Path) -> Vec<TrustItem> {
    let config = Config { context_file_max_chars: Some(excerpt::MOST), ..Config::default() };
    let project = Project::of(home, &config, cwd);
    project.agents();
    project.read_own_definitions();
    if let Ok(own) = project.own_config() {
        project.task_commands(&own);
    }
    project.trust_items.into_inner()
}

impl<'a> Project<'a> {
    pub fn of(home: &'a Home, config: &'a Config, workspace: &Path) -> Self {
        let bounds = WorktreeBounds::containing(home, workspace).ok().flatten();
        let cwd = bounds.map_or_else(|| workspace.to_owned(), |bounds| bounds.workspace);
        let cwd = cwd.canonicalize().unwrap_or(cwd);
        let (tool_folders, trust, trust_items, passed_over) = Default::default();
        let root = trust::project_root(&cwd);
        Self { home, config, root, cwd, tool_folders, trust, trust_items, passed_over }
    }

    /// Reads the rules, skills and commands only for what is passed over in them.
    pub fn read_own_definitions(&self) {
        self.rules();
        self.check_templates(&self.own_skills().skills);
    }

    /// What has been passed over in all that was read so far.
    pub fn passed_over(&self) -> Vec<PassedOver> {
        self.passed_over.borrow().clone()
    }

    /// A path as people know it: from the top of the project, if it lies in there.
    pub fn relative<'p>(&self, path: &'p Path) -> &'p Path {
        path.strip_prefix(&self.root).unwrap_or(path)
    }

    /// The working folder, and each above it up to the top.
    fn layers(&self) -> impl Iterator<Item = &Path> {
        self.cwd.ancestors().take_while(|folder| folder.starts_with(&self.root))
    }

    /// The folders whose limits hold here. Those of a repository also hold in its submodules, and in
    /// one that is made within it.
    fn limiting_layers(&self) -> impl Iterator<Item = &Path> {
        let outermost = self.root.ancestors().filter(|above| above.join(".git").exists()).last();
        let outermost = outermost.unwrap_or(&self.root);
        self.cwd.ancestors().take_while(move |layer| layer.starts_with(outermost))
    }

    /// The folders such as `.claude` that exist, the nearest first.
    pub fn tool_folders(&self) -> &[PathBuf] {
        self.tool_folders.get_or_init(|| {
            let all = self.layers().flat_map(|layer| TOOL_FOLDERS.map(|name| layer.join(name)));
            all.filter(|folder| folder.is_dir() && !self.is_profile(folder)).collect()
        })
    }

    /// For a session in the user's home directory, `.hermes` is a profile and no part of a project.
    fn is_profile(&self, folder: &Path) -> bool {
        let usual = user_home().map(|user| Home::at(user.join(".hermes")));
        let mut homes = [self.home.clone(), self.home.own_root()].into_iter().chain(usual);
        folder.ends_with(".hermes") && homes.any(|home| home.is(&Home::at(folder)))
    }

    fn pass_over(&self, file: &Path, cause: Cause, reason: impl Into<String>) {
        let entry = PassedOver { file: file.to_owned(), cause, reason: reason.into() };
        let mut all = self.passed_over.borrow_mut();
        if !all.contains(&entry) {
            all.push(entry);
        }
    }

    /// Whether a person has trusted the item.
    fn trusts(&self, item: TrustItem) -> bool {
        let store = self.trust.get_or_init(|| TrustStore::load(self.home, &self.root));
        let is_trusted = store.covers(&item);
        let mut items = self.trust_items.borrow_mut();
        if items.iter().all(|known| known.digest != item.digest) {
            items.push(item);
        }
        is_trusted
    }

    fn needs_trust(&self, what: &str) -> String {
        format!("{what}, and that waits for `{} trust`", self.home.program())
    }
}
