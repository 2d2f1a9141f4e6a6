//! The folders that git's config names for hooks, and the files that it includes.
//!
//! This is asked before every command, so it runs no git. It heeds no condition of an include and
//! no order of precedence: a path too many is only read-only.

use std::path::{Path, PathBuf};

use hermes_home::{expand_tilde, normalize};

use super::repository::short_text;

/// Includes may form a cycle.
const MAX_FILES: usize = 50;

/// The paths by which a git config leads to programs.
#[derive(Default)]
pub struct HookPaths {
    pub folders: Vec<PathBuf>,
    pub includes: Vec<PathBuf>,
    /// The value of `core.worktree`, by which a submodule's git folder names its working tree.
    pub worktree: Option<String>,
}

impl HookPaths {
    /// Reads the config files in `open`, for the working tree at `top`.
    pub fn read(mut open: Vec<PathBuf>, top: &Path, home: &Path) -> Self {
        let mut found = Self::default();
        for _ in 0..MAX_FILES {
            let Some(file) = open.pop() else { break };
            let text = file.canonicalize().ok().and_then(|real| short_text(&real));
            let text = text.unwrap_or_default();
            let mut section = String::new();
            for mut line in text.trim_start_matches('\u{feff}').lines().map(str::trim) {
                if let Some((name, rest)) = line.strip_prefix('[').and_then(|it| it.split_once(']'))
                {
                    (section, line) = (name.to_lowercase(), rest);
                }
                let Some((key, value)) = line.split_once('=') else { continue };
                let (key, value) = (key.trim().to_lowercase(), unquoted(value));
                let path = |from: &Path| normalize(&from.join(expand_tilde(&value, Some(home))));
                if section == "core" && key == "hookspath" {
                    found.folders.push(path(top));
                } else if section == "core" && key == "worktree" {
                    found.worktree = Some(value);
                } else if section.starts_with("include") && key == "path" {
                    let included = path(file.parent().unwrap_or(top));
                    found.includes.push(included.clone());
                    open.push(included);
                }
            }
        }
        found
    }
}

fn unquoted(value: &str) -> String {
    let (mut plain, mut is_quoted, mut rest) = (String::new(), false, value.chars());
    while let Some(next) = rest.next() {
        match next {
            '"' => is_quoted = !is_quoted,
            '#' | ';' if !is_quoted => break,
            '\\' => plain.extend(rest.next()),
            _ => plain.push(next),
        }
    }
    plain.trim().into()
}
