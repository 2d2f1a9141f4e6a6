//! The script that is mounted over each git program in a sandbox, so that no git command stops
//! halfway at a read-only file. It protects nothing: the mounts of `protection` do.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use hermes_proto::env::Env;

use super::{Mount, SandboxView};
use crate::namespaces::key_of;
use crate::runner::find_bash;

const SCRIPT: &str = include_str!("../git_guard.sh");
const USUAL_FOLDERS: [&str; 3] = ["/usr/local/bin", "/usr/bin", "/bin"];
/// A relocatable git, such as conda's, looks for these beside the folder that it is in.
const INSTALLED_FOLDERS: [&str; 6] = ["etc", "lib", "lib64", "libexec", "share", "ssl"];

impl SandboxView {
    /// Saves the scripts in the session's folder, which must exist, and mounts them.
    pub fn show_git_guards(&mut self, env: &Env) -> Result<()> {
        if self.repository.is_none() {
            return Ok(());
        }
        let bash = find_bash(env)?;
        let folders = std::env::split_paths(env.value("PATH").unwrap_or_default());
        let folders = folders.chain(USUAL_FOLDERS.map(PathBuf::from));
        let programs = BTreeSet::from_iter(folders.flat_map(|it| it.join("git").canonicalize()));
        for (number, real) in programs.into_iter().enumerate() {
            let places = self.read_only_places(&real);
            if places.is_empty() || self.is_writable(&real) || !is_git_itself(&real) {
                continue;
            }
            let moved = PathBuf::from(format!("/hermes/git/{number}"));
            let prefix = places[0].ancestors().nth(2).unwrap_or(Path::new("/"));
            let links = INSTALLED_FOLDERS.map(|it| (moved.join(it), Mount::Link(prefix.join(it))));
            self.mounts.extend(links);
            self.mounts.insert(moved.join("bin/git"), Mount::ReadOnly(real));
            // With `-p`, bash takes no functions, options or start-up file from the environment.
            let script =
                format!("#!{} -p\nreal={}/bin/git\n{SCRIPT}", bash.display(), moved.display());
            let guard = Mount::ReadOnly(self.save_script(&script)?);
            self.mounts.extend(places.into_iter().map(|place| (place, guard.clone())));
        }
        Ok(())
    }

    /// Returns the paths at which the sandbox sees this file of the host read-only.
    fn read_only_places(&self, real: &Path) -> Vec<PathBuf> {
        let place = |(inside, mount): (&PathBuf, &Mount)| {
            let Mount::ReadOnly(source) = mount else { return None };
            let path = inside.join(real.strip_prefix(source).ok()?);
            (self.mount_above(&path)?.0 == inside).then_some(path)
        };
        self.mounts.iter().filter_map(place).collect()
    }

    /// The name comes from the text, so that no running sandbox sees its file change.
    fn save_script(&self, script: &str) -> Result<PathBuf> {
        let file = self.session_folder.join(format!("git-{:x}", key_of(&script)));
        if !file.exists() {
            let mut new = tempfile::NamedTempFile::new_in(&self.session_folder)?;
            new.write_all(script.as_bytes())?;
            new.as_file().set_permissions(PermissionsExt::from_mode(0o755))?;
            // A sandbox that starts at the same moment may have saved it, and be mounting it.
            drop(new.persist_noclobber(&file));
        }
        Ok(file)
    }
}

/// A script or a version manager of that name ends up running one that is.
fn is_git_itself(program: &Path) -> bool {
    let mut start = [0; 4];
    program.ends_with("git")
        && program.is_file()
        && File::open(program).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && start == *b"\x7fELF"
}
