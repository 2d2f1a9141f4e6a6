//! The slash commands of the terminal chat, of editors (ACP) and of the gateways: their table, their
//! parser and their menus. What a command does is up to each front door.

use self::FrontDoor::{Acp, Chat, Gateway};

/// A place where a person can type a slash command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrontDoor {
    Chat,
    Acp,
    Gateway,
}

/// A built-in slash command, by whichever name or alias it was typed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SlashCommand {
    Agents,
    Approve,
    Attach,
    Budget,
    Clear,
    Compress,
    Context,
    Copy,
    Deny,
    Diff,
    Effort,
    Fork,
    Goal,
    Help,
    Image,
    Inbox,
    Init,
    Kanban,
    Model,
    New,
    Plan,
    Ps,
    Queue,
    Quit,
    Report,
    Resume,
    Retry,
    Review,
    Rewind,
    Sessions,
    SetHome,
    Status,
    Steer,
    Stop,
    Title,
    Undo,
    Usage,
    Yolo,
}

/// A row of the table: one command, as some front doors offer it.
#[derive(Debug)]
pub struct CommandSpec {
    pub command: SlashCommand,
    /// The name that menus show, without the slash.
    pub name: &'static str,
    /// Other names that work, and that no menu shows.
    pub aliases: &'static [&'static str],
    /// The arguments as help shows them, with optional ones in brackets. Empty if none are shown.
    pub argument_hint: &'static str,
    pub description: &'static str,
    pub front_doors: &'static [FrontDoor],
    /// Whether a gateway offers it only in the direct chat of a user in `gateway.owners`.
    pub owners_only: bool,
}

/// The rows are in the order of the menus. A command has several rows where front doors differ in
/// its arguments, its wording or its place in the menu.
#[rustfmt::skip]
static COMMANDS: &[CommandSpec] = {
    use SlashCommand::*;
    &[
        row(Help, "help", &[Chat], "", "list the commands and keys").aliases(&[""]),
        row(New, "new", &[Chat], "", "start a new session").aliases(&["reset"]),
        row(Clear, "clear", &[Chat], "", "clear the screen, and start a new session"),
        row(New, "new", &[Gateway], "", "start a fresh conversation").aliases(&["reset"]),
        row(Agents, "agents", &[Chat], "", "show this session's subagents").aliases(&["tasks"]),
        row(Agents, "agents", &[Acp], "", "Show this session's subagents"),
        row(Agents, "agents", &[Gateway], "", "list the subagents at work").aliases(&["tasks"]),
        row(Ps, "ps", &[Chat], "", "show this session's background processes"),
        row(Steer, "steer", &[Chat], "ID MESSAGE", "correct a subagent"),
        row(Steer, "steer", &[Acp], "ID MESSAGE", "Correct a subagent"),
        row(Steer, "steer", &[Gateway], "[ID] TEXT", "correct a subagent, or the agent itself"),
        row(Stop, "stop", &[Chat], "[ID…]", "stop subagents, or all the work here"),
        row(Stop, "stop", &[Acp], "[ID…]", "Stop subagents, or all the work here"),
        row(Stop, "stop", &[Gateway], "[ID]", "stop a subagent, or all that this chat set going"),
        row(Undo, "undo", &[Chat], "[CHANGE]",
            "take back the latest change to files; again, the one before"),
        row(Rewind, "rewind", &[Chat], "[TURNS]",
            "go back to an earlier prompt: the conversation, the files or both"),
        row(Retry, "retry", &[Chat], "", "take back the last turn, and send its prompt again"),
        row(Fork, "fork", &[Chat], "[TITLE]", "go on in a copy of this conversation")
            .aliases(&["branch"]),
        row(Diff, "diff", &[Chat], "[--stat]", "show all that this session has changed"),
        row(Diff, "diff", &[Acp], "", "Show all that this session has changed"),
        row(Review, "review", &[Chat], "[FOCUS]", "have a read-only subagent review the changes"),
        row(Review, "review", &[Acp], "[FOCUS]", "Have a read-only subagent review the changes"),
        row(Goal, "goal", &[Chat], "TEXT --check COMMAND", "work on until the command succeeds"),
        row(Init, "init", &[Chat], "[WISHES]", "have the agent write this project's AGENTS.md"),
        row(Copy, "copy", &[Chat], "", "copy the last reply to the clipboard"),
        row(Context, "context", &[Chat], "", "show what fills the model's window"),
        row(Context, "context", &[Acp], "", "Show what fills the model's window"),
        row(Compress, "compress", &[Chat], "", "sum up older messages to make room")
            .aliases(&["compact"]),
        row(Model, "model", &[Chat], "[NAME] [PROVIDER]", "show or change the model"),
        row(Effort, "effort", &[Chat], "[LEVEL]", "show or change how hard the model thinks"),
        row(Image, "image", &[Chat], "[FILE]",
            "attach a picture to the next prompt, or drop those attached"),
        row(Budget, "budget", &[Chat], "[LIMITS]",
            "show or set the most that this session may spend"),
        row(Resume, "resume", &[Gateway], "", "set paused work going"),
        row(Status, "status", &[Gateway], "", "show the session and what it is doing"),
        row(Usage, "usage", &[Chat, Gateway], "", "show the tokens used, and their cost"),
        row(Report, "report", &[Chat], "", "show what happened here, and what waits for you"),
        row(Report, "report", &[Gateway], "", "show what happened while you were away"),
        row(Title, "title", &[Chat], "[TEXT]", "show or change the session's title"),
        row(Resume, "resume", &[Chat], "[SESSION]", "set paused work going, or switch sessions"),
        row(Plan, "plan", &[Chat], "[TASK]",
            "plan a task without changing a file, or turn read-only mode on or off"),
        row(Yolo, "yolo", &[Chat], "", "turn approvals off or on"),
        row(Quit, "quit", &[Chat], "", "leave; the work goes on").aliases(&["exit"]),
        row(Queue, "queue", &[Chat], "[TEXT]", "hold a message for the next turn; also `rm N`, `clear`")
            .aliases(&["q"]),
        row(Approve, "approve", &[Gateway], "[ID] [session|always]", "allow the command that waits"),
        row(Deny, "deny", &[Gateway], "[ID] [REASON]", "refuse it"),
        row(SetHome, "sethome", &[Gateway], "", "deliver scheduled results here"),
        row(Help, "help", &[Gateway], "", "list the commands").aliases(&["start", "commands"]),
        row(Sessions, "sessions", &[Gateway], "", "list the profile's sessions").for_owners(),
        row(Attach, "attach", &[Gateway], "ID", "follow and steer one of them; /new leaves it")
            .for_owners(),
        row(Budget, "budget", &[Gateway], "[LIMITS]",
            "show the session's budget, or set its total, such as usd=10, and go on").for_owners(),
        row(Inbox, "inbox", &[Gateway], "", "show all that waits for you").for_owners(),
        row(Kanban, "kanban", &[Gateway], "[COMMAND]",
            "list, make and move the board's cards; /kanban help says how").for_owners(),
    ]
};

const fn row(
    command: SlashCommand,
    name: &'static str,
    front_doors: &'static [FrontDoor],
    argument_hint: &'static str,
    description: &'static str,
) -> CommandSpec {
    let (aliases, owners_only) = (&[], false);
    CommandSpec { command, name, aliases, argument_hint, description, front_doors, owners_only }
}

impl CommandSpec {
    const fn aliases(self, aliases: &'static [&'static str]) -> Self {
        Self { aliases, ..self }
    }

    const fn for_owners(self) -> Self {
        Self { owners_only: true, ..self }
    }

    /// The command as help shows it, such as `/steer ID MESSAGE`.
    pub fn synopsis(&self) -> String {
        match self.argument_hint {
            "" => format!("/{}", self.name),
            hint => format!("/{} {hint}", self.name),
        }
    }

    pub fn requires_arguments(&self) -> bool {
        !self.argument_hint.is_empty() && !self.argument_hint.ends_with(']')
    }
}

/// A line that has the form of a slash command, whether or not there is such a command.
#[derive(Debug)]
pub struct Invocation {
    /// The name or alias that was typed, without the slash.
    pub name: String,
    /// The row that the name selects, if this front door has one.
    pub spec: Option<&'static CommandSpec>,
    pub arguments: String,
}

impl Invocation {
    pub fn command(&self) -> Option<SlashCommand> {
        self.spec.map(|spec| spec.command)
    }

    /// Whether a skill or a custom command of this name is meant, if there is one. Two built-in
    /// commands are only prompts, of which a project may have its own.
    pub fn may_be_custom(&self) -> bool {
        self.spec.is_none() || matches!(&*self.name, "review" | "init")
    }
}

impl FrontDoor {
    /// The commands that this front door offers, in order, those for owners only included.
    pub fn menu(self) -> impl Iterator<Item = &'static CommandSpec> {
        COMMANDS.iter().filter(move |spec| spec.front_doors.contains(&self))
    }

    /// Returns `None` for an ordinary message, such as one that starts with the path `/etc/hosts`.
    pub fn parse(self, line: &str) -> Option<Invocation> {
        // Phone keyboards add spaces and capitals, so a gateway ignores both. Elsewhere a leading
        // space sends a line as it is, and the name may be a skill's, with any characters in it.
        let line = if self == Gateway { line.trim() } else { line }.strip_prefix('/')?;
        let (name, arguments) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
        let name = match self {
            Chat | Acp => (!name.contains('/')).then(|| name.to_owned()),
            Gateway => is_word(name).then(|| name.to_ascii_lowercase()),
        }?;
        let spec = self.menu().find(|spec| spec.name == name || spec.aliases.contains(&&*name));
        Some(Invocation { name, spec, arguments: arguments.trim().to_owned() })
    }
}

fn is_word(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '_' | '-' | ':'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_name_and_alias_selects_its_own_row() {
        for front_door in [Chat, Acp, Gateway] {
            for spec in front_door.menu() {
                for name in spec.aliases.iter().chain([&spec.name]) {
                    let parsed = front_door.parse(&format!("/{name}  a b ")).unwrap();
                    assert!(std::ptr::eq(parsed.spec.unwrap(), spec), "{front_door:?} /{name}");
                    assert_eq!(parsed.arguments, "a b");
                }
            }
        }
    }

    #[test]
    fn a_path_is_a_message_and_an_unknown_name_has_no_command() {
        for front_door in [Chat, Acp, Gateway] {
            assert!(front_door.parse("/etc/hosts is wrong").is_none());
            assert_eq!(front_door.parse("/unknown").unwrap().command(), None);
        }
        assert_eq!(Acp.parse("/quit").unwrap().command(), None);
    }

    #[test]
    fn only_a_gateway_ignores_capitals_and_leading_spaces() {
        assert_eq!(Gateway.parse(" /Stop").unwrap().command(), Some(SlashCommand::Stop));
        assert_eq!(Chat.parse("/Stop").unwrap().command(), None);
        assert!(Chat.parse(" /stop").is_none());
    }
}
