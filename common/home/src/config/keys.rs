//! Every key of `config.yaml` that we act on: the top level here, and the sections in `keys/`.
//! A new key is a line, `name: Type = default`, with a comment for users. Reading, `config get`,
//! `set`, `check` and the reference follow from it. `[1..]` after a type raises a smaller number to 1.

mod agents;
mod gateway;
mod models;
mod terminal;
mod tools;

use std::collections::BTreeMap;

pub use self::agents::*;
pub use self::gateway::*;
pub use self::models::*;
pub use self::terminal::*;
pub use self::tools::*;
use super::schema::{choice, sections};

sections! {
    Config {
        /// The model that agents use.
        model: Model,
        /// Providers of your own, each under a name that `model.provider` can give. Under the name
        /// of a built-in provider, options for it. Keys may also be in camelCase.
        providers: BTreeMap<String, ProviderOptions>,
        /// A list of entries like those of `providers`, each with a `name`.
        custom_providers: Vec<ProviderOptions>,
        /// Where a failing request goes next: a list of entries like those of `providers`, each
        /// with a `provider` or a `base_url`. An entry that lacks its key is skipped with a
        /// warning.
        fallback_providers: Vec<ProviderOptions>,
        /// More fallbacks, tried after `fallback_providers`.
        fallback_model: Vec<ProviderOptions>,
        /// How an agent works, and when it gives up.
        agent: Agent,
        /// Spending caps. An absent limit does not limit, and 0 allows nothing.
        budget: Budgets,
        /// The price of the model NAME, in dollars for a million tokens. It needs `input` and
        /// `output`. Put a name with dots in double quotes, as in `'pricing."gpt-4.1".input'`.
        pricing: BTreeMap<String, Pricing>,
        /// The catalogue of models' prices, windows and abilities.
        catalog: ModelCatalog,
        /// Claude's prompt cache.
        prompt_caching: PromptCaching,
        /// Amazon Bedrock. It takes a Bedrock API key, not IAM credentials.
        bedrock: Bedrock,
        /// Google Vertex AI, which serves Gemini and Claude. Its `key_command` is `gcloud auth
        /// application-default print-access-token` unless you set one.
        vertex: Vertex,
        /// How older messages give way to a summary when the context window fills.
        compression: Compression,
        /// Subagents. A session reads these whenever a person gives it work.
        delegation: Delegation,
        /// Where and how commands and file tools run.
        terminal: Terminal,
        /// How much of a result the model gets.
        tool_output: ToolOutput,
        /// The tools `web_search` and `web_extract`.
        web: Web,
        /// What `web_extract` may reach. These rules do not bind `curl` in a command.
        security: Security,
        /// The limits of one `execute_code` script.
        code_execution: CodeExecution,
        /// An MCP server, with either a `command` or a `url`.
        mcp_servers: BTreeMap<String, McpServer>,
        /// Your own hooks, by event. They are read apart from the rest, so a broken hook does not
        /// break the config.
        hooks: serde_json::Value,
        /// The most characters in one `read_file`.
        file_read_max_chars: usize [1..] = 100_000,
        /// The most characters of `SOUL.md` or of one file of rules, such as `AGENTS.md`. By
        /// default 0.24 for each token of the model's window, from 20,000 to 500,000. Of a longer
        /// file, the first 70% and the last 20% of this allowance are kept. A folder's files
        /// together may have four times as much.
        context_file_max_chars: Option<usize>,
        /// The notes that an agent keeps between sessions.
        memory: Memory,
        /// Where skills come from.
        skills: Skills,
        /// What asks before it runs.
        approvals: Approvals,
        /// Scheduled jobs.
        cron: Cron,
        /// The board. All keys but `assignable` are read from the default profile.
        kanban: Kanban,
        /// The terminal chat and `top`.
        chat: Chat,
        /// Keeping a laptop awake.
        power: Power,
        /// Snapshots for `undo`, and the trash of merged worktrees.
        undo: Undo,
        /// The time zone of schedules, of the day's budget and of the date in the prompt. By
        /// default the system's.
        timezone: Option<String>,
        /// What never asks for approval: names of rules, commands, and patterns of commands or MCP
        /// tools. `approve --always` adds to it.
        command_allowlist: Vec<String>,
        /// The toolsets of sessions that name none, under `cli`, `telegram`, `discord` or `cron`.
        /// The default is `hermes-cli`. An unknown toolset grants nothing here.
        platform_toolsets: BTreeMap<String, Vec<String>>,
        /// Who controls the profile from a chat app.
        gateway: Gateway,
        /// The bots. These keys are also read from `gateway.platforms`, and from `telegram` and
        /// `discord` at the top level. A variable that is named here starts with `TELEGRAM_` or
        /// `DISCORD_`, and wins over its key.
        platforms: Platforms,
        /// Each member of a group chat has a session. With `false`, the group shares one.
        group_sessions_per_user: bool = true,
        /// Each member of a thread has a session. With `false`, the thread shares one.
        thread_sessions_per_user: bool,
        /// With `ignore`, no bot offers a pairing code to a stranger.
        unauthorized_dm_behavior: Option<UnauthorizedDmBehavior>,
        ; inline_keys: Vec<String>
    }

    Chat {
        /// Rings and notifies a terminal that is out of focus when a turn ends, work pauses or an
        /// agent needs you.
        notify: bool = true,
    }

    Power {
        /// What is held off while agents work. `idle` prevents sleep from idleness, `lid` also from
        /// closing the lid (keep such a laptop out of a bag), and `always` also a sleep that you
        /// ask for. If logind refuses the wider locks, `idle` still holds.
        keep_awake: KeepAwake,
    }
}

choice! {
    KeepAwake { Idle: "idle" | "on" | "true" | "yes", Lid: "lid", Always: "always", Off: "off" | "false" | "no" }
}

/// An older name and the key that it stands for, in order of precedence.
pub const OLDER_NAMES: &[(&str, &str)] = &[
    ("model", "model.default"),
    ("model.model", "model.default"),
    ("model.name", "model.default"),
    ("provider", "model.provider"),
    ("model.api_base", "model.base_url"),
    ("base_url", "model.base_url"),
    ("context_length", "model.context_length"),
    ("max_turns", "agent.max_turns"),
    ("terminal.env_type", "terminal.backend"),
];

/// Each row is a key and the variable that it falls back to. Keys of `terminal` need no row: theirs
/// is `TERMINAL_<KEY>`.
pub(super) const VARIABLES: &[(&str, &str)] = &[
    ("model.default", "HERMES_INFERENCE_MODEL"),
    ("model.provider", "HERMES_INFERENCE_PROVIDER"),
    ("timezone", "HERMES_TIMEZONE"),
    ("catalog.prices_url", "HERMES_CATALOG_PRICES_URL"),
    ("catalog.abilities_url", "HERMES_CATALOG_ABILITIES_URL"),
    ("delegation.max_concurrent_children", "DELEGATION_MAX_CONCURRENT_CHILDREN"),
    ("delegation.child_timeout_seconds", "DELEGATION_CHILD_TIMEOUT_SECONDS"),
    ("web.searxng_url", "SEARXNG_URL"),
    ("web.brave_api_key", "BRAVE_SEARCH_API_KEY"),
    ("web.tavily_api_key", "TAVILY_API_KEY"),
    ("web.tavily_base_url", "TAVILY_BASE_URL"),
];

pub(super) const TERMINAL_KEYS_WITHOUT_VARIABLE: &[&str] =
    &["env_passthrough", "credential_files", "shell_init_files", "auto_source_bashrc"];
