//! What a provider needs in order to find a conversation in its cache.

use super::*;

fn two_steps(request: &Request) -> Reply {
    if request.step() == 0 { Reply::shell("true") } else { Reply::text("done") }
}

#[test]
fn reasoning_that_streams_in_pieces_goes_back_in_blocks() {
    let detail = |index, kind: &str, field: &str, value| json!({"type": format!("reasoning.{kind}"), "index": index, field: value});
    let pieces = [
        detail(0, "text", "text", "First "),
        detail(0, "text", "text", "this."),
        detail(0, "text", "signature", "one"),
        detail(1, "summary", "summary", "In "),
        detail(1, "summary", "summary", "short."),
        detail(1, "encrypted", "data", "two"),
    ];
    let deltas = pieces.map(|piece| json!({"reasoning_details": [piece]}));
    let first =
        stream(deltas.into_iter().chain([call(None, "a", "terminal", &append("1"))]), "stop");
    let hermes = Hermes::new(in_turn([first, Reply::text("done")]));
    hermes.run(&["-z", "go"]).ok();
    let blocks = json!([
        {"type": "reasoning.text", "index": 0, "text": "First this.", "signature": "one"},
        detail(1, "summary", "summary", "In short."),
        detail(1, "encrypted", "data", "two"),
    ]);
    assert_eq!(hermes.model.last("go").body["messages"][2]["reasoning_details"], blocks);
}

#[test]
fn a_conversation_has_one_name_where_that_keeps_it_on_one_cache() {
    for provider in ["openrouter", "xai"] {
        let hermes = user_of(provider, "  default: m", two_steps);
        hermes.run(&["-z", "one"]).ok();
        hermes.run(&["-z", "two"]).ok();
        let name = |request: &std::sync::Arc<Request>| match provider {
            "xai" => request.headers["x-grok-conv-id"].clone(),
            _ => request.body["session_id"].text().to_owned(),
        };
        let names = Vec::from_iter(hermes.model.requests().iter().map(name));
        assert!(names[0] == names[1] && names[1] != names[2] && names[2] == names[3], "{names:?}");
    }
}

#[test]
fn the_newest_gpt_gets_its_prompt_at_the_front() {
    let hermes = user_of("openai", "  default: gpt-6.2-sol\n  api_mode: responses", two_steps);
    hermes.run(&["-z", "go"]).ok();
    let body = &hermes.model.last("go").body;
    assert_eq!((&body["input"][0]["role"], body.get("instructions")), (&json!("developer"), None));
}
