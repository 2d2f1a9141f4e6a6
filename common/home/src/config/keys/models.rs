//! The keys of models, their providers and their prices.

use std::collections::BTreeMap;

use crate::config::schema::{choice, sections};

sections! {
    Model {
        /// The model's id. Without it, the provider's default model is used.
        default: Option<String>,
        /// Whose API to use. Without it, or with `auto`, `base_url` or the keys that you have
        /// decide.
        provider: Option<String>,
        /// The server's URL. A provider's URL variable wins over it.
        base_url: Option<String>,
        /// The key for that server, in place of the provider's variable.
        api_key: Option<String>,
        /// A command that prints the key as its first line. It runs under `/bin/sh` on this
        /// machine, in `/`, with the session's variables and no terminal, for at most 60 seconds.
        /// It runs once for all agents, and again when the server refuses the key. The key stays in
        /// memory. An `api_key` beside it wins.
        key_command: Option<String>,
        /// The wire format: `chat_completions`, `responses` (or `codex_responses`),
        /// `anthropic_messages` or `gemini`. By default the provider's, except that a URL which
        /// ends in `/anthropic` speaks Messages, and one in `/openai` Chat Completions.
        api_mode: Option<String>,
        /// The context window in tokens. By default it comes from the server's list of models or
        /// the catalogue, and else it is guessed from the model's name, or 256,000.
        context_length: Option<u64>,
        /// The longest reply in tokens. By default only Messages, Gemini and requests under a
        /// budget get a cap.
        max_tokens: Option<u64>,
    }

    ProviderOptions {
        /// The name of an entry in `custom_providers`.
        name: Option<String>,
        /// The provider of a fallback.
        provider: Option<String>,
        /// The server's URL; also `url` or `api`. A `custom` route to this URL uses the entry too,
        /// if no other entry has that URL.
        base_url: Option<String>,
        /// The key. It goes only to this entry's URL.
        api_key: Option<String>,
        /// The variable that holds the key; also `api_key_env`. It is masked, and kept from
        /// commands.
        key_env: Option<String>,
        /// As `model.key_command`.
        key_command: Option<String>,
        /// As `model.api_mode`; also `transport`.
        api_mode: Option<String>,
        /// The model to use when no other is named; also `default_model`.
        model: Option<String>,
        /// The context window. `model.context_length` wins.
        context_length: Option<u64>,
        /// The longest reply. `model.max_tokens` wins.
        max_tokens: Option<u64>,
        /// Headers for every request. They win over Hermes's own.
        extra_headers: BTreeMap<String, String>,
        /// Fields to merge into every request. `null` removes a field.
        extra_body: serde_json::Value,
        /// A PEM file of more certificates to trust, which may be the server's own.
        ssl_ca_cert: Option<String>,
        /// How long a stream may be silent before it is retried: 300 by default, or 900 on
        /// loopback. Keep-alives hold it for six times as long. Also `HERMES_STREAM_STALE_TIMEOUT`.
        stale_timeout_seconds: Option<f64>,
        /// The most requests at once, of all the profile's agents. 0 is no limit.
        max_concurrent_requests: Option<usize>,
        /// The most requests in a minute. 0 is no limit.
        requests_per_minute: Option<f64>,
    }

    Pricing {
        /// The price of input.
        input: Option<f64>,
        /// The price of output, reasoning included.
        output: Option<f64>,
        /// The price of input that is read from a cache; by default that of input.
        cache_read: Option<f64>,
        /// The price of input that is written to a cache; by default that of input.
        cache_write: Option<f64>,
    }

    ModelCatalog {
        /// Lets the daemon download the catalogue in the background, when a budget in dollars
        /// depends on it and the saved copy is missing or a week old.
        auto_refresh: bool = true,
        /// Where prices come from. A download that is broken or over 32 MiB changes nothing.
        prices_url: String = "https://genai-prices.pydantic.dev/v1/prices".into(),
        /// Where windows, efforts and the remaining prices come from.
        abilities_url: String = "https://raw.githubusercontent.com/BerriAI/litellm/main/model_prices_and_context_window.json".into(),
    }

    PromptCaching {
        /// How long Claude keeps a cache. With `1h`, a write costs twice the rate of input.
        cache_ttl: CacheTtl,
        /// While a parent waits for subagents, its last request is sent again this often, with a
        /// cap of 16 tokens, to keep the cache. 0 is never. Refreshes count against budgets. They
        /// stop when one misses, when they have cost what a miss would, or after 24. There are none
        /// for a model without a price or with a thinking budget, or after a restart of the daemon.
        refresh_seconds: f64 = 270.0,
    }

    Bedrock {
        /// By default `AWS_REGION`, `AWS_DEFAULT_REGION` or `us-east-1`.
        region: Option<String>,
    }

    Vertex {
        /// By default `VERTEX_PROJECT_ID` or `GOOGLE_CLOUD_PROJECT`.
        project_id: Option<String>,
        /// By default `VERTEX_REGION` or `global`.
        region: Option<String>,
    }
}

choice! {
    CacheTtl { Minutes: "5m", Hour: "1h" }
}
