//! The keys of the tools, MCP servers, approvals and undo.

use std::collections::BTreeMap;

use crate::config::schema::{choice, sections};

sections! {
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

choice! {
    ApprovalMode { Manual: "manual" | "smart" | "on" | "true" | "yes", Off: "off" | "false" | "no" }
    CronMode { Deny: "deny", Approve: "approve" | "allow" | "off" | "yes" }
}
