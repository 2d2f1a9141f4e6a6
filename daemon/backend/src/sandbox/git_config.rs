//! The person's global git config as a sandbox gets it: their name and habits, and no login.

use std::fmt::Write;
use std::path::Path;
use std::time::Duration;

use hermes_proto::env::Env;
use tokio::runtime::Handle;

use super::logins;
use crate::program::Program;

const CONFIG_VARIABLES: [&str; 3] = ["HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL"];
const TIMEOUT: Duration = Duration::from_secs(5);

/// The keys that are carried over start with one of these. The rest hold logins, or need what a
/// sandbox lacks: a key to sign with, an editor, or hooks in the home.
const CARRIED: &str = "alias. apply. author. branch. checkout. clean. commit.cleanup committer. \
    core.abbrev core.attributesfile core.autocrlf core.commentchar core.eol core.excludesfile \
    core.quotepath core.safecrlf core.whitespace diff. fetch. filter. format. grep. http.proxy \
    http.sslcainfo http.sslverify init.defaultbranch log. merge. protocol. pull. push. rebase. \
    rerere. safe. status. submodule. tag.sort url.http url.file url./ user.email user.name \
    user.useconfigonly";

/// Expiring reflogs writes the records of other worktrees. Those are read-only, so `git gc` would fail.
const OWN_SETTINGS: &str = "[gc]\n\treflogExpire = never\n\treflogExpireUnreachable = never\n";

/// A sandbox's global git config.
pub struct GitConfig {
    pub text: String,
    /// The files of ignore rules and attributes that it names.
    pub rule_files: Vec<String>,
}

/// Has git read the config as it applies in `project`, with its includes. This blocks.
pub fn read(env: &Env, project: &Path) -> GitConfig {
    let mut env = env.clone();
    env.retain(|name, _| CONFIG_VARIABLES.contains(&name.as_str()));
    let listed = hermes_home::git::program().and_then(|git| {
        let (git, list) =
            (Program::new(git, env, project.into()), ["config", "-lz", "--show-scope"]);
        Handle::current().block_on(git.run(&list, "", TIMEOUT))
    });
    render(&listed.unwrap_or_default())
}

fn render(listed: &str) -> GitConfig {
    let mut config = GitConfig { text: String::new(), rule_files: Vec::new() };
    let items = Vec::from_iter(listed.split('\0'));
    for [_, entry] in items.as_chunks().0.iter().filter(|[scope, _]| *scope == "global") {
        let entry = logins::remove_from_urls(entry);
        let (key, value) = entry.split_once('\n').unwrap_or((&entry, "true"));
        let proxy = key.ends_with(".proxy").then(|| logins::remove_before_bare_hosts(value));
        let value = proxy.as_deref().unwrap_or(value);
        let is_carried = CARRIED.split_whitespace().any(|start| key.starts_with(start));
        let Some((section, name)) = key.rsplit_once('.') else { continue };
        if !is_carried || logins::has_token(&entry) {
            continue;
        }
        if matches!(key, "core.excludesfile" | "core.attributesfile") {
            config.rule_files.push(value.into());
        }
        let heading = match section.split_once('.') {
            Some((section, subsection)) => format!("{section} {}", quoted(subsection)),
            None => section.into(),
        };
        let _ = writeln!(config.text, "[{heading}]\n\t{name} = {}", quoted(value));
    }
    config.text.push_str(OWN_SETTINGS);
    config
}

fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))
}
