//! The script that stands in for git in a sandbox, so that no git command stops halfway at a
//! read-only file.

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::Result;
use hermes_proto::env::Env;

use super::{Mount, SandboxView};

const SCRIPT: &str = include_str!("../git_guard.sh");
const FOLDER: &str = "/hermes/bin";

impl SandboxView {
    /// Saves the script in the session's folder, which must exist, and mounts it.
    pub fn show_git_guard(&mut self) -> Result<()> {
        let file = self.session_folder.join("git");
        if !fs::read(&file).is_ok_and(|saved| saved == SCRIPT.as_bytes()) {
            let mut new = tempfile::NamedTempFile::new_in(&self.session_folder)?;
            new.write_all(SCRIPT.as_bytes())?;
            fs::set_permissions(new.path(), PermissionsExt::from_mode(0o755))?;
            // A sandbox that starts at the same moment may be mounting the one that is there.
            match file.exists() {
                true => drop(new.persist(&file)?),
                false => drop(new.persist_noclobber(&file)),
            }
        }
        self.mounts.insert(Path::new(FOLDER).join("git"), Mount::ReadOnly(file));
        Ok(())
    }

    pub fn put_git_guard_on_path(&self, env: &mut Env) {
        if let Some(path) = env.get_mut("PATH").filter(|_| self.repository.is_some()) {
            path.insert_str(0, &format!("{FOLDER}:"));
        }
    }
}
