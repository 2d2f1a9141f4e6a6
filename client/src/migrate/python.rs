//! The Python program's gateway in a profile: finding it, stopping it, and bringing it back.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use hermes_proto::gateway::{Platform, locks};
use hermes_proto::home::Home;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::daemon::launch;
use crate::service::systemctl::{self, systemctl};

const SYSTEM_UNITS: &str = "/etc/systemd/system";

/// A user unit that runs the gateway now, or would at the next login.
#[derive(Clone, Serialize, Deserialize)]
pub struct Unit {
    pub name: String,
    enabled: bool,
    active: bool,
}

pub async fn units_in_use(home: &Home) -> Result<Vec<Unit>> {
    let system = Path::new(SYSTEM_UNITS);
    let is_enabled = |name: &String| system.join("multi-user.target.wants").join(name).exists();
    if let Some(name) = units_in(system, home).into_iter().find(is_enabled) {
        bail!(
            "its gateway is the system service {name}, which only root can turn off; run `sudo \
             systemctl disable --now {name}`, migrate again, and then run `hermes -p {profile} gateway \
             install` and `hermes -p {profile} gateway start`",
            profile = home.name()
        );
    }
    let mut in_use: Vec<Unit> = Vec::new();
    for folder in systemctl::possible_folders() {
        for name in units_in(&folder, home) {
            let enabled = folder.join("default.target.wants").join(&name).exists();
            let managed = systemctl::unit_folder().await;
            let state = match managed {
                Ok(_) => systemctl(&["show", "--value", "--property=ActiveState", &name]).await?,
                Err(error) if enabled => return Err(error.context(format!("cannot stop {name}"))),
                Err(_) => continue,
            };
            let active = matches!(&*state, "active" | "activating" | "reloading");
            if (enabled || active) && !in_use.iter().any(|unit| unit.name == name) {
                in_use.push(Unit { name, enabled, active });
            }
        }
    }
    Ok(in_use)
}

/// By their text, since the name says nothing of the root that a unit serves.
fn units_in(folder: &Path, home: &Home) -> Vec<String> {
    let serves_it = |name: &String| {
        let text = fs::read_to_string(folder.join(name)).unwrap_or_default();
        let served = text.lines().find_map(|line| {
            let setting = line.trim().strip_prefix("Environment=")?.trim_matches('"');
            setting.strip_prefix("HERMES_HOME=")
        });
        text.contains(" gateway run") && served.is_some_and(|served| Home::at(served).is(home))
    };
    let files = fs::read_dir(folder).into_iter().flatten().flatten();
    let names = files.filter_map(|file| file.file_name().into_string().ok());
    let names = names.filter(|name| name.starts_with("hermes") && name.ends_with(".service"));
    names.filter(serves_it).collect()
}

impl Unit {
    /// Its file stays, for going back.
    pub async fn turn_off(&self) -> Result<()> {
        systemctl(&["disable", "--now", &self.name]).await?;
        // The Python program exits 1 on a SIGTERM that it was not told of.
        _ = systemctl(&["reset-failed", &self.name]).await;
        Ok(())
    }

    pub async fn restore(&self) -> Result<()> {
        for (verb, wanted) in [("enable", self.enabled), ("start", self.active)] {
            if wanted {
                systemctl(&[verb, &self.name]).await?;
            }
        }
        Ok(())
    }
}

pub async fn end_process(home: &Home, pid: u64) -> Result<()> {
    let (began, patience) = (Instant::now(), launch::patience(home));
    match kill(Pid::from_raw(pid.try_into()?), Signal::SIGTERM) {
        Err(nix::errno::Errno::ESRCH) => {}
        sent => sent.with_context(|| format!("cannot signal the Python gateway (pid {pid})"))?,
    }
    while locks::looks_like_a_gateway(pid) {
        ensure!(began.elapsed() < patience, "the Python gateway (pid {pid}) does not exit; end it");
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    Ok(())
}

/// Those that its gateway last served and we cannot.
pub fn other_platforms(home: &Home) -> Vec<String> {
    let state = locks::record(&home.join("gateway_state.json")).unwrap_or_default();
    let names = state["platforms"].as_object().into_iter().flat_map(|platforms| platforms.keys());
    names.filter(|name| name.parse::<Platform>().is_err()).cloned().collect()
}

/// How many of the scheduled jobs it wrote.
pub fn jobs(home: &Home) -> usize {
    let text = hermes_proto::config::file::read(&home.join("cron/jobs.json")).unwrap_or_default();
    let file: Value = serde_json::from_str(&text.text).unwrap_or_default();
    let jobs = file["jobs"].as_array().or(file.as_array()).into_iter().flatten();
    jobs.filter(|job| job["hermesd"].is_null()).count()
}
