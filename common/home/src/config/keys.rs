//! Every key of `config.yaml` that we act on. A new key is one line here, `name: Type = default`,
//! and a row in `docs/configuration.md`; reading, `config get`, `set` and `check` follow from it.
//! `[1..]` after a type raises a smaller number to 1.

use std::collections::BTreeMap;

use super::schema::{choice, sections};

const IMAGE: &str = "nikolaik/python-nodejs:python3.11-nodejs20";

sections! {
    Config {
        model: Model,
        providers: BTreeMap<String, ProviderOptions>,
        custom_providers: Vec<ProviderOptions>,
        fallback_providers: Vec<ProviderOptions>,
        fallback_model: Vec<ProviderOptions>,
        agent: Agent,
        budget: Budgets,
        pricing: BTreeMap<String, Pricing>,
        catalog: ModelCatalog,
        prompt_caching: PromptCaching,
        bedrock: Bedrock,
        vertex: Vertex,
        compression: Compression,
        delegation: Delegation,
        terminal: Terminal,
        tool_output: ToolOutput,
        web: Web,
        security: Security,
        code_execution: CodeExecution,
        mcp_servers: BTreeMap<String, McpServer>,
        /// `hooks.rs` reads this, so that one broken hook does not break the config.
        hooks: serde_json::Value,
        file_read_max_chars: usize [1..] = 100_000,
        context_file_max_chars: Option<usize>,
        memory: Memory,
        skills: Skills,
        approvals: Approvals,
        cron: Cron,
        kanban: Kanban,
        chat: Chat,
        power: Power,
        undo: Undo,
        timezone: Option<String>,
        command_allowlist: Vec<String>,
        platform_toolsets: BTreeMap<String, Vec<String>>,
        gateway: Gateway,
        platforms: Platforms,
        group_sessions_per_user: bool = true,
        thread_sessions_per_user: bool,
        unauthorized_dm_behavior: Option<UnauthorizedDmBehavior>,
        ; inline_keys: Vec<String>
    }

    Chat {
        notify: bool = true,
    }

    Model {
        default: Option<String>,
        provider: Option<String>,
        base_url: Option<String>,
        api_key: Option<String>,
        key_command: Option<String>,
        api_mode: Option<String>,
        context_length: Option<u64>,
        max_tokens: Option<u64>,
    }

    ProviderOptions {
        /// Only entries of `custom_providers` have a name.
        name: Option<String>,
        /// Only fallbacks name a provider.
        provider: Option<String>,
        base_url: Option<String>,
        api_key: Option<String>,
        key_env: Option<String>,
        key_command: Option<String>,
        api_mode: Option<String>,
        model: Option<String>,
        context_length: Option<u64>,
        max_tokens: Option<u64>,
        extra_headers: BTreeMap<String, String>,
        extra_body: serde_json::Value,
        ssl_ca_cert: Option<String>,
        stale_timeout_seconds: Option<f64>,
        /// For this key and the next, 0 means no limit.
        max_concurrent_requests: Option<usize>,
        requests_per_minute: Option<f64>,
    }

    Agent {
        max_turns: u32 [1..] = 90,
        api_max_retries: u32 = 3,
        reasoning_effort: Option<String>,
        restart_drain_timeout: f64 = 10.0,
        outage_patience_seconds: f64 = 600.0,
        probe_interval_seconds: f64 = 180.0,
        /// For this key and the next, 0 means never.
        loop_warn_after: u32 = 3,
        loop_pause_after: u32 = 6,
        max_verify_nudges: u32 = 3,
        disabled_toolsets: Vec<String>,
    }

    Budgets {
        session: RunBudget,
        cron_run: RunBudget,
        day: DayBudget,
        ; set_by_project: Vec<hermes_proto::budget::Budget>
    }

    RunBudget {
        tokens: Option<u64>,
        usd: Option<f64>,
        seconds: Option<f64>,
    }

    DayBudget {
        tokens: Option<u64>,
        usd: Option<f64>,
    }

    Pricing {
        input: Option<f64>,
        output: Option<f64>,
        cache_read: Option<f64>,
        cache_write: Option<f64>,
    }

    ModelCatalog {
        auto_refresh: bool = true,
        prices_url: String = "https://genai-prices.pydantic.dev/v1/prices".into(),
        abilities_url: String = "https://raw.githubusercontent.com/BerriAI/litellm/main/model_prices_and_context_window.json".into(),
    }

    PromptCaching {
        cache_ttl: CacheTtl,
        /// The value 0 turns the refresh off.
        refresh_seconds: f64 = 270.0,
    }

    Bedrock {
        region: Option<String>,
    }

    Vertex {
        project_id: Option<String>,
        region: Option<String>,
    }

    Compression {
        enabled: bool = true,
        threshold: f64 = 0.5,
        target_ratio: f64 = 0.2,
    }

    Delegation {
        model: Option<String>,
        provider: Option<String>,
        base_url: Option<String>,
        api_key: Option<String>,
        key_command: Option<String>,
        api_mode: Option<String>,
        reasoning_effort: Option<String>,
        max_iterations: u32 [1..] = 50,
        max_concurrent_children: u32 [1..] = 3,
        max_spawn_depth: u32 [1..] = 1,
        max_spawns_per_turn: u32 = 50,
        orchestrator_enabled: bool = true,
        inherit_mcp_toolsets: bool = true,
        /// The value 0 means no limit.
        child_timeout_seconds: f64,
        max_summary_chars: usize = 24_000,
        check_retries: u32 = 2,
        allowed_models: Vec<String>,
    }

    Terminal {
        backend: String = "local".into(),
        /// `.`, `auto` and `cwd` stand for no choice.
        cwd: Option<String>,
        home_mode: String = "auto".into(),
        timeout: u64 [1..] = 180,
        max_foreground_timeout: u64 [1..] = 600,
        daemon_term_grace_seconds: f64 = 2.0,
        /// These limit each agent's commands together, and 0 means no limit. The memory is three
        /// quarters of the machine's unless it is set.
        max_memory_mb: Option<u64>,
        max_processes: u64 = 4096,
        env_passthrough: Vec<String>,
        credential_files: Vec<String>,
        shell_init_files: Vec<String>,
        /// This holds only for the Python program's jobs. Any other work has a shell's environment.
        auto_source_bashrc: bool = true,
        lifetime_seconds: u64 [1..] = 300,
        sandbox_dir: Option<String>,
        sandbox_network: bool = true,
        sandbox_read_paths: Vec<String>,
        sandbox_write_paths: Vec<String>,
        worktree_mounts: bool = true,
        container_cpu: f64 = 1.0,
        /// Memory and disk are in megabytes. For them and for the CPU, 0 means no limit.
        container_memory: u64 = 5120,
        container_disk: u64 = 51_200,
        container_persistent: bool = true,
        docker_image: String = IMAGE.into(),
        docker_mount_cwd_to_workspace: bool,
        docker_run_as_host_user: bool,
        docker_network: bool = true,
        docker_volumes: Vec<String>,
        docker_forward_env: Vec<String>,
        docker_env: BTreeMap<String, String>,
        docker_extra_args: Vec<String>,
        docker_persist_across_processes: bool = true,
        ssh_host: Option<String>,
        ssh_user: Option<String>,
        ssh_port: u32 = 22,
        ssh_key: Option<String>,
        singularity_image: String = format!("docker://{IMAGE}"),
        kubernetes_image: String = IMAGE.into(),
        kubernetes_context: Option<String>,
        kubernetes_namespace: Option<String>,
        kubernetes_node_selector: BTreeMap<String, String>,
        kubernetes_sync_workspace: bool,
        kubernetes_start_timeout: u64 [1..] = 600,
        kubernetes_deadline_seconds: u64 [1..] = 86_400,
        modal_image: String = IMAGE.into(),
        modal_mode: String = "auto".into(),
        modal_python: String = "python3".into(),
        daytona_image: String = IMAGE.into(),
        vercel_image: Option<String>,
        /// Vercel has deprecated its runtimes in favour of images.
        vercel_runtime: Option<String>,
    }

    ToolOutput {
        max_bytes: usize [1..] = 50_000,
        max_lines: usize [1..] = 2000,
        max_line_length: usize [1..] = 2000,
    }

    Web {
        backend: Option<String>,
        search_backend: Option<String>,
        searxng_url: Option<String>,
        brave_api_key: Option<String>,
        brave_base_url: String = "https://api.search.brave.com".into(),
        tavily_api_key: Option<String>,
        tavily_base_url: String = "https://api.tavily.com".into(),
        extract_char_limit: usize = 15_000,
    }

    Security {
        allow_private_urls: bool,
        website_blocklist: WebsiteBlocklist,
    }

    WebsiteBlocklist {
        enabled: bool,
        domains: Vec<String>,
    }

    CodeExecution {
        timeout: u64 [1..] = 300,
        max_tool_calls: u32 = 50,
    }

    McpServer {
        command: Option<String>,
        args: Vec<String>,
        env: BTreeMap<String, String>,
        cwd: Option<String>,
        url: Option<String>,
        headers: BTreeMap<String, String>,
        /// `transport` is read only to refuse what is not supported.
        transport: Option<String>,
        /// The Python program needs `auth: oauth`. Here the server's own challenge decides.
        auth: Option<String>,
        oauth: McpOauth,
        enabled: bool = true,
        timeout: u64 [1..] = 300,
        connect_timeout: u64 [1..] = 60,
        tools: McpTools,
    }

    McpOauth {
        client_id: Option<String>,
        client_secret: Option<String>,
        private_key_file: Option<String>,
        client_metadata_url: Option<String>,
        grant: Option<String>,
        scope: Option<String>,
        redirect_port: Option<u32>,
    }

    McpTools {
        include: Vec<String>,
        exclude: Vec<String>,
    }

    Memory {
        memory_enabled: bool = true,
        user_profile_enabled: bool = true,
        memory_char_limit: usize = 2200,
        user_char_limit: usize = 1375,
        write_approval: bool,
    }

    Skills {
        external_dirs: Vec<String>,
        disabled: Vec<String>,
        template_vars: bool = true,
        write_approval: bool,
    }

    Gateway {
        /// Each owner is written as `platform:user id`.
        owners: Vec<String>,
        /// After this long, owners are told of what waits even though a client follows it.
        unanswered_seconds: u32 = 120,
    }

    Platforms {
        telegram: PlatformOptions,
        discord: PlatformOptions,
    }

    PlatformOptions {
        enabled: bool = true,
        token: Option<String>,
        home_channel: HomeChannel,
        typing_indicator: bool = true,
        require_mention: Option<bool>,
        thread_require_mention: bool,
        auto_thread: bool = true,
        allowed_channels: Vec<String>,
        free_response_channels: Vec<String>,
        unauthorized_dm_behavior: Option<UnauthorizedDmBehavior>,
        extra: PlatformExtra,
    }

    HomeChannel {
        chat_id: Option<String>,
        thread_id: Option<String>,
    }

    PlatformExtra {
        base_url: Option<String>,
        base_file_url: Option<String>,
        gateway_url: Option<String>,
        poll_timeout: u64 [1..] = 30,
    }

    Cron {
        output_retention: usize = 50,
        script_timeout_seconds: u64 = 3600,
    }

    Kanban {
        max_in_progress: usize [1..] = 10,
        max_in_progress_per_profile: Option<usize>,
        failure_limit: u32 [1..] = 2,
        default_assignee: Option<String>,
        /// This is read from the profile of the agent that assigns, and the rest from the default one.
        assignable: Vec<String>,
    }

    Power {
        keep_awake: KeepAwake,
    }

    Undo {
        enabled: bool = true,
        max_size_mb: u64 [1..] = 1000,
        trash_days: u64 [1..] = 30,
        trash_max_size_mb: u64 [1..] = 5000,
    }

    Approvals {
        mode: ApprovalMode,
        deny: Vec<String>,
        cron_mode: CronMode,
    }
}

impl Agent {
    pub fn probe_interval(&self) -> f64 {
        self.probe_interval_seconds.max(0.1)
    }
}

choice! {
    ApprovalMode { Manual: "manual" | "smart" | "on" | "true" | "yes", Off: "off" | "false" | "no" }
    KeepAwake { Idle: "idle" | "on" | "true" | "yes", Lid: "lid", Always: "always", Off: "off" | "false" | "no" }
    CacheTtl { Minutes: "5m", Hour: "1h" }
    UnauthorizedDmBehavior { Ignore: "ignore", Pair: "pair" }
    CronMode { Deny: "deny", Approve: "approve" | "allow" | "off" | "yes" }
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
