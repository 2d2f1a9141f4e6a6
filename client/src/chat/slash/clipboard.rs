//! `/copy`: puts the last reply on the clipboard.

use std::io::Write;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use base64::Engine;
use hermes_proto::event::Body;
use hermes_proto::methods::GetEvents;

use crate::chat::actions::{Action, ActionOutcome};
use crate::chat::{Chat, can_draw};
use crate::view::format;
use crate::{environment, output, sanitize};

/// The variable that names a display, a program that sets its clipboard, and its arguments.
const PROGRAMS: [(&str, &str, &[&str]); 3] = [
    ("WAYLAND_DISPLAY", "wl-copy", &[]),
    ("DISPLAY", "xclip", &["-selection", "clipboard"]),
    ("DISPLAY", "xsel", &["--clipboard", "--input"]),
];
const PROGRAM_TIMEOUT: Duration = Duration::from_secs(3);
const SEARCHED_EVENTS: usize = 1000;
/// Terminals drop a longer sequence without a word.
const MAX_TERMINAL_BYTES: usize = 74_000;

pub(super) fn copy(chat: &Chat) -> Action {
    let (daemon, conversation) = (chat.daemon.clone(), &chat.conversation);
    let query = GetEvents {
        session_id: conversation.session.session_id.clone(),
        agent_id: Some(conversation.agent.clone()),
        limit: Some(SEARCHED_EVENTS),
        tail: Some(true),
        after_seq: None,
    };
    Box::pin(async move {
        let reply =
            daemon.call(query).await?.events.into_iter().rev().find_map(|it| match it.body {
                // A turn's answer is whole even if it took several replies.
                Body::TurnEnded { answer: text, .. } | Body::AssistantMessage { text, .. } => {
                    Some(text).filter(|text| !text.trim().is_empty())
                }
                _ => None,
            });
        // It will be pasted into a terminal sooner or later.
        let text =
            sanitize::text(reply.context("there is no reply to copy yet")?.trim()).into_owned();
        let size = format::count(text.lines().count(), "line");
        let piped = text.clone();
        let program = hermes_sys::tasks::spawn_blocking(move || with_program(&piped));
        if matches!(tokio::time::timeout(PROGRAM_TIMEOUT, program).await, Ok(Ok(true))) {
            return Ok(ActionOutcome::Say(format!("Copied the last reply ({size}).")));
        }
        with_terminal(&text)?;
        Ok(ActionOutcome::Say(format!("Sent the last reply ({size}) to the terminal's clipboard.")))
    })
}

fn with_program(text: &str) -> bool {
    PROGRAMS.iter().any(|(display, name, arguments)| {
        let run = || {
            std::env::var_os(display).filter(|value| !value.is_empty())?;
            let mut command = Command::new(environment::on_path(name)?);
            command.args(*arguments).stdout(Stdio::null()).stderr(Stdio::null());
            let mut child = command.stdin(Stdio::piped()).spawn().ok()?;
            let written = child.stdin.take()?.write_all(text.as_bytes());
            Some(child.wait().ok()?.success() && written.is_ok())
        };
        run() == Some(true)
    })
}

/// Uses OSC 52, which also works over SSH.
fn with_terminal(text: &str) -> Result<()> {
    const FIX: &str = "install wl-copy or xclip";
    ensure!(can_draw(), "this terminal has no clipboard; {FIX}");
    ensure!(
        text.len() <= MAX_TERMINAL_BYTES,
        "the reply is too long for a terminal's clipboard; {FIX}"
    );
    output::raw(format!(
        "\x1b]52;c;{}\x07",
        base64::engine::general_purpose::STANDARD.encode(text)
    ));
    Ok(())
}
