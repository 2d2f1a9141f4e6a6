//! Version 2 of Daytona's API, with the toolboxes under `/toolbox/ID`.

use super::{CLOUD_KEY, Cloud, HttpRequest, HttpResponse, check_key, new_id, refuse};
use crate::support::{Json, Value, json};

const TIME: &str = "2030-01-01T00:00:00Z";

pub fn routes(cloud: &Cloud, request: &HttpRequest) -> HttpResponse {
    let ((method, path), body, store) = (request.route(), &request.body, &cloud.store);
    if let ["toolbox", id, rest @ ..] = &path[..] {
        return toolbox(cloud, request, id, rest);
    }
    if let Some(refusal) = check_key(request, CLOUD_KEY) {
        return refusal;
    }
    match (method, &path[..]) {
        ("POST", ["images"]) => {
            let id = new_id("img");
            cloud.keep(&id, body["source"].clone());
            HttpResponse::ok(image(&id, "pending"))
        }
        ("GET", ["images", id]) => match cloud.record(id)["ref"].as_str() {
            Some("no-such-image") => HttpResponse::ok(image(id, "failed")),
            Some(_) => HttpResponse::ok(image(id, "ready")),
            None => refuse(404, "no such image"),
        },
        ("GET", ["sandboxes", "search"]) => {
            HttpResponse::ok(json!({"sandboxes": [], "total": 0, "total_relation": "eq"}))
        }
        ("GET", ["sandboxes", "batch-wait"]) => {
            HttpResponse::ok(json!({"sandboxes": [sandbox(cloud, request.query("ids"))]}))
        }
        ("POST", ["sandboxes"]) => {
            if body["image"].as_str().is_some_and(|image| cloud.record(image).is_null()) {
                return refuse(404, "no such image");
            }
            let key = request.header("idempotency-key");
            if cloud.record(key).is_null() {
                let id = new_id("sbx");
                store.boot(&id, &id);
                cloud.keep(&id, body.clone());
                cloud.keep(key, id.into());
            }
            HttpResponse::Json(201, sandbox(cloud, cloud.record(key).text()))
        }
        (_, ["sandboxes", id, ..]) if !store.running(id).exists() && !store.saved(id).exists() => {
            refuse(404, "no such sandbox")
        }
        ("GET", ["sandboxes", id]) => HttpResponse::ok(sandbox(cloud, id)),
        ("DELETE", ["sandboxes", id]) => {
            store.delete(id);
            HttpResponse::ok(sandbox(cloud, id))
        }
        ("POST", ["sandboxes", id, "stop" | "start"]) if cloud.record(id)["persistent"] != true => {
            refuse(400, "the sandbox is not persistent")
        }
        ("POST", ["sandboxes", id, "stop"]) => {
            store.halt(id, Some(id));
            HttpResponse::ok(sandbox(cloud, id))
        }
        ("POST", ["sandboxes", id, "start"]) => {
            store.boot(id, id);
            HttpResponse::ok(sandbox(cloud, id))
        }
        ("PATCH", ["sandboxes", id, "lifecycle-policy"]) => HttpResponse::ok(json!({"id": id})),
        ("POST", ["sandboxes", id, "access-token"]) => HttpResponse::ok(json!({
            "access_token": format!("token-{id}"), "token_type": "Bearer", "expires_at": TIME,
            "operations": [],
        })),
        _ => refuse(404, "no such route"),
    }
}

fn toolbox(cloud: &Cloud, request: &HttpRequest, sandbox: &str, path: &[&str]) -> HttpResponse {
    if let Some(refusal) = check_key(request, &format!("token-{sandbox}")) {
        return refusal;
    }
    match (request.method.as_str(), path) {
        _ if !cloud.store.running(sandbox).exists() => refuse(404, "the sandbox is not running"),
        ("POST", ["processes"]) => {
            let id = new_id("proc");
            cloud.run(sandbox, &id, request.body["argv"].items(), &request.body["env"], "");
            let process = json!({
                "id": id, "kind": "exec", "state": "running", "stdin": "closed", "cwd": "/",
                "createdAt": TIME, "keepLogs": "on_exit_ttl", "truncatedHead": false,
            });
            HttpResponse::Json(201, process)
        }
        ("GET", ["processes", id, "logs"]) if request.query("follow") == "true" => {
            let Some(job) = cloud.job(id) else { return refuse(404, "no such process") };
            let first = request.query("cursor").parse().map_or(0, |last: usize| last + 1);
            let events = job.frames(first).map(|(number, data)| {
                let cursor = number.to_string();
                let frame =
                    json!({"channel": "stdout", "cursor": cursor, "data": data, "timestamp": 0});
                format!("event: log\nid: {cursor}\ndata: {frame}\n\n")
            });
            let end = "event: eof\ndata: {\"cursor\":\"end\"}\n\n".to_owned();
            HttpResponse::Stream("text/event-stream", Box::new(events.chain([end])))
        }
        ("POST", ["files", "upload"]) => {
            let boundary = request.header("content-type").split_once("boundary=").unwrap().1;
            let form = String::from_utf8_lossy(&request.bytes);
            let (head, rest) = form.split_once("\r\n\r\n").unwrap();
            let content = rest.strip_suffix(&format!("\r\n--{boundary}--\r\n"));
            let Some(content) = content.filter(|_| head.contains(" name=\"file\"")) else {
                return refuse(400, "the form has no file");
            };
            std::fs::write(request.query("path"), content).unwrap();
            HttpResponse::ok(json!({"path": request.query("path"), "name": "file", "type": "file"}))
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
    let status = match (cloud.store.running(id).exists(), cloud.store.saved(id).exists()) {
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
