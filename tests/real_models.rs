//! A tool call and its result through servers that others wrote.

use crate::support::*;

/// Gives the events of a run against the server whose URL is in `variable`.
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
        let rambled = outcome["error"].as_str().is_some_and(|error| error.contains("output limit"));
        assert!(replies.len() > 1 || rambled, "{dialect:?}: {outcome}");
        assert_eq!(outcome["tokens"].get("estimated"), None, "{dialect:?}: {outcome}");
    }
}
