//! A project's own instructions for agents: `AGENTS.md` and similar files.

use std::cell::OnceCell;
use std::fs;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use hermes_home::config::Config;
use hermes_home::document;
use hermes_tools::injection_scan;

use super::PromptInputs;

/// These may lie anywhere from the workspace up to the root of its repository.
const OWN_NAMES: [&str; 2] = [".hermes.md", "HERMES.md"];
const SHARED_NAMES: [&str; 4] = ["AGENTS.md", "agents.md", "CLAUDE.md", "claude.md"];

/// The first kind of file that is found wins.
pub fn instructions(inputs: &PromptInputs) -> Option<String> {
    let (workspace, allowance) = (inputs.workspace, allowance(inputs.config));
    let depth = workspace.ancestors().position(|folder| folder.join(".git").exists());
    let project = workspace.ancestors().nth(depth.unwrap_or(0)).unwrap_or(workspace);
    // A sandboxed agent can create a symlink, which this code would follow outside the sandbox.
    let confined = inputs.config.terminal.backend != "local";
    let left_out = OnceCell::new();
    let section = |path: PathBuf| {
        // A cloned repository could otherwise have any file of the user's sent to the model.
        let bound = if confined && path.starts_with(workspace) { workspace } else { project };
        if path.exists() && !is_within(&path, bound) {
            left_out.get_or_init(|| path);
            return None;
        }
        section(&path, allowance)
    };
    let folders = workspace.ancestors().take(depth.unwrap_or(0) + 1);
    let own = folders.flat_map(|folder| OWN_NAMES.map(|name| folder.join(name)));
    let found =
        own.chain(SHARED_NAMES.map(|name| workspace.join(name))).find_map(section).or_else(|| {
            let mut rules = String::new();
            for rule in cursor_rules(workspace).into_iter().filter_map(section) {
                rules += &format!("{rule}\n\n");
                if rules.len() > allowance.saturating_mul(char::MAX_LEN_UTF8) {
                    break;
                }
            }
            (!rules.is_empty()).then(|| shorten(rules.trim_end().to_owned(), allowance))
        });
    let notice = left_out.get().map(|path| {
        format!("[{} is left out: it links out of the project. Tell the user.]", path.display())
    });
    found.into_iter().chain(notice).reduce(|text, notice| format!("{text}\n\n{notice}"))
}

fn cursor_rules(workspace: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(workspace.join(".cursor/rules")).into_iter().flatten().flatten();
    let mut paths: Vec<PathBuf> = entries.map(|entry| entry.path()).collect();
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "mdc"));
    paths.sort();
    paths.insert(0, workspace.join(".cursorrules"));
    paths
}

fn section(path: &Path, allowance: usize) -> Option<String> {
    // Within the project too, a link may lead to a key file.
    if fs::symlink_metadata(path).ok()?.is_symlink() && !is_prose(&fs::canonicalize(path).ok()?) {
        return None;
    }
    let text = read_capped(path, allowance)?;
    let text = match injection_scan::rejection_reason(&text) {
        Some(rejection_reason) => format!("[Left out: {rejection_reason}. Tell the user.]"),
        None => text,
    };
    Some(format!("# Project instructions, from {}\n{text}", path.display()))
}

fn is_within(path: &Path, folder: &Path) -> bool {
    let real = |path| fs::canonicalize(path).ok();
    real(path).zip(real(folder)).is_some_and(|(path, folder)| path.starts_with(folder))
}

fn is_prose(path: &Path) -> bool {
    let name = path.to_string_lossy().to_lowercase();
    [".md", ".mdc", ".markdown", "rules"].iter().any(|ending| name.ends_with(ending))
}

/// How many characters of one file a prompt takes.
pub fn allowance(config: &Config) -> usize {
    let window = config.model.context_length.unwrap_or(0) as f64;
    let by_window = ((window * 0.24) as usize).clamp(20_000, 500_000);
    config.context_file_max_chars.filter(|chars| *chars > 0).unwrap_or(by_window)
}

/// None unless it is a regular file with some text. Of a huge one only the two ends are read.
pub fn read_capped(path: &Path, allowance: usize) -> Option<String> {
    let (file, size) = document::open(path).ok()?;
    let end = allowance.saturating_mul(char::MAX_LEN_UTF8).min(16 << 20) as u64;
    let mut bytes = vec![0; size.min(2 * end) as usize];
    if size <= 2 * end {
        file.read_exact_at(&mut bytes, 0).ok()?;
    } else {
        let (head, tail) = bytes.split_at_mut(end as usize);
        file.read_exact_at(head, 0).and_then(|()| file.read_exact_at(tail, size - end)).ok()?;
    }
    let text = document::decode(&bytes);
    Some(text.trim())
        .filter(|text| !text.is_empty())
        .map(|text| shorten(text.to_owned(), allowance))
}

/// Cuts a text that is over its allowance to a head of 70% and a tail of 20% of that allowance.
pub fn shorten(text: String, allowance: usize) -> String {
    let length = text.chars().count();
    if length <= allowance {
        return text;
    }
    let head: String = text.chars().take(allowance * 7 / 10).collect();
    let tail: String = text.chars().skip(length - allowance / 5).collect();
    format!(
        "{head}\n\n[The middle is left out for length; read the file if you need it.]\n\n{tail}"
    )
}
