//! What a sandbox sees of this machine. It starts from nothing, so that what nobody thought of,
//! such as a socket or a home in an odd place, stays hidden.

mod worktree;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail};
use hermes_home::{Home, create_private_dir, expand_tilde};
use hermes_sys::file_id::FileId;

use super::ISOLATION_OPTIONS;
use crate::BackendContext;
use crate::protected_folders::ProtectedFolders;
use crate::provisions::{CredentialFiles, SHARED_FOLDERS, storage};

const SYSTEM: &[&str] = &[
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/libx32",
    "/etc",
    "/opt",
    "/sys",
    "/snap",
    "/nix/store",
    "/gnu/store",
    "/run/current-system",
];

/// Root owns these, so it could read them even without its capabilities.
const ROOT_ONLY: &[&str] = &[
    "/etc/shadow",
    "/etc/shadow-",
    "/etc/gshadow",
    "/etc/gshadow-",
    "/etc/ssh",
    "/etc/ssl/private",
    "/etc/kubernetes",
];

/// These folders within the user's home are shown. What holds a login, such as `.cargo` as a whole,
/// is left out.
const TOOLCHAINS: &[&str] = &[
    ".asdf",
    ".bun",
    ".cargo/bin",
    ".deno",
    ".ghcup",
    ".local/lib",
    ".local/pipx",
    ".local/share/fnm",
    ".local/share/mise",
    ".local/share/pipx",
    ".local/share/pnpm",
    ".local/share/uv/python",
    ".local/share/uv/tools",
    ".nix-profile",
    ".nvm",
    ".pyenv",
    ".rbenv",
    ".rustup",
    ".sdkman",
    ".volta",
];

/// A folder on `PATH` whose parent holds one of these needs that parent too.
const INSTALLATIONS: &[&str] = &["pyvenv.cfg", "conda-meta", "lib/node_modules", "pkg/tool"];

/// The mounts of a sandbox, and the mapping between its paths and those of the host.
pub struct SandboxView {
    /// The user's home has its usual path, and other contents.
    pub home: PathBuf,
    pub start_dir: PathBuf,
    /// The key is the path inside the sandbox, whose order puts a folder before what is in it.
    mounts: BTreeMap<PathBuf, Mount>,
    /// For a worktree, the folder that the parent's sandbox can write.
    parent_workspace: Option<PathBuf>,
    missing: Option<String>,
    /// The file that holds what the session was last told of missing credential files.
    last_note: PathBuf,
}

/// What a sandbox has at one path.
enum Mount {
    ReadOnly(PathBuf),
    Writable(PathBuf),
    /// A writable folder that belongs to the sandbox, and is made when first needed.
    Private(PathBuf),
    Link(PathBuf),
    Empty,
}

impl Mount {
    fn source(&self) -> Option<&Path> {
        match self {
            Self::ReadOnly(source) | Self::Writable(source) | Self::Private(source) => Some(source),
            Self::Link(_) | Self::Empty => None,
        }
    }
}

impl SandboxView {
    pub fn new(hermes: &Home, context: &BackendContext<'_>) -> Result<Self> {
        let (terminal, env) = (&context.settings.config.terminal, &context.settings.env);
        let protected = ProtectedFolders::of(hermes, env);
        let workspace = protected.workspace(context.workspace, "sandbox")?;
        let home = env.value("HOME").map_or_else(|| expand_tilde("~", None), PathBuf::from);
        let credentials = CredentialFiles::of(hermes, context.session, terminal)?;
        let session = sessions_folder(hermes).join(context.session.as_str());
        let mut view = Self {
            home,
            start_dir: workspace.clone(),
            mounts: BTreeMap::new(),
            parent_workspace: None,
            missing: credentials.report(),
            last_note: session.join("told"),
        };
        view.show_system(&protected);
        let own_home = match terminal.home_mode.as_str() {
            "profile" => hermes.join("home"),
            _ => storage(hermes, terminal, "sandbox").join("home"),
        };
        view.mounts.insert("/tmp".into(), Mount::Private(session.join("tmp")));
        view.mounts.insert(view.home.clone(), Mount::Private(own_home));
        view.mounts.insert(hermes.path().into(), Mount::Empty);
        let shared = SHARED_FOLDERS.iter().map(|name| (name.into(), hermes.join(name)));
        for (name, source) in shared.filter(|(_, folder)| folder.is_dir()).chain(credentials.files)
        {
            view.mounts.insert(hermes.join(name), Mount::ReadOnly(source));
        }

        view.mounts.insert(workspace.clone(), Mount::Writable(workspace));
        if let Some(bounds) =
            hermes_home::worktree::WorktreeBounds::containing(hermes, context.workspace)?
        {
            view.show_worktree(bounds, context.isolated);
        }
        let configured = |key: &str, path: &str| {
            let path = expand_tilde(path, Some(&view.home));
            let real = || match path.canonicalize() {
                _ if !path.is_absolute() => bail!("it must start with / or ~"),
                real => {
                    protected.check(real.as_ref().ok().context("it does not exist")?).and(Ok(real?))
                }
            };
            let real =
                real().with_context(|| format!("terminal.{key} cannot hold {}", path.display()))?;
            anyhow::Ok((path, real))
        };
        let writable =
            terminal.sandbox_write_paths.iter().map(|path| configured("sandbox_write_paths", path));
        let writable = writable.collect::<Result<Vec<_>>>()?;
        let readable =
            terminal.sandbox_read_paths.iter().map(|path| configured("sandbox_read_paths", path));
        let readable = readable.collect::<Result<Vec<_>>>()?;
        for (path, real) in writable {
            view.show(path, Mount::Writable(real));
        }
        for (path, real) in readable.into_iter().chain(view.toolchains(context, &protected)) {
            view.show(path, Mount::ReadOnly(real));
        }
        Ok(view)
    }

    /// Whether a sandbox can change what is at this path of the host.
    pub fn is_writable(&self, path: &Path) -> bool {
        let real = path.canonicalize().unwrap_or_default();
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
            && !above.any(|(_, mount)| matches!(mount, Mount::Link(_)));
        plain.then(|| source.components().chain(rest.components()).collect())
    }

    /// Whether a mount is at this path or below it, so that it exists inside whatever the host has.
    pub fn leads_to_mount(&self, path: &Path) -> bool {
        self.mounts.keys().any(|inside| inside.starts_with(path))
    }

    /// Identifies what is mounted, and what each mount covers. A running sandbox keeps a file that
    /// is replaced, and loses a mount whose mount point is replaced.
    pub fn mount_identities(&self) -> Vec<Option<FileId>> {
        let covered = |inside: &Path| {
            let (folder, above) = self.mount_above(inside)?;
            FileId::at(above.source()?.join(inside.strip_prefix(folder).ok()?))
        };
        let both = |(inside, mount): (&PathBuf, &Mount)| {
            [mount.source().and_then(FileId::at), covered(inside)]
        };
        self.mounts.iter().flat_map(both).collect()
    }

    /// Returns bubblewrap's options, and makes the folders that they name.
    pub fn options(&self, network: bool, read_only: bool) -> Result<Vec<OsString>> {
        let mut options: Vec<OsString> = ISOLATION_OPTIONS.iter().map(Into::into).collect();
        options.extend((!network).then(|| "--unshare-net".into()));
        options.extend(["--proc", "/proc", "--dev", "/dev"].map(Into::into));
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
        if let Some(session) = self.last_note.parent() {
            let _ = fs::File::open(session)
                .and_then(|folder| folder.set_modified(std::time::SystemTime::now()));
        }
        Ok(options)
    }

    /// Returns a note on missing credential files, unless the session has had the same note.
    pub fn take_missing_files_note(&self) -> Option<String> {
        let is_new =
            |report: &String| fs::read(&self.last_note).ok().as_deref() != Some(report.as_bytes());
        self.missing.clone().filter(is_new).inspect(|report| {
            let _ = self.last_note.parent().map(create_private_dir);
            let _ = fs::write(&self.last_note, report);
        })
    }

    fn show_system(&mut self, protected: &ProtectedFolders) {
        for path in SYSTEM.iter().map(Path::new) {
            let mount = match fs::read_link(path) {
                Ok(target) => Mount::Link(target),
                Err(_) if path.exists() => Mount::ReadOnly(path.into()),
                Err(_) => continue,
            };
            self.mounts.insert(path.into(), mount);
        }
        if let Ok(resolver) = fs::canonicalize("/etc/resolv.conf") {
            self.show(resolver.clone(), Mount::ReadOnly(resolver));
        }
        let root_only =
            ROOT_ONLY.iter().filter(|_| nix::unistd::geteuid().is_root()).map(PathBuf::from);
        let homes = protected.user_homes.iter().chain(&protected.hermes_roots).cloned();
        for path in root_only.chain(homes).filter(|path| is_system(path) && path.exists()) {
            let cover =
                if path.is_dir() { Mount::Empty } else { Mount::ReadOnly("/dev/null".into()) };
            self.mounts.insert(path, cover);
        }
    }

    /// Where the user's own programs are, each by its usual path and its real one.
    fn toolchains(
        &self,
        context: &BackendContext<'_>,
        protected: &ProtectedFolders,
    ) -> Vec<(PathBuf, PathBuf)> {
        let env = &context.settings.env;
        let on_path =
            std::env::split_paths(env.value("PATH").unwrap_or_default()).flat_map(|folder| {
                let parent = folder
                    .parent()
                    .filter(|parent| INSTALLATIONS.iter().any(|sign| parent.join(sign).exists()));
                parent.map(Path::to_owned).into_iter().chain([folder.clone()]).collect::<Vec<_>>()
            });
        let named = ["RUSTUP_HOME", "GOROOT", "JAVA_HOME"]
            .iter()
            .filter_map(|name| env.value(name).map(PathBuf::from));
        let usual = TOOLCHAINS.iter().map(|folder| self.home.join(folder));
        let too_wide = |real: &Path| {
            [".local", ".cargo", ".config", ".ssh"]
                .iter()
                .any(|name| self.home.join(name).canonicalize().is_ok_and(|wide| wide == real))
        };
        let mut found: Vec<_> = (on_path.chain(named).chain(usual))
            .filter(|folder| folder.is_absolute() && !is_system(folder) && folder.is_dir())
            .filter_map(|folder| folder.canonicalize().ok().map(|real| (folder, real)))
            .filter(|(_, real)| {
                !too_wide(real) && real != Path::new("/tmp") && protected.check(real).is_ok()
            })
            .collect();
        found.sort();
        found
    }

    /// Does nothing for a path that is shown already. One in a writable folder must never be
    /// mounted: a command could have put a link to anywhere in its place.
    fn show(&mut self, path: PathBuf, mount: Mount) {
        let within = path.ancestors().find_map(|folder| self.mounts.get(folder));
        let shown = matches!(
            (within, &mount),
            (Some(Mount::ReadOnly(_) | Mount::Link(_)), Mount::ReadOnly(_))
        );
        if !shown && !path.ancestors().any(|folder| self.is_writable(folder)) {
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

fn is_system(path: &Path) -> bool {
    SYSTEM.iter().any(|folder| path.starts_with(folder))
}
