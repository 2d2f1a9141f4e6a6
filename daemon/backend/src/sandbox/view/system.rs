//! The programs that a sandbox sees: the system's, and the user's own toolchains.

use std::fs;
use std::path::{Path, PathBuf};

use hermes_sys::file_id::FileId;

use super::{Mount, SandboxView};
use crate::BackendContext;
use crate::protected_folders::ProtectedFolders;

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
const INSTALLATIONS: &[&str] =
    &["pyvenv.cfg", "conda-meta", "lib/node_modules", "lib/rustlib", "pkg/tool"];

impl SandboxView {
    pub(super) fn show_system(&mut self, protected: &ProtectedFolders) {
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
    pub(super) fn toolchains(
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
        let too_wide =
            [".local", ".cargo", ".config", ".ssh"].map(|name| FileId::at(self.home.join(name)));
        let mut found: Vec<_> = (on_path.chain(named).chain(usual))
            .filter(|folder| folder.is_absolute() && !is_system(folder) && folder.is_dir())
            .filter_map(|folder| folder.canonicalize().ok().map(|real| (folder, real)))
            .filter(|(_, real)| {
                !too_wide.contains(&FileId::at(real))
                    && real != Path::new("/tmp")
                    && protected.check(real).is_ok()
            })
            .collect();
        found.sort();
        found
    }
}

pub fn is_system(path: &Path) -> bool {
    SYSTEM.iter().any(|folder| path.starts_with(folder))
}
