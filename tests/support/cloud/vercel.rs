//! Vercel's API for sandboxes. A sandbox's folder has its name, and its record its latest session.

use std::io::Write;
use std::process::{Command, Stdio};
use std::time::UNIX_EPOCH;

use super::{Answer, Ask, CLOUD_KEY, Cloud, Job, check_key, new_id, refuse};
use crate::support::{Json, Value, json};

pub const TEAM: &str = "team_1";
pub const PROJECT: &str = "prj_1";
const NDJSON: &str = "application/x-ndjson";

pub fn routes(cloud: &Cloud, ask: &Ask) -> Answer {
    if let Some(refusal) = check_key(ask, CLOUD_KEY) {
        return refusal;
    }
    let ((method, path), body, yard) = (ask.route(), &ask.body, &cloud.yard);
    let exists = |name: &str| yard.running(name).exists() || yard.saved(name).exists();
    match (method, &path[..]) {
        _ if ask.query("teamId") != TEAM => refuse(403, "not a member of the team"),
        (_, ["v2", "sandboxes", "sessions", id, rest @ ..]) => session(cloud, ask, id, rest),
        _ if ask.query("projectId") != PROJECT && body["projectId"] != PROJECT => {
            refuse(404, "no such project")
        }
        ("POST", ["v2", "sandboxes"]) if exists(body["name"].text()) => refuse(409, "name in use"),
        ("POST", ["v2", "sandboxes"]) => {
            let name = body["name"].text();
            cloud.keep(name, body.clone());
            boot(cloud, name);
            Answer::ok(describe(cloud, name))
        }
        (_, ["v2", "sandboxes", name]) if !exists(name) => refuse(404, "no such sandbox"),
        ("GET", ["v2", "sandboxes", name]) => {
            if ask.query("resume") == "true" && !yard.running(name).exists() {
                boot(cloud, name);
            }
            Answer::ok(describe(cloud, name))
        }
        ("DELETE", ["v2", "sandboxes", name]) => {
            yard.delete(name);
            Answer::ok(describe(cloud, name))
        }
        _ => refuse(405, "no such route"),
    }
}

fn session(cloud: &Cloud, ask: &Ask, id: &str, path: &[&str]) -> Answer {
    let name = cloud.record(id);
    let name = name.as_str().unwrap_or("none");
    let (order, body) = (cloud.record(name), &ask.body);
    match (ask.method.as_str(), path) {
        _ if order["session"] != id || !cloud.yard.running(name).exists() => {
            refuse(410, "the session has stopped")
        }
        ("POST", ["cmd"]) if body["wait"] == true && body["logs"] == true => {
            let argv = [std::slice::from_ref(&body["command"]), body["args"].items()].concat();
            let (command, id) = (new_id("cmd"), id.to_owned());
            let job = cloud.run(name, &command, &argv, &body["env"], "");
            let (first, logs) = (format!("{}\n", state(&command, &id, None)), logs(&job));
            let last = move || format!("{}\n", state(&command, &id, job.progress().code));
            let lines = std::iter::once(first).chain(logs).chain(std::iter::once_with(last));
            Answer::Stream(NDJSON, Box::new(lines))
        }
        ("GET", ["cmd", command]) => {
            let job = cloud.job(command).unwrap();
            if ask.query("wait") == "true" {
                job.frames(0).for_each(drop);
            }
            let code = job.progress().code;
            Answer::ok(state(command, id, code))
        }
        ("GET", ["cmd", command, "logs"]) => {
            Answer::Stream(NDJSON, Box::new(logs(&cloud.job(command).unwrap())))
        }
        ("POST", ["fs", "write"]) if ask.header("content-type") == "application/gzip" => {
            let mut tar = Command::new("tar");
            tar.args(["-xzmf", "-", "-C", ask.header("x-cwd")]).stdin(Stdio::piped());
            let mut tar = tar.spawn().unwrap();
            tar.stdin.take().unwrap().write_all(&ask.bytes).unwrap();
            if tar.wait().unwrap().success() {
                Answer::ok(json!({}))
            } else {
                refuse(400, "no tar")
            }
        }
        ("POST", ["extend-timeout"]) if body["duration"].is_u64() => {
            Answer::ok(describe(cloud, name))
        }
        ("POST", ["stop"]) => {
            cloud.yard.halt(name, (order["persistent"] != false).then_some(name));
            Answer::ok(describe(cloud, name))
        }
        _ => refuse(405, "no such route"),
    }
}

fn boot(cloud: &Cloud, name: &str) {
    let (mut order, session) = (cloud.record(name), new_id("sbx"));
    cloud.keep(&session, name.into());
    order["session"] = session.into();
    order["started"] = json!(UNIX_EPOCH.elapsed().unwrap().as_secs() * 1000);
    cloud.keep(name, order);
    cloud.yard.boot(name, name);
}

fn logs(job: &Job) -> impl Iterator<Item = String> + Send + use<> {
    job.frames(0).map(|(_, data)| format!("{}\n", json!({"stream": "stdout", "data": data})))
}

fn state(command: &str, session: &str, code: Option<i32>) -> Value {
    json!({"command": {
        "id": command, "name": "sh", "args": [], "cwd": "/", "sessionId": session,
        "exitCode": code, "startedAt": 0,
    }})
}

fn describe(cloud: &Cloud, name: &str) -> Value {
    let order = cloud.record(name);
    let status = if cloud.yard.running(name).exists() { "running" } else { "stopped" };
    json!({
        "sandbox": {
            "name": name, "persistent": order["persistent"] != false, "status": status,
            "currentSessionId": order["session"], "createdAt": 0, "updatedAt": 0,
        },
        "session": {
            "id": order["session"], "status": status, "timeout": order["timeout"],
            "requestedAt": order["started"], "startedAt": order["started"], "createdAt": 0,
            "updatedAt": 0, "memory": 2048, "vcpus": 1, "region": "iad1", "cwd": "/vercel/sandbox",
        },
        "routes": [],
    })
}
