//! Pictures that a person attaches or a tool opens.

use super::{assert_each_extends_the_last, speaking};
use crate::support::*;

const PNG: &[u8] = b"\x89PNG\r\n\x1a\n\0picture";
const PNG_BASE64: &str = "iVBORw0KGgoAcGljdHVyZQ==";

fn open(path: &str) -> Reply {
    Reply::call("read_file", json!({"path": path}))
}

#[test]
fn images_reach_the_model_in_every_dialect_and_no_event() {
    for dialect in Dialect::ALL {
        let hermes = speaking(dialect, |request| match request.step() {
            0 => open("a.png").and_shell("true"),
            _ => Reply::text("seen"),
        });
        hermes.write("a.png", PNG);
        let session = hermes.json(&["--image", "a.png", "-z", "look"])["session_id"].take();
        assert_eq!(hermes.model.requests()[0].images, [PNG_BASE64]);
        hermes.crash_and_restart();
        hermes.run(&["-c", "-z", "again"]).ok();
        assert_eq!(hermes.model.last("look").images, [PNG_BASE64; 2]);
        assert_each_extends_the_last(&hermes.model.requests());
        let events = hermes.rpc().call("session.events", json!({"session_id": session}));
        assert_lacks(&events.to_string(), PNG_BASE64);
    }
}

#[test]
fn a_model_that_refuses_an_image_gets_a_note_and_is_not_sent_it_again() {
    for (status, said) in [(400, "unknown variant"), (500, "image input is not supported")] {
        let hermes = Hermes::new(move |request| match request.images.is_empty() {
            true => Reply::text("blind"),
            false => Reply::error(status, said),
        });
        hermes.write("a.png", PNG);
        assert_eq!(hermes.run(&["-z", "look", "--image", "a.png"]).ok().trim(), "blind");
        hermes.crash_and_restart();
        hermes.run(&["-c", "-z", "again"]).ok();
        assert_eq!(hermes.model.requests().len(), 3);
        assert_eq!(hermes.model.last("look").times_told("\"a.png\" is not shown"), 1);
    }
}

#[test]
fn old_images_make_room_for_new_ones() {
    let hermes = speaking(Dialect::Messages, |request| match request.step() {
        step @ 0..24 => open(&format!("{step}.png")),
        _ => Reply::text("seen"),
    });
    (0..24).for_each(|step| hermes.write(format!("{step}.png"), PNG));
    hermes.run(&["-z", "look"]).ok();
    let requests = hermes.model.requests();
    let counts = Vec::from_iter(requests[19..].iter().map(|request| request.images.len()));
    assert_eq!(counts, [19, 20, 10, 11, 12, 13]);
    assert_each_extends_the_last(&requests[21..]);
}

#[test]
fn what_is_no_image_or_too_large_is_refused_before_anything_is_sent() {
    let hermes = Hermes::new(scripted_calls);
    hermes.write("text.png", "words");
    hermes.write("huge.png", [PNG, &vec![0; 4 << 20]].concat());
    for (file, cause) in [
        ("text.png", "not a PNG"),
        ("huge.png", "3.75 MB"),
        ("none.png", "cannot read"),
        (".", "not a file"),
    ] {
        assert_contains(&hermes.run(&["-z", "look", "--image", file]).fails(1), cause);
    }
    assert!(hermes.model.requests().is_empty());
    let mut agent = ScriptedAgent::new(&hermes);
    hermes.model.take_requests();
    for (images, cause) in [
        (json!([{"data": "?"}]), "base64"),
        (json!(vec![json!({"data": PNG_BASE64}); 11]), "10 images"),
    ] {
        let params = json!({"session_id": agent.session, "text": "look", "images": images});
        assert_contains(&agent.rpc.refused("session.prompt", params).message, cause);
    }
    assert!(hermes.model.requests().is_empty());
    assert_contains(agent.call("read_file", json!({"path": "huge.png"}))["hint"].text(), "3.75 MB");
}

#[test]
fn in_chat_an_image_goes_with_the_next_prompt_only() {
    let hermes = Hermes::new(|request| {
        Reply::text(format!("{} at {}", request.images.len(), request.step()))
    });
    hermes.write("a b.png", PNG);
    let terminal = hermes.terminal(&[]);
    terminal.wait_for("test-model");
    for (typed, shown) in
        [("/image 'a b.png'", "a b.png goes with"), ("look", "1 at 0"), ("more", "1 at 1")]
    {
        terminal.enter(typed);
        terminal.wait_for(shown);
    }
}
