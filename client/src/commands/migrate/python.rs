//! The Python program's gateway in a profile: finding it, stopping it, and bringing it back.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use hermes_home::config::schema::parse_flag;
use hermes_home::config::{self, dotenv};
use hermes_home::gateway::locks;
use hermes_home::{Home, is_profile_name, user_home};
use hermes_proto::env::Env;
use hermes_proto::gateway::Platform;
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, User};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::hermesd::spawn;
use crate::service::systemctl::{self, systemctl};
use crate::service::unit_file::{self, UnitFile};

pub const MULTIPLEX_VARIABLE: &str = "GATEWAY_MULTIPLEX_PROFILES";
const SYSTEM_UNITS: &str = "/etc/systemd/system";

/// A user unit that runs the gateway now, or would at the next login.
#[derive(Clone, Serialize, Deserialize)]
pub struct PythonUnit {
    pub name: String,
    enabled: bool,
    active: bool,
}

pub async fn units_in_use(home: &Home) -> Result<Vec<PythonUnit>> {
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
    let mut in_use: Vec<PythonUnit> = Vec::new();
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
                in_use.push(PythonUnit { name, enabled, active });
            }
        }
    }
    Ok(in_use)
}

/// Finds the units of a home by their text, since a unit's name says nothing of the root that it
/// serves.
fn units_in(folder: &Path, home: &Home) -> Vec<String> {
    let serves_it =
        |name: &String| GatewayUnitSettings::read(folder, name).is_some_and(|it| it.home.is(home));
    let files = fs::read_dir(folder).into_iter().flatten().flatten();
    let names = files.filter_map(|file| file.file_name().into_string().ok());
    let names = names.filter(|name| name.starts_with("hermes") && name.ends_with(".service"));
    names.filter(serves_it).collect()
}

/// The home and the environment that a unit gives the Python gateway.
struct GatewayUnitSettings {
    home: Home,
    env: Env,
}

impl GatewayUnitSettings {
    fn read(folder: &Path, name: &str) -> Option<Self> {
        let unit = UnitFile::read(&folder.join(name));
        let user_home = match folder == Path::new(SYSTEM_UNITS) {
            true => {
                let user = User::from_name(unit.values("User").pop().unwrap_or("root"));
                user.ok().flatten().map(|user| user.dir).unwrap_or_default()
            }
            false => user_home().ok()?,
        };
        // The command may be inside the quotes of `sh -c`.
        let command = unit.words("ExecStart", &user_home).join(" ").replace("--profile=", "-p ");
        let words = Vec::from_iter(command.split_whitespace());
        words.windows(2).find(|pair| matches!(pair, ["gateway", "run"]))?;
        let profile = words.windows(2).find_map(|pair| match pair {
            ["-p" | "--profile", name] if is_profile_name(name) => Some(*name),
            _ => None,
        });

        let settings = unit.words("Environment", &user_home);
        let mut env = Env::from_iter(settings.iter().filter_map(|word| word.split_once('=')));
        for file in unit.values("EnvironmentFile") {
            let path = unit_file::expand(file.trim_start_matches('-'), &user_home);
            let bindings = dotenv::parse(&fs::read_to_string(path).unwrap_or_default());
            let more = bindings.and_then(|bindings| dotenv::resolve(&bindings, &env));
            env.extend(more.unwrap_or_default().0);
        }
        let given = env.value("HERMES_HOME").unwrap_or("~/.hermes");
        let given = hermes_home::expand_tilde(given, Some(&user_home));
        let home = Home::at(PathBuf::from_iter(given.components()));
        Some(Self { home: profile.map_or(home.clone(), |name| home.profile(name)), env })
    }
}

/// Whether this profile's gateway is set to serve all the profiles.
pub fn multiplexes(home: &Home) -> bool {
    let mut env = Env::default();
    for folder in systemctl::possible_folders() {
        let gateways = units_in(&folder, home).into_iter();
        env.extend(
            gateways
                .flat_map(|name| GatewayUnitSettings::read(&folder, &name))
                .flat_map(|it| it.env.0),
        );
    }
    let own = dotenv::load(home, &env).unwrap_or_default();
    env.extend(own.0);
    let in_config = || {
        let mut document = config::document(home).ok()?;
        _ = document.expand(&env);
        let keys = ["multiplex_profiles", "gateway.multiplex_profiles"];
        keys.into_iter().find_map(|key| parse_flag(document.find(key)?.as_text()?))
    };
    let in_older_file =
        || locks::record(&home.join("gateway.json"))?["multiplex_profiles"].as_bool();
    let in_variable = env.value(MULTIPLEX_VARIABLE).and_then(parse_flag);
    in_variable.or_else(in_config).or_else(in_older_file).unwrap_or(false)
}

impl PythonUnit {
    /// Stops and disables the unit. Its file stays, for `--undo`.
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
    let (began, timeout) = (Instant::now(), spawn::exit_timeout(home));
    match kill(Pid::from_raw(pid.try_into()?), Signal::SIGTERM) {
        Err(nix::errno::Errno::ESRCH) => {}
        sent => sent.with_context(|| format!("cannot signal the Python gateway (pid {pid})"))?,
    }
    while locks::looks_like_a_gateway(pid) {
        ensure!(began.elapsed() < timeout, "the Python gateway (pid {pid}) does not exit; end it");
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    Ok(())
}

/// The platforms that the Python gateway last served and ours cannot.
pub fn other_platforms(home: &Home) -> Vec<String> {
    let state = locks::record(&home.join("gateway_state.json")).unwrap_or_default();
    let names = state["platforms"].as_object().into_iter().flat_map(|platforms| platforms.keys());
    names.filter(|name| name.parse::<Platform>().is_err()).cloned().collect()
}

/// How many of the scheduled jobs the Python program wrote.
pub fn jobs(home: &Home) -> usize {
    let text = hermes_home::config::file::read(&home.join("cron/jobs.json")).unwrap_or_default();
    let file: Value = serde_json::from_str(&text.text).unwrap_or_default();
    let jobs = file["jobs"].as_array().or(file.as_array()).into_iter().flatten();
    jobs.filter(|job| job["hermesd"].is_null()).count()
}
