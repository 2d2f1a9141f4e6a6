//! `hermes hooks test`: the hooks of one event, run with a made-up input.

use hermes_core::hooks::{CompactionTrigger, HookFacts, Occasion};
use hermes_core::tool::{CommandResult, Output, ToolResult};
use hermes_proto::hooks::HookEvent;
use hermes_proto::methods::TestedHook;
use hermes_proto::session::Decision;
use hermes_proto::subagent::Status;
use hermes_proto::text::ends;
use serde_json::{Map, Value, json};

use super::answer::Verdict;
use super::{HookContext, HookJob, add_job, merged, tool_results, tool_views};

const MAX_SHOWN_BYTES: usize = 4000;

impl<'a> HookContext<'a> {
    /// The fields of `payload` replace those of the input. For the Python program's shape, `args`
    /// is the tool's input, and a field that the input lacks goes into `extra`.
    pub async fn test(
        &self,
        event: HookEvent,
        tool: Option<&str>,
        mut payload: Map<String, Value>,
    ) -> Vec<TestedHook> {
        let is_subagent = matches!(event, HookEvent::SubagentStart | HookEvent::SubagentStop);
        let parent = is_subagent.then(|| self.session.root());
        let facts = HookFacts { parent, model: "test".into(), ..HookFacts::default() };
        if let Some(arguments) = payload.shift_remove("args") {
            payload.insert("tool_input".into(), arguments);
        }
        let named = payload.shift_remove("tool_name");
        let tool = tool.or(named.as_ref().and_then(Value::as_str)).unwrap_or("terminal");
        let mut jobs = match samples().iter().find(|it| it.events().contains(&event)) {
            Some(occasion) => self.jobs_for(occasion, &facts, &|due| due == event),
            None => self.jobs_for_sample_call(event, tool, &facts),
        };
        for job in &mut jobs {
            for (name, value) in payload.clone() {
                let is_extra = !event.is_shared() && job.input.get(&name).is_none();
                let fields = if is_extra { &mut job.input["extra"] } else { &mut job.input };
                *fields = merged(fields.take(), json!({ name: value }));
            }
        }
        let shown = |text: &str| ends(self.masker.mask(text).trim(), MAX_SHOWN_BYTES, "shortened");
        let answers = self.run_all(&jobs).await;
        Vec::from_iter(answers.into_iter().zip(&jobs).map(|(answer, job)| {
            let (verdict, reason) = match answer.verdict {
                Verdict::Proceed => ("proceed", None),
                Verdict::Allow => ("allow", None),
                Verdict::Ask(reason) => ("ask", Some(reason)),
                Verdict::Block(reason) => ("block", Some(reason)),
                Verdict::Halt(reason) => ("stop", Some(reason)),
                Verdict::Failed(cause) => ("failed", Some(cause)),
            };
            let exit = answer.exit.as_ref();
            TestedHook {
                command: shown(&job.hook.command),
                file: job.hook.file.clone(),
                exit_code: exit.map(|exit| exit.code),
                stdout: exit.map(|exit| shown(&exit.stdout)).unwrap_or_default(),
                stderr: exit.map(|exit| shown(&exit.stderr)).unwrap_or_default(),
                verdict: verdict.into(),
                reason,
                context: answer.context,
            }
        }))
    }

    fn jobs_for_sample_call(
        &self,
        event: HookEvent,
        tool: &str,
        facts: &HookFacts,
    ) -> Vec<HookJob<'a>> {
        let (tool, arguments) = sample_call(tool);
        let failed = event == HookEvent::PostToolUseFailure;
        let ran = CommandResult {
            output: "hello".into(),
            exit_code: failed.into(),
            ..Default::default()
        };
        let (output, mut jobs) = (Output::from(ToolResult::Command(ran)), Vec::new());
        let whole = |path: &str| self.workspace.join(path).to_string_lossy().into_owned();
        for hook in self.set.hooks.iter().filter(|hook| hook.event == event) {
            let views = tool_views::of(tool, &arguments, tool_views::shape(hook), &whole);
            for view in views.iter().filter(|view| view.is_chosen_by(&hook.matcher)) {
                let id = if event.is_shared() { "tool_use_id" } else { "tool_call_id" };
                let mut fields =
                    json!({"tool_name": view.name, "tool_input": view.input, id: "test"});
                if !event.is_guard() {
                    fields = merged(fields, tool_results::result_fields(hook, view, &output, 0));
                }
                add_job(&mut jobs, hook, self.input(hook, facts, self.workspace, fields));
            }
        }
        jobs
    }
}

fn sample_call(tool: &str) -> (&str, Value) {
    let path = "example.txt";
    match tool {
        "terminal" | "Bash" => ("terminal", json!({"command": "echo hello"})),
        "read_file" | "Read" => ("read_file", json!({ "path": path })),
        "write_file" | "Write" => ("write_file", json!({"path": path, "content": "hello\n"})),
        "patch" | "Edit" | "apply_patch" => {
            ("patch", json!({"path": path, "old_string": "hello", "new_string": "goodbye"}))
        }
        "search_files" | "Grep" => ("search_files", json!({"pattern": "hello"})),
        "Glob" => ("search_files", json!({"pattern": "*.txt", "target": "files"})),
        "web_extract" | "WebFetch" => ("web_extract", json!({"urls": ["https://example.com"]})),
        "web_search" | "WebSearch" => ("web_search", json!({"query": "hello"})),
        "delegate_task" | "Agent" | "Task" => ("delegate_task", json!({"goal": "Say hello"})),
        other => (other, json!({})),
    }
}

/// An occasion for each event that is not about a call.
fn samples() -> Vec<Occasion> {
    let (text, answer) = (|| "Say hello".to_owned(), || "Hello.".to_owned());
    let files_changed = || vec!["example.txt".to_owned()];
    let stop = |is_root| Occasion::Stop {
        is_root,
        answer: answer(),
        send_backs: 0,
        files_changed: files_changed(),
    };
    let approval = || {
        let (command, reason) = ("rm -r build".into(), "deletes a folder".into());
        Box::new(hermes_proto::session::Approval { command, reason, ..Default::default() })
    };
    vec![
        Occasion::SessionStart { is_first: true },
        Occasion::Prompt { text: text(), is_first: true },
        Occasion::SubagentStart { goal: text() },
        stop(true),
        stop(false),
        Occasion::BeforeCompaction(CompactionTrigger::Manual),
        Occasion::AfterCompaction(CompactionTrigger::Manual),
        Occasion::SubagentSpawned { goal: text() },
        Occasion::SubagentEnded(Default::default()),
        Occasion::TurnEnded { status: Status::Completed, answer: answer() },
        Occasion::TurnEnded { status: Status::Interrupted, answer: answer() },
        Occasion::Asked(approval()),
        Occasion::Answered(approval(), Some(Decision::Once)),
        Occasion::SessionEnd,
    ]
}
