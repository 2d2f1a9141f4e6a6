//! Git commands that lose work.

use std::path::Path;

use hermes_home::normalize;

use super::options::Options;
use super::protected_paths::takes_project_config;
use super::read_only::is_git_reader;
use super::rules::Rule;
use super::script::{Analyzer, Stream};
use super::word::{Word, is_one_of};

impl Analyzer<'_> {
    pub fn git(&mut self, arguments: &[Word]) {
        let (options, rest) =
            Options::leading(arguments, "-C -c --git-dir --work-tree --namespace");
        let without_options = rest.len() == arguments.len();
        let Some((action, arguments)) = rest.split_first() else { return };
        self.record("git", rest);
        self.analysis.pushes |= action.text == "push";
        let words = arguments.iter().map(|word| word.text.as_str());
        if !is_git_reader(&action.text, words) && self.is_in_users_repository(&options) {
            self.refuse("it would change the user's own repository, and you work in a worktree");
        }
        self.note_files_git_prints(&options, &action.text, arguments);
        if action.known_from > 0 {
            self.flag(Rule::ComputedCommand);
        } else if let Some(rule) = rule(&action.text, arguments) {
            // A worktree's files and stash are its own. An option may lead git elsewhere.
            let of_files = matches!(
                rule,
                Rule::GitClean | Rule::GitResetHard | Rule::GitRestore | Rule::GitStash
            );
            self.analysis.discards |= of_files && action.text != "rm";
            if !(of_files
                && without_options
                && action.text != "worktree"
                && self.are_own([&Word::plain(".")]))
            {
                self.flag(rule);
            }
        }
        let (_, after_options) = Options::leading(arguments, "");
        match (action.text.as_str(), after_options.split_first()) {
            ("submodule", Some((first, rest))) if first.text == "foreach" => {
                self.code(Options::leading(rest, "").1, &Stream::Nothing);
            }
            ("bisect", Some((first, rest))) if first.text == "run" => {
                self.run(rest, &Stream::Nothing);
            }
            ("mv" | "rm", _) => {
                let options = Options::read(arguments, "");
                let keeps = options.has("-n --dry-run --cached");
                let count = options.operands.len().saturating_sub(usize::from(action.text == "mv"));
                let mut sources = options.operands.iter().take(count);
                if !keeps && sources.any(|it| takes_project_config(&normalize(it.text.as_ref()))) {
                    self.flag(Rule::HermesConfig);
                }
            }
            ("rebase", _) => {
                if let Some(script) = Options::read(arguments, "-x --exec").value("-x --exec") {
                    self.script(script, &Stream::Nothing);
                }
            }
            _ => {}
        }
    }

    /// Git prints files as `cat` does, so the rules against reading them must hold for it too.
    fn note_files_git_prints(&mut self, leading: &Options<'_>, action: &str, arguments: &[Word]) {
        let is_grep = action == "grep";
        let options = Options::read(arguments, if is_grep { "-A -B -C -e -f -m" } else { "" });
        let prints = is_one_of("blame cat-file diff grep show", action)
            || (action == "log" && options.has("-p --patch"));
        if !prints || options.has("--name-only --name-status") {
            return;
        }
        let here = self.cwd.clone();
        leading.values("-C").for_each(|folder| self.cwd = self.path(folder));
        let patterns = usize::from(is_grep && !options.has("-e -f"));
        for word in options.operands.iter().skip(patterns) {
            match word.text.split_once(':') {
                // A path such as `:!private` is one that git leaves out.
                Some(("", path)) if path.starts_with(['!', '^', '(']) => {}
                Some((_revision, path)) if path.starts_with("./") || path.starts_with("../") => {
                    self.note_read(path);
                }
                // Any other path in a revision starts at the repository's top.
                Some((_revision, path)) => {
                    let mut above = self.cwd.iter().flat_map(|cwd| cwd.ancestors());
                    let top = above.find(|folder| folder.join(".git").exists());
                    let whole = top.unwrap_or(Path::new("")).join(path);
                    self.note_read(&whole.to_string_lossy());
                }
                None => self.note_read(&word.text),
            }
        }
        self.cwd = here;
    }

    /// Whether git would work outside the agent's worktree. Each `-C` starts from the last, and so
    /// do `--git-dir` and `--work-tree`.
    fn is_in_users_repository(&mut self, options: &Options<'_>) -> bool {
        let Some(bounds) = self.context.protected.bounds.as_ref().filter(|_| !self.remote) else {
            return false;
        };
        let here = self.cwd.clone();
        options.values("-C").for_each(|folder| self.cwd = self.path(folder));
        let mut folders = options.values("--git-dir --work-tree").chain(["."]);
        // Where the project's path leads to the worktree, `.git` there is still the user's.
        let is_users = |path: std::path::PathBuf| {
            bounds.is_off_limits(&path) || (bounds.mounted && path.starts_with(&bounds.project))
        };
        let outside = folders.any(|folder| self.path(folder).is_some_and(is_users));
        self.cwd = here;
        outside
    }
}

fn rule(action: &str, arguments: &[Word]) -> Option<Rule> {
    let value_options = match action {
        "checkout" | "switch" => "-b -B -c -C --orphan",
        "clean" => "-e --exclude",
        "push" => "-o --push-option",
        "restore" => "-s --source",
        "stash" => "-m --message",
        _ => "",
    };
    let options = Options::read(arguments, value_options);
    let (first, force) = (options.operand(0), options.has("-f --force"));
    let dry_run = options.has("-n --dry-run");
    let (rule, applies) = match action {
        _ if options.has("-h --help") => return None,
        "push" => {
            let refspec = options.operands.iter().any(|word| word.text.starts_with(['+', ':']));
            let flag = options.has("--force-with-lease -d --delete --mirror --prune");
            (Rule::GitForcePush, (force || flag || refspec) && !dry_run)
        }
        "reset" => (Rule::GitResetHard, options.has("--hard")),
        "clean" => (Rule::GitClean, !dry_run),
        "restore" => {
            (Rule::GitRestore, !options.has("-S --staged") || options.has("-W --worktree"))
        }
        "checkout" => (Rule::GitRestore, force || names_files(&options)),
        "switch" => (Rule::GitRestore, force || options.has("--discard-changes")),
        "rm" => (Rule::GitRestore, force && !dry_run && !options.has("--cached")),
        "read-tree" => {
            (Rule::GitResetHard, options.has("--reset") && options.has("-u") && !dry_run)
        }
        "checkout-index" => (Rule::GitRestore, force),
        "worktree" => (Rule::GitRestore, force && first == "remove"),
        "submodule" => (Rule::GitRestore, force && is_one_of("deinit update", first)),
        "stash" => (Rule::GitStash, !is_one_of("list show pop apply branch create store", first)),
        "branch" => {
            (Rule::GitDeleteBranch, options.has("-D") || (force && options.has("-d --delete")))
        }
        "update-ref" => (Rule::GitDeleteBranch, options.has("-d")),
        "filter-branch" | "filter-repo" | "prune" => (Rule::GitDropHistory, !dry_run),
        "reflog" => (Rule::GitDropHistory, is_one_of("expire delete", first) && !dry_run),
        "gc" => (
            Rule::GitDropHistory,
            options.value("--prune").is_some_and(|age| is_one_of("now all", age)),
        ),
        _ => return None,
    };
    applies.then_some(rule)
}

/// Only git knows whether one operand is a branch or a file, so this guesses from its form.
fn names_files(options: &Options<'_>) -> bool {
    let first = options.operand(0);
    let extension = Path::new(first).extension().and_then(|extension| extension.to_str());
    let like_a_file =
        extension.is_some_and(|end| end != "x" && end.chars().all(char::is_alphabetic));
    let like_a_path = first.starts_with(['.', '/']) || first.ends_with('/') || first.contains('*');
    let many = options.operands.len() > 1 || options.after_dashes > 0;
    !options.has("-b -B -t --track")
        && (many || like_a_file || like_a_path || options.has("-p --patch --ours --theirs"))
}
