//! The guards of a custom command's inline shell, which they see as a call of `terminal`.

use anyhow::{Result, bail};
use hermes_core::hooks::HookFacts;
use hermes_proto::hint::HERMES;
use hermes_proto::hooks::HookEvent::{PreToolCall, PreToolUse};
use serde_json::json;

use super::answer::Verdict;
use super::{HookContext, add_job, tool_views};
use crate::guard::inline_simple_commands;

impl HookContext<'_> {
    /// Gives the command that a guard has put in its place, if any. Nobody can be asked while a
    /// prompt is made, so all but a guard's consent is an error.
    pub async fn guard_inline(&self, command: &str, facts: &HookFacts) -> Result<Option<String>> {
        let arguments = json!({ "command": command });
        let views_of = |shape: (bool, bool)| {
            tool_views::of("terminal", &arguments, shape, &|path: &str| path.to_owned())
        };
        for (guard, matcher) in &self.set.lapsed {
            if views_of((guard.event.is_shared(), false)).iter().any(|it| it.is_chosen_by(matcher))
            {
                let file = guard.file.display();
                bail!("a guard of {file} has changed or gone; `{HERMES} trust` accepts that");
            }
        }
        let commands =
            |script: &str| inline_simple_commands(self.home, self.workspace, self.env, script);
        let (mut jobs, mut views) = (Vec::new(), Vec::new());
        for hook in self.set.hooks.iter().filter(|it| matches!(it.event, PreToolUse | PreToolCall))
        {
            for view in views_of(tool_views::shape(hook)) {
                let meets = |condition: &String| tool_views::meets(&view, condition, &commands);
                if !view.is_chosen_by(&hook.matcher) || !hook.condition.as_ref().is_none_or(meets) {
                    continue;
                }
                let id = if hook.event.is_shared() { "tool_use_id" } else { "tool_call_id" };
                let fields =
                    json!({"tool_name": view.name, "tool_input": view.input, id: "inline"});
                if add_job(&mut jobs, hook, self.input(hook, facts, self.workspace, fields)) {
                    views.push(view);
                }
            }
        }
        let mut rewritten = None;
        for (answer, view) in self.run_all(&jobs).await.iter().zip(&views) {
            let name = &answer.name;
            match &answer.verdict {
                Verdict::Block(reason) | Verdict::Halt(reason) => bail!("{name} refuses: {reason}"),
                Verdict::Ask(reason) => bail!("{name} wants it approved: {reason}"),
                Verdict::Failed(cause) => bail!("{name} failed: {cause}"),
                _ => {}
            }
            if let Some(updated) = &answer.updated_input {
                let updated = view.rewrite(&arguments, updated).unwrap_or_default();
                match updated["command"].as_str() {
                    Some(other) if other != command => rewritten = Some(other.to_owned()),
                    Some(_) => {}
                    None => bail!("{name} wants to rewrite it, and cannot"),
                }
            }
        }
        Ok(rewritten)
    }
}
