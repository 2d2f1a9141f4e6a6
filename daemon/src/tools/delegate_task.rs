//! `delegate_task`: reads the model's request, for the session to carry out.

use anyhow::{Context as _, Result, ensure};
use async_trait::async_trait;
use hermes_proto::ids::AgentId;
use hermes_proto::subagent::{Role, Task};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Arguments, Context, Outcome, Tool};

pub const NAME: &str = "delegate_task";

#[derive(Clone, Debug)]
pub enum Delegate {
    Spawn { tasks: Vec<Task>, background: Option<bool> },
    List,
    Steer { subagent_id: AgentId, message: String },
    Stop { subagent_id: AgentId },
}

pub struct DelegateTask;

#[async_trait]
impl Tool for DelegateTask {
    fn name(&self) -> &'static str {
        NAME
    }

    fn description(&self) -> &'static str {
        "Hand work to subagents. `spawn` (default) starts one for `goal`, or one for each of \
         `tasks`, in parallel. `list` shows yours. `steer` sends subagent_id a `message`, read \
         after its current step. `stop` ends it now, with a partial result."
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
        }});
        let mut properties = json!({
            "action": {"type": "string", "enum": ["spawn", "list", "steer", "stop"]},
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
            ("tasks", "The top-level fields are their defaults"),
            ("background", "Return at once; false waits for the results"),
        ] {
            properties[name]["description"] = description.into();
        }
        json!({"type": "object", "properties": properties})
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

    fn suits_read_only_agent(&self) -> bool {
        true
    }

    async fn run(&self, _: &Context<'_>, arguments: Arguments) -> Result<Outcome> {
        let call: Call = arguments.parse()?;
        let id = call.subagent_id.as_deref().map(str::trim).filter(|id| !id.is_empty());
        let id = id.map(AgentId::from).context("`subagent_id` is missing; `list` shows the ids");
        Ok(Outcome::Delegate(match call.action {
            Action::List => Delegate::List,
            Action::Steer => Delegate::Steer { subagent_id: id?, message: call.message },
            Action::Stop => Delegate::Stop { subagent_id: id? },
            Action::Spawn => {
                Delegate::Spawn { background: call.background, tasks: call.into_tasks()? }
            }
        }))
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Call {
    action: Action,
    #[serde(flatten)]
    defaults: Fields,
    tasks: Vec<Fields>,
    background: Option<bool>,
    subagent_id: Option<String>,
    message: String,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Action {
    #[default]
    Spawn,
    List,
    Steer,
    Stop,
}

/// The part of a task that a model may set.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Fields {
    goal: String,
    context: Option<String>,
    toolsets: Option<Vec<String>>,
    role: Option<Role>,
    max_iterations: Option<u32>,
    read_only: Option<bool>,
}

impl Call {
    fn into_tasks(self) -> Result<Vec<Task>> {
        let Self { defaults, mut tasks, .. } = self;
        if tasks.is_empty() {
            ensure!(!defaults.goal.trim().is_empty(), "give a `goal`, or a list of `tasks`");
            tasks.push(defaults.clone());
        }
        // Models fill in fields that they mean to leave out with empty values.
        let listed = |toolsets: Option<Vec<String>>| toolsets.filter(|names| !names.is_empty());
        let task = |own: Fields| Task {
            goal: own.goal,
            context: own
                .context
                .filter(|text| !text.is_empty())
                .or_else(|| defaults.context.clone()),
            toolsets: listed(own.toolsets).or_else(|| listed(defaults.toolsets.clone())),
            role: own.role.or(defaults.role),
            max_iterations: own.max_iterations.or(defaults.max_iterations),
            read_only: own.read_only.max(defaults.read_only),
            model: None,
        };
        Ok(tasks.into_iter().map(task).collect())
    }
}
