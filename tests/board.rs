//! The board, through the `kanban.*` methods and real daemons of several profiles.

mod bad_input;
mod boards;
mod budgets;
mod bypass;
mod crash;
mod landing;
mod measure;
mod planning;
mod relocation;
mod report;
mod review;
mod rights;
mod runs;
mod schedules;

use std::collections::BTreeMap;

use nix::sys::signal::Signal;

use crate::changes::commit;
use crate::support::*;

const REVIEW: &str = "Review the work on this card";

/// A worker follows its card's body, a step a line: `$ COMMAND`, or `TOOL {arguments}`. A reviewer
/// approves.
fn follow_card(request: &Request) -> Reply {
    let (goal, step) = (request.goal(), request.step());
    if goal.starts_with(REVIEW) {
        return verdict(request, "kanban_complete", json!({"summary": "looks right"}));
    }
    match goal.lines().skip(2).nth(step).and_then(|line| line.split_once(' ')) {
        Some(("$", command)) => Reply::shell(command),
        Some((tool, arguments)) => Reply::text("").and_call(tool, arguments),
        None => Reply::text(format!("{} is done", title(request))),
    }
}

fn verdict(request: &Request, tool: &str, arguments: Value) -> Reply {
    if request.step() == 0 { Reply::call(tool, arguments) } else { Reply::text("reviewed") }
}

/// The first line of the goal, which for a worker is its card's title.
fn title(request: &Request) -> &str {
    request.goal().lines().next().unwrap_or_default()
}

/// Holds every reply to the worker of the card `held`.
fn holding(held: &'static str, gate: &Gate) -> impl Fn(&Request) -> Reply + use<> {
    let gate = gate.clone();
    move |request| match title(request) == held {
        true => follow_card(request).after(&gate),
        false => follow_card(request),
    }
}

/// A user with the profiles `coder` and `critic`, each with a model and a key of its own.
struct Team {
    hermes: Hermes,
}

impl std::ops::Deref for Team {
    type Target = Hermes;

    fn deref(&self) -> &Hermes {
        &self.hermes
    }
}

impl Team {
    fn new(script: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        let team = Self { hermes: Hermes::new(script) };
        for name in ["coder", "critic"] {
            team.profile(name, "");
        }
        team
    }

    /// With a git repository as the project.
    fn in_repository(script: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        let team = Self::new(script);
        commit(&team, "echo one > shared.txt");
        team
    }

    fn profile(&self, name: &str, yaml: &str) {
        let model = format!(
            "model:\n  default: {name}-model\n  provider: custom\n  base_url: {}\n  api_key: sk-{name}-0123456789abcdef",
            self.model.url()
        );
        self.write(
            self.home.join(format!("profiles/{name}/config.yaml")),
            format!("{model}\n{yaml}\n"),
        );
    }

    #[track_caller]
    fn call(&self, method: &str, params: Value) -> Value {
        self.rpc().call(&format!("kanban.{method}"), params)
    }

    /// The message of a call that must fail.
    #[track_caller]
    fn refusal(&self, method: &str, params: Value) -> String {
        self.rpc().refused(&format!("kanban.{method}"), params).message
    }

    /// The parameters of `kanban.create` for cards that go to `coder` unless they say otherwise.
    fn creation(&self, mut tasks: Value) -> Value {
        for task in tasks.as_array_mut().unwrap() {
            task.as_object_mut().unwrap().entry("assignee").or_insert("coder".into());
        }
        json!({"tasks": tasks, "cwd": self.project, "env": BTreeMap::from_iter(self.env())})
    }

    #[track_caller]
    fn cards<const N: usize>(&self, tasks: [Value; N]) -> [String; N] {
        let made = self.call("create", self.creation(tasks.to_vec().into()));
        std::array::from_fn(|index| made["tasks"][index]["id"].text().to_owned())
    }

    #[track_caller]
    fn card(&self, task: Value) -> String {
        let [id] = self.cards([task]);
        id
    }

    #[track_caller]
    fn show(&self, id: &str) -> Value {
        self.call("show", json!({"task_id": id}))
    }

    #[track_caller]
    fn status(&self, id: &str) -> String {
        self.show(id)["task"]["status"].text().to_owned()
    }

    /// Returns the card as the move has left it.
    #[track_caller]
    fn act(&self, action: &str, id: &str) -> Value {
        self.call("move", json!({"action": action, "task_ids": [id]}))["tasks"][0].take()
    }

    /// Waits until a card has this status and no open run, and shows it.
    #[track_caller]
    fn settled(&self, id: &str, status: &str) -> Value {
        let mut rpc = self.rpc();
        rpc.call("kanban.subscribe", json!({"task_id": id, "after_id": 0}));
        loop {
            let shown = self.show(id);
            if shown["task"]["status"] == status && shown["task"]["current_run_id"].is_null() {
                return shown;
            }
            let last = shown["events"].items().last().and_then(|event| event["id"].as_u64());
            rpc.wait_until(&format!("{id} to be {status}"), |event| event["id"].as_u64() > last);
        }
    }

    /// Waits for a card's first event of this kind.
    #[track_caller]
    fn event(&self, id: &str, kind: &str) -> Value {
        let mut rpc = self.rpc();
        rpc.call("kanban.subscribe", json!({"task_id": id, "after_id": 0}));
        rpc.wait_for(json!({"kind": kind}))
    }

    /// The kinds of the reasons for which a card waits for the person.
    #[track_caller]
    fn diagnostics(&self, id: &str) -> Vec<Value> {
        self.call("diagnostics", json!({"task_id": id}))["tasks"][0]["diagnostics"].column("kind")
    }

    #[track_caller]
    fn land(&self, ids: &[&str], branch: Option<&str>) -> Value {
        self.call("land", json!({"task_ids": ids, "branch": branch}))["landings"].take()
    }

    /// Returns false if the profile had no daemon.
    fn kill(&self, profile: &str) -> bool {
        let status = self.run(&["-p", profile, "daemon", "status", "--json"]);
        let status = serde_json::from_str::<Value>(&status.stdout).unwrap_or_default();
        let Some(pid) = status["pid"].as_u64().filter(|&pid| pid > 0) else { return false };
        send_signal(pid as u32, Signal::SIGKILL);
        wait_gone(pid as u32);
        // A process that it was starting holds its socket for a moment, and answers nobody.
        if profile == "default" {
            let answers = |mut rpc: Rpc| rpc.try_call("daemon.status", json!({})).is_ok();
            eventually("the socket to close", || self.try_rpc().is_none_or(answers));
        }
        true
    }

    #[track_caller]
    fn git(&self, arguments: &[&str]) -> String {
        self.program("git").args(arguments).run().ok()
    }
}

/// A card that runs one command in a worktree.
fn in_worktree(title: &str, command: &str) -> Value {
    json!({"title": title, "body": format!("$ {command}"), "workspace_kind": "worktree"})
}

fn with(mut task: Value, more: Value) -> Value {
    task.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    task
}
