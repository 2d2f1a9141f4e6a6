//! Whether a profile's gateway runs. Its files outlive a killed process, so only the process counts.

use std::fs;

use hermes_home::Home;
use hermes_home::gateway::GatewaySwitch;
use hermes_home::gateway::locks::{self, holder, owner, record};
use hermes_proto::env::Env;

pub fn is_running(home: &Home) -> bool {
    let lives =
        |switch: GatewaySwitch| locks::start_time(switch.pid.into()) == Some(switch.start_time);
    GatewaySwitch::read(home).is_some_and(lives)
        || python_pid(home).is_some()
        || holds_a_token(home)
}

/// The pid of this profile's gateway, if the Python program runs one.
pub fn python_pid(home: &Home) -> Option<u64> {
    ["gateway.pid", "gateway_state.json"].into_iter().find_map(|name| {
        let record = record(&home.join(name))?;
        let is_over =
            matches!(record["gateway_state"].as_str(), Some("stopped" | "startup_failed"));
        let is_foreign = owner(&record).is_some_and(|owner| !owner.is(home));
        holder(&record).filter(|pid| !is_over && !is_foreign && locks::looks_like_a_gateway(*pid))
    })
}

fn holds_a_token(home: &Home) -> bool {
    let folder = locks::folder(&Env::of_this_process()).ok();
    let files = folder.and_then(|folder| fs::read_dir(folder).ok()).into_iter().flatten();
    let files = files.flatten().map(|entry| entry.path());
    let files = files.filter(|path| path.extension().is_some_and(|extension| extension == "lock"));
    files.filter_map(|path| record(&path)).any(|record| {
        owner(&record).is_some_and(|owner| owner.is(home)) && holder(&record).is_some()
    })
}
