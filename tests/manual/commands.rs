//! The reference of commands, made from their help and from the table of slash commands.

use clap::{Arg, Command};
use hermes_home::slash::FrontDoor;

use super::{assert_current, codes, table};
use crate::support::*;

#[test]
fn the_reference_of_commands_is_current() {
    let mut cli = hermes_client::command_line();
    cli.build();
    let help = cli.render_help().to_string();
    let mut page = format!("# Commands\n\n```text\n{}\n```\n", help.trim_end());
    page += "\nEvery command takes `-p PROFILE` and `--json`. [Slash commands](#slash-commands) are at the end.\n";
    page.extend(subcommands(&cli).map(|command| section(command, "hermes", "##")));

    page += "\n## Slash commands\n";
    for (heading, door) in [
        ("In the chat", FrontDoor::Chat),
        ("In Telegram and Discord", FrontDoor::Gateway),
        ("In editors", FrontDoor::Acp),
    ] {
        let rows = door.menu().map(|spec| {
            let aliases =
                spec.aliases.iter().filter(|it| !it.is_empty()).map(|it| format!("/{it}"));
            let owners = if spec.owners_only { " (owners only)" } else { "" };
            let names = codes([spec.synopsis()].into_iter().chain(aliases));
            [names, format!("{}{owners}", spec.description)]
        });
        page += &format!("\n### {heading}\n{}", table(["Command", "Does"], rows));
    }
    assert_current("commands", "the programs' own help", &page);
}

#[test]
fn the_help_lists_every_command_once_and_the_main_ones_first() {
    let help = Hermes::unconfigured(scripted_calls).run(&["--help"]).ok();
    let cli = hermes_client::command_line();
    let first_words = help.lines().filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    let mut listed = Vec::from_iter(first_words.filter(|it| cli.find_subcommand(it).is_some()));
    assert_eq!(listed[..5], ["setup", "chat", "spawn", "top", "inbox"]);
    assert_lacks(&help, "\x1b");

    let mut all = Vec::from_iter(subcommands(&cli).map(Command::get_name));
    listed.sort();
    all.sort();
    assert_eq!(listed, all, "each command needs a group in client/src/commands/help.rs");
}

fn subcommands(command: &Command) -> impl Iterator<Item = &Command> {
    command.get_subcommands().filter(|it| !it.is_hide_set() && it.get_name() != "help")
}

fn section(command: &Command, parent: &str, level: &str) -> String {
    let name = format!("{parent} {}", command.get_name());
    let about = command.get_about().unwrap_or_default();
    let usage = command.clone().render_usage().to_string();
    let notes = command.get_after_help().map(|it| format!("\n\n{it}")).unwrap_or_default();
    let mut text = format!("\n{level} {name}\n\n{about}.\n\n```text\n{usage}{notes}\n```\n");
    let is_own = |arg: &&Arg| !arg.is_global_set() && !arg.is_hide_set() && arg.get_id() != "help";
    text += &table(["Argument", "Meaning"], command.get_arguments().filter(is_own).map(row));
    text.extend(subcommands(command).map(|inner| section(inner, &name, "###")));
    text
}

fn row(arg: &Arg) -> [String; 2] {
    let short = arg.get_short().filter(|_| arg.get_long().is_some()).map(|it| format!("-{it}"));
    let mut meaning = arg.get_help().unwrap_or_default().to_string();
    if arg.get_action().takes_values() {
        let values = arg.get_possible_values();
        let shown = codes(values.iter().filter(|it| !it.is_hide_set()).map(|it| it.get_name()));
        let defaults = codes(arg.get_default_values().iter().map(|it| it.to_string_lossy()));
        for (label, list) in [("one of", shown), ("default", defaults)] {
            if !list.is_empty() {
                meaning += &format!(" [{label}: {list}]");
            }
        }
    }
    [codes(short.into_iter().chain([arg.to_string()])), meaning]
}
