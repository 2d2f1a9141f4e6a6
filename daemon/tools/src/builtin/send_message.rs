//! `send_message`: posts a message to a chat, through the outbox.

pub mod media;

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use async_trait::async_trait;
use hermes_core::tool::Output;
use hermes_home::gateway::GatewaySwitch;
use hermes_proto::gateway::Platform;
use hermes_proto::hint::HERMES;
use serde_json::{Value, json};

use crate::files::access;
use crate::guard::Permissions;
use crate::{Arguments, Context, Tool, ToolOutcome};

/// After this long the model is told that the message waits.
const DELIVERY_TIMEOUT: Duration = Duration::from_secs(15);
const MAX_BYTES: usize = 100_000;
const MAX_LISTED_CHATS: usize = 50;

/// The `send_message` tool.
pub struct SendMessage;

#[async_trait]
impl Tool for SendMessage {
    fn name(&self) -> &'static str {
        "send_message"
    }

    fn description(&self) -> &'static str {
        "Send a message to a Telegram or Discord chat, or list the chats that are known. Your reply \
         to the user needs no call of this."
    }

    fn parameters(&self) -> Value {
        json!({"type": "object", "properties": {
            "action": {"type": "string", "enum": ["send", "list"], "description": "send if absent"},
            "target": {
                "type": "string",
                "description": "platform:chat_id[:thread_id]; a platform alone is its home channel",
            },
            "message": {
                "type": "string",
                "description": "Markdown. A line MEDIA:path attaches a file of the workspace",
            },
        }})
    }

    fn preview(&self, arguments: &Arguments) -> String {
        match arguments.text("action") {
            "list" => "list".into(),
            _ => format!("{}: {}", arguments.text("target"), arguments.text("message")),
        }
    }

    async fn run(&self, cx: &Context<'_>, arguments: Arguments) -> Result<ToolOutcome> {
        if arguments.text("action") == "list" {
            return list(cx).await;
        }
        let (target, message) = (arguments.text("target"), arguments.text("message"));
        ensure!(!target.trim().is_empty(), "`target` is missing; action `list` shows the chats");
        ensure!(!message.trim().is_empty(), "`message` is empty");
        ensure!(message.len() <= MAX_BYTES, "keep it within {MAX_BYTES} bytes, or attach a file");
        let to = cx.config.resolve_target(target, cx.env)?;
        ensure!(
            GatewaySwitch::read(cx.home).is_some_and(|switch| switch.on),
            "nothing was sent: the gateway is off; the user can run `{HERMES} gateway start`"
        );
        let mut result =
            json!({"success": true, "platform": to.platform, "chat_id": to.chat.clone()});
        let workspace = cx.backend.start_dir().unwrap_or_else(|| cx.workspace.to_owned());
        let home = cx.home.clone();
        let (text, cwd) = (cx.masker.mask(message).into_owned(), cx.cwd());
        let permissions = Permissions::of(cx);
        let compose = move |files: &dyn hermes_backend::files::Files| {
            media::compose(
                to,
                &text,
                &media::AttachmentSource { files, home: &home, workspace, cwd, permissions },
            )
        };
        let outbound = access::run_with_side_effects(cx, compose).await?;
        let Some(id) = cx.journal.post(outbound).await? else { bail!("it was sent before") };
        let receipt = tokio::time::timeout(DELIVERY_TIMEOUT, cx.journal.receipt(id));
        match cx.cancel.run_until_cancelled(receipt).await {
            Some(Ok(Ok(Ok(message_id)))) => result["message_id"] = message_id.into(),
            Some(Ok(Ok(Err(refusal)))) => bail!("not delivered: {refusal}"),
            _ => {
                result["queued"] = true.into();
                result["note"] = "It leaves once the platform is reached. Do not resend.".into();
            }
        }
        Ok(Output::json(&result).into())
    }
}

async fn list(cx: &Context<'_>) -> Result<ToolOutcome> {
    let homes = Platform::ALL.into_iter().filter_map(|p| cx.config.home_channel(p, cx.env));
    let mut known = Vec::from_iter(homes.map(|home| (home, "the home channel".to_owned())));
    for chat in cx.journal.chats(None).await? {
        if known.len() < MAX_LISTED_CHATS && known.iter().all(|(target, _)| *target != chat.target)
        {
            known.push((chat.target, chat.name));
        }
    }
    let targets = known.iter().map(|(to, name)| json!({"target": to.to_string(), "name": name}));
    Ok(Output::json(&json!({"targets": Vec::from_iter(targets)})).into())
}
