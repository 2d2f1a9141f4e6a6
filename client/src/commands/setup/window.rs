//! Judging the context window that a server gives a model.

use hermes_proto::methods::{ServerKind, Tested};

/// Below this, the prompt, the tools and one long output leave no room for work.
const MIN_TOKENS: u64 = 32_000;

pub fn verdict(Tested { route, seconds, context_length, .. }: &Tested) -> String {
    let window = context_length.map(|tokens| format!("; its context window is {tokens} tokens"));
    let (model, url) = (&route.model, &route.base_url);
    format!("{model} at {url} called a tool in {seconds:.1} s{}", window.unwrap_or_default())
}

/// The problem and its fix, if the window is too small or may be.
pub fn problem(tested: &Tested) -> Option<(String, &'static str)> {
    let is_ollama = tested.server == ServerKind::Ollama;
    let problem = match tested.context_length {
        Some(tokens) if tokens < MIN_TOKENS => {
            format!("A window of {tokens} tokens is too small: Hermes needs {MIN_TOKENS} or more")
        }
        None if is_ollama => "This Ollama does not tell its window, which may be only 4096".into(),
        _ => return None,
    };

    let fix = match tested.server {
        ServerKind::Ollama => {
            "Restart Ollama with OLLAMA_CONTEXT_LENGTH=65536, or set `num_ctx` in a Modelfile"
        }
        ServerKind::LlamaCpp => "Restart llama-server with `--ctx-size 65536`",
        ServerKind::LmStudio => "Load the model again in LM Studio with a context length of 65536",
        ServerKind::Other => "Raise the server's limit, or choose a model with a larger window",
    };
    Some((problem, fix))
}
