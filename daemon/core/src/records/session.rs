//! What is stored of a session.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use hermes_proto::budget::Budget;
use hermes_proto::ids::{AgentId, SessionId};
use hermes_proto::is_default;
use hermes_proto::session::{ApprovalPolicy, Outcome, Session, Source};
use serde::{Deserialize, Serialize};

use crate::hooks::HookSetup;
use crate::spend::{Amount, CostEstimate};

/// The stored state of a session, apart from its agents.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SessionRecord {
    /// What clients are shown.
    pub view: Session,
    /// The model that a person chose in place of the config's.
    pub chosen_model: Option<String>,
    pub chosen_provider: Option<String>,
    pub chosen_budget: Budget,
    /// The request that its budget last had too little for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unaffordable: Option<CostEstimate>,
    /// The session whose budget also applies, if this is a run of a job that a model scheduled.
    #[serde(skip_serializing_if = "is_default")]
    pub payer: Option<Payer>,
    #[serde(skip_serializing_if = "is_default")]
    pub jobs: JobSpending,
    /// What the session that this one was copied from had taken from the budget.
    #[serde(skip_serializing_if = "is_default")]
    pub spent_before_fork: Amount,
    pub setup: Setup,
    /// Time at work before `working_since`.
    pub worked_seconds: f64,
    pub working_since: Option<f64>,
    /// The last prompt came from a one-shot.
    pub oneshot: bool,
    /// That prompt had a timeout, which may be over or dropped by now.
    #[serde(skip_serializing_if = "is_default")]
    pub had_timeout: bool,
    /// When a prompt's timeout stops the session.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stop_at: Option<f64>,
    /// The policy to go back to, while a one-shot has set another for its own run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub policy_after_quiet: Option<ApprovalPolicy>,
    pub allowed_rules: BTreeSet<String>,
    /// A digest of the warnings that were last given about its project.
    #[serde(skip_serializing_if = "is_default")]
    pub project_warnings: u32,
    /// The provider has answered before, so an outage is worth waiting out.
    pub had_reply: bool,
    /// It has unfinished work.
    pub active: bool,
    /// The `seq` of the last `session_quiet` event. `outcome` is what has been done since.
    pub quiet_seq: u64,
    pub outcome: Outcome,
}

/// The session that made a job. The job's runs spend from its budget.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Payer {
    pub session: SessionId,
    /// Its limits when the run began; for seconds, those that were left.
    pub budget: Budget,
}

/// What the runs of the jobs that a session made have taken from its budget.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct JobSpending {
    pub spent: Amount,
    pub seconds: f64,
    /// The reservation of each request in flight.
    pub reserved: BTreeMap<AgentId, Amount>,
}

/// What the config and the client's environment meant for a session when a person last gave it work.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Setup {
    pub root_model: String,
    pub child_model: String,
    pub limits: Limits,
    /// Names of the client's variables that are kept in memory only.
    pub withheld: BTreeSet<String>,
    /// Those of them that hold a key which no file has, each with a fingerprint of its value.
    pub client_keys: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "is_default")]
    pub hooks: HookSetup,
}

/// The config's limits on a session's agents.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Limits {
    pub max_turns: u32,
    pub max_iterations: u32,
    pub max_concurrent_children: u32,
    pub max_spawn_depth: u32,
    pub max_spawns_per_turn: u32,
    pub orchestrator_enabled: bool,
    pub inherit_mcp_toolsets: bool,
    /// Zero for none.
    pub child_timeout_seconds: f64,
    pub max_summary_chars: usize,
    pub check_retries: u32,
    pub allowed_models: Vec<String>,
    pub session_budget: Budget,
    pub cron_run_budget: Budget,
    /// The limits of those two that a project set where the profile has none.
    #[serde(skip_serializing_if = "is_default")]
    pub set_by_project: Vec<Budget>,
    pub probe_interval_seconds: f64,
    /// Zero turns the loop warning off, and likewise the pause in `loop_pause_after`.
    pub loop_warn_after: u32,
    pub loop_pause_after: u32,
}

impl SessionRecord {
    /// Its approval policy apart from one that holds only for the present run.
    pub fn own_policy(&self) -> ApprovalPolicy {
        self.policy_after_quiet.unwrap_or(self.view.approval_policy)
    }

    /// All that counts against its budget.
    pub fn spent(&self) -> Amount {
        Amount::of(self.view.tokens) + self.jobs.spent + self.spent_before_fork
    }

    pub fn budget_left(&self, now: f64) -> Option<Budget> {
        let (budget, spent) = (self.view.budget?, self.spent());
        let running = self.working_since.map_or(0.0, |since| (now - since).max(0.0));
        let worked = self.worked_seconds + self.jobs.seconds + running;
        Some(Budget {
            tokens: budget.tokens.map(|limit| limit.saturating_sub(spent.tokens)),
            usd: budget.usd.map(|limit| (limit - spent.usd()).max(0.0)),
            seconds: budget.seconds.map(|limit| (limit - worked).max(0.0).floor()),
        })
    }

    pub fn id(&self) -> &SessionId {
        &self.view.session_id
    }

    pub fn cwd(&self) -> &PathBuf {
        &self.view.cwd
    }

    /// The limits that a person chose, with the config's where they chose none.
    pub fn budget(&self) -> Option<Budget> {
        let limits = &self.setup.limits;
        let run = if self.view.source == Source::Cron {
            limits.cron_run_budget
        } else {
            Budget::default()
        };
        let own = self.chosen_budget.or(run).or(limits.session_budget);
        let payers = self.payer.as_ref().and_then(|payer| payer.budget.seconds);
        let seconds = own.seconds.into_iter().chain(payers).min_by(f64::total_cmp);
        Budget { seconds, ..own }.if_any()
    }
}
