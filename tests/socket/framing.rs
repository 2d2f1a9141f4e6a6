//! Lines, batches and connections, well-formed or not.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;

use super::request;
use crate::support::*;

#[test]
fn a_malformed_line_gets_an_error_and_the_connection_stays_usable() {
    let hermes = Hermes::new(|_| Reply::silence());
    let mut rpc = hermes.rpc();
    let nested = "[".repeat(100_000);
    for (line, code, kind) in [
        (&b"hello"[..], -32700, "parse_error"),
        (b"{\"jsonrpc\": \"2.0\", \"id\": 1", -32700, "parse_error"),
        (b"\"\xff\xfe\0\"", -32700, "parse_error"),
        (nested.as_bytes(), -32700, "parse_error"),
        (b"42", -32600, "invalid_request"),
        (b"[]", -32600, "invalid_request"),
        (b"{}", -32600, "invalid_request"),
        (br#"{"jsonrpc": "2.0", "id": 1, "method": 7}"#, -32600, "invalid_request"),
        (br#"{"jsonrpc": "2.0", "id": {}, "method": "daemon.status"}"#, -32600, "invalid_request"),
        (br#"{"jsonrpc": "2.0", "id": 1, "method": "daemon.dance"}"#, -32601, "method_not_found"),
    ] {
        rpc.send(line);
        let error = rpc.reply().unwrap()["error"].take();
        let found = (error["code"].as_i64().unwrap(), error["data"]["kind"].text());
        assert_eq!(found, (code, kind), "{:.80}", String::from_utf8_lossy(line));
    }
    rpc.send("\r\n{\"jsonrpc\": \"2.0\", \"id\": \"bare\", \"method\": \"daemon.status\"}\r");
    let reply = rpc.reply().unwrap();
    assert_eq!((reply["id"].text(), &reply["result"]["running"]), ("bare", &json!(true)));
}

#[test]
fn a_message_may_fill_16_mib_and_no_more() {
    let hermes = Hermes::new(|_| Reply::silence());
    let mut rpc = hermes.rpc();
    let status = request(0, "daemon.status", json!({})).to_string();
    let padded = |length: usize| status.clone() + &" ".repeat(length - status.len());
    rpc.send(padded((16 << 20) + 1));
    assert_eq!(rpc.reply().unwrap()["error"]["data"]["kind"], "too_large");
    rpc.send(padded(16 << 20));
    assert_eq!(rpc.reply().unwrap()["result"]["running"], true);
}

#[test]
fn a_batch_gets_one_reply_and_a_notification_none() {
    let hermes = Hermes::new(|_| Reply::silence());
    let mut rpc = hermes.rpc();
    let notification = json!({"jsonrpc": "2.0", "method": "daemon.status"});
    rpc.send(notification.to_string());
    rpc.send(json!([notification]).to_string());
    let batch = json!([
        request(1, "daemon.status", json!({})),
        notification,
        request(2, "daemon.dance", json!({})),
        request(3, "daemon.subscribe", json!({})),
        "junk",
    ]);
    rpc.send(batch.to_string());
    rpc.half_close();

    let replies = rpc.reply().unwrap();
    let reply = |id: Value| replies.items().iter().find(|reply| reply["id"] == id).unwrap();
    assert_eq!(replies.items().len(), 4);
    assert_eq!(reply(json!(1))["result"]["running"], true);
    assert_eq!(reply(json!(2))["error"]["code"], -32601);
    assert!(reply(json!(3))["error"].is_object());
    assert_eq!(reply(Value::Null)["error"]["code"], -32600);
    assert_eq!(rpc.reply(), None);
}

#[test]
fn a_half_closed_client_gets_its_replies_and_its_events() {
    let gate = Gate::new();
    let held = gate.clone();
    let hermes = Hermes::new(move |_| Reply::text("done").after(&held));
    let session = hermes.rpc().session();
    let mut rpc = hermes.rpc();
    rpc.send(request(1, "session.subscribe", json!({"session_id": session})).to_string());
    rpc.send(
        request(2, "session.prompt", json!({"session_id": session, "text": "hi"})).to_string(),
    );
    rpc.half_close();
    for _ in 0..2 {
        assert_eq!(rpc.reply().unwrap().get("error"), None);
    }
    gate.open();
    assert_eq!(rpc.wait_quiet(&session, 0)["answer"], "done");
}

#[test]
fn clients_that_stall_or_vanish_hold_nobody_up() {
    use std::io::Write;

    let hermes = Hermes::new(|_| Reply::text("done"));
    hermes.start_daemon();
    let connect = || std::os::unix::net::UnixStream::connect(hermes.socket()).unwrap();
    let status = format!("{}\n", request(1, "daemon.status", json!({})));
    let (mut mid_line, mut deaf) = (connect(), connect());
    mid_line.write_all(&status.as_bytes()[..20]).unwrap();
    deaf.set_nonblocking(true).unwrap();
    let _ = deaf.write_all(status.repeat(50_000).as_bytes());
    (0..50).for_each(|_| connect().write_all(status.as_bytes()).unwrap());

    assert_eq!(hermes.run(&["-z", "hello"]).ok(), "done\n");
    let pid = hermes.daemon_pid();
    hermes.run(&["daemon", "stop"]).ok();
    wait_gone(pid);
}

#[test]
#[ignore = "needs root, to act as another user: packaging/components/root-tests.sh"]
fn another_user_is_refused_even_when_the_folders_let_them_in() {
    const NOBODY: u32 = 65534;
    let hermes = Hermes::new(|_| Reply::silence());
    hermes.start_daemon();
    let socket = hermes.socket();
    let fixture = hermes.user_home.parent().unwrap();
    for path in socket.ancestors().take_while(|path| path.starts_with(fixture)) {
        std::fs::set_permissions(path, std::fs::Permissions::from_mode(0o777)).unwrap();
    }
    let ask_as = |uid: u32| {
        let mut socat = hermes.program("socat");
        socat
            .args(["-t", "60", "-", &format!("UNIX-CONNECT:{}", socket.display())])
            .uid(uid)
            .gid(uid);
        socat.run_with_input(format!("{}\n", request(1, "daemon.status", json!({}))))
    };
    assert_contains(&ask_as(0).stdout, "\"result\"");
    let refused = ask_as(NOBODY);
    assert_lacks(&refused.stderr, "Permission denied");
    assert_lacks(&refused.stdout, "\"result\"");
}
