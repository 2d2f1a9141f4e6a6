//! What a logout does to a daemon, as far as logind's files tell.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use hermes_sys::process::ProcessInfo;
use nix::unistd::{User, geteuid};

/// Whether the user's manager starts at boot and outlives their last login.
pub fn lingers() -> bool {
    Path::new("/var/lib/systemd/linger").join(user()).is_file()
}

/// The command that turns lingering on for this user.
pub fn enable_linger_command() -> String {
    format!("loginctl enable-linger {}", user())
}

/// Why a logout would end this process, which is no service, if it would.
pub fn kill_reason_for(pid: u32) -> Option<&'static str> {
    let cgroups = ProcessInfo::of(pid.cast_signed())?.control_groups()?;
    kill_reason(&cgroups, &logind_config(), &user())
}

fn kill_reason(cgroups: &str, config: &str, user: &str) -> Option<&'static str> {
    let is_in = |unit: &str| cgroups.contains(unit);
    if is_in("/user@") && cgroups.lines().any(|line| line.ends_with(".scope")) {
        Some("it counts as part of the desktop program that started it")
    } else if is_in("/session-") && kills_processes_of(config, user) {
        Some("logind has KillUserProcesses on")
    } else {
        None
    }
}

fn kills_processes_of(config: &str, user: &str) -> bool {
    let last = |key: &str| {
        let settings = config.lines().rev().filter_map(|line| line.split_once('='));
        settings.filter(|(name, _)| name.trim() == key).map(|(_, value)| value.trim()).next()
    };
    let lists = |users: &str| users.split_whitespace().any(|name| name == user);
    // Each distribution's default is the commented line in the file that it ships.
    let kills = last("KillUserProcesses").or(last("#KillUserProcesses")).unwrap_or("no");
    !lists(last("KillExcludeUsers").unwrap_or("root"))
        && match last("KillOnlyUsers").filter(|users| !users.is_empty()) {
            Some(only) => lists(only),
            None => ["1", "yes", "y", "true", "t", "on"].contains(&&*kills.to_lowercase()),
        }
}

/// All of logind's config files as one text, in which a later line wins.
fn logind_config() -> String {
    let folders = ["/usr/lib/systemd", "/run/systemd", "/etc/systemd"].map(PathBuf::from);
    let drop_ins = folders.iter().flat_map(|folder| fs::read_dir(folder.join("logind.conf.d")));
    let drop_ins = drop_ins.flatten().flatten().map(|file| (file.file_name(), file.path()));
    let drop_ins = BTreeMap::from_iter(drop_ins).into_values();
    let drop_ins = drop_ins.filter(|path| path.extension().is_some_and(|ending| ending == "conf"));
    let files = folders.iter().map(|folder| folder.join("logind.conf")).chain(drop_ins);
    Vec::from_iter(files.flat_map(fs::read_to_string)).join("\n")
}

fn user() -> String {
    let known = User::from_uid(geteuid()).ok().flatten();
    known.map(|user| user.name).or_else(|| std::env::var("USER").ok()).unwrap_or("$USER".into())
}
