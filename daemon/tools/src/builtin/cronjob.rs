//! `cronjob`: lets a model schedule work, with a person's approval. A job's runs get no tool that the
//! model lacks, and spend from its session's budget.

use anyhow::{Context as _, Result};
use async_trait::async_trait;
use hermes_core::tool::{CRONJOB, Output};
use hermes_core::toolsets;
use hermes_home::secrets::SavableEnv;
use hermes_proto::methods::JobFields;
use hermes_sys::tasks;
use serde_json::{Value, json};

use crate::schedule::{JobAuthor, JobChange, Schedule, StoredJob};
use crate::{Arguments, Context, Tool, ToolOutcome, guard};

/// The `cronjob` tool.
pub struct Cronjob;

const FIELDS: [&str; 11] = [
    "schedule",
    "prompt",
    "name",
    "deliver",
    "repeat",
    "skills",
    "script",
    "no_agent",
    "workdir",
    "enabled_toolsets",
    "context_from",
];

#[async_trait]
impl Tool for Cronjob {
    fn name(&self) -> &'static str {
        CRONJOB
    }

    fn description(&self) -> &'static str {
        "Schedule work. Each run is a new session that sees only `prompt`. `schedule`: \"30m\" (once), \
         \"every 2h\", cron, or an ISO time. `deliver`: local, origin (this chat) or platform[:chat]."
    }

    fn parameters(&self) -> Value {
        let (text, names) =
            (json!({"type": "string"}), json!({"type": "array", "items": {"type": "string"}}));
        json!({"type": "object", "required": ["action"], "properties": {
            "action": {"type": "string", "enum": ["create", "list", "update", "pause", "resume", "remove", "run"]},
            "job_id": text, "schedule": text, "prompt": text, "name": text, "deliver": text,
            "repeat": {"type": "integer", "minimum": 0}, "skills": names, "workdir": text,
            "script": {"type": "string", "description": "In $HERMES_HOME/scripts; its output joins the prompt"},
            "no_agent": {"type": "boolean"}, "enabled_toolsets": names, "context_from": names,
        }})
    }

    fn preview(&self, arguments: &Arguments) -> String {
        ["action", "job_id", "schedule", "prompt"].map(|name| arguments.text(name)).join(" ")
    }

    async fn run(&self, cx: &Context<'_>, arguments: Arguments) -> Result<ToolOutcome> {
        let schedule = Schedule::new(cx.home, cx.config)?;
        let action = arguments.text("action").to_owned();
        if action == "list" {
            let list = schedule.list()?;
            let result = json!({"success": true, "count": list.jobs.len(), "jobs": list.jobs, "timezone": list.timezone});
            return Ok(Output::json(&result).into());
        }
        // Models send empty values for what they mean to leave out.
        let given =
            FIELDS.iter().filter_map(|name| Some((name.to_string(), arguments.get(name)?.clone())));
        let mut fields: JobFields = serde_json::from_value(
            given.filter(|(_, value)| *value != "" && *value != json!([])).collect(),
        )?;
        if let Some(model) = arguments.get("model") {
            let text = |key: &str| model[key].as_str().map(str::to_owned);
            (fields.model, fields.provider) = (text("model"), text("provider"));
        }
        fields.enabled_toolsets.as_deref().map(toolsets::expand).transpose()?;
        let job =
            (action != "create").then(|| schedule.find(arguments.text("job_id"))).transpose()?;
        if let Some(question) = ask(cx, &action, job.as_ref(), &arguments) {
            return Ok(question);
        }
        let id = job.map(|job| job.id).unwrap_or_default();
        let session = cx.journal.session(cx.session.clone()).await?;
        let follows = cx.journal.follows_of_session(cx.session.clone()).await?;
        let author = JobAuthor {
            rights: Some(cx.rights.clone()),
            session: Some(cx.session.clone()),
            budgeted: session.is_some_and(|detail| detail.session.budget.is_some()),
            origin: follows
                .into_iter()
                .min_by_key(|chat| chat.owner.is_some())
                .map(|chat| chat.target),
            confined: !cx.backend.is_host() || !cx.rights.contains("terminal"),
        };
        let (env, _) = SavableEnv::split(cx.env, cx.config, cx.masker);
        cx.host.begin(None).await?;
        let work = move || match action.as_str() {
            "create" => schedule.create(fields, env, author),
            "update" => schedule.change(&id, JobChange::Fields(fields.into()), author),
            "pause" => schedule.change(&id, JobChange::Pause, author),
            "resume" => schedule.change(&id, JobChange::Resume, author),
            "run" => schedule.change(&id, JobChange::Run, author),
            _ => schedule.change(&id, JobChange::Remove, author),
        };
        let job = tasks::spawn_blocking(work).await.context("the job could not be changed")??;
        let result = json!({
            "success": true, "job_id": job.job_id, "name": job.name, "schedule": job.schedule,
            "next_run_at": job.next_run_at, "job": job,
        });
        Ok(Output::json(&result).into())
    }
}

const SCHEDULES: (&str, &str) = ("schedule-job", "schedules work that runs unattended");
const CHANGES: (&str, &str) = ("change-job", "acts on a job that this session did not make");

/// Only what cannot add to the work that a person approved is done unasked: pausing or removing a job
/// that this session made, or running it early while it is enabled.
fn ask(
    cx: &Context<'_>,
    action: &str,
    job: Option<&StoredJob>,
    arguments: &Arguments,
) -> Option<ToolOutcome> {
    let (rule, reason) = match (job, action) {
        (None, _) => SCHEDULES,
        (Some(job), _) if job.session() != Some(cx.session) => CHANGES,
        (Some(_), "pause" | "remove") => return None,
        (Some(job), "run") if job.is_enabled() => return None,
        (Some(_), _) => SCHEDULES,
    };
    guard::named_rule(cx, rule, reason, || {
        let heading = job
            .map(|job| format!("# job {}: {} ({})\n", job.id, job.name(), job.schedule.display()));
        format!("{}cronjob {arguments}", heading.unwrap_or_default())
    })
}
