//! The text of `/help`, and the completion of slash commands, skills and subagent ids.

use hermes_home::slash::{FrontDoor, SlashCommand};
use hermes_proto::text::one_line;

use crate::chat::{Chat, width};
use crate::custom_commands;
use crate::view::text::{self, ACCENT, Line, PLAIN, span};

const KEYS: &[(&str, &str)] = &[
    ("Enter", "send; during a turn, steer it"),
    ("Alt-Enter, Ctrl-J", "start a new line"),
    ("Up, Down, Ctrl-R", "recall or search earlier input"),
    ("@PATH", "attach a file or folder; also @PATH:10-25, @diff, @staged"),
    ("!COMMAND", "run it now; the agent sees it with your next message"),
    ("Ctrl-G", "edit the input in $EDITOR"),
    ("Ctrl-O", "read and search the whole transcript, with all output"),
    ("Ctrl-C, Esc", "stop the turn"),
    ("Esc twice", "go back to an earlier prompt"),
    ("Ctrl-D", "leave; the work goes on"),
];

/// An entry in the menu below the editor.
pub struct Completion {
    /// The whole input line once this entry is accepted.
    pub line: String,
    pub label: String,
    pub purpose: String,
    /// Whether the line can run without further arguments.
    pub is_complete: bool,
}

pub(in crate::chat) fn complete(chat: &Chat, line: &str) -> Vec<Completion> {
    let Some(typed) = FrontDoor::Chat.parse(line) else { return Vec::new() };
    if let Some((command, id)) = line.split_once(' ') {
        let is_stop = typed.command() == Some(SlashCommand::Stop);
        let takes_id = is_stop || typed.command() == Some(SlashCommand::Steer);
        // After a newline, the first space is no longer the one that follows the name.
        let takes_id = takes_id && !command.contains(char::is_whitespace);
        let live = chat.conversation.tree.live().filter(|_| takes_id);
        let matching = live.filter(|subagent| subagent.subagent_id.as_str().starts_with(id));
        return matching
            .map(|subagent| Completion {
                line: format!("{command} {} ", subagent.subagent_id),
                label: subagent.subagent_id.to_string(),
                purpose: one_line(&subagent.goal, 200),
                is_complete: is_stop && !id.is_empty(),
            })
            .collect();
    }
    let commands = FrontDoor::Chat.menu().filter(|spec| spec.name.starts_with(&typed.name));
    let commands = commands.map(|spec| Completion {
        line: format!("/{} ", spec.name),
        label: spec.synopsis(),
        purpose: spec.description.into(),
        is_complete: !spec.requires_arguments(),
    });
    let folder = &chat.conversation.session.cwd;
    let mut custom = custom_commands::menu(&chat.daemon, folder, FrontDoor::Chat);
    // `/sync` finds `/git:sync` too.
    custom.retain(|it| {
        it.name.starts_with(&typed.name)
            || it.name.rsplit(':').next().is_some_and(|last| last.starts_with(&typed.name))
    });
    let mut commands = Vec::from_iter(commands);
    commands.retain(|it| custom.iter().all(|own| it.line != format!("/{} ", own.name)));
    let custom = custom.into_iter().map(|entry| Completion {
        line: format!("/{} ", entry.name),
        label: format!("/{} {}", entry.name, entry.argument_hint),
        purpose: entry.description,
        is_complete: true,
    });
    commands.into_iter().chain(custom).collect()
}

pub(super) fn help() -> Vec<Line> {
    let row = |label: &str, purpose| {
        text::marked(span(format!("{label:<18} "), ACCENT), purpose, PLAIN, width())
    };
    let commands = FrontDoor::Chat.menu().map(|spec| row(&spec.synopsis(), spec.description));
    let skills =
        [row("/NAME [ARGUMENTS]", "send a skill or a custom command"), vec![Line::default()]];
    commands
        .chain(skills)
        .chain(KEYS.iter().map(|(keys, purpose)| row(keys, purpose)))
        .flatten()
        .collect()
}
