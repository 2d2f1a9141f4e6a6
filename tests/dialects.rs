//! The same work in every dialect, and histories that pass from one provider to another.

mod fallback;
mod images;
mod ollama;

use crate::support::*;

fn speaking(
    dialect: Dialect,
    script: impl Fn(&Request) -> Reply + Send + Sync + 'static,
) -> Hermes {
    Hermes::with_config(&format!("  api_mode: {}", dialect.mode()), script)
}

/// Names the scripted model once for each dialect, as a provider called by its mode.
fn with_every_dialect(script: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Hermes {
    let hermes = Hermes::unconfigured(script);
    let entries = Dialect::ALL.map(Dialect::mode).map(|mode| {
        format!(
            "  own-{mode}: {{base_url: '{}', api_mode: {mode}, model: m-{mode}}}\n",
            hermes.model.url()
        )
    });
    hermes.configure(&format!("providers:\n{}", entries.concat()));
    hermes
}

/// Cache breakpoints move along, and are no part of what is cached.
#[track_caller]
fn assert_each_extends_the_last(requests: &[std::sync::Arc<Request>]) {
    let text = |request: &Request| request.body.to_string().replace(Request::CACHE_MARKER, "");
    for pair in requests.windows(2) {
        let (earlier, later) = (text(&pair[0]), text(&pair[1]));
        assert!(later.starts_with(earlier.trim_end_matches([']', '}'])), "{earlier}\n{later}");
    }
}

fn spawn_steer_stop_and_crash(dialect: Dialect) {
    let (latch, stream, lost) = (Latch::new(), Gate::new(), Gate::new());
    let (command, gates) = (latch.command(), (stream.clone(), lost.clone()));
    let hermes = speaking(dialect, move |request| match (request.goal(), request.step()) {
        ("steered", 0) => Reply::text("Looking.").and_shell(&command).and_shell("exit 3"),
        ("steered", 1) => Reply::shell("echo more").after(&gates.1),
        ("steered", _) => Reply::text("corrected"),
        ("stopped", 0) => Reply::text("Halfway.").and_shell("true"),
        ("stopped", _) => Reply::text("never finished").held_midway(&gates.0),
        (_, 0) => Reply::delegate(json!({"tasks": [{"goal": "steered"}, {"goal": "stopped"}]})),
        _ => Reply::text("all done"),
    });
    let run = hermes.start(&["-z", "lead"]);
    latch.wait_reached(1);
    stream.wait_reached(1);
    let mut rpc = hermes.rpc();
    rpc.subscribe(hermes.json(&["list"])["subagents"][0]["session_id"].text(), 0);
    let (steered, stopped) = (rpc.id_of("steered"), rpc.id_of("stopped"));
    rpc.steer(&steered, "turn left");
    rpc.stop(&stopped);
    stream.wait_abandoned(1);
    latch.open();
    lost.wait_reached(1);
    hermes.crash_and_restart();
    lost.open();
    assert_eq!(run.finish().ok().trim(), "all done");

    let (lead, child) = (hermes.model.last("lead"), hermes.model.last("steered"));
    let results = lead.last_result()["results"].take();
    assert_eq!(results.column("status"), ["completed", "interrupted"]);
    assert_contains(results[1]["summary"].text(), "Halfway.");
    use Role::{Assistant, Tool, User};
    assert_eq!(child.roles(), [User, Assistant, Tool, Tool, User, Assistant, Tool]);
    assert_eq!(
        (child.dialect, child.times_told("turn left"), child.key()),
        (dialect, 1, Some(KEY))
    );
    let tokens = &results[0]["tokens"];
    // The request that the crash cut off is counted too, by estimate.
    assert!(
        tokens["input"].as_u64() > Some(3 * Reply::INPUT_TOKENS) && tokens["estimated"] == true
    );
    assert_eq!(tokens["output"], 3 * Reply::OUTPUT_TOKENS);
    if dialect != Dialect::Chat {
        assert_eq!(tokens["cached"], 3 * Reply::CACHED_TOKENS);
        assert_eq!((lead.signatures.len(), child.signatures.len()), (1, 2));
    }
    assert_each_extends_the_last(&hermes.model.requests_of("steered"));
    assert_each_extends_the_last(&hermes.model.requests_of("lead"));
}

#[test]
fn a_tree_is_spawned_steered_stopped_and_recovered_in_chat_completions() {
    spawn_steer_stop_and_crash(Dialect::Chat);
}

#[test]
fn a_tree_is_spawned_steered_stopped_and_recovered_in_responses() {
    spawn_steer_stop_and_crash(Dialect::Responses);
}

#[test]
fn a_tree_is_spawned_steered_stopped_and_recovered_in_messages() {
    spawn_steer_stop_and_crash(Dialect::Messages);
}

#[test]
fn a_tree_is_spawned_steered_stopped_and_recovered_in_gemini() {
    spawn_steer_stop_and_crash(Dialect::Gemini);
}

fn chat_call(id: &str, mut delta: Value, mut call: Value) -> Reply {
    (call["id"], call["function"]) =
        (id.into(), json!({"name": "terminal", "arguments": r#"{"command":"true"}"#}));
    delta["tool_calls"] = json!([call]);
    Reply::events([json!({"choices": [{"delta": delta, "finish_reason": "stop"}]})])
}

#[test]
fn a_signature_on_a_call_comes_back_after_a_restart_and_in_a_child() {
    let extra = json!({"google": {"thought_signature": "c2ln+/=="}});
    let signed = chat_call("c", json!({}), json!({"extra_content": extra}));
    let hermes = Hermes::new(move |request| match request.step() {
        0 => signed.clone(),
        _ => Reply::text("done"),
    });
    hermes.run(&["-z", "root"]).ok();
    hermes.crash_and_restart();
    hermes.run(&["-c", "-z", "again"]).ok();
    hermes.wait(&hermes.spawn("child"));
    for agent in ["root", "child"] {
        assert_eq!(
            hermes.model.last(agent).body["messages"][2]["tool_calls"][0]["extra_content"],
            extra
        );
    }
}

#[test]
fn a_session_moves_between_a_model_that_demands_its_reasoning_and_one_that_forbids_it() {
    let hermes = Hermes::new(|request| {
        let (demands, messages) =
            (request.model == "deepseek-v4", request.body["messages"].items());
        for message in messages.iter().filter(|message| message.get("tool_calls").is_some()) {
            assert_eq!(message.get("reasoning_content").is_some(), demands, "{message}");
        }
        match request.roles().last() {
            Some(Role::Tool) => Reply::text("done"),
            _ if demands => chat_call("", json!({"reasoning_content": "my reasons"}), json!({})),
            _ => Reply::shell("true"),
        }
    });
    hermes.run(&["-m", "deepseek-v4", "-z", "one"]).ok();
    hermes.run(&["-c", "-m", "strict", "-z", "two"]).ok();
    hermes.run(&["-c", "-m", "deepseek-v4", "-z", "three"]).ok();
    assert_eq!(hermes.model.last("one").body["messages"][2]["reasoning_content"], "my reasons");
}

#[test]
fn a_session_passes_through_every_dialect_and_each_gets_only_its_own_data() {
    let odd_id = format!("functions.terminal:{}", "0".repeat(70));
    let hermes = with_every_dialect(move |request| match request.roles().last() {
        Some(Role::Tool) => Reply::text("done"),
        _ if request.step() == 0 => chat_call(&odd_id, json!({"reasoning": "secret"}), json!({})),
        _ => Reply::shell("true").and_shell("false"),
    });
    hermes.run(&["-z", "start"]).ok();
    for round in 0..2 {
        for dialect in Dialect::ALL.into_iter().rev() {
            hermes
                .run(&["-c", "--provider", &format!("own-{}", dialect.mode()), "-z", "go on"])
                .ok();
            let request = hermes.model.last("start");
            let own = match dialect {
                Dialect::Chat => 0,
                // Thinking from before the change of model is bound to another prefix.
                Dialect::Messages => 1,
                _ => 1 + 2 * round,
            };
            let body = request.body.to_string();
            assert_eq!((request.dialect, request.key()), (dialect, None));
            assert_eq!((request.signatures.len(), body.matches("signed+").count()), (own, own));
            assert_lacks(&body, "\"secret\"");
        }
    }
}

#[test]
fn an_overflow_is_compacted_in_every_dialect() {
    for (dialect, said) in [
        (Dialect::Responses, "Your input exceeds the context window of this model."),
        (Dialect::Messages, "prompt is too long: 200100 tokens > 200000 maximum"),
        (
            Dialect::Gemini,
            "The input token count (9) exceeds the maximum number of tokens allowed (8).",
        ),
    ] {
        let hermes = speaking(dialect, move |request| match request.times_told("THE-SUMMARY") {
            _ if request.tools.is_empty() => Reply::text("THE-SUMMARY"),
            0 if request.step() < 6 => {
                Reply::shell(format!("yes {} | head -c 6000", request.step()))
            }
            0 => Reply::error(400, said),
            _ if request.last_text().contains("afterwards") => Reply::text("finished"),
            _ => Reply::shell("echo afterwards"),
        });
        assert_eq!(hermes.run(&["-z", "work"]).ok().trim(), "finished");
        assert!(!hermes.model.last("work").signatures.is_empty());
    }
}

#[test]
fn reasoning_that_its_provider_refuses_is_left_out_from_then_on() {
    let hermes = speaking(Dialect::Messages, |request| match request.step() {
        1 if !request.signatures.is_empty() => {
            Reply::error(400, "Invalid `signature` in `thinking` block")
        }
        0..3 => Reply::shell("true"),
        _ => Reply::text("done"),
    });
    hermes.run(&["-z", "work"]).ok();
    let sent = hermes.model.requests();
    assert_eq!(
        Vec::from_iter(sent.iter().map(|request| request.signatures.len())),
        [0, 1, 0, 1, 2]
    );
    assert_each_extends_the_last(&sent[2..]);
}

#[test]
fn one_key_is_enough_and_the_person_is_told_the_model() {
    for (prefix, dialect, family) in
        [("ANTHROPIC", Dialect::Messages, "claude-"), ("GEMINI", Dialect::Gemini, "gemini-")]
    {
        let hermes = Hermes::unconfigured(|request| match request.is("refused") {
            true => Reply::error(401, &format!("bad key {KEY}")),
            false => Reply::text("hello"),
        });
        let (key, url) = (format!("{prefix}_API_KEY"), format!("{prefix}_BASE_URL"));
        let env = [(&key, KEY), (&url, &hermes.model.url())];
        let output = hermes.command(&["-z", "hi"]).envs(env).run().exits(0);
        let request = hermes.model.last("hi");
        assert_eq!(
            (request.dialect, request.key(), output.stdout.trim()),
            (dialect, Some(KEY), "hello")
        );
        assert!(request.model.starts_with(family));
        assert_contains(&output.stderr, &format!("Using {}", request.model));

        let error = hermes.command(&["-z", "refused"]).envs(env).run().fails(1);
        assert_contains(&error, "401 Unauthorized: bad key");
        assert_lacks(&error, KEY);
    }
}

#[test]
fn a_named_provider_gets_its_options_and_its_key_is_kept_from_tools() {
    let hermes = Hermes::unconfigured(|request| match request.step() {
        0 => Reply::shell("echo \"[$PLAIN_NAME]\"; cat copy"),
        _ => Reply::text("done"),
    });
    let config = format!(
        "model: {{provider: lab}}\nagent: {{reasoning_effort: high}}\ncustom_providers:\n\
         - {{name: Lab, url: '{}', key_env: PLAIN_NAME, model: m, extra_headers: {{X-Team: red}},\n   \
         extra_body: {{top_k: 5, stream_options: null}}}}",
        hermes.model.url()
    );
    hermes.write(hermes.home.join("config.yaml"), config);
    hermes.write("copy", KEY);
    hermes.command(&["-z", "hi"]).env("PLAIN_NAME", KEY).run().ok();
    let request = hermes.model.last("hi");
    assert_eq!((request.key(), request.headers["x-team"].as_str()), (Some(KEY), "red"));
    assert_eq!((&request.body["top_k"], request.body.get("stream_options")), (&json!(5), None));
    assert_eq!(request.body["reasoning_effort"], "high");
    assert_eq!(request.last_result()["output"].text().trim(), "[]\n[redacted:PLAIN_NAME]");
    for file in ["journal.db", "journal.db-wal"] {
        assert_lacks(&hermes.read(hermes.home.join("sessions").join(file)), KEY);
    }
}

#[test]
fn hermes_model_lists_and_picks_in_every_dialect() {
    let hermes = with_every_dialect(|_| Reply::text("hello"));
    assert_contains(&hermes.run(&["model"]).ok(), "* test-model");
    assert_contains(&hermes.run(&["model", "m", "--provider", "nous"]).fails(1), "OAuth");
    let terminal = hermes.terminal(&["model"]);
    terminal.wait_for("Model [test-model]");
    terminal.enter("1");
    terminal.wait_for("now uses test-model at custom");
    for dialect in Dialect::ALL {
        let provider = format!("own-{}", dialect.mode());
        assert_eq!(
            hermes.json(&["model", "--provider", &provider])["models"],
            json!(["test-model"])
        );
        hermes.run(&["model", "picked", "--provider", &provider]).ok();
        hermes.run(&["-z", "hi"]).ok();
        let request = hermes.model.last("hi");
        assert_eq!(
            (request.dialect, request.model.as_str(), request.key()),
            (dialect, "picked", None)
        );
    }
}
