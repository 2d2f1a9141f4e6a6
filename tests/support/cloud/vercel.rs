//! Vercel's API for sandboxes. A sandbox's folder has its name, and its record its latest session.

use std::io::Write;
use std::process::{Command, Stdio};
use std::time::UNIX_EPOCH;

use super::{CLOUD_KEY, Cloud, CloudCommand, HttpRequest, HttpResponse, check_key, new_id, refuse};
use crate::support::{Json, Value, json};

pub const TEAM: &str = "team_1";
pub const PROJECT: &str = "prj_1";
const NDJSON: &str = "application/x-ndjson";

pub fn routes(cloud: &Cloud, request: &HttpRequest) -> HttpResponse {
    if let Some(refusal) = check_key(request, CLOUD_KEY) {
        return refusal;
    }
    let ((method, path), body, store) = (request.route(), &request.body, &cloud.store);
    let exists = |name: &str| store.running(name).exists() || store.saved(name).exists();
    match (method, &path[..]) {
        _ if request.query("teamId") != TEAM => refuse(403, "not a member of the team"),
        (_, ["v2", "sandboxes", "sessions", id, rest @ ..]) => session(cloud, request, id, rest),
        _ if request.query("projectId") != PROJECT && body["projectId"] != PROJECT => {
            refuse(404, "no such project")
        }
        ("POST", [version, "sandboxes"]) if (*version == "v2") != body["runtime"].is_string() => {
            refuse(400, "only version 2 takes a runtime, and it needs one")
        }
        ("POST", [_, "sandboxes"]) if exists(body["name"].text()) => refuse(409, "name in use"),
        ("POST", ["v2" | "v3", "sandboxes"]) => {
            let name = body["name"].text();
            cloud.keep(name, body.clone());
            boot(cloud, name);
            HttpResponse::ok(describe(cloud, name))
        }
        (_, ["v2", "sandboxes", name]) if !exists(name) => refuse(404, "no such sandbox"),
        ("GET", ["v2", "sandboxes", name]) => {
            if request.query("resume") == "true" && !store.running(name).exists() {
                boot(cloud, name);
            }
            HttpResponse::ok(describe(cloud, name))
        }
        ("DELETE", ["v2", "sandboxes", name]) => {
            store.delete(name);
            HttpResponse::ok(describe(cloud, name))
        }
        _ => refuse(405, "no such route"),
    }
}

fn session(cloud: &Cloud, request: &HttpRequest, id: &str, path: &[&str]) -> HttpResponse {
    let name = cloud.record(id);
    let name = name.as_str().unwrap_or("none");
    let (order, body) = (cloud.record(name), &request.body);
    match (request.method.as_str(), path) {
        _ if order["session"] != id || !cloud.store.running(name).exists() => {
            refuse(410, "the session has stopped")
        }
        ("POST", ["cmd"]) if body["wait"] == true && body["logs"] == true => {
            let argv = [std::slice::from_ref(&body["command"]), body["args"].items()].concat();
            let (command, id) = (new_id("cmd"), id.to_owned());
            let job = cloud.run(name, &command, &argv, &body["env"], "");
            let (first, logs) = (format!("{}\n", state(&command, &id, None)), logs(&job));
            let last = move || format!("{}\n", state(&command, &id, job.progress().code));
            let lines = std::iter::once(first).chain(logs).chain(std::iter::once_with(last));
            HttpResponse::Stream(NDJSON, Box::new(lines))
        }
        ("GET", ["cmd", command]) => {
            let job = cloud.job(command).unwrap();
            if request.query("wait") == "true" {
                job.frames(0).for_each(drop);
            }
            let code = job.progress().code;
            HttpResponse::ok(state(command, id, code))
        }
        ("GET", ["cmd", command, "logs"]) => {
            HttpResponse::Stream(NDJSON, Box::new(logs(&cloud.job(command).unwrap())))
        }
        ("POST", ["fs", "write"]) if request.header("content-type") == "application/gzip" => {
            let mut tar = Command::new("tar");
            tar.args(["-xzmf", "-", "-C", request.header("x-cwd")]).stdin(Stdio::piped());
            let mut tar = tar.spawn().unwrap();
            tar.stdin.take().unwrap().write_all(&request.bytes).unwrap();
            if tar.wait().unwrap().success() {
                HttpResponse::ok(json!({}))
            } else {
                refuse(400, "no tar")
            }
        }
        ("POST", ["extend-timeout"]) if body["duration"].is_u64() => {
            HttpResponse::ok(describe(cloud, name))
        }
        ("POST", ["stop"]) => {
            cloud.store.halt(name, (order["persistent"] != false).then_some(name));
            HttpResponse::ok(describe(cloud, name))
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
    cloud.store.boot(name, name);
}

fn logs(job: &CloudCommand) -> impl Iterator<Item = String> + Send + use<> {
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
    let status = if cloud.store.running(name).exists() { "running" } else { "stopped" };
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
