//! `delegate_task`: reads the model's request, for the session to carry out.

pub mod review;

use anyhow::{Context as _, Result, anyhow, ensure};
use async_trait::async_trait;
use hermes_core::tool::{DELEGATE_TASK, Delegate};
use hermes_home::config::Config;
use hermes_proto::budget::Budget;
use hermes_proto::ids::AgentId;
use hermes_proto::methods::Merge;
use hermes_proto::subagent::Task;
use hermes_proto::text::one_line;
use hermes_proto::tool_rule::RuleTarget;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::hooks::occasions::UNNAMED_AGENT;
use crate::task_defaults::{self, Spawner};
use crate::{Arguments, Context, ReviewAction, Tool, ToolOutcome, guard};

/// The `delegate_task` tool.
pub struct DelegateTask;

#[async_trait]
impl Tool for DelegateTask {
    fn name(&self) -> &'static str {
        DELEGATE_TASK
    }

    fn description(&self) -> &'static str {
        "Hand work to subagents. `spawn` (default) starts one for `goal`, or one for each of \
         `tasks`, in parallel. `list` shows yours. `steer` sends subagent_id a `message`, read \
         after its current step. `stop` ends it now, with a partial result. `diff`, `merge` and \
         `discard` show, land and drop the worktrees of subagent_id (one or more)."
    }

    fn parameters(&self) -> Value {
        let names = json!({"type": "array", "items": {"type": "string"}});
        let task = json!({"type": "object", "required": ["goal"], "properties": {
            "goal": {"type": "string"},
            "context": {"type": "string"},
            "toolsets": names,
            "role": {"type": "string", "enum": ["leaf", "orchestrator"]},
            "max_iterations": {"type": "integer", "minimum": 1},
            "read_only": {"type": "boolean"},
            "budget": {"type": "object", "properties": {
                "tokens": {"type": "integer", "minimum": 0},
                "usd": {"type": "number", "minimum": 0},
                "seconds": {"type": "number", "minimum": 0},
            }},
            "check": {"type": "string"},
            "output_schema": {"type": "object"},
            "worktree": {"type": "boolean"},
            "setup": {"type": "string"},
            "model": {"type": "string", "unlisted": true},
            "agent": {"type": "string", "unlisted": true},
            "check_retries": {"type": "integer", "minimum": 0, "unlisted": true},
        }});
        let mut properties = json!({
            "action": {"type": "string", "enum": ["spawn", "list", "steer", "stop", "diff", "merge", "discard"]},
            "reconcile": {"type": "boolean", "description": "merge: have conflicts resolved"},
            "branch": {"type": "string", "unlisted": true},
            "tasks": {"type": "array", "items": task},
            "background": {"type": "boolean"},
            "subagent_id": {"type": "string"},
            "message": {"type": "string"},
        });
        for (name, shared) in task["properties"].as_object().into_iter().flatten() {
            properties[name] = shared.clone();
        }
        for (name, description) in [
            ("toolsets", "Default terminal, file, web"),
            ("role", "An orchestrator may delegate further"),
            ("read_only", "It can change no file"),
            ("check", "A command that must pass when it is done"),
            ("worktree", "Its own git worktree, to merge later"),
            ("setup", "A command to run before it starts"),
            ("tasks", "The top-level fields are their defaults"),
            ("background", "Return at once; false waits for the results"),
        ] {
            properties[name]["description"] = description.into();
        }
        properties["tasks"]["items"]["properties"]["after"] = json!({
            "type": "array",
            "items": {"type": "integer", "minimum": 0},
            "description": "Tasks (from 0) that must succeed first",
        });
        json!({"type": "object", "properties": properties})
    }

    fn parameters_for(&self, config: &Config) -> Option<Value> {
        let models = Some(&config.delegation.allowed_models).filter(|models| !models.is_empty())?;
        let (mut schema, model) = (self.parameters(), json!({"type": "string", "enum": models}));
        schema["properties"]["tasks"]["items"]["properties"]["model"] = model.clone();
        schema["properties"]["model"] = model;
        Some(schema)
    }

    fn preview(&self, arguments: &Arguments) -> String {
        let tasks = arguments.get("tasks").and_then(Value::as_array).map_or(&[][..], Vec::as_slice);
        match (arguments.text("action"), tasks) {
            ("" | "spawn", []) => arguments.text("goal").to_owned(),
            ("" | "spawn", [task]) => task["goal"].as_str().unwrap_or_default().to_owned(),
            ("" | "spawn", tasks) => format!("{} tasks", tasks.len()),
            (action, _) => {
                format!("{action} {} {}", arguments.text("subagent_id"), arguments.text("message"))
            }
        }
    }

    fn allowed_when_read_only(&self) -> bool {
        true
    }

    async fn run(&self, cx: &Context<'_>, arguments: Arguments) -> Result<ToolOutcome> {
        let call: Request = arguments.parse()?;
        let id = call.subagent_id.as_deref().map(str::trim).filter(|id| !id.is_empty());
        let id = id.map(AgentId::from).context("`subagent_id` is missing; `list` shows the ids");
        Ok(ToolOutcome::Delegate(match call.action {
            Action::List => Delegate::List,
            Action::Steer => Delegate::Steer { subagent_id: id?, message: call.message },
            Action::Stop => Delegate::Stop { subagent_id: id? },
            Action::Spawn => {
                let (background, tasks) = (call.background, call.into_tasks()?);
                let agents = tasks.iter().map(|it| it.agent.as_deref().unwrap_or(UNNAMED_AGENT));
                let agents = Vec::from_iter(agents);
                let shown = || format!("{DELEGATE_TASK} {}", one_line(&agents.join(", "), 400));
                if let Some(outcome) = guard::names(cx, RuleTarget::Agent, &agents, shown) {
                    return Ok(outcome);
                }
                let may_run = cx.rights.contains("terminal") && !cx.read_only;
                let spawner = Spawner {
                    home: cx.home,
                    config: cx.config,
                    workspace: cx.workspace,
                    masker: cx.masker,
                    may_run,
                };
                let tasks = task_defaults::apply(spawner, tasks).await?;
                cx.changes.worktrees.check_tasks(&tasks, cx.workspace, cx.env, cx.config)?;
                let checked = cx.cancel.run_until_cancelled(crate::output_schema::check(&tasks));
                checked.await.context("not run: the agent was stopped")??;
                Delegate::Spawn { background, tasks }
            }
            Action::Diff => {
                return review::run(cx, ReviewAction::Diff { id: id?.to_string() }).await;
            }
            Action::Discard => {
                return review::run(cx, ReviewAction::Discard { id: id?.to_string() }).await;
            }
            Action::Merge => {
                let Request { branch, reconcile, background, defaults, .. } = call;
                let check = defaults.get("check").filter(|check| is_given(check));
                let check = check.and_then(Value::as_str).map(Into::into);
                let branch = branch.filter(|name| !name.trim().is_empty());
                let options = Merge { branch, check, reconcile, ..Merge::default() };
                return review::run(
                    cx,
                    ReviewAction::Merge {
                        id: id?.to_string(),
                        options: Box::new(options),
                        background,
                        author: None,
                    },
                )
                .await;
            }
        }))
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Request {
    action: Action,
    #[serde(flatten)]
    defaults: Map<String, Value>,
    tasks: Vec<Map<String, Value>>,
    background: Option<bool>,
    subagent_id: Option<String>,
    message: String,
    reconcile: Option<bool>,
    branch: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Action {
    #[default]
    Spawn,
    List,
    Steer,
    Stop,
    Diff,
    Merge,
    Discard,
}

impl Request {
    fn into_tasks(self) -> Result<Vec<Task>> {
        let Self { mut defaults, mut tasks, .. } = self;
        defaults.retain(|_, value| is_given(value));
        if tasks.is_empty() {
            ensure!(defaults.contains_key("goal"), "give a `goal`, or a list of `tasks`");
            tasks.push(Map::new());
        }
        let read_only = defaults.get("read_only") == Some(&true.into());
        let task = |(index, own): (usize, Map<String, Value>)| {
            let mut fields = defaults.clone();
            fields
                .extend(own.into_iter().filter(|(name, value)| name == "goal" || is_given(value)));
            let task = serde_path_to_error::deserialize(Value::Object(fields));
            let task: Task =
                task.map_err(|error| anyhow!("nothing was spawned: task {index}: {error}"))?;
            let Budget { tokens, usd, seconds } = task.budget.unwrap_or_default();
            let [usd, seconds] = [usd, seconds].map(|limit| limit.filter(|&limit| limit != 0.0));
            let budget =
                Budget { tokens: tokens.filter(|&limit| limit > 0), usd, seconds }.if_any();
            Ok(Task { budget, read_only: read_only.then_some(true).or(task.read_only), ..task })
        };
        tasks.into_iter().enumerate().map(task).collect()
    }
}

/// Models fill in fields that they mean to leave out with empty values, and limits with 0.
fn is_given(value: &Value) -> bool {
    match value {
        Value::String(text) => !text.trim().is_empty(),
        Value::Array(items) => !items.is_empty(),
        Value::Object(fields) => !fields.is_empty(),
        _ => true,
    }
}
