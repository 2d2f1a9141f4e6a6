//! The guard's verdict on the inline shell of a custom command, which no tool call carries.

use std::path::Path;

use hermes_home::Home;
use hermes_home::config::Config;
use hermes_proto::env::Env;

use super::permissions::{Permissions, ensure_not_denied};
use super::protected_paths::ProtectedPaths;
use super::script::{self, ShellContext, Stream};
use super::{Analysis, Verdict, judge};

/// Whether inline shell may run.
pub enum InlineVerdict {
    Run,
    NeedsApproval,
    Refuse(String),
}

/// Judges a command as if an agent ran it in `workspace`. It blocks.
pub fn inline_command(
    home: &Home,
    config: &Config,
    workspace: &Path,
    env: &Env,
    text: &str,
) -> InlineVerdict {
    let analysis = analyze(home, workspace, env, text);
    let permissions = Permissions::new([&*config.approvals.tool_rules], workspace);
    let against = permissions.against_script(&analysis, text);
    if let Err(denial) = ensure_not_denied(&against) {
        return InlineVerdict::Refuse(denial.to_string());
    }
    match judge(&analysis, text, config) {
        Verdict::Run if against.is_empty() => InlineVerdict::Run,
        Verdict::Run | Verdict::Ask(_) => InlineVerdict::NeedsApproval,
        Verdict::Refuse(cause) => InlineVerdict::Refuse(cause),
    }
}

/// Every simple command of the script, as the rules see them.
pub fn inline_simple_commands(home: &Home, workspace: &Path, env: &Env, text: &str) -> Vec<String> {
    analyze(home, workspace, env, text).commands
}

fn analyze(home: &Home, workspace: &Path, env: &Env, text: &str) -> Analysis {
    let homes = env.value("HOME").map(Into::into).into_iter().chain(hermes_home::user_home());
    let protected = ProtectedPaths {
        user_homes: homes.collect(),
        hermes: home.own_root(),
        workspace: workspace.to_owned(),
        bounds: None,
        guard_files: Vec::new(),
    };
    let context = ShellContext { protected, cwd: workspace.to_owned(), env: env.clone() };
    script::analyze(text, &Stream::Nothing, &context)
}
