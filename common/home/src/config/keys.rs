//! Every key of `config.yaml` that we act on. A new key is a line here, `name: Type = default`,
//! with a comment for users. Reading, `config get`, `set`, `check` and the reference follow from it.
//! `[1..]` after a type raises a smaller number to 1.

use std::collections::BTreeMap;

use super::schema::{choice, sections};

const IMAGE: &str = "nikolaik/python-nodejs:python3.11-nodejs20";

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

    Agent {
        /// The most model calls in one turn of a main agent. Without a budget, also the most for
        /// one message of yours.
        max_turns: u32 [1..] = 90,
        /// How often a cut, garbled or silent stream is retried.
        api_max_retries: u32 = 3,
        /// How hard the model thinks: `none`, `minimal`, `low`, `medium`, `high`, `xhigh` or `max`.
        /// A model gets the nearest effort that it takes; older Claude and Gemini models get 1,024
        /// to 24,576 tokens of thinking. By default the model decides.
        reasoning_effort: Option<String>,
        /// The seconds that running commands get to finish when the daemon stops.
        restart_drain_timeout: f64 = 10.0,
        /// How long an outage is retried before agents pause. A rate limit gets three times as
        /// long.
        outage_patience_seconds: f64 = 600.0,
        /// How often one paused agent tries the provider again.
        probe_interval_seconds: f64 = 180.0,
        /// An agent is warned when it has made the same calls with the same results this often in a
        /// row. A round of two or three steps counts as one. 0 is never.
        loop_warn_after: u32 = 3,
        /// It is paused at this count. 0 is never.
        loop_pause_after: u32 = 6,
        /// How often `pre_verify` hooks may send an agent back in one turn.
        max_verify_nudges: u32 = 3,
        /// Toolsets that no agent gets.
        disabled_toolsets: Vec<String>,
    }

    Budgets {
        /// The cap of each session that has no `--budget`, over its whole life.
        session: RunBudget,
        /// The cap of each scheduled run, in place of `budget.session`.
        cron_run: RunBudget,
        /// The cap of the whole profile for a day. Sessions that reach it pause until midnight.
        day: DayBudget,
        ; set_by_project: Vec<hermes_proto::budget::Budget>
    }

    RunBudget {
        /// Input and output tokens, cached input included.
        tokens: Option<u64>,
        /// Dollars. The model needs a known price.
        usd: Option<f64>,
        /// Time at work, without time spent queued, paused, asleep or waiting for approval.
        seconds: Option<f64>,
    }

    DayBudget {
        /// Input and output tokens, cached input included.
        tokens: Option<u64>,
        /// Dollars. The model needs a known price.
        usd: Option<f64>,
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

    Compression {
        /// With `false`, only `/compress` makes a summary.
        enabled: bool = true,
        /// The share of the window at which a summary is made. For a window under 512,000 tokens it
        /// is at least 0.75.
        threshold: f64 = 0.5,
        /// The share of the usable window that recent steps may keep.
        target_ratio: f64 = 0.2,
    }

    Delegation {
        /// The model of subagents; by default the session's. A task's own `model` wins.
        model: Option<String>,
        /// Their provider. With this or `base_url`, subagents use no fallbacks.
        provider: Option<String>,
        /// Their server. If it differs from the session's, it never gets the session's key.
        base_url: Option<String>,
        /// The key for that server.
        api_key: Option<String>,
        /// As `model.key_command`.
        key_command: Option<String>,
        /// As `model.api_mode`.
        api_mode: Option<String>,
        /// As `agent.reasoning_effort`.
        reasoning_effort: Option<String>,
        /// The model calls of one subagent: the default, and the most that a model may ask for.
        max_iterations: u32 [1..] = 50,
        /// How many subagents of one parent run at once; the rest queue in order. One that is
        /// paused, or waits for a person or an earlier task, does not count.
        max_concurrent_children: u32 [1..] = 3,
        /// An agent at a smaller depth may delegate. The main agent is at 0.
        max_spawn_depth: u32 [1..] = 1,
        /// How many subagents a model may start in one turn and, without a budget, for one message
        /// of yours. 0 is no limit.
        max_spawns_per_turn: u32 = 50,
        /// Whether a subagent may have the role `orchestrator`.
        orchestrator_enabled: bool = true,
        /// Whether a subagent gets its parent's MCP servers.
        inherit_mcp_toolsets: bool = true,
        /// How long a subagent may run before it ends as `timeout`. 0 is no limit.
        child_timeout_seconds: f64,
        /// A longer summary is shortened, and `summary_full_path` names a file with all of it. The
        /// summaries in one message also share 40,000 bytes.
        max_summary_chars: usize = 24_000,
        /// How often a failed check goes back to its subagent.
        check_retries: u32 = 2,
        /// The models that a parent model may choose for a task.
        allowed_models: Vec<String>,
    }

    Terminal {
        /// `local`, `sandbox`, `docker`, `ssh`, `singularity`, `kubernetes`, `modal`, `daytona`,
        /// `vercel_sandbox` or `managed_modal`. A change holds from a session's next prompt.
        backend: String = "local".into(),
        /// Where commands start on a remote machine; it is made if missing. On `local` and
        /// `sandbox`, the folder of bots and scheduled jobs. `.`, `auto` and `cwd` stand for no
        /// choice.
        cwd: Option<String>,
        /// The `HOME` of commands. `real` keeps yours. `profile` uses `home/` in the profile's
        /// home, with yours in `HERMES_REAL_HOME`; where nothing can be mounted, it is
        /// `~/.hermes-homes/PROFILE`. `auto` is `real`, unless Hermes runs in a container and that
        /// folder exists.
        home_mode: String = "auto".into(),
        /// The seconds that a command may take when the model gives no timeout.
        timeout: u64 [1..] = 180,
        /// The longest timeout that a model may give, and the time that a check, a setup or a
        /// `!command` has.
        max_foreground_timeout: u64 [1..] = 600,
        /// The seconds between TERM and KILL when a command is ended.
        daemon_term_grace_seconds: f64 = 2.0,
        /// The memory of all of one agent's commands, under systemd; by default three quarters of
        /// the machine's. They get no swap, and at the limit the kernel kills the largest. 0 is no
        /// limit.
        max_memory_mb: Option<u64>,
        /// The processes and threads of one agent's commands, under systemd. 0 is no limit.
        max_processes: u64 = 4096,
        /// Variables of the session that commands get on a backend other than `local`. Never
        /// provider keys or bot tokens.
        env_passthrough: Vec<String>,
        /// Files of the profile's home that commands get on other backends, under `$HERMES_HOME`. A
        /// path is refused if it is absolute, leaves the home, names `.env`, `logins.json`,
        /// `auth.json` or `config.yaml`, or lies in `profiles`, `sessions`, `run`, `logs`,
        /// `backups` or `sandboxes`.
        credential_files: Vec<String>,
        /// On `local`, files such as `~/.nvm/nvm.sh` whose exported variables commands get. A
        /// missing file is skipped; one that exits, or hangs for 30 seconds, is an error.
        shell_init_files: Vec<String>,
        /// Jobs that the Python program wrote get what `~/.profile`, `~/.bash_profile` and
        /// `~/.bashrc` export, unless `shell_init_files` is set.
        auto_source_bashrc: bool = true,
        /// A container or remote machine that runs nothing for this long is removed.
        lifetime_seconds: u64 [1..] = 300,
        /// Where backends keep their files; by default `sandboxes`. It is within the home unless it
        /// is absolute.
        sandbox_dir: Option<String>,
        /// Whether commands in the sandbox reach the network.
        sandbox_network: bool = true,
        /// More paths that the sandbox may read. One that does not exist is skipped, and one that
        /// contains your home or a Hermes home is refused.
        sandbox_read_paths: Vec<String>,
        /// More paths that the sandbox may write, by the same rules.
        sandbox_write_paths: Vec<String>,
        /// Whether worktrees get the project's ignored folders. The mounts need a user namespace,
        /// in which `sudo` does not work.
        worktree_mounts: bool = true,
        /// Cores. 0 is no limit. Modal and Daytona both reserve and limit cores and memory, and a
        /// core at Daytona is two vCPUs. Vercel gives 2048 MB a CPU, and the lowest power of two of
        /// CPUs that covers both.
        container_cpu: f64 = 1.0,
        /// Megabytes of memory. 0 is no limit.
        container_memory: u64 = 5120,
        /// Megabytes of disk. 0 is no limit. Docker needs a storage driver with quotas, and Modal
        /// and Vercel ignore it.
        container_disk: u64 = 51_200,
        /// Keeps `/root` and `/workspace` under `sandbox_dir`, shared by the profile's sessions. A
        /// cloud backend saves each session's disk instead.
        container_persistent: bool = true,
        /// The container's image. Podman takes a name that it cannot resolve from Docker Hub.
        docker_image: String = IMAGE.into(),
        /// Mounts the session's folder at `/workspace`, and starts there. It is refused if the
        /// folder contains a home.
        docker_mount_cwd_to_workspace: bool,
        /// Runs commands with your ids, and without `SETUID` and `SETGID`.
        docker_run_as_host_user: bool,
        /// Whether the container reaches the network.
        docker_network: bool = true,
        /// Volumes for `docker run`.
        docker_volumes: Vec<String>,
        /// Variables to pass from the session. They show in no command line, and not in `docker
        /// inspect`.
        docker_forward_env: Vec<String>,
        /// Variables to set, which are hidden in the same way.
        docker_env: BTreeMap<String, String>,
        /// More arguments for `docker run`.
        docker_extra_args: Vec<String>,
        /// Leaves the container for the next daemon at a restart or SIGTERM.
        docker_persist_across_processes: bool = true,
        /// The host. Your `~/.ssh/config` applies, but forwardings are off.
        ssh_host: Option<String>,
        /// The account on it.
        ssh_user: Option<String>,
        /// Its port.
        ssh_port: u32 = 22,
        /// The file of the private key.
        ssh_key: Option<String>,
        /// The instance's image.
        singularity_image: String = format!("docker://{IMAGE}"),
        /// The pods' image.
        kubernetes_image: String = IMAGE.into(),
        /// By default that of your kubeconfig.
        kubernetes_context: Option<String>,
        /// By default that of your kubeconfig.
        kubernetes_namespace: Option<String>,
        /// Labels that a pod's node must have.
        kubernetes_node_selector: BTreeMap<String, String>,
        /// Copies the session's folder to `/workspace` before each call, and changes back after it.
        /// `.git`, ignored files and files over 32 MiB are not copied, links go only in, and the
        /// whole may be 1 GiB. If a file changed on both sides, yours stays, the pod's becomes
        /// `NAME.conflict-XXXX`, and the model is told.
        kubernetes_sync_workspace: bool,
        /// The seconds that a pod may wait for a node and its image.
        kubernetes_start_timeout: u64 [1..] = 600,
        /// The cluster ends a pod after this long, even if no daemon comes back.
        kubernetes_deadline_seconds: u64 [1..] = 86_400,
        /// An image in a public registry, for `modal` and `managed_modal`.
        modal_image: String = IMAGE.into(),
        /// `direct` uses the SDK, and `managed` means `managed_modal`. `auto` is `managed` when
        /// `TOOL_GATEWAY_USER_TOKEN` is set.
        modal_mode: String = "auto".into(),
        /// A Python, 3.11 or later, that has Modal's SDK.
        modal_python: String = "python3".into(),
        /// The image, which Daytona pulls once for all of a profile's sessions.
        daytona_image: String = IMAGE.into(),
        /// An image in Vercel's registry; by default Vercel's own, with Ubuntu.
        vercel_image: Option<String>,
        /// A runtime such as `node24`, in place of an image. Vercel has deprecated them.
        vercel_runtime: Option<String>,
    }

    ToolOutput {
        /// The size of one tool result. A result that is cut says how to read on.
        max_bytes: usize [1..] = 50_000,
        /// The most lines in one `read_file`.
        max_lines: usize [1..] = 2000,
        /// The most characters of each line.
        max_line_length: usize [1..] = 2000,
    }

    Web {
        /// As `search_backend`.
        backend: Option<String>,
        /// `searxng`, `brave` or `tavily`; by default the first of them that is set up. Without
        /// any, agents have no `web_search`.
        search_backend: Option<String>,
        /// A SearXNG instance, which needs `json` in its `search.formats`.
        searxng_url: Option<String>,
        /// The key of Brave Search.
        brave_api_key: Option<String>,
        /// Its address.
        brave_base_url: String = "https://api.search.brave.com".into(),
        /// The key of Tavily.
        tavily_api_key: Option<String>,
        /// Its address.
        tavily_base_url: String = "https://api.tavily.com".into(),
        /// The characters of one page that `web_extract` gives at a time.
        extract_char_limit: usize = 15_000,
    }

    Security {
        /// Allows loopback, private, link-local and other special addresses. Names are resolved and
        /// checked at every redirect, but a proxy resolves them again by its own rules.
        allow_private_urls: bool,
        /// Sites to refuse.
        website_blocklist: WebsiteBlocklist,
    }

    WebsiteBlocklist {
        /// Turns the list on.
        enabled: bool,
        /// Domains, each with its subdomains.
        domains: Vec<String>,
    }

    CodeExecution {
        /// Its seconds, not counting waits for you.
        timeout: u64 [1..] = 300,
        /// Its tool calls.
        max_tool_calls: u32 = 50,
    }

    McpServer {
        /// The program of a server on stdio.
        command: Option<String>,
        /// Its arguments.
        args: Vec<String>,
        /// Its variables. It also gets `HOME`, `PATH`, `USER`, `LOGNAME`, `SHELL`, `TERM`,
        /// `TMPDIR`, `TZ`, `LANG`, `LC_*`, `XDG_*` and the proxy and certificate variables of the
        /// session that first needs it. `HERMES_CA_BUNDLE` becomes `NODE_EXTRA_CA_CERTS`.
        env: BTreeMap<String, String>,
        /// Where it starts; by default your home folder.
        cwd: Option<String>,
        /// A server on streamable HTTP. Redirects are not followed.
        url: Option<String>,
        /// Headers for it. With an `Authorization` here, no login is used.
        headers: BTreeMap<String, String>,
        /// It is read only to refuse what is not supported, such as the old SSE transport.
        transport: Option<String>,
        /// The Python program needs `auth: oauth`. Here the server's own challenge decides.
        auth: Option<String>,
        /// For a service at which Hermes cannot register by itself.
        oauth: McpOauth,
        /// With `false`, no agent gets the server.
        enabled: bool = true,
        /// The seconds for one call. Progress starts them anew, up to ten times as long in all.
        /// Waiting for your answer does not count.
        timeout: u64 [1..] = 300,
        /// The seconds to start and list its tools.
        connect_timeout: u64 [1..] = 60,
        /// Which of its tools agents get, by the server's own names.
        tools: McpTools,
    }

    McpOauth {
        /// A client that you registered by hand, with the redirect
        /// `http://127.0.0.1:PORT/callback`.
        client_id: Option<String>,
        /// That client's secret.
        client_secret: Option<String>,
        /// A P-256 or RSA key in PKCS #8 PEM, in place of `client_secret`.
        private_key_file: Option<String>,
        /// A client document that you host, if the service takes those.
        client_metadata_url: Option<String>,
        /// With `client_credentials`, the client signs in as itself, and needs no browser.
        grant: Option<String>,
        /// Scopes, separated by spaces, in place of those that the server suggests.
        scope: Option<String>,
        /// The PORT of the redirect.
        redirect_port: Option<u32>,
    }

    McpTools {
        /// Only these. It wins over `exclude`.
        include: Vec<String>,
        /// All but these.
        exclude: Vec<String>,
    }

    Memory {
        /// Uses `memories/MEMORY.md`, with notes on your setup and conventions.
        memory_enabled: bool = true,
        /// Uses `memories/USER.md`, with facts about you.
        user_profile_enabled: bool = true,
        /// The size of `MEMORY.md`. A write past it fails and shows the model the entries, so that
        /// it can make room.
        memory_char_limit: usize = 2200,
        /// The size of `USER.md`.
        user_char_limit: usize = 1375,
        /// Each write of the `memory` tool waits for approval.
        write_approval: bool,
    }

    Skills {
        /// More folders of skills. Agents' tools do not change them, and a skill of the same name
        /// in the home wins.
        external_dirs: Vec<String>,
        /// Skills to leave out.
        disabled: Vec<String>,
        /// Replaces `${HERMES_SKILL_DIR}` and `${HERMES_SESSION_ID}` in a skill.
        template_vars: bool = true,
        /// Each call of `skill_manage` waits for approval.
        write_approval: bool,
    }

    Gateway {
        /// The users whose direct chat reaches the whole profile, each as `telegram:ID` or
        /// `discord:ID`. A new owner counts from a person's next `gateway start`, so an agent
        /// cannot make one. One who is removed loses the right at once.
        owners: Vec<String>,
        /// After this long, owners are told of an approval or a pause even though a terminal
        /// follows the session.
        unanswered_seconds: u32 = 120,
    }

    Platforms {
        /// The Telegram bot.
        telegram: PlatformOptions,
        /// The Discord bot.
        discord: PlatformOptions,
    }

    PlatformOptions {
        /// With `false`, the bot stays off although it has a token.
        enabled: bool = true,
        /// The bot's token, which turns it on. Variable: `BOT_TOKEN`.
        token: Option<String>,
        /// Where scheduled results go. `/sethome` sets it.
        home_channel: HomeChannel,
        /// Shows the bot as typing while the agent works.
        typing_indicator: bool = true,
        /// In groups, answers only mentions and replies; by default only on Discord. Variable:
        /// `REQUIRE_MENTION`.
        require_mention: Option<bool>,
        /// Discord: needs a mention in the bot's own threads too. Variable:
        /// `THREAD_REQUIRE_MENTION`.
        thread_require_mention: bool,
        /// Discord: answers a mention in a new thread. Variables: `AUTO_THREAD`, and
        /// `NO_THREAD_CHANNELS` for exceptions.
        auto_thread: bool = true,
        /// The only groups that are heard. Variables: `ALLOWED_CHATS`, and `IGNORED_CHATS` for
        /// groups that are not; on Discord they end in `_CHANNELS`.
        allowed_channels: Vec<String>,
        /// Groups in which no mention is needed. Variable: `FREE_RESPONSE_CHATS`, or on Discord
        /// `FREE_RESPONSE_CHANNELS`.
        free_response_channels: Vec<String>,
        /// Whether a stranger's direct message gets a pairing code. By default it does only while
        /// the platform has no list of users.
        unauthorized_dm_behavior: Option<UnauthorizedDmBehavior>,
        /// The connection. The variable `PROXY` names a proxy in place of `HTTPS_PROXY` and
        /// `ALL_PROXY`.
        extra: PlatformExtra,
    }

    HomeChannel {
        /// The chat. Variable: `HOME_CHANNEL`.
        chat_id: Option<String>,
        /// A thread in it. Variable: `HOME_CHANNEL_THREAD_ID`.
        thread_id: Option<String>,
    }

    PlatformExtra {
        /// Telegram: the URL that the token is appended to. Discord: the REST root, with `/v10`.
        base_url: Option<String>,
        /// Telegram: the same for downloads; by default it follows `base_url`.
        base_file_url: Option<String>,
        /// Discord: the socket; by default the one that Discord names.
        gateway_url: Option<String>,
        /// Telegram: the seconds of one poll.
        poll_timeout: u64 [1..] = 30,
    }

    Cron {
        /// How many reports of each job are kept in `cron/output/`.
        output_retention: usize = 50,
        /// How long a job's script may run.
        script_timeout_seconds: u64 = 3600,
    }

    Kanban {
        /// How many runs of cards are open at once.
        max_in_progress: usize [1..] = 10,
        /// The same for each profile.
        max_in_progress_per_profile: Option<usize>,
        /// How many failures in a row block a card.
        failure_limit: u32 [1..] = 2,
        /// The assignee of a card that names none.
        default_assignee: Option<String>,
        /// The other profiles that this profile's agents may assign cards to, or `"*"`. Without it,
        /// a worker may assign only to its own.
        assignable: Vec<String>,
    }

    Power {
        /// What is held off while agents work. `idle` prevents sleep from idleness, `lid` also from
        /// closing the lid (keep such a laptop out of a bag), and `always` also a sleep that you
        /// ask for. If logind refuses the wider locks, `idle` still holds.
        keep_awake: KeepAwake,
    }

    Undo {
        /// With `false`, no snapshots are taken, and `files_changed` lacks what commands changed in
        /// place.
        enabled: bool = true,
        /// The room for snapshots. Large files give way to small ones and old changes to new ones.
        /// The newest change and unmerged work always stay.
        max_size_mb: u64 [1..] = 1000,
        /// How long a merged worktree stays in the trash, unless its session is deleted first.
        trash_days: u64 [1..] = 30,
        /// The room for the trash. Past it, worktrees that were merged whole go first, then caches
        /// such as `node_modules`. What was not merged stays for `undo.trash_days`.
        trash_max_size_mb: u64 [1..] = 5000,
    }

    Approvals {
        /// With `off`, nothing asks. The Python program's `smart` reads as `manual`.
        mode: ApprovalMode,
        /// Patterns of commands that are refused under every policy and mode. They still hold if
        /// the config breaks while a session runs.
        deny: Vec<String>,
        /// What becomes of a destructive command in a scheduled run.
        cron_mode: CronMode,
        ; tool_rules: Vec<hermes_proto::tool_rule::ToolRule>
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
