//! Whether a profile's gateway runs. Its files outlive a killed process, so only the process counts.

use std::fs;
use std::path::{Path, PathBuf};

use hermes_proto::env::Env;
use hermes_proto::home::{Home, user_home};
use serde_json::{Value, json};

pub fn is_running(home: &Home) -> bool {
    python_pid(home).is_some() || holds_a_token(home)
}

/// The pid of this profile's gateway, if the Python program runs one.
pub fn python_pid(home: &Home) -> Option<u64> {
    ["gateway.pid", "gateway_state.json"].into_iter().find_map(|name| {
        let record = record(&home.join(name))?;
        let is_over =
            matches!(record["gateway_state"].as_str(), Some("stopped" | "startup_failed"));
        let is_foreign = owner(&record).is_some_and(|owner| !owner.is(home));
        live_pid(&record).filter(|pid| !is_over && !is_foreign && is_python_gateway(*pid))
    })
}

fn holds_a_token(home: &Home) -> bool {
    let locks = lock_folder().and_then(|folder| fs::read_dir(folder).ok()).into_iter().flatten();
    let locks = locks.flatten().map(|entry| entry.path());
    let locks = locks.filter(|path| path.extension().is_some_and(|extension| extension == "lock"));
    locks.filter_map(|path| record(&path)).any(|record| {
        let is_same_process = |pid| record["start_time"].is_u64() || is_python_gateway(pid);
        owner(&record).is_some_and(|owner| owner.is(home))
            && live_pid(&record).is_some_and(is_same_process)
    })
}

fn lock_folder() -> Option<PathBuf> {
    let env = Env::of_this_process();
    let state = env.value("XDG_STATE_HOME").map(PathBuf::from);
    let usual = || {
        Some(
            state
                .or(user_home().ok().map(|home| home.join(".local/state")))?
                .join("hermes/gateway-locks"),
        )
    };
    env.value("HERMES_GATEWAY_LOCK_DIR").map(PathBuf::from).or_else(usual)
}

fn record(path: &Path) -> Option<Value> {
    let record: Value =
        serde_json::from_str(&hermes_proto::config::file::read(path).ok()?.text).ok()?;
    Some(if record.is_u64() { json!({"pid": record}) } else { record })
}

fn owner(record: &Value) -> Option<Home> {
    record["hermes_home"].as_str().map(Home::at)
}

/// A pid that has passed to another process has another start time.
fn live_pid(record: &Value) -> Option<u64> {
    let pid = record["pid"].as_u64()?;
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let mut fields = stat.rsplit_once(')')?.1.split_whitespace();
    let (state, started) = (fields.next()?, fields.nth(18)?.parse::<u64>().ok()?);
    let recorded = &record["start_time"];
    (!matches!(state, "Z" | "X") && (recorded.is_null() || *recorded == started)).then_some(pid)
}

fn is_python_gateway(pid: u64) -> bool {
    let line = fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    is_gateway_command(&String::from_utf8_lossy(&line).to_lowercase())
}

fn is_gateway_command(line: &str) -> bool {
    let mut all = line.split(['\0', ' ']).filter(|word| !word.is_empty());
    let mut words = Vec::new();
    while let Some(word) = all.next() {
        match word {
            "-p" | "--profile" => drop(all.next()),
            _ if word.starts_with("--profile=") => {}
            _ => words.push(word),
        }
    }
    let names = |name| words.iter().any(|word| word.rsplit('/').next() == Some(name));
    let is_hermes =
        names("hermes") || line.contains("hermes_cli.main") || line.contains("hermes_cli/main.py");
    let action = words.iter().position(|word| *word == "gateway").map(|at| words.get(at + 1));
    names("hermes-gateway")
        || words.iter().any(|word| word.ends_with("gateway/run.py"))
        || (is_hermes && matches!(action, Some(None | Some(&("run" | "restart")))))
}

#[cfg(test)]
mod tests {
    use super::is_gateway_command;

    #[test]
    fn only_a_command_that_runs_a_gateway_counts() {
        for (line, expected) in [
            ("/venv/bin/python /venv/bin/hermes -p work gateway run --replace", true),
            ("python -m hermes_cli.main gateway --profile work", true),
            ("hermes-gateway", true),
            ("python /src/gateway/run.py", true),
            ("hermes gateway status", false),
            ("hermes -p gateway", false),
            ("sleep 100", false),
        ] {
            assert_eq!(is_gateway_command(&line.replace(' ', "\0")), expected, "{line}");
        }
    }
}
