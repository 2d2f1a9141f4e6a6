//! The commits of a new branch: each task's own, and one for what it left uncommitted.
//!
//! A worktree starts with the user's uncommitted edits, and a `git commit -a` takes those along. So
//! each commit is made again as its difference from the files that the task started with.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use hermes_proto::text::one_line;

use crate::worktrees::{
    CombinedTree, Converters, FileTree, SUBMODULE, TreeEntries, TreeStore, Worktree, head_of,
};
use crate::{SessionAgents, list_paths};

/// The work of one worktree, in the form that a commit has: through its filters and line ends.
pub struct CleanedWork {
    /// Its open runs have trees of that form as their base and result.
    pub worktree: Worktree,
    /// Each commit of the present run, the earliest first, comes with the base tree plus what the
    /// commit changed.
    commits: Vec<(String, String)>,
}

/// What a worktree's own git says of a run.
#[derive(Default)]
struct RunHistory {
    commits: Vec<String>,
    /// A file that it has stopped tracking, such as one with keys, is in no commit of ours either.
    ignored: BTreeSet<PathBuf>,
}

impl CleanedWork {
    /// `last_tree` is that of the project's last commit.
    pub fn of(
        converters: &Converters<'_>,
        worktree: &Worktree,
        git_dir: Option<PathBuf>,
        last_tree: &str,
    ) -> Result<Self> {
        let (store, mut cleaned) = (converters.store, worktree.clone());
        for run in cleaned.earlier.iter_mut().filter(|run| !run.merged) {
            let (base, result, _) = clean(
                converters,
                worktree,
                [&run.base, &run.result],
                last_tree,
                &RunHistory::default(),
            )?;
            (run.base.tree, run.result.tree) = (base, result);
        }
        // The commits in a worktree of format 1 went through no filter, so they are not taken.
        let is_current = git_dir
            .as_ref()
            .and_then(|git_dir| git_dir.ancestors().nth(2))
            .is_some_and(Worktree::has_history);
        let start = worktree.bounds.start.commit.as_deref();
        let (mut start_tree, mut own) = (last_tree.to_owned(), RunHistory::default());
        if let Some((git_dir, tip)) =
            git_dir.filter(|_| is_current).and_then(|dir| Some((dir.clone(), head_of(&dir)?)))
        {
            let range = String::from_iter(
                [format!("{tip}\n")].into_iter().chain(start.map(|start| format!("^{start}\n"))),
            );
            store.import(&git_dir, &range)?;
            let output = store
                .history_git()?
                .args(["rev-list", "--reverse", "--first-parent", "--stdin"])
                .run_with_input(range.as_bytes())?;
            own.commits = String::from_utf8(output)?.lines().map(String::from).collect();
            let (top, excludes) =
                (git_dir.parent().unwrap_or(&git_dir), worktree.working_tree().excludes);
            own.ignored = store.ignored(top, &excludes)?.into_iter().collect();
            start_tree = store.tree_of(start)?;
        }
        let trees;
        (cleaned.base.tree, cleaned.result.tree, trees) =
            clean(converters, worktree, [&worktree.base, &worktree.result], &start_tree, &own)?;
        Ok(Self { worktree: cleaned, commits: own.commits.into_iter().zip(trees).collect() })
    }
}

/// Returns the trees of a run's base, of its result and of each of its commits, on top of `start`.
fn clean(
    converters: &Converters<'_>,
    worktree: &Worktree,
    [base, result]: [&FileTree; 2],
    start: &str,
    RunHistory { commits, ignored }: &RunHistory,
) -> Result<(String, String, Vec<String>)> {
    let store = converters.store;
    let mut paths = BTreeSet::from_iter(store.differences(&base.tree, &result.tree)?.into_keys());
    let inner = Vec::from_iter(
        paths.iter().filter(|path| base.submodules.iter().any(|it| path.starts_with(&it.0))),
    );
    ensure!(
        inner.is_empty(),
        "{} has changed files of a submodule, which no branch of this repository can hold: {}; merge without a branch",
        worktree.id,
        list_paths(inner, Path::new(""))
    );
    let (excluded_paths, mut committed_by_it) =
        (worktree.working_tree().excluded_paths, Vec::new());
    for commit in commits {
        let differences = store.differences(start, &store.tree_of(Some(commit))?)?.into_iter();
        let own = differences
            .filter(|(path, _)| !excluded_paths.iter().any(|name| path.starts_with(&name.0)));
        committed_by_it.push(TreeEntries::from_iter(own.map(|(path, [_, new])| (path, new))));
    }
    paths.extend(committed_by_it.iter().flat_map(TreeEntries::keys).cloned());
    let untracked = store.entries(start, ignored.clone())?.into_iter();
    paths.extend(
        untracked
            .filter(|(_, entry)| entry.as_ref().is_some_and(|entry| entry.is_file()))
            .map(|(path, _)| path),
    );
    let started = store.entries(start, paths.clone())?;
    let mut ended = started.clone();
    ended.extend(committed_by_it.last().cloned().unwrap_or_default());

    let (mut olds, mut news) =
        (store.entries(&base.tree, paths.clone())?, store.entries(&result.tree, paths.clone())?);
    for (_, entry) in
        news.iter_mut().filter(|(path, _)| path.ancestors().any(|up| ignored.contains(up)))
    {
        *entry = None;
    }
    if converters.apply_to(&[&base.tree, &result.tree], &paths)? {
        let converter = converters.choose(&[&base.tree, &result.tree], &paths)?;
        converter.use_attributes_of(&base.tree, &paths)?;
        olds = converter.clean(&olds, &started)?;
        converter.use_attributes_of(&result.tree, &paths)?;
        news = converter.clean(&news, &ended)?;
    }
    // Submodules, and files outside a sparse checkout, are in commits and in no working tree.
    let is_absent = |path: &&PathBuf| {
        olds[*path].is_none() && (started[*path].is_some() || ended[*path].is_some())
    };
    let absent = Vec::from_iter(paths.iter().filter(is_absent));
    let needs_index = absent.iter().any(|path| started[*path].is_some());
    let skipped = if needs_index {
        store.skipped(&store.repository.top, &store.repository.git_dir)?
    } else {
        BTreeSet::new()
    };
    for path in absent {
        let is_submodule = [&started, &ended]
            .iter()
            .any(|side| side[path].as_ref().is_some_and(|entry| entry.mode == SUBMODULE));
        if is_submodule || skipped.contains(path) {
            olds.insert(path.clone(), started[path].clone());
            news.insert(path.clone(), news[path].clone().or_else(|| ended[path].clone()));
        }
    }
    let base = store.with_entries(Some(start), &olds)?;
    let trees = committed_by_it
        .iter()
        .map(|entries| store.with_entries(Some(&base), entries))
        .collect::<Result<_>>()?;
    Ok((base, store.with_entries(Some(start), &news)?, trees))
}

/// Returns the tree `onto` with the cleaned work of each worktree.
pub fn combine(
    converters: &Converters<'_>,
    onto: &FileTree,
    all: &[Worktree],
) -> Result<CombinedTree> {
    let (mut combined, mut conflicts) = (onto.clone(), BTreeSet::new());
    for worktree in all {
        for (_, base, result) in worktree.open_runs() {
            let more;
            (combined.tree, more) =
                merge(converters, [&base.tree, &combined.tree, &result.tree], worktree)?;
            conflicts.extend(more);
        }
    }
    Ok((combined, conflicts))
}

fn merge(
    converters: &Converters<'_>,
    [base, ours, theirs]: [&str; 3],
    worktree: &Worktree,
) -> Result<(String, Vec<PathBuf>)> {
    if base == ours || base == theirs {
        return Ok((if base == ours { theirs } else { ours }.into(), Vec::new()));
    }
    let store = converters.store;
    let (mine, mut shared) = (store.differences(base, ours)?, store.differences(base, theirs)?);
    shared.retain(|path, _| mine.contains_key(path));
    let shared = BTreeSet::from_iter(shared.into_keys());
    let converter = converters.choose(&[ours], &shared)?;
    converter.use_attributes_of(ours, &shared)?;
    converter
        .merge([base, ours, theirs], worktree.id.as_str())
        .map(|merged| (merged.tree, merged.conflicts))
}

/// Makes the commits on top of `head`, and returns the last. The work has been found to combine.
/// With a `chosen` message, each run becomes one commit.
pub fn build(
    converters: &Converters<'_>,
    head: Option<&str>,
    all: &[CleanedWork],
    (family, chosen): (&SessionAgents, Option<&str>),
    notes: &mut Vec<String>,
) -> Result<String> {
    let store = converters.store;
    let (mut tip, mut tree) = (head.map(String::from), store.tree_of(head)?);
    let commit = |tree: &str, parent: &Option<String>, worktree: &Worktree| {
        let mut git = store
            .git()?
            .args(["commit-tree", tree])
            .args(parent.iter().flat_map(|parent| ["-p", parent]));
        for (key, part) in [("user.name", "NAME"), ("user.email", "EMAIL")] {
            if let Some(value) = converters.settings.get(key).filter(|value| !value.is_empty()) {
                git = git
                    .env(&format!("GIT_AUTHOR_{part}"), value)
                    .env(&format!("GIT_COMMITTER_{part}"), value);
            }
        }
        let text = match chosen {
            Some(text) => format!("{}\n", text.trim_end().replace('\0', "")),
            None => message(family, worktree)?,
        };
        anyhow::Ok(String::from_utf8(git.run_with_input(text.as_bytes())?)?.trim().to_owned())
    };
    for CleanedWork { worktree, commits } in all {
        for (number, base, result) in worktree.open_runs() {
            let onto = tree.clone();
            let keeps_own = chosen.is_none() && number == worktree.earlier.len();
            for (own, files) in commits.iter().filter(|_| keeps_own) {
                let (next, conflicts) = merge(converters, [&base.tree, &onto, files], worktree)?;
                if !conflicts.is_empty() {
                    let id = &worktree.id;
                    notes.push(format!("The commit {own:.10} of {id} conflicts by itself, so it is a part of the next."));
                } else if let Some(made) =
                    rewrite_commit(store, own, &next, tip.as_deref(), next != tree)?
                {
                    (tip, tree) = (Some(made), next);
                }
            }
            let next = merge(converters, [&base.tree, &onto, &result.tree], worktree)?.0;
            if next != tree {
                (tip, tree) = (Some(commit(&next, &tip, worktree)?), next);
            }
        }
    }
    tip.map_or_else(|| commit(&tree, &None, &all[0].worktree), Ok)
}

/// Rewrites a commit with another tree and parent, keeping its author, dates and message. One that
/// needs neither stays as it is. Returns `None` if nothing is left of what it changed.
fn rewrite_commit(
    store: &TreeStore,
    commit: &str,
    tree: &str,
    parent: Option<&str>,
    changes_files: bool,
) -> Result<Option<String>> {
    let text = store.git()?.args(["cat-file", "commit", commit]).run()?;
    let Some(end) = memchr::memmem::find(&text, b"\n\n") else {
        bail!("the commit {commit} is damaged")
    };
    let headers = Vec::from_iter(text[..end].split(|&byte| byte == b'\n'));
    let field =
        |name: &str| headers.iter().find_map(|line| str::from_utf8(line).ok()?.strip_prefix(name));
    if field("tree ") == Some(tree) && field("parent ") == parent {
        return Ok(Some(commit.into()));
    }
    if !changes_files && field("tree ") != Some(&store.tree_of(field("parent "))?) {
        return Ok(None);
    }
    let mut remade = String::from_iter(
        [format!("tree {tree}\n")]
            .into_iter()
            .chain(parent.map(|parent| format!("parent {parent}\n"))),
    )
    .into_bytes();
    let is_kept = |line: &&&[u8]| {
        ["author ", "committer ", "encoding "].iter().any(|name| line.starts_with(name.as_bytes()))
    };
    headers.iter().filter(is_kept).for_each(|line| remade.extend([*line, b"\n"].concat()));
    remade.extend(&text[end + 1..]);
    let id = store
        .git()?
        .args(["hash-object", "-t", "commit", "-w", "--stdin"])
        .run_with_input(&remade)?;
    Ok(Some(String::from_utf8(id)?.trim().into()))
}

/// Makes a commit message from a task's goal. A reconciler stands for the tasks that it reconciles.
fn message(family: &SessionAgents, worktree: &Worktree) -> Result<String> {
    let (mut goals, mut open) = (Vec::new(), vec![family.spec(&worktree.id)?]);
    while let Some(spec) = open.pop() {
        goals.extend(spec.reconciles.is_empty().then(|| family.goal(spec)));
        open.extend(spec.reconciles.iter().rev().flat_map(|id| family.spec(id)));
    }
    let subject = one_line(&goals.join("; "), 72);
    let list = goals.iter().map(|goal| format!("- {}\n", one_line(goal, 500)));
    let text = match goals[..] {
        [goal] if subject == one_line(goal, usize::MAX) => format!("{subject}\n"),
        _ => format!("{subject}\n\n{}", String::from_iter(list)),
    };
    Ok(text.replace('\0', ""))
}
