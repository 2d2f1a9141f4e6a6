//! An agent's history for hooks: a file in the lines of Claude Code's transcripts, or a list in
//! the input as the Python program gives it.

use std::path::PathBuf;

use hermes_proto::history::{Message, UserKind};
use hermes_proto::hooks::HookEvent;
use serde_json::{Value, json};

use super::{HookContext, HookJob};

pub fn path(cx: &HookContext<'_>) -> PathBuf {
    cx.home.session_files(cx.session).join(format!("transcript-{}.jsonl", cx.agent))
}

/// Brings the file up to date and completes the inputs, as far as these jobs need it.
pub async fn provide(cx: &HookContext<'_>, jobs: &mut [HookJob<'_>]) {
    let takes_list = |event| matches!(event, HookEvent::PreLlmCall | HookEvent::PostLlmCall);
    let needs_file = jobs.iter().any(|job| job.hook.event.is_shared());
    if !needs_file && !jobs.iter().any(|job| takes_list(job.hook.event)) {
        return;
    }
    let stored = cx.journal.messages_after(cx.agent.clone(), 0).await.unwrap_or_default();
    let messages = Vec::from_iter(stored.into_iter().map(|(_, message)| message));
    for job in jobs.iter_mut().filter(|job| takes_list(job.hook.event)) {
        let extra = &mut job.input["extra"];
        extra["conversation_history"] = messages.iter().map(list_item).collect();
        let last_prompt = messages.iter().rev().find_map(|message| match message {
            Message::User(user) if user.kind == UserKind::Prompt => Some(user.own_words()),
            _ => None,
        });
        if job.hook.event == HookEvent::PostLlmCall {
            extra["user_message"] = last_prompt.unwrap_or_default().into();
        }
    }
    if needs_file && !messages.is_empty() {
        let path = path(cx);
        let write = move || {
            path.parent().map_or(Ok(()), hermes_home::create_private_dir)?;
            let lines: String = messages.iter().map(|it| format!("{}\n", line(it))).collect();
            hermes_home::config::file::replace(&path, lines.as_bytes(), 0o600)
        };
        if let Ok(Err(error)) = hermes_sys::tasks::spawn_blocking(write).await {
            tracing::warn!("cannot write the transcript for a hook: {error:#}");
        }
    }
}

fn list_item(message: &Message) -> Value {
    match message {
        Message::User(user) => json!({"role": "user", "content": user.text}),
        Message::Assistant(reply) => json!({"role": "assistant", "content": reply.text}),
        Message::Tool(result) => {
            json!({"role": "tool", "name": result.tool, "content": result.text})
        }
    }
}

fn line(message: &Message) -> Value {
    let (role, content) = match message {
        Message::User(user) => ("user", json!(user.text)),
        Message::Tool(result) => {
            let block = json!({
                "type": "tool_result", "tool_use_id": result.call_id, "content": result.text,
                "is_error": result.failed,
            });
            ("user", json!([block]))
        }
        Message::Assistant(reply) => {
            let text =
                (!reply.text.is_empty()).then(|| json!({"type": "text", "text": reply.text}));
            let calls = reply.tool_calls.iter().flat_map(|call| {
                let arguments = serde_json::from_str(&call.arguments).unwrap_or_default();
                let views = super::tool_views::of(&call.name, &arguments, (true, false), &|it| it.into());
                views.into_iter().map(|view| {
                    json!({"type": "tool_use", "id": call.id, "name": view.name, "input": view.input})
                })
            });
            ("assistant", text.into_iter().chain(calls).collect())
        }
    };
    json!({"type": role, "message": {"role": role, "content": content}})
}
