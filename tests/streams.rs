//! Replies as servers really send them: glued, cut, silent or malformed.

mod billing;
mod caches;
mod downgrades;
mod poor_replies;

use crate::providers::in_turn;
use crate::support::*;

const SHORT_IDLE_TIMEOUT: &str = "providers:\n  custom:\n    stale_timeout_seconds: 0.5";

/// A user of this provider, whose server is the scripted model. `rest` goes on in the `model` section.
fn user_of(
    provider: &str,
    rest: &str,
    script: impl Fn(&Request) -> Reply + Send + Sync + 'static,
) -> Hermes {
    let hermes = Hermes::unconfigured(script);
    let url = hermes.model.url();
    let model = format!("model:\n  provider: {provider}\n  base_url: {url}\n  api_key: {KEY}");
    hermes.write(hermes.home.join("config.yaml"), format!("{model}\n{rest}\n"));
    hermes
}

fn chunk(delta: Value) -> Value {
    json!({"choices": [{"index": 0, "delta": delta}]})
}

fn stream(deltas: impl IntoIterator<Item = Value>, finish_reason: &str) -> Reply {
    let last = json!({"choices": [{"index": 0, "delta": {}, "finish_reason": finish_reason}]});
    Reply::events(deltas.into_iter().map(chunk).chain([last]))
}

fn call(index: Option<u32>, id: &str, name: &str, arguments: &str) -> Value {
    let mut call = json!({"id": id, "function": {"name": name, "arguments": arguments}});
    if let Some(index) = index {
        call["index"] = json!(index);
    }
    json!({"tool_calls": [call]})
}

fn append(word: &str) -> String {
    json!({"command": format!("echo {word} >> ran")}).to_string()
}

#[test]
fn parallel_calls_all_run_however_they_are_numbered() {
    let shell = |index, id, word| call(index, id, "terminal", &append(word));
    let hermes = Hermes::new(in_turn([
        stream([shell(Some(0), "a", "1"), shell(Some(0), "b", "2")], "tool_calls"),
        stream([shell(None, "a", "3"), shell(None, "b", "4")], "stop"),
        stream([call(Some(0), "c", "terminal", &(append("5") + &append("6")))], "tool_calls"),
        stream([shell(Some(0), "same", "7"), shell(Some(1), "same", "8")], "tool_calls"),
        stream([shell(None, "", "9"), shell(None, "", "10")], "tool_calls"),
        Reply::text("done"),
    ]));
    hermes.run(&["-z", "go"]).ok();
    assert_eq!(hermes.read("ran"), "1\n2\n3\n4\n5\n6\n7\n8\n9\n10\n");
}

#[test]
fn a_call_that_was_cut_off_does_not_run_and_the_model_is_told() {
    let cut = call(Some(0), "a", "write_file", r#"{"path": "notes", "content": "half of"#);
    let hermes = Hermes::new(in_turn([stream([cut], "length"), Reply::text("sorry")]));
    hermes.write("notes", "precious");
    assert_eq!(hermes.run(&["-z", "go"]).ok().trim(), "sorry");
    assert_eq!(hermes.read("notes"), "precious");
    assert_contains(&hermes.model.last("go").last_text(), "cut off");
}

#[test]
fn malformed_replies_do_not_spoil_the_history_even_after_a_crash() {
    let half_pairs = r#"data: {"choices":[{"delta":{"content":"half \ud83d","tool_calls":[
data: {"id":"s","function":{"name":"terminal","arguments":"{\"command\":\"echo \\ud83d\"}"}}
data: ]},"finish_reason":"tool_calls"}]}

data: [DONE]

"#;
    let hermes = Hermes::new(in_turn([
        stream([call(Some(0), "a", "", "{}"), call(Some(1), "b", "no such", "oops")], "tool_calls"),
        Reply::raw([half_pairs]),
        stream([json!({"content": "first", "tool_calls": []})], "tool_calls"),
        Reply::text("second"),
    ]));
    assert_eq!(hermes.run(&["-z", "go"]).ok().trim(), "first");
    hermes.kill_daemon();
    assert_eq!(hermes.run(&["-c", "-z", "again"]).ok().trim(), "second");

    let request = hermes.model.last("go");
    let results = request.results();
    assert_contains(results[0]["error"].text(), "no tool name");
    assert_contains(results[1]["error"].text(), "Unknown tool");
    assert_eq!(results[2]["output"], "\u{fffd}");
    assert_eq!(request.texts(Role::Assistant)[1], "half \u{fffd}");
}

#[test]
fn a_signature_goes_back_after_a_crash_but_never_to_another_model() {
    let signature = json!({"google": {"thought_signature": "c2lnbmVk"}});
    let deltas = [
        json!({"reasoning_content": "thinking"}),
        call(None, "a", "terminal", &append("1")),
        json!({"tool_calls": [{"extra_content": signature}]}),
    ];
    let hermes = Hermes::new(in_turn([stream(deltas, "stop"), Reply::text("done")]));
    hermes.run(&["-z", "go"]).ok();
    hermes.kill_daemon();
    hermes.run(&["-c", "-z", "again"]).ok();
    let replayed = &hermes.model.last("go").body["messages"][2];
    assert_eq!(replayed["tool_calls"][0]["extra_content"], signature);
    assert_eq!(replayed["reasoning_content"], "thinking");

    hermes.run(&["-c", "-z", "once more", "-m", "another"]).ok();
    let request = hermes.model.last("go");
    assert_eq!(request.model, "another");
    assert_lacks(&request.body.to_string(), "c2lnbmVk");
    assert_lacks(&request.body.to_string(), "reasoning_content");
}

#[test]
fn a_cut_chunkless_or_silent_stream_is_retried_and_no_text_is_doubled() {
    let unfinished = format!("data: {}\n\n", chunk(json!({"content": "the whole"})));
    let faults = [
        Reply::text("the whole answer").cut(),
        Reply::raw([unfinished]),
        Reply::raw(Vec::<String>::new()),
        Reply::text("the whole answer").held_midway(&Gate::new()),
        Reply::silence(),
    ];
    let replies = faults.iter().flat_map(|fault| [fault.clone(), Reply::text("the whole answer")]);
    let hermes = Hermes::with_config(SHORT_IDLE_TIMEOUT, in_turn(replies.collect::<Vec<_>>()));
    for _ in &faults {
        assert_eq!(hermes.run(&["-z", "go"]).ok(), "the whole answer\n");
    }
    assert!(hermes.model.requests().len() >= 2 * faults.len());
    assert!(hermes.model.requests().iter().all(|request| request.roles() == [Role::User]));
}

#[test]
fn a_stream_that_keeps_failing_is_given_up() {
    let config = format!("{SHORT_IDLE_TIMEOUT}\nagent:\n  api_max_retries: 1");
    let hermes = Hermes::with_config(&config, |request| match request.is("silent") {
        true => Reply::silence(),
        false => Reply::text("never whole").cut(),
    });
    assert_contains(&hermes.run(&["-z", "silent"]).fails(1), "stale_timeout_seconds");
    let cut = hermes.run(&["-z", "cut"]).exits(1);
    assert_lacks(&cut.stdout, "never");
    assert_eq!(hermes.model.requests_of("cut").len(), 2);
}

#[test]
fn a_server_that_neither_streams_nor_counts_tokens_works() {
    let body = json!({"choices": [{"message": {"role": "assistant", "content": "in one piece"}}]});
    let reply = Reply::raw([body.to_string()]).header("content-type", "application/json");
    let answer = Hermes::new(in_turn([reply])).json(&["-z", "go"]);
    assert_eq!(answer["answer"], "in one piece");
    assert_eq!(answer["tokens"]["output"], 3);
    assert!(answer["tokens"]["input"].as_u64() > Some(100));
}

#[test]
fn a_finished_reply_does_not_wait_for_the_connection_to_close() {
    let event = json!({"choices": [{"delta": {"content": "hello"}, "finish_reason": "stop"}]});
    let chunks = [format!("data: {event}\n\ndata: [DONE]\n\n"), ": never sent\n\n".into()];
    let hermes = Hermes::new(in_turn([Reply::raw(chunks).held_midway(&Gate::new())]));
    assert_eq!(hermes.run(&["-z", "go"]).ok().trim(), "hello");
}
