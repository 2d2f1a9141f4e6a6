//! The environment of a worktree's commands: the session's, without what leads back to the user's tree.

use std::collections::BTreeSet;
use std::fs;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::{Path, PathBuf};

use hermes_proto::env::Env;

use super::WorktreeBounds;

/// A git hook runs with these variables, which would point git back at the user's repository.
pub const GIT_LOCATION_VARIABLES: [&str; 5] =
    ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY"];
/// With one of these, all worktrees would build into one folder, and run what another has built.
const SHARED_BUILD_VARIABLES: [&str; 3] =
    ["CARGO_TARGET_DIR", "CARGO_BUILD_TARGET_DIR", "UV_PROJECT_ENVIRONMENT"];
/// Each names an active Python environment, and is followed by the variables that go with it.
const ENVIRONMENTS: [[&str; 3]; 2] = [
    ["VIRTUAL_ENV", "VIRTUAL_ENV_PROMPT", "POETRY_ACTIVE"],
    ["CONDA_PREFIX", "CONDA_DEFAULT_ENV", "CONDA_PROMPT_MODIFIER"],
];
const MAX_POINTER_BYTES: u64 = 1 << 20;

impl WorktreeBounds {
    /// A path into the project, alone or in a list such as `PATH`, becomes the same path in the worktree.
    pub fn environment(&self, session: &Env) -> Env {
        let (mut env, mut dropped) = (session.clone(), Vec::new());
        env.retain(|name, _| {
            !GIT_LOCATION_VARIABLES.contains(&name.as_str())
                && !SHARED_BUILD_VARIABLES.contains(&name.as_str())
        });
        // With the mounts, an editable install leads to the worktree's code.
        for names in ENVIRONMENTS.into_iter().filter(|_| !self.mounted) {
            let Some(folder) = session.value(names[0]).map(Path::new) else { continue };
            let is_inside = self.in_project(folder).is_some();
            if is_inside || installs_from(folder, &self.project) {
                env.retain(|name, _| !names.contains(&name.as_str()));
                dropped.extend((!is_inside).then_some(folder));
            }
        }
        for (name, value) in env.iter_mut().filter(|(_, value)| value.contains('/')) {
            let is_dropped = |item: &&str| {
                name == "PATH" && dropped.iter().any(|folder| Path::new(item).starts_with(folder))
            };
            let moved = |item: &str| match self.in_project(Path::new(item)) {
                Some(path) => self.counterpart(&path).display().to_string(),
                None => item.to_owned(),
            };
            *value = Vec::from_iter(value.split(':').filter(|item| !is_dropped(item)).map(moved))
                .join(":");
        }
        if self.mounted {
            self.keep_build_servers_apart(&mut env);
        }
        env
    }

    /// A server that the person's builds share would see other files than its client does.
    fn keep_build_servers_apart(&self, env: &mut Env) {
        let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(&self.own);
        env.remove("SCCACHE_SERVER_UDS");
        env.insert("SCCACHE_SERVER_PORT".into(), (10_000 + hash % 20_000).to_string());
        env.entry("GRADLE_OPTS".into()).or_default().push_str(" -Dorg.gradle.daemon=false");
    }

    /// The Python environments outside the project that a link leads to, or that are active and have
    /// it installed. An install from the worktree must not change them.
    pub fn outside_environments(&self, session: &Env) -> Vec<PathBuf> {
        let active = ENVIRONMENTS.iter().filter_map(|names| session.value(names[0]));
        let active = active.flat_map(fs::canonicalize);
        let is_apart =
            |it: &PathBuf| !it.starts_with(&self.project) && !self.project.starts_with(it);
        let active = active.filter(|it| is_apart(it) && installs_from(it, &self.project));
        let all = BTreeSet::from_iter(active.chain(self.links.environments.iter().cloned()));
        all.into_iter().collect()
    }

    /// Gives the path, with links resolved if needed, if it lies in the project and not in the
    /// Hermes home there.
    fn in_project(&self, path: &Path) -> Option<PathBuf> {
        let home = self.own.ancestors().nth(3)?;
        let is_inside = |path: &PathBuf| {
            path.starts_with(&self.project)
                && (!path.starts_with(home) || self.project.starts_with(home))
        };
        let path = Some(path.to_owned()).filter(|path| path.is_absolute())?;
        Some(path.clone()).filter(is_inside).or_else(|| path.canonicalize().ok().filter(is_inside))
    }
}

/// Whether a Python environment has an editable install of something in the project.
pub(super) fn installs_from(environment: &Path, project: &Path) -> bool {
    let entries = |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten();
    let packages = entries(environment.join("lib"))
        .flat_map(|python| entries(python.path().join("site-packages")));
    let mut pointers = packages.filter(|file| {
        let name = file.file_name().to_string_lossy().into_owned();
        let is_pointer = name.ends_with(".pth")
            || name.ends_with(".egg-link")
            || name.starts_with("__editable__");
        is_pointer
            && file.metadata().is_ok_and(|about| about.is_file() && about.len() < MAX_POINTER_BYTES)
    });
    let names_project = |text: String| {
        let mut words =
            text.split(['\n', '\r', '\'', '"']).map(Path::new).filter(|word| word.is_absolute());
        words.any(|word| word.canonicalize().is_ok_and(|real| real.starts_with(project)))
    };
    pointers.any(|file| fs::read_to_string(file.path()).is_ok_and(names_project))
}
