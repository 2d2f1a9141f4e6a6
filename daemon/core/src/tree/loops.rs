//! An agent that keeps making the same calls with the same results is told so, and then paused.

use std::hash::{DefaultHasher, Hash, Hasher};

use hermes_proto::hint::Hint;
use hermes_proto::history::{NOTICE_TAG, ToolCall, UserKind};
use hermes_proto::subagent::{Entry, Pause, PauseCause};
use serde_json::Value;

use super::{AgentIndex, Tree};
use crate::records::{LoopDetector, OpenCall};
use crate::tool::ToolResult;

impl Tree {
    /// Records subagents' outcomes, which count as the result of a spawning call, since its ids
    /// always differ.
    pub(super) fn note_outcomes(&mut self, at: AgentIndex, entries: &[Entry]) {
        let outcomes = entries.iter().map(|entry| (entry.status.as_str(), &entry.summary));
        self.edit(at).run.loop_detector.outcomes = digest(Vec::from_iter(outcomes));
    }

    /// Adds a finished call to the loop detector, and warns or pauses an agent that repeats itself.
    pub(super) fn watch_for_loop(
        &mut self,
        at: AgentIndex,
        call: &OpenCall,
        result: &ToolResult,
        text: &str,
    ) {
        let state = self.edit(at);
        let loop_detector = &mut state.run.loop_detector;
        let result_digest = if call.spawned { loop_detector.outcomes } else { digest(text) };
        loop_detector.step = digest((loop_detector.step, call.digest, result_digest));
        if is_polling(call, result) {
            *loop_detector = LoopDetector::default();
            return;
        }
        if !state.calls.is_empty() {
            return;
        }
        let (before, times) = (loop_detector.times(), loop_detector.end_step());
        let limits = &self.session.setup.limits;
        let (pauses, warns) = (times == limits.loop_pause_after, times == limits.loop_warn_after);
        if times <= before || !(pauses || warns) {
            return;
        }
        let what = format!("{}: {}", call.tool, call.preview);
        let text = format!(
            "{NOTICE_TAG} You have made the same call ({what}) {times} times, with the same result each \
             time. Repeating it gets you paused. Try another way, or say what is in your way."
        );
        // The notice joins the next request. Waking the agent for it would bypass
        // `agent.max_turns`.
        self.enqueue(at, UserKind::Notice, text, false);
        if pauses {
            let id = &self[at].spec.id;
            let reason =
                format!("it made the same call {times} times with the same result ({what})");
            let hint = Hint::new(format!("resume {id} MESSAGE"), "tells it what to do instead");
            self.pause_agent(at, &Pause::with_hint(PauseCause::Loop, reason, hint));
            self.edit(at).run.loop_detector = LoopDetector::default();
        }
    }
}

impl LoopDetector {
    /// How many times the latest steps have repeated.
    fn times(&self) -> u32 {
        let rounds = self.streaks.iter().zip(1..).map(|(streak, length)| streak / length);
        1 + rounds.max().unwrap_or_default()
    }

    fn end_step(&mut self) -> u32 {
        let step = std::mem::take(&mut self.step);
        for (streak, earlier) in self.streaks.iter_mut().zip(self.last) {
            *streak = if earlier == step { *streak + 1 } else { 0 };
        }
        self.last.rotate_right(1);
        self.last[0] = step;
        self.times()
    }
}

/// Looking at a process that still runs, or looking again after a wait, is no loop.
fn is_polling(call: &OpenCall, result: &ToolResult) -> bool {
    let ToolResult::Fields { value, .. } = result else { return call.sleeps };
    let processes = value["processes"].as_array().into_iter().flatten();
    let still_runs = |it: &Value| it["status"] == "running" || it["status"] == "timeout";
    call.sleeps || (call.tool == "process" && processes.chain([value]).any(still_runs))
}

/// Whether one of a call's commands is `sleep`.
pub(super) fn sleeps(call: &ToolCall) -> bool {
    if call.name != "terminal" || !call.arguments.contains("sleep") {
        return false;
    }
    let arguments: Value = serde_json::from_str(&call.arguments).unwrap_or_default();
    let mut commands =
        arguments["command"].as_str().unwrap_or_default().split([';', '&', '|', '(', '\n']);
    let is_keyword = |word: &&str| matches!(*word, "do" | "then" | "else" | "{");
    commands
        .any(|command| command.split_whitespace().find(|word| !is_keyword(word)) == Some("sleep"))
}

pub(super) fn digest(value: impl Hash) -> u32 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish() as u32
}
