//! The five routes of the gateway in front of Modal.

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use super::{CLOUD_KEY, Cloud, HttpRequest, HttpResponse, check_key, new_id, refuse};
use crate::support::{Json, Value, json};

pub fn routes(cloud: &Cloud, request: &HttpRequest) -> HttpResponse {
    if let Some(refusal) = check_key(request, CLOUD_KEY) {
        return refusal;
    }
    let ((method, path), body) = (request.route(), &request.body);
    match (method, &path[..]) {
        ("POST", ["v1", "sandboxes"]) => {
            let key = request.header("x-idempotency-key");
            if cloud.record(key).is_null() {
                let id = new_id("sb");
                cloud.store.boot(&id, body["logicalKey"].text());
                cloud.keep(&id, body.clone());
                cloud.keep(key, json!({"id": id}));
            }
            HttpResponse::ok(cloud.record(key))
        }
        (_, ["v1", "sandboxes", id, ..]) if !cloud.store.running(id).exists() => {
            refuse(404, "no such sandbox")
        }
        ("POST", ["v1", "sandboxes", id, "execs"]) => {
            let (exec, input) = (body["execId"].text(), body["stdinData"].as_str());
            let argv = [json!("sh"), json!("-c"), body["command"].clone()];
            cloud.run(id, exec, &argv, &Value::Null, input.unwrap_or_default());
            HttpResponse::ok(json!({"execId": exec, "status": "running"}))
        }
        ("GET", ["v1", "sandboxes", _, "execs", exec]) => {
            let Some(job) = cloud.job(exec) else { return refuse(404, "no such exec") };
            let progress = job.progress();
            HttpResponse::ok(progress.code.map_or(json!({"status": "running"}), |code| {
                let status = if code == 0 { "completed" } else { "failed" };
                json!({"status": status, "output": progress.frames.concat(), "returncode": code})
            }))
        }
        ("POST", ["v1", "sandboxes", _, "execs", exec, "cancel"]) => {
            if let Some(job) = cloud.job(exec).filter(|job| job.progress().code.is_none()) {
                let _ = killpg(Pid::from_raw(job.pid.cast_signed()), Signal::SIGKILL);
            }
            HttpResponse::ok(json!({}))
        }
        ("POST", ["v1", "sandboxes", id, "terminate"]) => {
            let order = cloud.record(id);
            let save = body["snapshotBeforeTerminate"] == true;
            cloud.store.halt(id, save.then(|| order["logicalKey"].text()));
            HttpResponse::ok(json!({}))
        }
        _ => refuse(405, "no such route"),
    }
}
