//! One poor reply neither ends the work nor counts as its success.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::time::Duration;

use super::*;

fn cut(text: &str) -> Reply {
    stream([json!({"content": text})], "length")
}

#[test]
fn an_empty_reply_gets_a_nudge_in_every_dialect() {
    for dialect in Dialect::ALL {
        let replies = in_turn([Reply::shell("true"), Reply::text(""), Reply::text("built")]);
        let hermes = Hermes::with_config(&format!("  api_mode: {}", dialect.mode()), replies);
        let outcome = hermes.json(&["-z", "go"]);
        assert_eq!(outcome["answer"], "built");
        assert_eq!(outcome["tokens"]["input"], 3 * Reply::INPUT_TOKENS);
        assert_contains(&hermes.model.last("go").last_text(), "was empty");
    }
}

#[test]
fn silence_is_accepted_only_after_work_that_did_not_fail() {
    let hermes = Hermes::new(|request| match (request.goal(), request.step()) {
        (goal, 0) if goal.contains("works") => Reply::shell("touch made"),
        (goal, 0) if goal.contains("stumbles") => Reply::call("no_such_tool", json!({})),
        (goal, 0) if goal.contains("errs") => Reply::shell("exit 3"),
        _ => stream([json!({"reasoning_content": "Hm."})], "stop"),
    });
    let entry = hermes.wait(&hermes.spawn("works"));
    assert_eq!((&entry["success"], &entry["api_calls"]), (&json!(true), &json!(3)));
    assert_contains(entry["summary"].text(), "without a report.\n- terminal: touch made");
    for goal in ["stumbles", "errs", "idles"] {
        let entry = hermes.wait(&hermes.spawn(goal));
        assert_eq!(entry["status"], "failed");
        assert_contains(entry["error"].text(), "empty reply");
    }
    assert_eq!(hermes.model.requests_of("idles").len(), 4);
}

#[test]
fn cut_text_is_continued_across_a_crash_and_joined() {
    let gate = Gate::new();
    let held = gate.clone();
    let hermes = Hermes::new(move |request| match request.step() {
        0 => cut("Red, gr"),
        1 => cut("een and").after(&held),
        _ => Reply::text(" blue."),
    });
    let id = hermes.spawn("go");
    assert_contains(&hermes.model.wait_for(|request| request.step() == 1).last_text(), "cut off");
    hermes.crash_and_restart();
    gate.open();
    assert_eq!(hermes.wait(&id)["summary"], "Red, green and blue.");
}

#[test]
fn text_that_never_ends_is_no_success() {
    let hermes = Hermes::new(|_| cut("and "));
    let entry = hermes.wait(&hermes.spawn("go"));
    assert_eq!(entry["status"], "failed");
    assert_contains(entry["error"].text(), "output limit");
    assert_eq!(entry["summary"], "and and and and");
}

#[test]
fn a_reply_cut_by_our_own_cap_is_asked_for_again_with_more() {
    let script = |request: &Request| match request.body["max_tokens"].as_u64().unwrap() {
        ..20_000 if request.step() == 0 => {
            stream([call(None, "a", "write_file", r#"{"path": "big", "content": "x"#)], "length")
        }
        _ => Reply::text("whole"),
    };
    let caps = |config| {
        let hermes = Hermes::with_config(config, script);
        assert_eq!(hermes.json(&["-z", "go", "--budget", "tokens=1M"])["answer"], "whole");
        let requests = hermes.model.requests();
        Value::from_iter(requests.iter().map(|sent| json!([sent.step(), sent.body["max_tokens"]])))
    };
    assert_eq!(caps(""), json!([[0, 16_384], [0, 32_768]]));
    assert_eq!(caps("  max_tokens: 900"), json!([[0, 900], [1, 900]]));
}

/// A server that sends this many keep-alives, 0.2 s apart, and then a reply.
fn pinging(pings: usize) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/v1", listener.local_addr().unwrap());
    std::thread::spawn(move || -> std::io::Result<()> {
        let mut stream = listener.accept()?.0;
        let mut request = BufReader::new(stream.try_clone()?);
        request.read_line(&mut String::new())?;
        stream.write_all(b"HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n")?;
        for _ in 0..pings {
            stream.write_all(b": thinking\n\n")?;
            std::thread::sleep(Duration::from_millis(200));
        }
        write!(stream, "data: {}\n\ndata: [DONE]\n\n", chunk(json!({"content": "at last"})))?;
        std::io::copy(&mut request, &mut std::io::sink()).map(drop)
    });
    url
}

#[test]
fn a_stream_that_pings_is_alive_but_not_for_ever() {
    let run = |pings| {
        let hermes = Hermes::unconfigured(|_| Reply::hang_up());
        let config = format!(
            "model: {{default: m, base_url: '{}'}}\nagent: {{api_max_retries: 0}}\n\
             providers: {{custom: {{stale_timeout_seconds: 1.5}}}}",
            pinging(pings)
        );
        hermes.write(hermes.home.join("config.yaml"), config);
        hermes.run(&["-z", "go"])
    };
    assert_eq!(run(12).ok(), "at last\n");
    assert_contains(&run(usize::MAX).fails(1), "timed out");
}

#[test]
fn an_unknown_finish_reason_is_no_answer_and_runs_no_call() {
    let hermes = Hermes::new(in_turn([
        stream([json!({"content": "half"})], "upstream_hiccup"),
        stream([call(None, "a", "terminal", &append("1"))], "network_error"),
        Reply::text("whole"),
    ]));
    assert_eq!(hermes.run(&["-z", "go"]).ok(), "whole\n");
    assert!(!hermes.project.join("ran").exists());
}

#[test]
fn a_refusal_runs_nothing_says_why_and_is_sent_nowhere_else() {
    let block = json!({"type": "tool_use", "id": "a", "name": "terminal", "input": {"command": "touch ran"}});
    let details = json!({"category": "weapons", "explanation": "Not this."});
    let claude = json!({"type": "message", "content": [block], "stop_reason": "refusal", "stop_details": details});
    let error = json!({"code": "bio_policy", "message": "Not this."});
    let declined = json!({"type": "message", "content": [{"refusal": "Not this."}]});
    let part = json!({"functionCall": {"name": "terminal", "args": {"command": "touch ran"}}});
    let gemini = json!({"content": {"parts": [part]}, "finishReason": "SAFETY", "finishMessage": "Not this."});
    let whole = |body: Value| Reply::raw([body.to_string()]);
    let shell = call(None, "a", "terminal", &append("1"));
    for (dialect, reply) in [
        (Dialect::Chat, stream([shell, json!({"refusal": "Not this."})], "stop")),
        (Dialect::Chat, whole(json!({"error": error})).status(500)),
        (Dialect::Messages, whole(claude)),
        (Dialect::Responses, Reply::events([json!({"type": "error", "error": error})])),
        (Dialect::Responses, whole(json!({"output": [declined]}))),
        (Dialect::Gemini, whole(json!({"candidates": [gemini]}))),
    ] {
        let other = Model::new(|_| Reply::text("gladly"));
        let config = format!(
            "  api_mode: {}\nfallback_providers: [{{base_url: '{}', model: m}}]",
            dialect.mode(),
            other.url()
        );
        let hermes = Hermes::with_config(&config, in_turn([reply]));
        assert_contains(&hermes.run(&["-z", "go"]).fails(1), "Not this.");
        assert_eq!((hermes.model.requests().len(), other.requests().len()), (1, 0));
        assert!(!hermes.project.join("ran").exists());
    }
}

#[test]
fn reasoning_in_the_text_is_not_the_answer_and_goes_back_whole() {
    let pieces = ["<th", "ink>Which file?</think", ">\n\n"].map(|text| json!({"content": text}));
    let shell = call(None, "a", "terminal", &append("1"));
    let hermes = Hermes::new(in_turn([
        stream(pieces.into_iter().chain([shell]), "tool_calls"),
        Reply::text("<think>It ran.</think>"),
        Reply::text("<think>Say so.</think>\nOne line."),
    ]));
    assert_eq!(hermes.run(&["-z", "go"]).ok(), "One line.\n");
    let request = hermes.model.last("go");
    assert_eq!(request.texts(Role::Assistant), ["<think>Which file?</think>\n\n"]);
}

#[test]
fn a_call_written_as_text_is_sent_back_and_is_never_a_success() {
    let written = r#"{"name": "terminal", "parameters": {"command": "touch made"}}"#;
    let hermes = Hermes::new(move |request| match request.step() {
        1 if request.is("learns") => Reply::shell("touch made"),
        2 if request.is("learns") => Reply::text("made"),
        _ => Reply::text(written),
    });
    let entry = hermes.wait(&hermes.spawn("never"));
    assert_eq!(entry["status"], "failed");
    assert_contains(entry["error"].text(), "as text");
    assert!(!hermes.project.join("made").exists());
    assert_eq!(hermes.wait(&hermes.spawn("learns"))["summary"], "made");
    assert_eq!(hermes.model.last("learns").times_told("nothing ran"), 1);
}

#[test]
fn a_call_with_one_clear_meaning_runs() {
    let hermes = Hermes::new(in_turn([
        stream([call(None, "a", "functions.terminal", &append("1"))], "stop"),
        stream([call(None, "b", "terminal<|channel|>commentary", &append("2"))], "stop"),
        stream([call(None, "c", "terminal", "{\"command\": \"true\necho 3 >> ran\",}")], "stop"),
        Reply::text("done"),
    ]));
    hermes.run(&["-z", "go"]).ok();
    assert_eq!(hermes.read("ran"), "1\n2\n3\n");
}

#[test]
fn a_call_that_is_cut_in_two_is_no_answer_and_nor_is_a_control_token() {
    let hermes = Hermes::new(in_turn([
        cut(r#"{"name": "terminal", "argu"#),
        Reply::text(r#"ments": {"command": "touch made"}}"#),
        Reply::shell("true"),
        Reply::text("<|im_end|>"),
        Reply::text("done"),
    ]));
    assert_eq!(hermes.json(&["-z", "go"])["answer"], "done");
    let request = hermes.model.last("go");
    assert_eq!((request.times_told("nothing ran"), request.times_told("was empty")), (1, 1));
}

#[test]
fn a_call_in_the_older_form_runs() {
    let function = json!({"name": "terminal", "arguments": append("1")});
    let hermes = Hermes::new(in_turn([
        stream([json!({"function_call": function})], "function_call"),
        Reply::text("done"),
    ]));
    hermes.run(&["-z", "go"]).ok();
    assert_eq!(hermes.read("ran"), "1\n");
}

#[test]
fn a_stream_that_ends_before_its_usage_is_charged_as_reserved() {
    let last = json!({"choices": [{"delta": {"content": "yes"}, "finish_reason": "stop"}]});
    let output = |end: &str| {
        let hermes = Hermes::new(in_turn([Reply::raw([format!("data: {last}\n\n{end}")])]));
        let outcome = hermes.json(&["-z", "go", "--budget", "tokens=1M"]);
        assert_eq!(outcome["answer"], "yes");
        outcome["tokens"]["output"].clone()
    };
    assert_eq!(output(""), 16_384);
    assert_eq!(output("data: [DONE]\n\n"), 1);
}

#[test]
fn a_server_that_counts_the_cap_against_its_window_gets_a_lower_one() {
    let hermes = Hermes::new(|request| match request.body["max_tokens"].as_u64().unwrap() {
        16_384 => {
            let error = "`inputs` tokens + `max_new_tokens` must be <= 16384";
            Reply::raw([json!({"error": error}).to_string()]).status(422)
        }
        _ => Reply::text("fits"),
    });
    assert_eq!(hermes.json(&["-z", "go", "--budget", "tokens=1M"])["answer"], "fits");
}
