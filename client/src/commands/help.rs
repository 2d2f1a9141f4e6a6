//! The layout of `hermes --help`, which lists the commands in groups.

pub mod admin;
pub mod work;

use std::fmt::Write;

use clap::Command;

/// Each heading, and the commands under it.
#[rustfmt::skip]
const GROUPS: &[(&str, &[&str])] = &[
    ("Start here", &["setup", "chat", "spawn", "top", "inbox"]),
    ("Follow and control work",
        &["list", "attach", "logs", "steer", "stop", "pause", "resume", "wait", "ps"]),
    ("Answer an agent", &["approvals", "approve", "deny"]),
    ("Review the result", &["report", "diff", "merge", "undo", "discard", "usage", "sessions"]),
    ("Work while you are away", &["kanban", "cron", "gateway", "pairing"]),
    ("Extend it", &["context", "trust", "skills", "agents", "mcp", "hooks", "acp"]),
    ("Settings", &["config", "model", "auth", "profile"]),
    ("Maintenance", &["doctor", "daemon", "update", "migrate", "completion", "demo"]),
];

const EXAMPLES: &str = r#"  hermes                                    chat in this folder
  hermes -z "why does the build fail?"      one answer, for scripts
  hermes spawn "fix the tests" --worktree   work that goes on without you"#;

/// Replaces the one list of commands in the help, since clap cannot give them headings.
pub fn with_grouped_commands(cli: Command) -> Command {
    let (header, literal) = (*cli.get_styles().get_header(), *cli.get_styles().get_literal());
    let mut template = format!("{{about}}\n\n{{usage-heading}} {{usage}}\n\n{EXAMPLES}\n");
    for (heading, names) in GROUPS {
        let _ = writeln!(template, "\n{header}{heading}:{header:#}");
        for command in names.iter().filter_map(|name| cli.find_subcommand(name)) {
            let (name, about) = (command.get_name(), command.get_about().unwrap_or_default());
            let _ = writeln!(template, "  {literal}{name:12}{literal:#}{about}");
        }
    }
    let _ = write!(template, "\n{header}Options:{header:#}\n{{options}}{{after-help}}");
    cli.help_template(template)
}
