//! Version 2 of Daytona's API, with the toolboxes under `/toolbox/ID`.

use super::{Answer, Ask, CLOUD_KEY, Cloud, check_key, new_id, refuse};
use crate::support::{Json, Value, json};

const TIME: &str = "2030-01-01T00:00:00Z";

pub fn routes(cloud: &Cloud, ask: &Ask) -> Answer {
    let ((method, path), body, yard) = (ask.route(), &ask.body, &cloud.yard);
    if let ["toolbox", id, rest @ ..] = &path[..] {
        return toolbox(cloud, ask, id, rest);
    }
    if let Some(refusal) = check_key(ask, CLOUD_KEY) {
        return refusal;
    }
    match (method, &path[..]) {
        ("POST", ["images"]) => {
            let id = new_id("img");
            cloud.keep(&id, body["source"].clone());
            Answer::ok(image(&id, "pending"))
        }
        ("GET", ["images", id]) => match cloud.record(id)["ref"].as_str() {
            Some("no-such-image") => Answer::ok(image(id, "failed")),
            Some(_) => Answer::ok(image(id, "ready")),
            None => refuse(404, "no such image"),
        },
        ("GET", ["sandboxes", "search"]) => {
            Answer::ok(json!({"sandboxes": [], "total": 0, "total_relation": "eq"}))
        }
        ("GET", ["sandboxes", "batch-wait"]) => {
            Answer::ok(json!({"sandboxes": [sandbox(cloud, ask.query("ids"))]}))
        }
        ("POST", ["sandboxes"]) => {
            if body["image"].as_str().is_some_and(|image| cloud.record(image).is_null()) {
                return refuse(404, "no such image");
            }
            let key = ask.header("idempotency-key");
            if cloud.record(key).is_null() {
                let id = new_id("sbx");
                yard.boot(&id, &id);
                cloud.keep(&id, body.clone());
                cloud.keep(key, id.into());
            }
            Answer::Json(201, sandbox(cloud, cloud.record(key).text()))
        }
        (_, ["sandboxes", id, ..]) if !yard.running(id).exists() && !yard.saved(id).exists() => {
            refuse(404, "no such sandbox")
        }
        ("GET", ["sandboxes", id]) => Answer::ok(sandbox(cloud, id)),
        ("DELETE", ["sandboxes", id]) => {
            yard.delete(id);
            Answer::ok(sandbox(cloud, id))
        }
        ("POST", ["sandboxes", id, "stop" | "start"]) if cloud.record(id)["persistent"] != true => {
            refuse(400, "the sandbox is not persistent")
        }
        ("POST", ["sandboxes", id, "stop"]) => {
            yard.halt(id, Some(id));
            Answer::ok(sandbox(cloud, id))
        }
        ("POST", ["sandboxes", id, "start"]) => {
            yard.boot(id, id);
            Answer::ok(sandbox(cloud, id))
        }
        ("PATCH", ["sandboxes", id, "lifecycle-policy"]) => Answer::ok(json!({"id": id})),
        ("POST", ["sandboxes", id, "access-token"]) => Answer::ok(json!({
            "access_token": format!("token-{id}"), "token_type": "Bearer", "expires_at": TIME,
            "operations": [],
        })),
        _ => refuse(404, "no such route"),
    }
}

fn toolbox(cloud: &Cloud, ask: &Ask, sandbox: &str, path: &[&str]) -> Answer {
    if let Some(refusal) = check_key(ask, &format!("token-{sandbox}")) {
        return refusal;
    }
    match (ask.method.as_str(), path) {
        _ if !cloud.yard.running(sandbox).exists() => refuse(404, "the sandbox is not running"),
        ("POST", ["processes"]) => {
            let id = new_id("proc");
            cloud.run(sandbox, &id, ask.body["argv"].items(), &ask.body["env"], "");
            let process = json!({
                "id": id, "kind": "exec", "state": "running", "stdin": "closed", "cwd": "/",
                "createdAt": TIME, "keepLogs": "on_exit_ttl", "truncatedHead": false,
            });
            Answer::Json(201, process)
        }
        ("GET", ["processes", id, "logs"]) if ask.query("follow") == "true" => {
            let Some(job) = cloud.job(id) else { return refuse(404, "no such process") };
            let first = ask.query("cursor").parse().map_or(0, |last: usize| last + 1);
            let events = job.frames(first).map(|(number, data)| {
                let cursor = number.to_string();
                let frame =
                    json!({"channel": "stdout", "cursor": cursor, "data": data, "timestamp": 0});
                format!("event: log\nid: {cursor}\ndata: {frame}\n\n")
            });
            let end = "event: eof\ndata: {\"cursor\":\"end\"}\n\n".to_owned();
            Answer::Stream("text/event-stream", Box::new(events.chain([end])))
        }
        ("POST", ["files", "upload"]) => {
            let boundary = ask.header("content-type").split_once("boundary=").unwrap().1;
            let form = String::from_utf8_lossy(&ask.bytes);
            let (head, rest) = form.split_once("\r\n\r\n").unwrap();
            let content = rest.strip_suffix(&format!("\r\n--{boundary}--\r\n"));
            let Some(content) = content.filter(|_| head.contains(" name=\"file\"")) else {
                return refuse(400, "the form has no file");
            };
            std::fs::write(ask.query("path"), content).unwrap();
            Answer::ok(json!({"path": ask.query("path"), "name": "file", "type": "file"}))
        }
        _ => refuse(404, "no such route"),
    }
}

fn image(id: &str, status: &str) -> Value {
    json!({
        "id": id, "status": status, "error": (status == "failed").then_some("manifest unknown"),
        "anonymous": true, "class": "linux", "created_at": TIME, "updated_at": TIME,
        "default": false, "deprecated": false, "format_outdated": false, "format_version": 2,
        "origin": "registry", "platform": false, "region_id": "earth", "region_ids": ["earth"],
        "retention": "idle",
    })
}

fn sandbox(cloud: &Cloud, id: &str) -> Value {
    let status = match (cloud.yard.running(id).exists(), cloud.yard.saved(id).exists()) {
        (true, _) => "running",
        (_, true) => "stopped",
        _ => "deleted",
    };
    let order = cloud.record(id);
    json!({
        "id": id, "name": order["name"], "status": status, "persistent": order["persistent"],
        "toolbox_proxy_url": format!("{}/toolbox/{{sandbox_id}}", cloud.url),
        "class": "linux", "cores_max": 1, "cpu": 1, "disk_mib": 1024, "memory_mib": 1024,
        "port_map": [], "region_id": "earth", "wait_cap_seconds": 0,
    })
}
