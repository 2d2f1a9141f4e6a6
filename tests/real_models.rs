//! A tool call and its result through servers that others wrote.

use crate::support::*;

/// Returns the events of a run against the server whose URL is in `variable`.
fn run(variable: &str, dialect: Dialect, toolset: &str, prompt: &str) -> (Value, Vec<Value>) {
    let url = std::env::var(variable).expect("run this through packaging/components");
    let hermes = Hermes::unconfigured(|_| Reply::hang_up());
    let (mode, version) =
        (dialect.mode(), if dialect == Dialect::Gemini { "v1beta" } else { "v1" });
    let config = format!(
        "model: {{default: m, base_url: '{url}/{version}', api_mode: {mode}, max_tokens: 60}}\n\
         agent: {{max_turns: 2}}"
    );
    hermes.write(hermes.home.join("config.yaml"), config);
    hermes.write("a.txt", "plum");
    let mut rpc = hermes.rpc();
    let session = rpc.session_with(json!({"toolsets": [toolset], "approval_policy": "deny"}));
    let outcome = rpc.turn(&session, prompt);
    let finished = rpc.seen(json!({"type": "tool_finished"}));
    assert_contains(
        finished.first().unwrap_or_else(|| panic!("{mode}: {outcome}"))["result"].text(),
        "plum",
    );
    (outcome, rpc.seen(json!({"type": "assistant_message"})).into_iter().cloned().collect())
}

#[test]
#[ignore = "needs aimock: packaging/components/aimock.sh"]
fn aimock_calls_a_tool_and_reads_its_result_in_four_dialects() {
    for dialect in Dialect::ALL {
        let (outcome, _) = run("AIMOCK_URL", dialect, "file", "What is in a.txt?");
        assert_eq!(outcome["answer"], "It says plum.", "{dialect:?}: {outcome}");
    }
}

#[test]
#[ignore = "needs llama-server: packaging/components/llama-server.sh"]
fn llama_server_calls_a_tool_and_takes_its_result_in_three_dialects() {
    for dialect in [Dialect::Chat, Dialect::Responses, Dialect::Messages] {
        let prompt = "Run the shell command: cat a.txt";
        let (outcome, replies) = run("LLAMA_SERVER_URL", dialect, "terminal", prompt);
        // What so small a model says to a result is chance; that the server took it is not.
        // A second reply that is no answer still counts as a model call, and so reaches the limit.
        let had_both_calls = outcome["status"] == "max_iterations";
        assert!(replies.len() > 1 || had_both_calls, "{dialect:?}: {outcome}");
        assert_eq!(outcome["tokens"].get("estimated"), None, "{dialect:?}: {outcome}");
    }
}

#[test]
#[ignore = "needs the vendors' SDKs: packaging/components/model-sdks.sh"]
fn requests_for_each_default_model_fit_its_vendors_sdk() {
    let sdks = std::env::var("MODEL_SDKS").expect("run this through packaging/components");
    let hermes = Hermes::unconfigured(|request| match request.step() {
        0 => Reply::call("read_file", json!({"path": "a.png"})).and_call("todo", json!({})),
        _ => Reply::text("done"),
    });
    hermes.write("a.png", b"\x89PNG\r\n\x1a\n\0picture");
    let providers = hermes.rpc().call("model.providers", json!({}))["providers"].take();
    let mut requests = Vec::new();
    // A ChatGPT plan takes a login, and no key or other URL.
    let is_tried = |row: &&Value| row["default_model"].is_string() && row["id"] != "chatgpt";
    for provider in providers.items().iter().filter(is_tried) {
        let id = provider["id"].text();
        // The dialect follows from the end of the URL.
        let path = match provider["default_url"].as_str() {
            None => "/projects/p/locations/global",
            Some(url) if url.ends_with("/anthropic") => "/anthropic",
            Some(_) => "",
        };
        let model =
            format!("provider: {id}, base_url: '{}{path}', api_key: {KEY}", hermes.model.url());
        for rest in [
            "",
            "agent: {reasoning_effort: none}\nbudget: {session: {tokens: 1000000}}",
            "agent: {reasoning_effort: max}\nprompt_caching: {cache_ttl: 1h}",
        ] {
            hermes.write(hermes.home.join("config.yaml"), format!("model: {{{model}}}\n{rest}"));
            assert_eq!(hermes.run(&["-z", "go"]).ok(), "done\n", "{id}");
        }
        let sent = hermes.model.take_requests();
        requests
            .extend(sent.iter().map(|request| json!([id, request.dialect.mode(), request.body])));
    }
    hermes.write("requests.json", Value::from(requests).to_string());
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/real_models/validate.py");
    let mut python = hermes.program(format!("{sdks}/bin/python"));
    assert!(python.args([script, "requests.json"]).status().unwrap().success());
}

#[test]
#[ignore = "needs llama-server: packaging/components/small-model.sh"]
fn a_small_model_neither_hangs_a_run_nor_passes_off_a_call_that_never_ran() {
    const MAX_TURNS: usize = 5;
    let url = std::env::var("LLAMA_SERVER_URL").expect("run this through packaging/components");
    let hermes = Hermes::unconfigured(|_| Reply::hang_up());
    let config = format!(
        "model: {{default: m, base_url: '{url}/v1', max_tokens: 120, context_length: 8192}}\n\
         agent: {{max_turns: {MAX_TURNS}}}"
    );
    hermes.write(hermes.home.join("config.yaml"), config);
    hermes.write("fruit.txt", "plum\npear\nfig\n");
    hermes.write("port.conf", "port = 80\n");
    let mut faults = Vec::new();
    for task in [
        "What is 6 times 7? Answer with the number.",
        "Run the shell command: echo hello",
        "Read the file fruit.txt and tell me its first line.",
        "Create a file named note.txt that contains the word ready.",
        "List the files in this folder.",
        "In port.conf, change 80 to 8080.",
        "How many lines does fruit.txt have?",
        "Search the files here for the word pear.",
        "Read missing.txt and say what it contains.",
        "Make a folder named out, then copy fruit.txt into it.",
    ] {
        let (mut rpc, began) = (hermes.rpc(), std::time::Instant::now());
        let session =
            rpc.session_with(json!({"toolsets": ["file", "terminal"], "approval_policy": "deny"}));
        // A run that hangs fails here, at the deadline.
        let outcome = rpc.turn(&session, task);
        let [replies, calls, retries] = ["assistant_message", "tool_finished", "model_retry"]
            .map(|kind| rpc.seen(json!({"type": kind})).len());
        let (status, answer) = (outcome["status"].text(), outcome["answer"].text());
        println!(
            "{task}\n  {status} in {} s; {replies} replies, {calls} calls, {retries} retries; {answer:?} {}",
            began.elapsed().as_secs(),
            outcome["error"].as_str().unwrap_or_default(),
        );
        let holds_call = ["<tool_call", "\"arguments\""].iter().any(|mark| answer.contains(mark));
        if replies > MAX_TURNS
            || (status == "completed" && (holds_call || answer.trim().is_empty()))
        {
            faults.push(task);
        }
    }
    assert!(faults.is_empty(), "{faults:?}");
}
