//! The scripts of a project that a command runs, as far as its text and theirs show it.
//!
//! Data that a command names, such as a log, is no script, since it changes all the time.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde::Serialize;
use sha2::{Digest, Sha256};

use super::task_files;
use crate::{document, normalize};

const EXTENSIONS: &str =
    "awk bash cjs cts fish go jar jq js lua mjs mts php pl ps1 py rb sh ts zsh";
/// The word after one of these is run, whatever it is called.
const INTERPRETERS: &str = "bash bun dash node perl python python3 ruby sh source ts-node tsx zsh";
/// What an interpreter adds to the name of a script or a folder.
const IMPLIED_ENDINGS: &str = ".js .ts /index.js /index.ts /__main__.py";
/// Programs that run what a file beside them says.
const TASK_FILES: [(&str, &str); 3] = [
    ("bun npm pnpm yarn", PACKAGE_FILE),
    ("make gmake MAKE", "GNUmakefile Makefile makefile"),
    ("just", ".justfile Justfile justfile"),
];
const PACKAGE_FILE: &str = "package.json";
const TOOL_FOLDERS: &str = ".agents .claude .codex .hermes .opencode";
const NEVER_ENTERED: &str = "__pycache__ node_modules target venv worktrees";
const MAX_SCRIPTS: usize = 500;
const MAX_TASK_RUNS: usize = 100;
const MAX_LOOKUPS: usize = 20_000;
const MAX_HASHED_BYTES: u64 = 128 << 20;

/// A file that a command runs.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Script {
    /// From the project's top.
    pub path: String,
    pub digest: String,
}

/// The scripts under `root` that `command` runs in `folder`, by their paths.
pub fn run_by(command: &str, root: &Path, folder: &Path) -> Vec<Script> {
    let (found, unread, task_runs) = Default::default();
    let mut search = ScriptSearch { root, found, unread, task_runs, lookups: 0 };
    let bases = vec![folder.to_owned(), root.to_owned()];
    search.shell(command, bases.clone(), false);
    // A path may have spaces.
    let whole_words = shlex::split(command).unwrap_or_default();
    for (index, word) in whole_words.iter().enumerate().filter(|(_, word)| word.contains(' ')) {
        let is_run = whole_words[..index].last().is_some_and(|it| is_among(INTERPRETERS, it));
        search.word(word, &bases, is_run);
    }
    while let Some(script) = search.unread.pop() {
        search.follow(&script, folder);
    }
    search.found.into_iter().map(|(path, digest)| Script { path, digest }).collect()
}

/// The scripts that count together with this one, whose path is from the project's top: `FOLDER/*`,
/// or `FOLDER/**` if those of its subfolders do too. They can be imported by it, or hide a module
/// that it imports.
pub fn neighbours(script: &Path) -> Option<PathBuf> {
    let folder = script.parent()?;
    let name = folder.file_name()?.to_string_lossy();
    let counts = name.ends_with("hooks")
        || folder.iter().any(|part| is_among(TOOL_FOLDERS, &part.to_string_lossy()));
    counts.then(|| folder.join(if is_among(TOOL_FOLDERS, &name) { "*" } else { "**" }))
}

/// Whether a file at `path`, judged by its name, could be one of these [`neighbours`].
pub fn is_neighbour(neighbours: &Path, path: &Path) -> bool {
    let inner = neighbours.parent().and_then(|folder| path.strip_prefix(folder).ok());
    let depth = inner.map_or(0, |inner| inner.iter().count());
    (neighbours.ends_with("**") && depth > 0 || neighbours.ends_with("*") && depth == 1)
        && path.extension().is_none_or(|it| is_among(EXTENSIONS, &it.to_string_lossy()))
}

/// Of a `package.json` only the scripts count, so that a new dependency does not ask again.
pub fn digest(path: &Path, content: &mut dyn Read) -> Option<String> {
    let (mut hasher, mut content) = (Sha256::new(), content.take(MAX_HASHED_BYTES));
    if path.ends_with(PACKAGE_FILE) {
        let mut bytes = Vec::new();
        content.read_to_end(&mut bytes).ok()?;
        let package = serde_json::from_str::<serde_json::Value>(&document::decode(&bytes));
        hasher.update(package.map_or(bytes, |package| package["scripts"].to_string().into()));
    } else {
        std::io::copy(&mut content, &mut hasher).ok()?;
    }
    Some(format!("{:x}", hasher.finalize()))
}

struct ScriptSearch<'a> {
    root: &'a Path,
    found: BTreeMap<String, String>,
    /// Scripts whose own text has yet to be searched.
    unread: Vec<PathBuf>,
    /// The task files that have been searched, each with the arguments of its runner.
    task_runs: BTreeSet<(PathBuf, String)>,
    lookups: usize,
}

impl ScriptSearch<'_> {
    /// With `paths_only`, words that do not look like paths cost no lookup.
    fn shell(&mut self, text: &str, mut bases: Vec<PathBuf>, paths_only: bool) {
        for command in text.replace(['"', '\''], "").split([';', '|', '&', '\n']) {
            let (all, mut before, mut is_run) = (Vec::from_iter(words(command)), "", false);
            for (index, &word) in all.iter().enumerate() {
                let program = before.rsplit('/').next().unwrap_or_default();
                is_run = is_among(INTERPRETERS, program)
                    || program.starts_with("python3.")
                    || (before == "." && index == 1)
                    || (is_run && before.starts_with('-'));
                if before == "cd" && bases.len() < 8 {
                    bases.extend(self.resolve(word, &bases).into_iter().filter(|it| it.is_dir()));
                } else if before == "-m" {
                    self.python_module(word, &bases);
                } else if is_run || !paths_only || word.contains(['/', '.']) {
                    self.word(word, &bases, is_run);
                    if is_run && (!word.starts_with(['-', '$']) || word.contains('/')) {
                        self.implied_script(word, &bases);
                    }
                }
                let runner = word.rsplit('/').next().unwrap_or_default();
                for (_, files) in TASK_FILES.iter().filter(|(names, _)| is_among(names, runner)) {
                    self.task_runner(files, &all[index + 1..], &bases);
                }
                before = word;
            }
        }
    }

    /// Finds the script of `node tools/check` or `python3 package`.
    fn implied_script(&mut self, word: &str, bases: &[PathBuf]) {
        for ending in IMPLIED_ENDINGS.split(' ') {
            self.word(&format!("{word}{ending}"), bases, true);
        }
        for package in self.resolve(&format!("{word}/{PACKAGE_FILE}"), bases) {
            if let Some(main) = read_package(&package)["main"].as_str() {
                self.word(&format!("{word}/{main}"), bases, true);
            }
        }
    }

    /// An option may name another folder, as `-C` and `--prefix` do, or another task file.
    fn task_runner(&mut self, files: &str, arguments: &[&str], bases: &[PathBuf]) {
        if self.task_runs.len() >= MAX_TASK_RUNS || self.lookups > MAX_LOOKUPS {
            return;
        }
        let (mut folders, mut names) = (bases.to_vec(), Vec::from_iter(files.split(' ')));
        for (index, &option) in arguments.iter().enumerate() {
            let joined = option.strip_prefix("-C").filter(|rest| !rest.is_empty());
            let Some(value) = joined.or(arguments.get(index + 1).copied()) else { continue };
            let names_file =
                joined.is_none() && (option.ends_with('f') || option.ends_with("file"));
            if option.starts_with('-') && names_file {
                names.push(value);
            } else if option.starts_with('-') || option == "workspace" {
                folders.extend(self.resolve(value, bases).into_iter().filter(|it| it.is_dir()));
            }
        }
        for name in names {
            for file in self.resolve(name, &folders) {
                self.task_file(&file, arguments, &folders);
            }
        }
    }

    fn task_file(&mut self, file: &Path, arguments: &[&str], bases: &[PathBuf]) {
        if !file.is_file()
            || self.task_runs.len() >= MAX_TASK_RUNS
            || !self.task_runs.insert((file.to_owned(), arguments.join(" ")))
        {
            return;
        }
        let mut bases = bases.to_vec();
        bases.extend(file.parent().map(Path::to_owned));
        bases.sort();
        bases.dedup();
        self.word(
            &file.strip_prefix(self.root).unwrap_or(file).to_string_lossy(),
            &[self.root.to_owned()],
            true,
        );
        let (commands, included) = if file.ends_with(PACKAGE_FILE) {
            (task_files::package_commands(&read_package(file), arguments), Vec::new())
        } else {
            task_files::recipe_commands(&document::read(file).unwrap_or_default(), arguments)
        };
        for name in included {
            let used = Vec::from_iter(arguments.iter().copied().chain(words(&commands)));
            for other in self.resolve(&name, &bases) {
                self.task_file(&other, &used, &bases);
            }
        }
        self.shell(&commands, bases, true);
    }

    fn word(&mut self, word: &str, bases: &[PathBuf], is_run: bool) {
        // Of `hooks/*.sh`, the folder is looked at.
        let folder = word.rsplit_once('/').filter(|(_, name)| name.contains('*'));
        for path in self.resolve(folder.map_or(word, |(folder, _)| folder), bases) {
            if path.is_dir() {
                if folder.is_some() || self.is_in_tool_folder(&path) {
                    self.folder(&path, false);
                }
            } else if (is_run || is_script(&path))
                && self.add(&path)
                && let Some(others) = path.strip_prefix(self.root).ok().and_then(neighbours)
            {
                self.folder(path.parent().unwrap_or(&path), others.ends_with("**"));
            }
        }
    }

    /// What exists in the project under this word. A leading variable or substitution is taken for
    /// one of `bases`.
    fn resolve(&mut self, word: &str, bases: &[PathBuf]) -> Vec<PathBuf> {
        let relative = match word.split_once('/') {
            Some((first, rest)) if first.is_empty() || first.starts_with('$') => rest,
            _ => word,
        };
        let candidates = bases.iter().map(|base| base.join(relative)).chain([word.into()]);
        let mut paths = Vec::from_iter(candidates.map(|path: PathBuf| normalize(&path)));
        paths.dedup();
        paths.retain(|path| {
            self.lookups += 1;
            self.lookups <= MAX_LOOKUPS && path.starts_with(self.root) && path.exists()
        });
        paths
    }

    fn python_module(&mut self, name: &str, bases: &[PathBuf]) {
        let path = name.trim_start_matches('.').replace('.', "/");
        for ending in [".py", "/__init__.py", "/__main__.py"] {
            self.word(&format!("{path}{ending}"), bases, true);
        }
    }

    /// Finds what a script imports or runs.
    fn follow(&mut self, script: &Path, folder: &Path) {
        let Ok(text) = document::read(script) else { return };
        let own = script.parent().unwrap_or(self.root).to_owned();
        let bases = vec![own, folder.to_owned(), self.root.to_owned()];
        let first = text.lines().next().filter(|line| line.starts_with("#!")).unwrap_or_default();
        let extension = script.extension().unwrap_or_default().to_string_lossy();
        let lines = text.lines().map(str::trim_start).filter(|line| !line.starts_with('#'));
        if extension == "py" || first.contains("python") {
            let imports = lines.filter(|it| it.starts_with("import ") || it.starts_with("from "));
            imports.flat_map(words).for_each(|name| self.python_module(name, &bases));
        } else if is_among("cjs cts js mjs mts ts", &extension) || first.contains("node") {
            let imports =
                lines.filter(|it| ["import", "require", "from"].iter().any(|w| it.contains(w)));
            let quoted = imports.flat_map(|line| line.split(['"', '\'']));
            for name in quoted.filter(|it| it.starts_with("./") || it.starts_with("../")) {
                for ending in ["", ".js", ".ts", "/index.js", "/index.ts"] {
                    self.word(&format!("{name}{ending}"), &bases[..1], false);
                }
            }
        } else if is_among("bash sh zsh", &extension) || first.contains("sh") {
            self.shell(&Vec::from_iter(lines).join("\n"), bases, true);
        }
    }

    fn folder(&mut self, folder: &Path, recursive: bool) {
        let mut entries = Vec::from_iter(fs::read_dir(folder).into_iter().flatten().flatten());
        entries.sort_by_key(fs::DirEntry::file_name);
        for entry in entries {
            let (path, name) = (entry.path(), entry.file_name().to_string_lossy().into_owned());
            self.lookups += 1;
            if self.lookups > MAX_LOOKUPS {
                return;
            } else if !entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                _ = is_script(&path) && self.add(&path);
            } else if recursive && !name.starts_with('.') && !is_among(NEVER_ENTERED, &name) {
                self.folder(&path, true);
            }
        }
    }

    /// Returns whether the script is new.
    fn add(&mut self, path: &Path) -> bool {
        let name = path.strip_prefix(self.root).unwrap_or(path).to_string_lossy().into_owned();
        if self.found.len() >= MAX_SCRIPTS || self.found.contains_key(&name) {
            return false;
        }
        let content = document::open(path).ok().and_then(|(mut file, _)| digest(path, &mut file));
        self.found.insert(name, content.unwrap_or_default());
        self.unread.push(path.to_owned());
        true
    }

    fn is_in_tool_folder(&self, folder: &Path) -> bool {
        let mut parts = folder.strip_prefix(self.root).into_iter().flat_map(Path::iter);
        parts.any(|part| is_among(TOOL_FOLDERS, &part.to_string_lossy()))
    }
}

fn read_package(path: &Path) -> serde_json::Value {
    serde_json::from_str(&document::read(path).unwrap_or_default()).unwrap_or_default()
}

fn is_script(path: &Path) -> bool {
    let extension = path.extension().map(|it| it.to_string_lossy());
    if extension.as_ref().is_some_and(|it| is_among(EXTENSIONS, it)) {
        return true;
    }
    let Ok((mut file, _)) = document::open(path) else { return false };
    let mut start = [0; 2];
    let is_program = file.metadata().is_ok_and(|it| it.permissions().mode() & 0o111 != 0);
    (is_program && extension.is_none()) || (file.read_exact(&mut start).is_ok() && start == *b"#!")
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| c.is_whitespace() || "()<>=,;`".contains(c)).filter(|it| !it.is_empty())
}

fn is_among(names: &str, name: &str) -> bool {
    names.split(' ').any(|known| known == name)
}
