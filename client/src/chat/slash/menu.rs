//! The list of slash commands, for `/help` and for completion.

use std::sync::Arc;

use hermes_home::skills::{self, Catalog};
use hermes_proto::text::one_line;

use super::parse;
use crate::chat::{Chat, width};
use crate::view::text::{self, ACCENT, Line, PLAIN, span};

/// Name, arguments and purpose.
const COMMANDS: &[(&str, &str, &str)] = &[
    ("help", "", "list the commands and keys"),
    ("new", "", "start a new session"),
    ("agents", "", "show this session's subagents"),
    ("steer", "ID MESSAGE", "correct a subagent"),
    ("stop", "[ID…]", "stop subagents, or all the work here"),
    ("undo", "[CHANGE]", "take back the latest change to files; again, the one before"),
    ("compress", "", "sum up older messages to make room"),
    ("model", "[NAME] [PROVIDER]", "show or change the model"),
    ("image", "[FILE]", "attach a picture to the next prompt, or drop those attached"),
    ("budget", "[LIMITS]", "show or set the most that this session may spend"),
    ("usage", "", "show the tokens used, and their cost"),
    ("report", "", "show what happened here, and what waits for you"),
    ("title", "[TEXT]", "show or change the session's title"),
    ("resume", "[SESSION]", "set paused work going, or switch sessions"),
    ("plan", "", "turn read-only mode on or off"),
    ("yolo", "", "turn approvals off or on"),
    ("quit", "", "leave; the work goes on"),
];

const KEYS: &[(&str, &str)] = &[
    ("Enter", "send; during a turn, steer it"),
    ("Alt-Enter, Ctrl-J", "start a new line"),
    ("Up, Down, Ctrl-R", "recall or search earlier input"),
    ("Ctrl-C, Esc", "stop the turn"),
    ("Ctrl-D", "leave; the work goes on"),
];

pub struct Completion {
    /// The whole line once it is taken.
    pub line: String,
    pub label: String,
    pub purpose: String,
    /// Whether it can run as it stands.
    pub is_complete: bool,
}

pub(in crate::chat) fn complete(chat: &Chat, line: &str) -> Vec<Completion> {
    let Some((typed, _)) = parse(line) else { return Vec::new() };
    if let Some((command, id)) = line.split_once(' ') {
        let live = chat.conversation.tree.live().filter(|_| matches!(command, "/steer" | "/stop"));
        let matching = live.filter(|subagent| subagent.subagent_id.as_str().starts_with(id));
        return matching
            .map(|subagent| Completion {
                line: format!("{command} {} ", subagent.subagent_id),
                label: subagent.subagent_id.to_string(),
                purpose: one_line(&subagent.goal, 200),
                is_complete: command == "/stop" && !id.is_empty(),
            })
            .collect();
    }
    let catalog = catalog(chat);
    let skills =
        catalog.skills.iter().map(|skill| (&*skill.about.name, "", &*skill.about.description));
    (COMMANDS.iter().copied().chain(skills))
        .filter(|(name, ..)| name.starts_with(typed))
        .map(|(name, arguments, purpose)| Completion {
            line: format!("/{name} "),
            label: format!("/{name} {arguments}"),
            purpose: one_line(purpose, 200),
            is_complete: !arguments.starts_with("ID"),
        })
        .collect()
}

pub(super) fn catalog(chat: &Chat) -> Arc<Catalog> {
    let discover = |settings: &hermes_home::config::Settings| {
        skills::discover(chat.daemon.home(), &settings.config)
    };
    chat.settings.as_ref().map(discover).unwrap_or_default()
}

pub(super) fn help() -> Vec<Line> {
    let row = |label: &str, purpose| {
        text::marked(span(format!("{label:<18} "), ACCENT), purpose, PLAIN, width())
    };
    let commands = COMMANDS
        .iter()
        .map(|(name, arguments, purpose)| row(&format!("/{name} {arguments}"), purpose));
    let skills = [row("/SKILL [TASK]", "have the agent follow a skill"), vec![Line::default()]];
    commands
        .chain(skills)
        .chain(KEYS.iter().map(|(keys, purpose)| row(keys, purpose)))
        .flatten()
        .collect()
}
