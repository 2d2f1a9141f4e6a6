//! The keys of agents, their budgets, and the jobs and cards that start them.

use crate::config::schema::sections;

sections! {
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
}

impl Agent {
    pub fn probe_interval(&self) -> f64 {
        self.probe_interval_seconds.max(0.1)
    }
}
