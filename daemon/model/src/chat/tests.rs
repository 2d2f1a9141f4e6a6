//! Tests of reading and writing the Chat Completions dialect.

use hermes_core::epoch::Epoch;
use hermes_home::config::{Config, Settings};
use hermes_proto::env::Env;
use hermes_proto::history::{Message, ToolMessage, UserKind, UserMessage};
use serde_json::{Value, json};

use super::*;
use crate::assemble::Assembler;
use crate::failure::FailureKind;
use crate::tests::rounds;
use crate::view::RequestView;
use crate::{Endpoint, Failure, MAX_REPLY_BYTES, ModelChoice, Reply, ReplyFlaw};

const ORIGIN: &str = "http://h/v1 m";

/// The reply, and the text that was shown on the way.
fn assemble<'a>(chunks: impl IntoIterator<Item = &'a [u8]>) -> Result<(Reply, String), Failure> {
    let shown = std::cell::RefCell::new(String::new());
    let on_text = |text: &str| shown.borrow_mut().push_str(text);
    let mut assembler = Assembler::new(Box::<ChatReader>::default(), ORIGIN.into(), 100);
    chunks.into_iter().try_for_each(|chunk| assembler.feed(chunk, &on_text))?;
    assembler.end_of_stream(&on_text)?;
    Ok((assembler.finish(&[], &[])?, shown.into_inner()))
}

fn of_body(body: &str) -> Result<Reply, Failure> {
    assemble([body.as_bytes()]).map(|(reply, _)| reply)
}

fn of_deltas(deltas: &[impl std::fmt::Display], finish: &str) -> Result<Reply, Failure> {
    let events =
        deltas.iter().map(|delta| format!("data: {{\"choices\":[{{\"delta\":{delta}}}]}}\n\n"));
    let last = json!({"choices": [{"finish_reason": finish}]});
    of_body(&format!("{}data: {last}\n\n", events.collect::<String>()))
}

fn call(id: &str, name: &str, arguments: impl Into<Value>) -> Value {
    let function = json!({"name": name, "arguments": arguments.into()});
    json!({"tool_calls": [{"index": 0, "id": id, "function": function}]})
}

fn rendered(section: &str, history: &[Message]) -> Value {
    let env = Env::from_iter([("OPENAI_API_KEY", "k")]);
    let config = Config::parse(&format!("model: {{{section}}}"), &env).unwrap();
    let endpoint = Endpoint::for_root(&Settings { config, env }, &ModelChoice::default()).unwrap();
    let epoch =
        Epoch { model: endpoint.model().into(), tools: crate::tests::tools(), ..Epoch::default() };
    serde_json::to_value(render(&RequestView::new(&endpoint, &epoch, history, &[]))).unwrap()
}

fn result(id: &str) -> Message {
    Message::Tool(ToolMessage {
        call_id: id.into(),
        tool: "t".into(),
        text: id.into(),
        ..ToolMessage::default()
    })
}

fn random_text(random: &mut fastrand::Rng) -> String {
    let pieces = ["a", " ", "é", "🙂", "漢", "\"", "\\", "\n", "\r", "\\ud83d", "data: ", "}{"];
    (0..random.usize(1..12)).map(|_| pieces[random.usize(..pieces.len())]).collect::<String>() + "."
}

/// JSON strings that join to `text`, cut between UTF-16 units as a JavaScript server would cut them.
fn random_pieces(text: &str, random: &mut fastrand::Rng) -> Vec<String> {
    let units: Vec<u16> = text.encode_utf16().collect();
    let escaped = |units: &[u16]| units.iter().map(|u| format!("\\u{u:04x}")).collect::<String>();
    let pieces = units.chunks(random.usize(1..8)).map(|units| match String::from_utf16(units) {
        Ok(text) if random.bool() => json!(text).to_string(),
        _ => format!("\"{}\"", escaped(units)),
    });
    pieces.collect()
}

/// A stream in one of the many styles of servers, its text, and the arguments of its calls.
fn random_stream(random: &mut fastrand::Rng) -> (String, String, Vec<String>) {
    let text = random_text(random);
    let pieces = random_pieces(&text, random);
    let mut deltas: Vec<_> =
        pieces.iter().map(|piece| format!("{{\"content\":{piece}}}")).collect();
    let arguments: Vec<_> = (0..random.usize(..4))
        .map(|n| json!({"n": n, "s": random_text(random)}).to_string())
        .collect();
    let (indexing, repeats) = (random.u8(..3), random.bool());
    for (n, arguments) in arguments.iter().enumerate() {
        let index =
            [&format!("\"index\":{n},"), "\"index\":0,", ""][usize::from(indexing)].to_owned();
        for (at, piece) in random_pieces(arguments, random).iter().enumerate() {
            let (id, name) = match at == 0 || repeats {
                true => (format!("\"id\":\"c{n}\","), "\"name\":\"tool\","),
                false => Default::default(),
            };
            let function = format!("\"function\":{{{name}\"arguments\":{piece}}}");
            deltas.push(format!("{{\"tool_calls\":[{{{index}{id}{function}}}]}}"));
        }
    }
    let chunks = deltas.iter().map(|delta| format!("{{\"choices\":[{{\"delta\":{delta}}}]}}"));
    let ending = [
        r#"{"choices":[{"delta":{},"finish_reason":"stop"}]}"#,
        r#"{"choices":[],"usage":{"prompt_tokens":7,"completion_tokens":3}}"#,
        "[DONE]",
    ];
    let newline = ["\n", "\r\n", "\r"][random.usize(..3)];
    let mut stream = String::from(["", "\u{feff}", "\n"][random.usize(..3)]);
    for data in chunks.chain(ending.map(String::from)) {
        let before = ["", "", ": PROCESSING\n\n", "event: message\n"][random.usize(..4)];
        let (space, after) = (["", " "][random.usize(..2)], ["\n", "\n\n"][random.usize(..2)]);
        stream += &format!("{before}data:{space}{data}{after}").replace('\n', newline);
    }
    (stream, text, arguments)
}

fn random_chunks<'a>(mut bytes: &'a [u8], random: &mut fastrand::Rng) -> Vec<&'a [u8]> {
    let longest = [1, 7, 300][random.usize(..3)];
    std::iter::from_fn(|| bytes.split_off(..random.usize(1..=longest).min(bytes.len().max(1))))
        .collect()
}

#[test]
fn any_chunking_of_any_stream_gives_the_reply_that_was_sent() {
    for seed in 0..rounds(500) {
        let random = &mut fastrand::Rng::with_seed(seed);
        let (stream, text, arguments) = random_stream(random);
        let (reply, shown) = assemble(random_chunks(stream.as_bytes(), random))
            .unwrap_or_else(|failure| panic!("seed {seed}: {failure}"));
        assert_eq!((&reply.message.text, &shown), (&text, &text), "seed {seed}");
        let calls = reply.message.tool_calls.iter().filter(|call| call.defect.is_none());
        assert!(calls.map(|call| &call.arguments).eq(&arguments), "seed {seed}: {reply:?}");
        assert_eq!((reply.tokens.input, reply.tokens.output), (7, 3), "seed {seed}");
    }
}

#[test]
fn a_stream_cut_anywhere_is_retried_or_already_whole() {
    for seed in 0..rounds(500) {
        let random = &mut fastrand::Rng::with_seed(seed);
        let (stream, ..) = random_stream(random);
        let cut = random.usize(..stream.len());
        match assemble([&stream.as_bytes()[..cut]]) {
            Ok((reply, _)) => assert_eq!(reply.message, of_body(&stream).unwrap().message),
            Err(failure) => assert_eq!(failure.kind, FailureKind::Broken, "seed {seed}: {failure}"),
        }
    }
}

#[test]
fn whatever_a_damaged_stream_yields_is_safe_to_replay() {
    for seed in 0..rounds(2000) {
        let random = &mut fastrand::Rng::with_seed(seed);
        let mut stream = random_stream(random).0.into_bytes();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..stream.len());
            stream[at] = b"\"\\{}0d \n\xff"[random.usize(..9)];
        }
        let Ok((Reply { message, .. }, _)) = assemble([&stream[..]]) else { continue };
        let mut ids = std::collections::HashSet::new();
        for call in &message.tool_calls {
            assert!(!call.id.is_empty() && ids.insert(&call.id), "seed {seed}");
            let valid = |c: char| c.is_ascii_alphanumeric() || "_-".contains(c);
            assert!(!call.name.is_empty() && call.name.chars().all(valid), "seed {seed}");
            let arguments: Value = serde_json::from_str(&call.arguments).unwrap();
            assert!(arguments.is_object(), "seed {seed}");
        }
    }
}

#[test]
fn arguments_become_objects_or_defects() {
    for (given, finish, expected) in [
        (json!(""), "stop", &[Ok("{}")][..]),
        (json!({"a": 1}), "stop", &[Ok(r#"{"a":1}"#)]),
        (json!(r#"{}{"a":1}{"a":1}"#), "stop", &[Ok(r#"{"a":1}"#)]),
        (json!(r#"{"a":1} {"a":2}"#), "stop", &[Ok(r#"{"a":1}"#), Ok(r#"{"a":2}"#)]),
        (json!(r#"{"a":"\ud83d"}"#), "stop", &[Ok(r#"{"a":"\ufffd"}"#)]),
        (json!(r#"{"a":1},"b":2}"#), "stop", &[Err("not a valid JSON object")]),
        (json!("{\"a\":\"1\n\\\",}\",}"), "stop", &[Ok(r#"{"a":"1\u000a\",}"}"#)]),
        (json!(r#""{\"a\":1}""#), "stop", &[Ok(r#"{"a":1}"#)]),
        (json!("[1]"), "stop", &[Err("not a valid JSON object")]),
        (json!(""), "length", &[Err("cut off")]),
        (json!(r#"{"a":1}{"a":"#), "length", &[Ok(r#"{"a":1}"#), Err("cut off")]),
    ] {
        let calls =
            of_deltas(&[call("c", "tool", given.clone())], finish).unwrap().message.tool_calls;
        assert_eq!(calls.len(), expected.len(), "{given}");
        for (call, expected) in calls.iter().zip(expected) {
            assert_eq!(call.arguments, expected.unwrap_or("{}"), "{given}");
            match (&call.defect, expected) {
                (Some(defect), Err(part)) => assert!(defect.contains(part), "{defect}"),
                (defect, expected) => assert!(defect.is_none() && expected.is_ok(), "{given}"),
            }
        }
    }
}

#[test]
fn replies_without_an_answer_fail_each_in_its_own_way() {
    let flaw = |text, finish| of_deltas(&[json!({"content": text})], finish).unwrap().flaw;
    assert_eq!(flaw("half", "length"), Some(ReplyFlaw::Cut));
    assert_eq!(flaw(" ", "stop"), Some(ReplyFlaw::Empty));
    let filtered = of_deltas(&[json!({"content": "so"})], "content_filter").unwrap_err();
    assert_eq!((filtered.kind, filtered.partial_text()), (FailureKind::Refused, Some("so")));
    for body in ["", "data: [DONE]\n\n", ": ping\n\n", "<html>", "{\"choices\":[{\"mess"] {
        assert_eq!(of_body(body).unwrap_err().kind, FailureKind::Broken, "{body}");
    }
}

#[test]
fn an_error_inside_a_stream_is_classed_like_a_status() {
    for (event, kind) in [
        (json!({"error": {"code": 502, "message": "boom"}, "choices": []}), FailureKind::Outage),
        (
            json!({"error": {"type": "insufficient_quota", "message": "boom"}}),
            FailureKind::OutOfCredit,
        ),
        (json!({"object": "error", "code": 400, "message": "boom"}), FailureKind::Final),
        (json!({"error": "boom"}), FailureKind::Broken),
    ] {
        let failure = of_body(&format!("data: {event}\n\n")).unwrap_err();
        assert_eq!(failure.kind, kind, "{event}");
        assert!(failure.to_string().contains("boom"), "{failure}");
    }
}

#[test]
fn a_plain_document_is_a_reply_and_missing_usage_is_estimated() {
    let body =
        json!({"choices": [{"message": {"content": [{"type": "text", "text": "12345678"}]}}]});
    let reply = of_body(&format!("\n\n{body:#}")).unwrap();
    assert_eq!(reply.message.text, "12345678");
    assert_eq!((reply.tokens.input, reply.tokens.output), (100, 2));
    assert!(reply.tokens.estimated);
}

#[test]
fn usage_within_a_choice_counts_and_an_early_count_does_not_hide_later_text() {
    let usage = json!({"prompt_tokens": 7, "completion_tokens": 1});
    let event = |choice: Value| format!("data: {}\n\n", json!({"choices": [choice]}));
    let whole = event(json!({"delta": {"content": "hi"}, "finish_reason": "stop", "usage": usage}));
    let tokens = of_body(&whole).unwrap().tokens;
    assert_eq!((tokens.input, tokens.output, tokens.estimated), (7, 1, false));

    let mut assembler = Assembler::new(Box::<ChatReader>::default(), ORIGIN.into(), 100);
    let unfinished = event(json!({"delta": {"content": "word ".repeat(800)}, "usage": usage}));
    assembler.feed(unfinished.as_bytes(), &|_| ()).unwrap();
    assert!(assembler.tokens().estimated && assembler.tokens().output >= 1000);
}

#[test]
fn an_endless_reply_or_line_is_refused() {
    let filler = "x".repeat(1 << 20);
    let event = format!("data: {}\n\n", json!({"choices": [{"delta": {"content": filler}}]}));
    for chunk in [event, filler] {
        let chunks = std::iter::repeat_n(chunk.as_bytes(), (MAX_REPLY_BYTES >> 20) + 1);
        assert_eq!(assemble(chunks).unwrap_err(), Failure::too_large());
    }
}

#[test]
fn provider_data_goes_back_only_to_its_origin() {
    let signature = json!({"google": {"thought_signature": "sig"}});
    let deltas = [
        json!({"reasoning_content": "hm", "reasoning": "copy", "reasoning_details": [{"n": 1}]}),
        json!({"reasoning_content": "m", "reasoning_details": [{"n": 2}]}),
        call("c", "tool", "{}"),
        json!({"tool_calls": [{"extra_content": signature}]}),
    ];
    let history = [Message::Assistant(of_deltas(&deltas, "stop").unwrap().message), result("c")];
    let plain = json!({"role": "assistant", "content": null, "tool_calls": [
        {"id": "c", "type": "function", "function": {"name": "tool", "arguments": "{}"}}]});
    let mut full = plain.clone();
    full["reasoning_content"] = json!("hmm");
    full["reasoning_details"] = json!([{"n": 1}, {"n": 2}]);
    full["tool_calls"][0]["extra_content"] = signature;
    assert_eq!(rendered("default: m, base_url: http://h/v1", &history)["messages"][0], full);
    assert_eq!(rendered("default: n, base_url: http://h/v1", &history)["messages"][0], plain);
    assert_eq!(rendered("default: m, base_url: http://i/v1", &history)["messages"][0], plain);
}

#[test]
fn results_follow_the_order_of_their_calls_and_a_steer_follows_them() {
    let calls = of_deltas(&[call("a", "tool", "{}"), call("b", "tool", "{}")], "stop").unwrap();
    let steer = Message::User(UserMessage::new(UserKind::Steer, "steer"));
    let history = [Message::Assistant(calls.message), result("b"), result("a"), steer];
    let texts = |model: &str| {
        let request = rendered(&format!("default: {model}, base_url: http://h"), &history);
        Value::from_iter(
            request["messages"].as_array().unwrap().iter().map(|m| m["content"].clone()),
        )
    };
    assert_eq!(texts("m"), json!([null, "a", "b", "steer"]));
    assert_eq!(texts("devstral-2"), json!([null, "a", "b", "Noted.", "steer"]));
}

#[test]
fn openai_gets_its_own_names_for_things() {
    let request =
        rendered("default: openai/gpt-5.6, api_mode: chat_completions, max_tokens: 9", &[]);
    assert_eq!(request["model"], "gpt-5.6");
    assert_eq!(request["reasoning_effort"], "none");
    assert_eq!((&request["max_completion_tokens"], request.get("max_tokens")), (&json!(9), None));
    assert_eq!(rendered("default: m, base_url: http://h, max_tokens: 9", &[])["max_tokens"], 9);
}
