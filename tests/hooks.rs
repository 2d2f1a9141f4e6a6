//! Hooks in both shapes, trust, and a project's MCP servers.

mod calls;
mod failures;
mod servers;
mod trust;
mod turns;

use std::os::unix::fs::PermissionsExt;

use crate::support::*;

const SETTINGS: &str = ".claude/settings.json";
/// A guard of the shared shape, which refuses what mentions `forbidden`.
const GUARD: &str = "if grep -q forbidden; then echo 'not that' >&2; exit 2; fi";

/// The `hooks` of a settings file; each row is an event, a matcher and a command.
fn shared(rows: &[(&str, &str, &str)]) -> Value {
    let mut hooks = json!({});
    for (event, matcher, command) in rows {
        let mut groups = hooks[event].as_array().cloned().unwrap_or_default();
        groups
            .push(json!({"matcher": matcher, "hooks": [{"type": "command", "command": command}]}));
        hooks[event] = groups.into();
    }
    json!({ "hooks": hooks })
}

fn trust_hooks(hermes: &Hermes, rows: &[(&str, &str, &str)]) {
    hermes.write(SETTINGS, shared(rows).to_string());
    hermes.run(&["trust", "--yes"]).ok();
}

fn with_hooks(rows: &[(&str, &str, &str)]) -> Hermes {
    let hermes = Hermes::new(scripted_calls);
    trust_hooks(&hermes, rows);
    hermes
}

fn write_script(hermes: &Hermes, path: impl AsRef<std::path::Path>, body: &str) {
    hermes.write(&path, format!("#!/bin/sh\n{body}\n"));
    std::fs::set_permissions(hermes.project.join(path), PermissionsExt::from_mode(0o755)).unwrap();
}

/// A command that adds its input to a file outside the project, for [`inputs`].
fn recorder(hermes: &Hermes) -> String {
    format!("cat >> {}", hermes.scratch("inputs").display())
}

fn inputs(hermes: &Hermes) -> Vec<Value> {
    let text = std::fs::read_to_string(hermes.scratch("inputs")).unwrap_or_default();
    text.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
}

/// Waits for the input of a hook that nothing else waits for.
#[track_caller]
fn input_of(hermes: &Hermes, event: &str) -> Value {
    let find = || inputs(hermes).into_iter().find(|input| input["hook_event_name"] == event);
    eventually(event, || find().is_some());
    find().unwrap()
}

fn answer(fields: Value) -> String {
    format!("echo '{}'", json!({ "hookSpecificOutput": fields }))
}

#[track_caller]
fn respond(agent: &mut ScriptedAgent, approval: &Value, decision: &str) {
    let params = json!({"approval_id": approval["approval_id"], "decision": decision});
    agent.rpc.call("approval.respond", params);
}

fn exists(hermes: &Hermes, path: &str) -> bool {
    hermes.project.join(path).exists()
}
