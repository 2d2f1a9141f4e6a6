//! The two memory files of a home, in the format and under the locks of the Python program.

use std::io::ErrorKind;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use hermes_home::config::Config;
use hermes_home::{Home, document, flock};
use serde::{Deserialize, Serialize};

pub const SEPARATOR: &str = "\n§\n";

/// Which of the two memory files is meant.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MemoryTarget {
    /// The agent's own notes.
    #[default]
    Memory,
    /// What it knows about its user.
    User,
}

/// One memory file, with its size limit.
pub struct MemoryFile {
    path: PathBuf,
    /// The most characters that the file may hold, separators included.
    pub limit: usize,
}

impl MemoryFile {
    /// The file for this target, unless the config turns it off.
    pub fn of(home: &Home, config: &Config, target: MemoryTarget) -> Option<Self> {
        let memory = &config.memory;
        let (enabled, file, limit) = match target {
            MemoryTarget::Memory => (memory.memory_enabled, "MEMORY.md", memory.memory_char_limit),
            MemoryTarget::User => (memory.user_profile_enabled, "USER.md", memory.user_char_limit),
        };
        enabled.then(|| Self { path: home.join("memories").join(file), limit })
    }

    /// Needs no lock, as every writer replaces the file at once.
    pub fn entries(&self) -> Result<Vec<String>> {
        Ok(parse(&document::decode(&self.bytes()?)))
    }

    /// Applies `change` to the entries as they are under the lock, and saves all of it or nothing.
    pub fn edit(&self, change: impl FnOnce(&mut Vec<String>) -> Result<()>) -> Result<Vec<String>> {
        let _lock = flock::wait_for(&self.sibling_file("lock"))?;
        let bytes = self.bytes()?;
        let text = document::decode(&bytes);
        let before = parse(&text);
        let mut after = before.clone();
        change(&mut after)?;
        if after == before {
            return Ok(after);
        }
        // Shrinking is always allowed, or a file over a lowered limit could never be fixed.
        if size(&after) > self.limit && size(&after) > size(&before) {
            bail!(
                "that would take {} of {} characters: shorten it, or replace or remove old entries \
                 in the same call with `operations`",
                size(&after),
                self.limit
            );
        }
        // To the tool, a long note written by hand is one entry, and an edit would wipe out all of it.
        let oversized = |entry: &&String| entry.chars().count() > self.limit;
        let loses_note = before.iter().filter(oversized).any(|entry| !after.contains(entry));
        let misread = text.contains('�') && str::from_utf8(&bytes).is_err();
        if loses_note || misread {
            let backup = self.sibling_file(&format!("bak.{}", hermes_proto::now() as u64));
            document::write(&backup, &bytes).context("cannot back up the memory file")?;
            bail!(
                "{} was edited by hand, and rewriting it would lose text. It is unchanged, with a \
                 copy in {}. Ask the user to save it as UTF-8, in short entries between lines of `§`",
                self.path.display(),
                backup.display()
            );
        }
        document::write(&self.path, after.join(SEPARATOR).as_bytes())?;
        Ok(after)
    }

    fn bytes(&self) -> Result<Vec<u8>> {
        match document::read_bytes(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
            read => read.with_context(|| format!("cannot read {}", self.path.display())),
        }
    }

    fn sibling_file(&self, extension: &str) -> PathBuf {
        self.path.with_added_extension(extension)
    }
}

pub fn size(entries: &[String]) -> usize {
    entries.join(SEPARATOR).chars().count()
}

/// The distinct entries, in order.
pub fn parse(text: &str) -> Vec<String> {
    let lines: Vec<&str> = text.lines().collect();
    let mut seen = std::collections::HashSet::new();
    let entries =
        lines.split(|line| line.trim() == "§").map(|entry| entry.join("\n").trim().to_owned());
    entries.filter(|entry| !entry.is_empty() && seen.insert(entry.clone())).collect()
}
