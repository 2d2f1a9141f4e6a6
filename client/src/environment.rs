//! The environment that this client hands to a daemon. A profile inherits the user's shell, but
//! nothing from the `.env` of a profile that launched it.

use hermes_proto::config::dotenv;
use hermes_proto::env::{AGENT_MARKER, Env, Sensitivity, sensitivity};
use hermes_proto::home::{Home, user_home};

/// No command works without these, whoever set them.
const ESSENTIAL: &[&str] = &["HOME", "LANG", "LOGNAME", "PATH", "SHELL", "TERM", "USER"];

pub fn for_daemon_of(home: &Home) -> Env {
    let mut env = Env::of_this_process();
    let by_agent = env.contains_key(AGENT_MARKER);
    let launcher = Home::from_variable().ok().flatten().filter(|launcher| !launcher.is(home));
    if let Some(launcher) = &launcher {
        remove_variables_of(launcher, &mut env);
        // Its `.env` may have changed or broken since the agent's session read it.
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
