//! A project's instructions for agents, in layers: `AGENTS.md` and its kin, and what they import.

use std::cell::OnceCell;
use std::collections::HashSet;
use std::path::{Path, PathBuf};

use glob::{MatchOptions, Pattern};
use hermes_proto::tool_rule::{RuleEffect, RuleTarget, ToolRule};
use serde::Serialize;

use super::files::{Origin, Source};
use super::mentions::mentions;
use super::{Cause, Project, excerpt};
use crate::pattern::rule_covers;
use crate::skills::front_matter;
use crate::{expand_tilde, injection_scan, normalize};

/// A folder's rules are the first of these that it has.
const NAMES: [&str; 8] = [
    ".hermes.md",
    "HERMES.md",
    "AGENTS.override.md",
    "AGENTS.md",
    "agents.md",
    "CLAUDE.md",
    "claude.md",
    ".claude/CLAUDE.md",
];
/// In a deeper folder, these are more likely pages of a manual.
const ONLY_AT_START: [&str; 2] = ["agents.md", "claude.md"];
/// What lies in these is not the project's own.
const FOREIGN_FOLDERS: [&str; 5] = [".git", "node_modules", "site-packages", ".venv", "venv"];
const MAX_IMPORT_DEPTH: usize = 5;
/// A folder's files may together take this many times the allowance of one.
const FILES_WORTH: usize = 4;
const MAX_PATTERNS: usize = 256;
const MAX_SUBFOLDERS: usize = 10_000;

/// One file of rules, as much of it as the model gets.
#[derive(Clone, Debug, Serialize)]
pub struct RuleFile {
    pub file: PathBuf,
    pub imported_by: Option<PathBuf>,
    /// If there are any, it holds only for files that match one of them.
    pub paths: Vec<String>,
    pub characters: usize,
    #[serde(skip)]
    text: String,
    /// The folder whose rules these are, where `paths` start.
    #[serde(skip)]
    folder: PathBuf,
}

impl RuleFile {
    /// The text for the model.
    pub fn section(&self) -> String {
        format!("# Project instructions, from {}\n{}", self.file.display(), self.text)
    }

    /// Whether one of its `paths` matches this absolute path.
    pub fn covers(&self, path: &Path) -> bool {
        let Ok(inner) = path.strip_prefix(&self.folder) else { return false };
        let options = MatchOptions { require_literal_separator: true, ..MatchOptions::new() };
        let mut patterns =
            self.paths.iter().filter_map(|text| Pattern::new(text).ok().zip(Some(text)));
        // As in `.gitignore`, a pattern also covers what is below it, and one with no slash holds
        // at any depth.
        patterns.any(|(pattern, text)| match text.contains('/') {
            true => inner.ancestors().any(|path| pattern.matches_path_with(path, options)),
            false => inner.iter().any(|name| pattern.matches_path_with(name.as_ref(), options)),
        })
    }
}

impl Project<'_> {
    /// The rules of each folder from the top down to the working folder.
    pub fn rules(&self) -> Vec<RuleFile> {
        let (mut reader, mut layers) = (RuleReader::new(self), Vec::from_iter(self.layers()));
        while let Some(folder) = layers.pop() {
            reader.read_folder(folder, &[]);
        }
        reader.files
    }

    /// The rules of other folders of the project, which are given with their real paths.
    pub fn deeper_rules(&self, folders: &[PathBuf]) -> Vec<RuleFile> {
        let mut reader = RuleReader::new(self);
        for folder in folders {
            if self.is_other_folder(folder) {
                reader.read_folder(folder, &ONLY_AT_START);
            }
        }
        reader.files
    }

    /// Whether a folder is the project's own, and not one that a session reads at its start.
    pub(super) fn is_other_folder(&self, folder: &Path) -> bool {
        let Ok(inner) = folder.strip_prefix(&self.root) else { return false };
        let is_foreign = inner.iter().any(|part| FOREIGN_FOLDERS.iter().any(|it| part == *it));
        !is_foreign && !self.cwd.starts_with(folder) && folder.is_dir()
    }

    /// The folders below the working folder, as far as a short search finds them.
    pub fn subfolders(&self) -> Vec<PathBuf> {
        let (mut folders, mut next) = (vec![self.cwd.clone()], 0);
        while next < folders.len() && folders.len() < MAX_SUBFOLDERS {
            let entries = std::fs::read_dir(&folders[next]).into_iter().flatten().flatten();
            let is_own = |entry: &std::fs::DirEntry| {
                let name = entry.file_name();
                entry.file_type().is_ok_and(|kind| kind.is_dir())
                    && !name.as_encoded_bytes().starts_with(b".")
                    && FOREIGN_FOLDERS.iter().all(|foreign| name != *foreign)
            };
            folders.extend(entries.take(MAX_SUBFOLDERS).filter(is_own).map(|entry| entry.path()));
            next += 1;
        }
        folders.sort();
        folders.split_off(1)
    }

    /// What the model should know of the rules that it is not given.
    pub fn missing_rules(&self) -> Vec<String> {
        let all = self.passed_over().into_iter();
        let missing = all.filter(|entry| matches!(entry.cause, Cause::Broken | Cause::Untrusted));
        Vec::from_iter(missing.take(20).map(|entry| {
            format!(
                "[{} is left out, or a part of it: {}. Tell the user.]",
                entry.file.display(),
                entry.reason
            )
        }))
    }
}

struct RuleReader<'a> {
    project: &'a Project<'a>,
    files: Vec<RuleFile>,
    /// The real paths of the files that have been read, which also ends a cycle of imports.
    seen: HashSet<PathBuf>,
    /// The settings are read only once a file imports another.
    permissions: OnceCell<anyhow::Result<Vec<ToolRule>>>,
    allowance: usize,
    folder: PathBuf,
    /// The characters that are left for that folder.
    room: usize,
}

impl<'a> RuleReader<'a> {
    fn new(project: &'a Project<'a>) -> Self {
        let (files, seen, folder) = Default::default();
        Self {
            project,
            files,
            seen,
            permissions: OnceCell::new(),
            allowance: excerpt::allowance(project.config),
            folder,
            room: 0,
        }
    }

    fn read_folder(&mut self, folder: &Path, ignored: &[&str]) {
        (self.folder, self.room) = (folder.to_owned(), self.allowance.saturating_mul(FILES_WORTH));
        let names = NAMES.iter().filter(|name| !ignored.contains(name));
        let mut chosen: Option<PathBuf> = None;
        for path in names.map(|name| folder.join(name)) {
            match &chosen {
                _ if path.symlink_metadata().is_err() => {}
                None => chosen = self.read_own(&path, false).then_some(path),
                Some(chosen) => self.read_if_it_adds(&path, chosen),
            }
        }
        self.read_own(&folder.join("CLAUDE.local.md"), false);
        self.read_all(folder.join(".claude/rules"), ".md");
        let (single, several) = (folder.join(".cursorrules"), folder.join(".cursor/rules"));
        match chosen {
            None => {
                self.read_own(&single, false);
                self.read_all(several, ".mdc");
            }
            Some(chosen) => [single, several]
                .iter()
                .filter(|path| path.exists())
                .for_each(|path| self.pass_over_for(path, &chosen)),
        }
    }

    /// A `CLAUDE.md` that imports `AGENTS.md` is written to add to it. Any other repeats it.
    fn read_if_it_adds(&mut self, path: &Path, chosen: &Path) {
        let Ok(real) = path.canonicalize() else { return };
        if self.seen.contains(&real) {
            return;
        }
        let text = excerpt::read_capped(&real, self.allowance).unwrap_or_default();
        let (folder, target) = (path.parent().unwrap_or(path), chosen.canonicalize().ok());
        if mentions(&text).iter().any(|name| folder.join(name).canonicalize().ok() == target) {
            self.read_own(path, false);
        } else {
            self.pass_over_for(path, chosen);
        }
    }

    fn pass_over_for(&self, path: &Path, chosen: &Path) {
        let chosen = self.project.relative(chosen).display();
        self.project.pass_over(
            path,
            Cause::Shadowed,
            format!("{chosen} comes first in its folder"),
        );
    }

    fn read_all(&mut self, folder: PathBuf, ending: &str) {
        let source = Source { folder, origin: Origin::Project };
        for path in self.project.find(&source, &[ending], &mut HashSet::new()) {
            self.read_own(&path, ending == ".md");
        }
    }

    /// Whether the file has rules, which the model now gets.
    fn read_own(&mut self, path: &Path, may_have_paths: bool) -> bool {
        let Some(real) = self.project.admit(path) else { return false };
        if self.seen.contains(&real) {
            return true;
        }
        let Some(mut text) = self.text(path, &real) else { return false };
        let mut paths = Vec::new();
        if may_have_paths {
            let Some(parts) = self.project.or_broken(path, scope(&text)) else { return false };
            (paths, text) = parts;
        }
        self.add(path, real, text, None, &paths, 0);
        true
    }

    fn text(&self, path: &Path, real: &Path) -> Option<String> {
        let project = self.project;
        let text = excerpt::read_ends(real, self.allowance).map_err(Into::into);
        let text = project.or_broken(path, text).filter(|text| !text.is_empty())?;
        if text.chars().count() > self.allowance {
            let mut reason = format!(
                "its middle is left out: it is over {} characters (context_file_max_chars)",
                self.allowance
            );
            let config = project.config;
            if config.model.context_length.is_none() && config.context_file_max_chars.is_none() {
                let window = excerpt::ASSUMED_WINDOW;
                reason += &format!(", if the model's context window is {window} tokens");
            }
            project.pass_over(path, Cause::Unused, reason);
        }
        let text = excerpt::shorten(text, self.allowance);
        if let Some(reason) = injection_scan::rejection_reason(&text) {
            project.pass_over(path, Cause::Broken, reason);
            return None;
        }
        Some(text)
    }

    /// Why the settings keep a file from the model. `names` are its paths, with and without its
    /// links followed.
    fn denial(&self, names: &[&Path]) -> Option<String> {
        let rules = match self.permissions.get_or_init(|| self.project.permission_rules()) {
            Ok(rules) => rules,
            Err(error) => return Some(error.to_string()),
        };
        let rule = rules.iter().find(|rule| {
            (rule.effect, rule.target) == (RuleEffect::Deny, RuleTarget::Read)
                && names.iter().any(|name| rule_covers(rule, &[*name], None))
        })?;
        Some(format!("the user forbids it (`{}` in {})", rule.written, rule.file.display()))
    }

    fn add(
        &mut self,
        path: &Path,
        real: PathBuf,
        text: String,
        importer: Option<&Path>,
        paths: &[String],
        depth: usize,
    ) {
        let (project, characters) = (self.project, text.chars().count());
        // Rules for some paths only are not all sent at once.
        let cost = if paths.is_empty() { characters } else { characters / FILES_WORTH };
        let Some(room) = self.room.checked_sub(cost) else {
            let most = self.allowance.saturating_mul(FILES_WORTH);
            let reason = format!("the rules of its folder are over {most} characters together");
            return project.pass_over(path, Cause::Broken, reason);
        };
        self.room = room;
        let imports = mentions(&text);
        self.files.push(RuleFile {
            file: path.to_owned(),
            imported_by: importer.map(Into::into),
            paths: paths.to_vec(),
            characters,
            text,
            folder: self.folder.clone(),
        });
        self.seen.insert(real.clone());
        let from = [path, &real].map(|file| file.parent().unwrap_or(file));
        for mention in imports {
            let found = project.locate(path, &mention, &from);
            let Some(target) = found.filter(|it| it.is_file() && !self.seen.contains(it)) else {
                continue;
            };
            let named = normalize(&from[0].join(expand_tilde(mention.as_str(), None)));
            if let Some(denial) = self.denial(&[named.as_path(), target.as_path()]) {
                project.pass_over(path, Cause::Broken, format!("@{mention} is not read: {denial}"));
            } else if depth == MAX_IMPORT_DEPTH {
                let reason = format!("@{mention} is more than {MAX_IMPORT_DEPTH} imports deep");
                project.pass_over(path, Cause::Unused, reason);
            } else if project.may_import(path, &mention, &target)
                && let Some(text) = self.text(&target, &target)
            {
                self.add(&target, target.clone(), text, Some(path), paths, depth + 1);
            }
        }
    }
}

/// The patterns under `paths` in a file's front matter, with `{a,b}` written out, and its body.
fn scope(text: &str) -> anyhow::Result<(Vec<String>, String)> {
    let (fields, body) = front_matter::read(text)?;
    let mut pending = front_matter::items(&fields["paths"], |c| c == ',');
    let mut patterns = Vec::new();
    while let Some(pattern) = pending.pop() {
        anyhow::ensure!(
            patterns.len() + pending.len() < MAX_PATTERNS && pattern.len() < 1000,
            "its `paths` are too many or too long"
        );
        let group =
            pattern.split_once('}').and_then(|(head, tail)| Some((head.rsplit_once('{')?, tail)));
        match group {
            Some(((head, choices), tail)) => {
                pending.extend(choices.split(',').map(|choice| format!("{head}{choice}{tail}")))
            }
            None => patterns.insert(0, pattern.trim_start_matches("./").trim_matches('/').into()),
        }
    }
    Ok((patterns, body.to_owned()))
}
