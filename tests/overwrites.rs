//! A write destroys nothing that its agent has not seen.

use std::fs;

use crate::support::*;

fn read(agent: &mut ScriptedAgent, path: &str) -> Value {
    agent.call("read_file", json!({"path": path}))
}

fn write(agent: &mut ScriptedAgent, path: &str, content: &str) -> Value {
    agent.call("write_file", json!({"path": path, "content": content}))
}

fn replace(agent: &mut ScriptedAgent, path: &str, old: &str, new: &str) -> Value {
    agent.call("patch", json!({"path": path, "old_string": old, "new_string": new}))
}

fn patch(agent: &mut ScriptedAgent, body: &str) -> Value {
    agent.call("patch", json!({"patch": format!("*** Begin Patch\n{body}\n*** End Patch")}))
}

#[track_caller]
fn done(result: Value) -> Value {
    assert!(result["error"].is_null(), "{result}");
    result
}

#[track_caller]
fn refused(result: Value, reason: &str) {
    assert_contains(result["error"].as_str().unwrap_or("it was done"), reason);
}

fn bytes(hermes: &Hermes, path: &str) -> Vec<u8> {
    fs::read(hermes.project.join(path)).unwrap()
}

fn backups(hermes: &Hermes, session: &str) -> Vec<String> {
    let copies = fs::read_dir(hermes.home.join("sessions").join(session).join("replaced"));
    copies.into_iter().flatten().map(|copy| hermes.read(copy.unwrap().path())).collect()
}

const STALE: &str = "has changed since you last read or wrote it";

#[test]
fn an_edit_by_hand_survives_every_way_to_replace_a_file_even_after_a_crash() {
    let hermes = Hermes::new(scripted_calls);
    hermes.write("plan", "one\ntwo\n");
    hermes.write("other", "x\n");
    let mut agent = ScriptedAgent::new(&hermes);
    read(&mut agent, "plan");
    hermes.crash_and_restart();
    agent.rpc = hermes.rpc();
    agent.rpc.subscribe(&agent.session, 0);
    hermes.write("plan", "one\nTWO\n");

    refused(write(&mut agent, "plan", "new\n"), STALE);
    for body in ["", "\n*** Add File: plan\n+new", "\n*** Move File: other -> plan"] {
        refused(patch(&mut agent, &format!("*** Delete File: plan{body}")), STALE);
    }
    refused(patch(&mut agent, "*** Move File: plan -> moved\n*** Delete File: moved"), STALE);
    // A patch keeps the edit, and does not count as having seen it.
    done(replace(&mut agent, "plan", "one", "1"));
    refused(write(&mut agent, "plan", "new\n"), STALE);
    assert_eq!(hermes.read("plan"), "1\nTWO\n");

    read(&mut agent, "plan");
    done(replace(&mut agent, "plan", "1", "I"));
    done(write(&mut agent, "plan", "mine\n"));
    done(write(&mut agent, "plan", "mine again\n"));
    hermes.write("plan", "by hand\n");
    refused(write(&mut agent, "plan", "new\n"), STALE);
    assert!(backups(&hermes, &agent.session).is_empty());
}

#[test]
fn pages_add_up_and_a_cut_or_binary_view_never_does() {
    let hermes = Hermes::new(scripted_calls);
    hermes.write("rows", (1..=1100).map(|row| format!("row {row}\n")).collect::<String>());
    hermes.write("wide", format!("short\n{}\n", "x".repeat(5000)));
    hermes.write("blob", b"a\0b");
    let mut agent = ScriptedAgent::new(&hermes);
    for (offset, next) in [(1001, "offset=1 "), (1, "offset=501 ")] {
        agent.call("read_file", json!({"path": "rows", "offset": offset}));
        refused(write(&mut agent, "rows", "few\n"), next);
    }
    agent.call("read_file", json!({"path": "rows", "offset": 501}));
    done(write(&mut agent, "rows", "few\n"));
    for (path, reason) in [("wide", "line 2 of"), ("blob", "was binary")] {
        read(&mut agent, path);
        refused(write(&mut agent, path, "short\n"), reason);
    }
    done(replace(&mut agent, "wide", "short", "brief"));
    refused(write(&mut agent, "wide", "short\n"), "was cut");
    assert_contains(done(patch(&mut agent, "*** Delete File: wide"))["warning"].text(), "kept in");
    assert_eq!(backups(&hermes, &agent.session), [format!("brief\n{}\n", "x".repeat(5000))]);
}

#[test]
fn a_file_never_read_is_backed_up_or_refused_if_it_changed_during_the_turn() {
    let gate = Gate::new();
    let hermes = Hermes::new({
        let gate = gate.clone();
        move |request| {
            if request.is("slow") && request.step() == 0 {
                Reply::call("write_file", json!({"path": "new", "content": "mine\n"})).after(&gate)
            } else {
                scripted_calls(request)
            }
        }
    });
    hermes.write("old", "precious\n");
    hermes.write("keys", format!("{KEY}\n"));
    let mut agent = ScriptedAgent::new(&hermes);
    assert_contains(done(write(&mut agent, "old", "mine\n"))["warning"].text(), "replaced/");
    refused(write(&mut agent, "keys", "mine\n"), "holds a secret");
    assert_eq!(backups(&hermes, &agent.session), ["precious\n"]);

    let id = hermes.spawn("slow");
    gate.wait_reached(1);
    hermes.write("new", "by hand\n");
    let file = fs::File::options().write(true).open(hermes.project.join("new")).unwrap();
    // The kernel's own stamp can lag the clock by a tick.
    file.set_modified(std::time::SystemTime::now()).unwrap();
    gate.open();
    hermes.wait(&id);
    refused(hermes.model.last("slow").last_result(), "while you were at work");
    assert_eq!(hermes.read("new"), "by hand\n");
}

#[test]
fn a_read_counts_from_the_next_reply_until_a_compaction() {
    let write_it = || json!({"path": "a", "content": "mine\n"});
    let hermes = Hermes::new(move |request| match &*request.last_text() {
        "both" => Reply::call("read_file", json!({"path": "a"})).and_call("write_file", write_it()),
        _ => scripted_calls(request),
    });
    hermes.write("a", "theirs\n");
    let mut agent = ScriptedAgent::new(&hermes);
    agent.rpc.turn(&agent.session, "both");
    refused(hermes.model.requests().pop().unwrap().last_result(), "same reply");
    done(agent.call("write_file", write_it()));

    agent.rpc.call("session.compact", json!({"session_id": agent.session}));
    agent.rpc.wait_for(json!({"type": "compacted"}));
    refused(write(&mut agent, "a", "from memory\n"), "no longer all in your context");
    read(&mut agent, "a");
    done(write(&mut agent, "a", "afresh\n"));
}

#[test]
fn a_script_goes_by_its_own_reads_and_they_are_not_the_models() {
    let hermes = Hermes::new(scripted_calls);
    hermes.write("a", "one\n");
    let mut agent = ScriptedAgent::new(&hermes);
    read(&mut agent, "a");
    hermes.write("a", "by hand\n");
    let code = "from hermes_tools import *
print(write_file('a', 'lost')['error'])
page = read_file('a')['content']
print(write_file('b', page)['error'])
print(write_file('a', page[2:] + '\\nmore\\n')['bytes_written'])";
    let output = agent.call("execute_code", json!({"code": code}))["output"].take();
    assert_contains(output.text(), STALE);
    assert_contains(output.text(), "read_file's output");
    refused(write(&mut agent, "a", "one\ntwo\n"), STALE);
    assert_eq!(hermes.read("a"), "by hand\nmore\n");
}

#[test]
fn numbered_output_is_refused_and_a_table_with_a_counting_column_is_not() {
    let hermes = Hermes::new(scripted_calls);
    hermes.write("a.py", "import os\n\nprint(1)\n");
    hermes.write("line", "old\n");
    let mut agent = ScriptedAgent::new(&hermes);
    let page = read(&mut agent, "a.py")["content"].text().replace("print(1)", "print(2)");
    read(&mut agent, "line");
    for (path, content) in [("a.py", &*page), ("copy.py", &page), ("line", "1|new\n")] {
        refused(write(&mut agent, path, content), "read_file's output");
    }
    refused(patch(&mut agent, "*** Add File: b.py\n+1|import os"), "read_file's output");
    done(write(&mut agent, "table", "1|ada\n2|bob\n"));
    let page = read(&mut agent, "table")["content"].take();
    refused(write(&mut agent, "table", page.text()), "read_file's output");
    done(write(&mut agent, "table", "1|ada\n2|bob\n3|cy\n"));
}

#[test]
fn a_file_that_is_not_utf8_is_reported_as_such_and_keeps_its_bytes() {
    let hermes = Hermes::new(scripted_calls);
    hermes.write("de", b"door=T\xfcr\r\nn=1\n");
    let mut agent = ScriptedAgent::new(&hermes);
    refused(write(&mut agent, "de", "x\n"), "is not UTF-8");
    assert_contains(read(&mut agent, "de")["hint"].text(), "not UTF-8");
    refused(write(&mut agent, "de", "door=T\u{fffd}r\n"), "is not UTF-8");
    assert_contains(done(replace(&mut agent, "de", "n=1", "n=2"))["note"].text(), "not UTF-8");
    refused(replace(&mut agent, "de", "n=2", "n=ß"), "`encoding`");

    let page = agent.call("read_file", json!({"path": "de", "encoding": "latin-1"}));
    assert_eq!([&page["content"], &page["encoding"]], ["1|door=Tür\n2|n=2", "windows-1252"]);
    done(replace(&mut agent, "de", "n=2", "n=ß"));
    done(write(&mut agent, "de", "door=Tür\nn=ß\nx\n"));
    refused(write(&mut agent, "de", "door=门\n"), "windows-1252 has no `门`");
    assert_eq!(bytes(&hermes, "de"), b"door=T\xfcr\r\nn=\xdf\nx\n");
    let found = agent.call("search_files", json!({"pattern": "Tür", "encoding": "latin1"}));
    assert_eq!(found["matches"].column("content"), ["door=Tür"]);
    done(agent.call("write_file", json!({"path": "de", "content": "Tür\n", "encoding": "utf-8"})));
    assert_eq!(hermes.read("de"), "Tür\n");
    refused(agent.call("read_file", json!({"path": "de", "encoding": "x"})), "no known encoding");

    // One character has two codes in Shift JIS, and only one of them is ever written.
    hermes.write("jp", b"\x87\x90 a\n");
    let edit = json!({"path": "jp", "old_string": "a", "new_string": "b", "encoding": "sjis"});
    refused(agent.call("patch", edit), "would not survive");
}

#[test]
fn a_byte_order_mark_names_the_encoding_and_stays() {
    let utf16 = |text: &str| Vec::from_iter(text.encode_utf16().flat_map(u16::to_be_bytes));
    let hermes = Hermes::new(scripted_calls);
    hermes.write("a", utf16("\u{feff}größe=1\r\n"));
    let mut agent = ScriptedAgent::new(&hermes);
    let page = read(&mut agent, "a");
    assert_eq!([&page["content"], &page["encoding"]], ["1|größe=1", "UTF-16BE"]);
    done(replace(&mut agent, "a", "=1", "=2\nb"));
    assert_eq!(bytes(&hermes, "a"), utf16("\u{feff}größe=2\r\nb\r\n"));
    done(write(&mut agent, "a", "ü\n"));
    assert_eq!(bytes(&hermes, "a"), utf16("\u{feff}ü\r\n"));
}

#[test]
fn extended_attributes_stay_and_a_split_hard_link_is_reported() {
    let hermes = Hermes::new(scripted_calls);
    hermes.write("a", "one\n");
    let python = |code: &str| hermes.program("python3").args(["-c", code]).run().ok();
    python("import os; os.setxattr('a', 'user.tag', b'kept'); os.link('a', 'twin')");
    let mut agent = ScriptedAgent::new(&hermes);
    assert_contains(replace(&mut agent, "a", "one", "two")["warning"].text(), "1 other hard link");
    assert!(patch(&mut agent, "*** Move File: a -> b")["warning"].is_null());
    assert_eq!(python("import os; print(os.getxattr('b', 'user.tag').decode())"), "kept\n");
}
