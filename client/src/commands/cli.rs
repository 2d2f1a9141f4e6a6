//! The top level of the command line, and its parsing.

use std::ffi::OsString;

use clap::{CommandFactory, FromArgMatches, Parser};
use hermes_home::is_profile_name;

use super::{Command, chat, help};

#[derive(Parser)]
#[command(
    name = "hermes",
    version,
    about = "Hand work to a tree of AI agents, and walk away",
    max_term_width = 100,
    after_help = "With no command, hermes opens a chat. `hermes COMMAND --help` says more.\n\
        Any unique prefix serves as an id.\n\
        Exit codes: 0 done, 1 failed, 2 usage, 124 timed out, 130 interrupted."
)]
// The whole command line. clap would show a doc comment as help.
pub struct Cli {
    /// Use this profile instead of the active one
    #[arg(short, long, global = true, value_name = "NAME", value_parser = profile_name)]
    #[arg(display_order = 900)]
    pub profile: Option<String>,

    /// Print data as JSON
    #[arg(long, global = true, display_order = 901)]
    pub json: bool,

    #[command(flatten)]
    pub chat: chat::SharedArgs,

    #[command(subcommand)]
    pub command: Option<Command>,
}

/// Every command and option of `hermes`, with its help.
pub fn command_line() -> clap::Command {
    help::with_grouped_commands(Cli::command())
}

/// Parses the command line. It exits after help, the version or a usage error.
pub fn parse() -> Cli {
    let arguments = keep_first_profile(std::env::args_os());
    // Only help and errors need the grouped list of commands, which takes time to lay out.
    let matches = Cli::command().try_get_matches_from(&arguments);
    let mut matches = matches.unwrap_or_else(|_| command_line().get_matches_from(&arguments));
    Cli::from_arg_matches_mut(&mut matches)
        .unwrap_or_else(|error| error.format(&mut command_line()).exit())
}

fn profile_name(name: &str) -> Result<String, &'static str> {
    let valid = is_profile_name(name).then(|| name.to_owned());
    valid.ok_or("a profile name is 1 to 64 of a-z, 0-9, `-` and `_`")
}

/// A profile's alias puts `-p NAME` first, and no later `-p` may lead it to another profile.
fn keep_first_profile(arguments: impl IntoIterator<Item = OsString>) -> Vec<OsString> {
    let mut arguments = arguments.into_iter();
    let mut kept = Vec::new();
    let mut seen = false;
    while let Some(argument) = arguments.next() {
        let (is_profile, following) = match argument.to_str().unwrap_or_default() {
            "--" | "--args" => (false, usize::MAX),
            "-z" | "--oneshot" | "-q" | "--query" | "--context" | "--check" | "--body" => {
                (false, 1)
            }
            "-p" | "--profile" => (true, 1),
            text => (text.starts_with("--profile=") || text.starts_with("-p"), 0),
        };
        let values: Vec<_> = arguments.by_ref().take(following).collect();
        if !(is_profile && seen) {
            kept.push(argument);
            kept.extend(values);
        }
        seen |= is_profile;
    }
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_command_tree_is_consistent() {
        Cli::command().debug_assert();
    }

    #[test]
    fn a_command_has_the_same_summary_in_its_own_help_as_in_the_list() {
        let summaries = |cli: &clap::Command| -> Vec<_> {
            cli.get_subcommands().map(|command| command.get_about().cloned()).collect()
        };
        let (listed, mut built) = (summaries(&Cli::command()), Cli::command());
        built.build();
        assert_eq!(summaries(&built)[..listed.len()], listed);
    }

    #[test]
    fn the_first_profile_wins_and_values_are_not_taken_for_one() {
        for (given, expected) in [
            ("-p a list -p b --profile=c", "-p a list"),
            ("-z -p --profile a", "-z -p --profile a"),
            ("-p a steer x -- -p b", "-p a steer x -- -p b"),
        ] {
            let kept = keep_first_profile(given.split(' ').map(OsString::from));
            assert_eq!(kept.join(" ".as_ref()), expected);
        }
    }
}
