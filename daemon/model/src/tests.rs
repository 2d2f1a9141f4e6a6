//! The dialects other than Chat Completions, and what all four share.

use std::sync::Arc;

use hermes_core::epoch::ToolSpec;
use hermes_home::config::{Config, Settings};
use hermes_proto::env::Env;
use serde_json::{Value, json};

use super::dialect::Dialect::{self, Gemini, Messages, Responses};
use super::*;

pub fn tools() -> Vec<Arc<ToolSpec>> {
    let parameters = serde_json::value::to_raw_value(&json!({"type": "object"})).unwrap();
    vec![Arc::new(ToolSpec { name: "tool".into(), description: "A tool.".into(), parameters })]
}

fn endpoint(yaml: &str) -> Endpoint {
    let names = ["OPENROUTER", "OPENAI", "ANTHROPIC", "GEMINI"];
    let env = Env::from_iter(names.map(|name| (format!("{name}_API_KEY"), "k")));
    let settings = Settings { config: Config::parse(yaml, &env).unwrap(), env };
    Endpoint::for_root(&settings, &ModelChoice::default()).unwrap()
}

fn rendered(endpoint: &Endpoint, history: &[Message]) -> Value {
    let system = vec!["shared".into(), "own".into()];
    let epoch = Epoch { model: endpoint.model.clone(), system, tools: tools(), ..Epoch::default() };
    let body = endpoint.dialect.render(&RequestView::new(endpoint, &epoch, history, &[]));
    serde_json::from_slice(&body.unwrap()).unwrap()
}

fn vendor(dialect: Dialect) -> Endpoint {
    endpoint(
        ["provider: openrouter", "provider: openai", "provider: claude", "provider: gemini"]
            [dialect as usize],
    )
}

fn read<'a>(
    dialect: Dialect,
    chunks: impl IntoIterator<Item = &'a [u8]>,
) -> Result<Reply, Failure> {
    let endpoint = vendor(dialect);
    let mut assembler = Assembler::new(dialect.reader(), endpoint.origin(&endpoint.model), 1);
    chunks.into_iter().try_for_each(|chunk| assembler.feed(chunk, &|_| ()))?;
    assembler.end_of_stream(&|_| ())?;
    assembler.finish(&[], &[])
}

fn sse(events: &Value) -> String {
    json::items(events).iter().map(|event| format!("data: {event}\n\n")).collect()
}

/// Says "é🙂" and calls `tool` with `{"a":1}`, with signed parts on both sides of the text.
fn sample(dialect: Dialect) -> String {
    let start = |index, block| json!({"type": "content_block_start", "index": index, "content_block": block});
    let delta =
        |index, delta| json!({"type": "content_block_delta", "index": index, "delta": delta});
    let done = |item| json!({"type": "response.output_item.done", "item": item});
    let parts = |parts| json!({"candidates": [{"content": {"parts": parts}}]});
    sse(&match dialect {
        Messages => json!([
            start(0, json!({"type": "thinking", "thinking": ""})),
            delta(0, json!({"type": "signature_delta", "signature": "one"})),
            start(1, json!({"type": "text", "text": "é"})),
            delta(1, json!({"type": "text_delta", "text": "🙂"})),
            start(2, json!({"type": "redacted_thinking", "data": "two"})),
            start(3, json!({"type": "text", "text": ""})),
            start(4, json!({"type": "tool_use", "id": "c", "name": "tool"})),
            delta(4, json!({"type": "input_json_delta", "partial_json": "{\"a\":1}"})),
            {"type": "message_delta", "delta": {"stop_reason": "tool_use"}},
        ]),
        Responses => json!([
            done(json!({"type": "reasoning", "id": "r", "summary": [], "encrypted_content": "one"})),
            {"type": "response.output_text.delta", "delta": "é"},
            done(json!({"type": "message", "phase": "commentary", "content": [{"text": "é🙂"}]})),
            done(json!({"type": "reasoning", "id": "without-a-blob"})),
            done(json!({"type": "function_call", "call_id": "c", "name": "tool", "arguments": "{\"a\":1}"})),
            done(json!({"type": "reasoning", "encrypted_content": "with nothing after it"})),
            {"type": "response.completed", "response": {}},
        ]),
        _ => json!([
            parts(json!([{"text": "hm", "thought": true}, {"text": "é"}])),
            parts(json!([{"text": "🙂"}, {"text": "", "thoughtSignature": "one"}])),
            parts(json!([{"functionCall": {"id": "c", "name": "tool", "args": {"a": 1}}, "thoughtSignature": "two"}])),
            {"candidates": [{"finishReason": "STOP"}]},
        ]),
    })
}

fn history(reply: Value, id: &str) -> Vec<Message> {
    let result =
        json!({"role": "tool", "call_id": id, "tool": "tool", "text": "ok", "failed": false});
    let user = |kind, text| json!({"role": "user", "kind": kind, "text": text});
    serde_json::from_value(json!([user("goal", "go"), reply, result, user("steer", "left")]))
        .unwrap()
}

fn foreign(id: &str) -> Vec<Message> {
    let call = json!({"id": id, "name": "tool", "arguments": "{}"});
    history(json!({"role": "assistant", "text": "", "tool_calls": [call]}), id)
}

#[test]
fn signed_parts_go_back_as_and_where_they_came() {
    let replayed = |dialect| {
        let reply = read(dialect, [sample(dialect).as_bytes()]).unwrap().message;
        assert_eq!(
            (reply.text.as_str(), reply.tool_calls[0].arguments.as_str()),
            ("é🙂", "{\"a\":1}")
        );
        rendered(&vendor(dialect), &history(json!(Message::Assistant(reply)), "c"))
    };
    let blocks = json!([
        {"type": "thinking", "thinking": "", "signature": "one"},
        {"type": "text", "text": "é🙂"},
        {"type": "redacted_thinking", "data": "two"},
        {"type": "tool_use", "id": "c", "name": "tool", "input": {"a": 1}},
    ]);
    assert_eq!(replayed(Messages)["messages"][1]["content"], blocks);
    let items = json!([
        {"type": "reasoning", "summary": [], "encrypted_content": "one"},
        {"type": "message", "role": "assistant", "phase": "commentary", "content": "é🙂"},
        {"type": "function_call", "call_id": "c", "name": "tool", "arguments": "{\"a\":1}"},
        {"type": "function_call_output", "call_id": "c", "output": "ok"},
    ]);
    assert_eq!(json::items(&replayed(Responses)["input"])[2..6], *json::items(&items));
    let parts = json!([
        {"text": "é🙂"},
        {"text": "", "thoughtSignature": "one"},
        {"functionCall": {"id": "c", "name": "tool", "args": {"a": 1}}, "thoughtSignature": "two"},
    ]);
    let contents = replayed(Gemini)["contents"].take();
    assert_eq!(contents[1]["parts"], parts);
    assert_eq!(contents[2]["parts"][0]["functionResponse"]["id"], "c");
}

#[test]
fn chunking_changes_nothing_a_cut_is_retried_and_damage_is_safe_to_replay() {
    let random = &mut fastrand::Rng::with_seed(1);
    for dialect in [Messages, Responses, Gemini] {
        let stream = sample(dialect).into_bytes();
        let whole = read(dialect, [&stream[..]]).unwrap();
        for size in 1..20 {
            assert_eq!(read(dialect, stream.chunks(size)).unwrap(), whole);
        }
        for cut in 0..stream.len() - 2 {
            assert_eq!(
                read(dialect, [&stream[..cut]]).unwrap_err().kind,
                FailureKind::Broken,
                "{cut}"
            );
        }
        for _ in 0..rounds(1000) {
            let mut damaged = stream.clone();
            damaged[random.usize(..stream.len())] = b"\"\\{}0d \n\xff"[random.usize(..9)];
            if let Ok(Reply { message, .. }) = read(dialect, [&damaged[..]]) {
                let calls = message.tool_calls.len();
                let body = rendered(&vendor(dialect), &[Message::Assistant(message)]).to_string();
                let marks = ["\"tool_use\"", "\"function_call\"", "\"functionCall\""];
                assert_eq!(
                    marks.map(|mark| body.matches(mark).count()).iter().sum::<usize>(),
                    calls
                );
            }
        }
    }
}

#[test]
fn failures_inside_a_stream_are_classed() {
    let stop = |reason| json!({"type": "message_delta", "delta": {"stop_reason": reason}});
    let finish = |reason| json!({"candidates": [{"finishReason": reason}]});
    let error = json!({"code": "context_length_exceeded", "message": "no"});
    let incomplete = json!({"incomplete_details": {"reason": "upstream_lost"}});
    for (dialect, event, kind) in [
        (
            Messages,
            json!({"type": "error", "error": {"type": "overloaded_error"}}),
            FailureKind::Outage,
        ),
        (Messages, stop("model_context_window_exceeded"), FailureKind::ContextOverflow),
        (Messages, stop("refusal"), FailureKind::Refused),
        (Messages, stop("never_heard_of"), FailureKind::Broken),
        (
            Responses,
            json!({"type": "response.failed", "response": {"error": error}}),
            FailureKind::ContextOverflow,
        ),
        (
            Responses,
            json!({"type": "error", "code": "rate_limit_exceeded"}),
            FailureKind::RateLimited,
        ),
        (
            Responses,
            json!({"type": "response.incomplete", "response": incomplete}),
            FailureKind::Broken,
        ),
        (Gemini, json!({"error": {"code": 503}}), FailureKind::Outage),
        (Gemini, json!({"promptFeedback": {"blockReason": "SAFETY"}}), FailureKind::Refused),
        (Gemini, finish("MALFORMED_FUNCTION_CALL"), FailureKind::Broken),
    ] {
        let failure = read(dialect, [sse(&json!([event])).as_bytes()]).unwrap_err();
        assert_eq!(failure.kind, kind, "{event}");
    }
}

#[test]
fn a_server_that_does_not_stream_is_understood() {
    for (dialect, body) in [
        (Messages, json!({"type": "message", "content": [{"type": "text", "text": "hi"}]})),
        (Responses, json!({"output": [{"type": "message", "content": [{"text": "hi"}]}]})),
        (
            Gemini,
            json!([{"candidates": [{"content": {"parts": [{"text": "hi"}]}, "finishReason": "STOP"}]}]),
        ),
    ] {
        assert_eq!(read(dialect, [body.to_string().as_bytes()]).unwrap().message.text, "hi");
    }
}

#[test]
fn claude_gets_four_breakpoints_at_anthropic_and_through_openrouter() {
    let markers =
        |yaml| rendered(&endpoint(yaml), &foreign("c")).to_string().matches("ephemeral").count();
    assert_eq!(markers("provider: anthropic"), 4);
    assert_eq!(markers("provider: openrouter"), 4);
    assert_eq!(markers("{provider: openrouter, model: openai/gpt-5}"), 0);
}

#[test]
fn another_models_calls_get_ids_and_signatures_that_pass() {
    let history = foreign("functions.tool:0");
    let mistral = rendered(&endpoint("model: mistralai/devstral"), &history)["messages"].take();
    assert_eq!(mistral[2]["tool_calls"][0]["id"], mistral[3]["tool_call_id"]);
    assert_eq!(json::text(&mistral[3]["tool_call_id"]).len(), 9);
    let kimi = rendered(&endpoint("model: moonshotai/kimi-k3"), &history);
    assert_eq!(kimi["messages"][3]["tool_call_id"], "functions.tool:0");
    let layer =
        rendered(&endpoint("model: {provider: gemini, api_mode: chat_completions}"), &history);
    let extra = &layer["messages"][2]["tool_calls"][0]["extra_content"];
    assert_eq!(extra["google"]["thought_signature"], gemini::PLACEHOLDER_SIGNATURE);
}

#[test]
fn effort_is_asked_for_as_each_model_takes_it() {
    let gemini = "/generationConfig/thinkingConfig";
    for (model, effort, field, expected) in [
        ("claude-opus-5-6", "xhigh", "/output_config/effort", json!("xhigh")),
        ("claude-opus-4-6", "minimal", "/thinking", json!({"type": "adaptive"})),
        ("claude-opus-5-6", "false", "/thinking", Value::Null),
        ("claude-haiku-4-5-20251001", "high", "/thinking/budget_tokens", json!(16_000)),
        ("gpt-6-sol", "low", "/reasoning/effort", json!("low")),
        ("gpt-4.1", "low", "/reasoning", Value::Null),
        ("gemini-3.1-pro", "none", gemini, json!({"thinkingLevel": "LOW"})),
        ("gemini-2.5-flash", "none", gemini, json!({"thinkingBudget": 0})),
        ("gpt-6.2-sol", "none", "/reasoning/effort", json!("low")),
        ("gpt-5.4", "max", "/reasoning/effort", json!("xhigh")),
        ("gemini-3.8-flash", "none", gemini, json!({"thinkingLevel": "LOW"})),
        ("claude-opus-4-6", "xhigh", "/output_config/effort", json!("max")),
        ("claude-opus-5", "high", "/thinking/display", json!("summarized")),
        ("any/other", "high", "/reasoning/effort", json!("high")),
    ] {
        let endpoint = endpoint(&format!("model: {model}\nagent: {{reasoning_effort: {effort}}}"));
        assert_eq!(
            rendered(&endpoint, &[]).pointer(field).unwrap_or(&Value::Null),
            &expected,
            "{model}"
        );
    }
}

/// `PROPTEST_CASES` makes a seeded test run longer.
pub(super) fn rounds(usual: u64) -> u64 {
    std::env::var("PROPTEST_CASES").map_or(usual, |cases| cases.parse().unwrap())
}
