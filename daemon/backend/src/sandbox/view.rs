//! What a sandbox sees of this machine. It starts from nothing, so that what nobody thought of,
//! such as a socket or a home in an odd place, stays hidden.

mod git_guard;
mod hook_paths;
mod personal;
mod repository;
mod system;
mod worktree;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use hermes_home::worktree::WorktreeBounds;
use hermes_home::{Home, create_private_dir, expand_tilde};
use hermes_sys::file_id::FileId;
use hermes_sys::fs::PathHandle;

use self::personal::PersonalFiles;
use self::repository::GitFolders;
pub use self::repository::is_worktree_config_on;
use self::system::is_system;
use crate::BackendContext;
use crate::protected_folders::ProtectedFolders;
use crate::provisions::{CredentialFiles, SHARED_FOLDERS, storage};

/// The mounts of a sandbox, and the mapping between its paths and those of the host.
#[derive(Clone)]
pub struct SandboxView {
    /// The user's home has its usual path, and other contents.
    pub home: PathBuf,
    pub start_dir: PathBuf,
    /// The key is the path inside the sandbox, whose order puts a folder before what is in it.
    mounts: BTreeMap<PathBuf, Mount>,
    /// For a worktree, the folder that the parent's sandbox can write.
    parent_workspace: Option<PathBuf>,
    /// The top of a worktree, and the project's path at which it is shown again.
    mirror: Option<(PathBuf, PathBuf)>,
    repository: Option<GitFolders>,
    /// This is absent if the sandbox has the profile's own home.
    personal: Option<PersonalFiles>,
    /// In these folders, things are mounted that only the sandbox itself can see.
    indirect: Vec<PathBuf>,
    /// The paths that the config makes writable, which may be ones that are protected otherwise.
    opened: Vec<PathBuf>,
    missing: Option<String>,
    /// The folder with the session's `/tmp`, its changes to the caches, and its sandboxes' leases.
    pub session_folder: PathBuf,
}

/// What a sandbox has at one path.
#[derive(Clone, Hash)]
enum Mount {
    ReadOnly(PathBuf),
    Writable(PathBuf),
    /// A writable folder that belongs to the sandbox, and is made when first needed.
    Private(PathBuf),
    Link(PathBuf),
    Empty,
}

impl SandboxView {
    pub fn new(
        hermes: &Home,
        context: &BackendContext<'_>,
        worktree: Option<&WorktreeBounds>,
    ) -> Result<Self> {
        let (terminal, env) = (&context.settings.config.terminal, &context.settings.env);
        let protected = ProtectedFolders::of(hermes, env);
        let workspace = protected.workspace(context.workspace, "sandbox")?;
        let credentials = CredentialFiles::of(hermes, context.session, terminal)?;
        let mut view = Self {
            home: env.value("HOME").map_or_else(|| expand_tilde("~", None), PathBuf::from),
            start_dir: workspace.clone(),
            mounts: BTreeMap::new(),
            parent_workspace: None,
            mirror: None,
            repository: GitFolders::around(&workspace, &protected),
            personal: None,
            indirect: Vec::new(),
            opened: Vec::new(),
            missing: credentials.report(),
            session_folder: sessions_folder(hermes).join(context.session.as_str()),
        };
        view.show_system(&protected);
        let own_home = (terminal.home_mode == "profile").then(|| hermes.join("home"));
        view.mounts.insert("/tmp".into(), Mount::Private(view.session_folder.join("tmp")));
        view.mounts
            .insert(view.home.clone(), own_home.clone().map_or(Mount::Empty, Mount::Private));
        view.mounts.insert(hermes.path().into(), Mount::Empty);
        let shared = SHARED_FOLDERS.iter().map(|name| (name.into(), hermes.join(name)));
        for (name, source) in shared.filter(|(_, folder)| folder.is_dir()).chain(credentials.files)
        {
            view.mounts.insert(hermes.join(name), Mount::ReadOnly(source));
        }

        view.mounts.insert(workspace.clone(), Mount::Writable(workspace.clone()));
        view.show_repository();
        if let Some(bounds) = worktree {
            view.show_worktree(bounds, context.isolated);
        }
        let writable = &terminal.sandbox_write_paths;
        for (path, real) in view.configured("sandbox_write_paths", writable, &protected)? {
            view.show(path, Mount::Writable(real));
        }
        view.opened.extend(writable.iter().map(|path| expand_tilde(path, Some(&view.home))));
        let readable =
            view.configured("sandbox_read_paths", &terminal.sandbox_read_paths, &protected)?;
        for (path, real) in readable.into_iter().chain(view.toolchains(context, &protected)) {
            view.show(path, Mount::ReadOnly(real));
        }
        if own_home.is_none() {
            let personal = PersonalFiles {
                env: env.clone(),
                home: view.home.clone(),
                project: worktree.map_or(workspace, |bounds| bounds.project.clone()),
                storage: storage(hermes, terminal, "sandbox"),
                protected,
            };
            view.show_state_folders(&personal);
            view.personal = Some(personal);
        }
        Ok(view)
    }

    /// Returns each path of a key of the config with its real one. One that is missing is left out.
    fn configured(
        &self,
        key: &str,
        paths: &[String],
        protected: &ProtectedFolders,
    ) -> Result<Vec<(PathBuf, PathBuf)>> {
        let mut found = Vec::new();
        for path in paths.iter().map(|path| expand_tilde(path, Some(&self.home))) {
            let refusal = || format!("terminal.{key} cannot hold {}", path.display());
            ensure!(path.is_absolute(), "{}: it must start with / or ~", refusal());
            let Ok(real) = path.canonicalize() else { continue };
            protected.check(&real).with_context(refusal)?;
            found.push((path, real));
        }
        Ok(found)
    }

    /// Whether a path in the sandbox lies in a folder that is mounted for writing.
    pub fn has_writable_mount(&self, path: &Path) -> bool {
        let mount = path.ancestors().find_map(|folder| self.mounts.get(folder));
        matches!(mount, Some(Mount::Writable(_) | Mount::Private(_)))
    }

    /// Whether a sandbox can change what is at this path of the host.
    pub fn is_writable(&self, path: &Path) -> bool {
        self.is_in_writable(path, &path.canonicalize().unwrap_or_default())
    }

    fn leads_through_writable(&self, path: &Path) -> bool {
        // Most paths have no link, and then none of their folders needs to be resolved.
        match PathHandle::open_without_links(path) {
            Ok(_) if !path.components().any(|part| part == Component::ParentDir) => {
                self.is_in_writable(path, path)
            }
            _ => path.ancestors().any(|folder| self.is_writable(folder)),
        }
    }

    fn is_in_writable(&self, path: &Path, real: &Path) -> bool {
        let is_parents = |folder: &PathBuf| path.starts_with(folder) || real.starts_with(folder);
        self.parent_workspace.iter().any(is_parents)
            || self.mounts.iter().any(|(inside, mount)| match mount {
                Mount::Writable(source) => path.starts_with(inside) || real.starts_with(source),
                Mount::Private(source) => real.starts_with(source),
                _ => false,
            })
    }

    /// Where a path in a writable folder is on the host, provided that no link lies on the way.
    pub fn on_host(&self, path: &Path) -> Option<PathBuf> {
        let mut above = path.ancestors().filter_map(|folder| self.mounts.get_key_value(folder));
        let (folder, Mount::Writable(source) | Mount::Private(source)) = above.next()? else {
            return None;
        };
        let rest = path.strip_prefix(folder).ok()?;
        let plain = rest.components().all(|part| matches!(part, Component::Normal(_)))
            && !self.indirect.iter().any(|it| path.starts_with(it) && it.starts_with(folder))
            && !above.any(|(_, mount)| matches!(mount, Mount::Link(_)));
        plain.then(|| source.components().chain(rest.components()).collect())
    }

    /// Whether a mount is at this path or below it, so that it exists inside whatever the host has.
    pub fn leads_to_mount(&self, path: &Path) -> bool {
        self.mounts.keys().any(|inside| inside.starts_with(path))
    }

    /// Returns what must be the same for a running sandbox to have this view. That one keeps a file
    /// that is replaced, and loses a mount whose mount point is replaced.
    pub fn fingerprint(&self) -> impl std::hash::Hash {
        let shared = |mount: &Mount| match mount {
            Mount::ReadOnly(source) | Mount::Writable(source) => Some(source.clone()),
            Mount::Private(_) | Mount::Link(_) | Mount::Empty => None,
        };
        let covered = |inside: &Path| {
            let (folder, above) = self.mount_above(inside)?;
            FileId::at(shared(above)?.join(inside.strip_prefix(folder).ok()?))
        };
        let both = |(inside, mount): (&PathBuf, &Mount)| {
            [shared(mount).and_then(FileId::at), covered(inside)]
        };
        let identities = Vec::from_iter(self.mounts.iter().flat_map(both));
        (&self.mounts, identities, self.personal.as_ref().map(PersonalFiles::versions))
    }

    /// Returns bubblewrap's options for the mounts, and makes the folders that they name.
    pub fn options(&self, read_only: bool) -> Result<Vec<OsString>> {
        let mut options: Vec<OsString> = Vec::new();
        for (inside, mount) in &self.mounts {
            self.remove_links_at_mount_point(inside);
            let (option, source) = match mount {
                Mount::ReadOnly(source) => ("--ro-bind", Some(source)),
                Mount::Writable(source) if read_only => ("--ro-bind", Some(source)),
                Mount::Writable(source) => ("--bind", Some(source)),
                Mount::Private(source) => {
                    create_private_dir(source).map(|()| ("--bind", Some(source)))?
                }
                Mount::Link(target) => ("--symlink", Some(target)),
                Mount::Empty => ("--tmpfs", None),
            };
            options.push(option.into());
            options.extend(source.into_iter().chain([inside]).map(Into::into));
        }
        // A write to these would be lost with the sandbox, so it must fail.
        let empty = self.mounts.iter().filter(|(_, mount)| matches!(mount, Mount::Empty));
        for path in empty.map(|(path, _)| path.as_path()).chain([Path::new("/")]) {
            options.extend(["--remount-ro".into(), path.into()]);
        }
        Ok(options)
    }

    /// Returns a note on missing credential files, unless the session has had the same note.
    pub fn take_missing_files_note(&self) -> Option<String> {
        let last_note = self.session_folder.join("told");
        let is_new =
            |report: &String| fs::read(&last_note).ok().as_deref() != Some(report.as_bytes());
        self.missing.clone().filter(is_new).inspect(|report| {
            let _ = create_private_dir(&self.session_folder);
            let _ = fs::write(&last_note, report);
        })
    }

    /// Does nothing for a path that is shown already. One in a writable folder must never be
    /// mounted: a command could have put a link to anywhere in its place.
    fn show(&mut self, path: PathBuf, mount: Mount) {
        let within = path.ancestors().find_map(|folder| self.mounts.get(folder));
        let shown = matches!(
            (within, &mount),
            (Some(Mount::ReadOnly(_) | Mount::Link(_)), Mount::ReadOnly(_))
        );
        if !shown && !self.leads_through_writable(&path) {
            self.mounts.insert(path, mount);
        }
    }

    fn mount_above(&self, inside: &Path) -> Option<(&PathBuf, &Mount)> {
        inside.ancestors().skip(1).find_map(|folder| self.mounts.get_key_value(folder))
    }

    /// Removes a link that a command has put where a mount point goes, in a folder of its own.
    fn remove_links_at_mount_point(&self, inside: &Path) {
        let Some((folder, Mount::Private(source))) = self.mount_above(inside) else { return };
        let mut path = source.clone();
        for part in inside.strip_prefix(folder).unwrap_or(inside) {
            path.push(part);
            if path.is_symlink() {
                let _ = fs::remove_file(&path);
            }
        }
    }
}

/// Returns the folder that holds each session's `/tmp`.
pub fn sessions_folder(home: &Home) -> PathBuf {
    home.join("sandboxes/sandbox/sessions")
}
