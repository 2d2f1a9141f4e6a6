//! This client's environment: the programs on its `PATH`, and the variables that it hands to a daemon.

use std::path::{Path, PathBuf};

use hermes_home::config::dotenv;
use hermes_home::sensitivity::{Sensitivity, sensitivity};
use hermes_home::{Home, user_home};
use hermes_proto::env::{AGENT_MARKER, Env};

/// No command works without these, whoever set them.
const ESSENTIAL: &[&str] = &["HOME", "LANG", "LOGNAME", "PATH", "SHELL", "TERM", "USER"];

/// A profile inherits the user's shell, but nothing from the `.env` of a profile that launched it.
pub fn for_daemon_of(home: &Home) -> Env {
    let mut env = Env::of_this_process();
    let by_agent = env.contains_key(AGENT_MARKER);
    let launcher = Home::from_variable().ok().flatten().filter(|launcher| !launcher.is(home));
    if let Some(launcher) = &launcher {
        remove_variables_of(launcher, &mut env);
        // The launcher's `.env` may have changed or broken since the agent's session read it.
        env.retain(|name, value| !by_agent || sensitivity(name, value) == Sensitivity::Plain);
    }
    if by_agent {
        // A wrapper, or the command itself, may have changed HERMES_HOME.
        let usual = user_home().ok().map(|user| Home::at(user.join(".hermes")));
        let usual = usual.filter(|usual| !usual.is(&home.own_root()));
        let others = [home].into_iter().chain(&usual).flat_map(Home::profiles);
        others.filter(|other| !other.is(home)).for_each(|o| remove_variables_of(&o, &mut env));
    }
    env
}

fn remove_variables_of(other: &Home, env: &mut Env) {
    let theirs = dotenv::load(other, env).unwrap_or_default();
    env.retain(|name, value| theirs.get(name) != Some(value) || ESSENTIAL.contains(&name.as_str()));
}

pub fn on_path(name: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH")?;
    let folders = std::env::split_paths(&path).filter(|folder| folder.is_absolute());
    folders.map(|folder| folder.join(name)).find(|program| program.is_file())
}

/// Returns the link on `PATH` that leads to `program`, or else `program`. A link outlives an
/// upgrade that moves its target.
pub fn stable_path(name: &str, program: &Path) -> PathBuf {
    let link = on_path(name).filter(|link| link.canonicalize().is_ok_and(|to| to == program));
    link.unwrap_or_else(|| program.to_owned())
}
