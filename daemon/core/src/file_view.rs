//! What an agent has seen of a file, which decides whether it may replace the file.

use std::ops::Range;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// The SHA-256 of a file's bytes, as `sha256sum` prints it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ContentHash(pub String);

impl ContentHash {
    pub fn of(content: &[u8]) -> Self {
        Self::finish(Sha256::new_with_prefix(content))
    }

    pub fn finish(hasher: Sha256) -> Self {
        Self(format!("{:x}", hasher.finalize()))
    }
}

/// What one call showed its caller of one file. It is committed with the call's result.
#[derive(Clone, Debug)]
pub struct FileAccess {
    pub path: PathBuf,
    pub kind: AccessKind,
    /// The caller was an `execute_code` script, so the model saw only what that printed.
    pub by_script: bool,
}

/// What a call did to a file.
#[derive(Clone, Debug)]
pub enum AccessKind {
    Read(FileView),
    /// The caller gave the whole content.
    Wrote(FileView),
    Patched {
        from: ContentHash,
        to: ContentHash,
    },
    Removed,
}

/// Which version of a file an agent has seen, and how much of it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct FileView {
    /// None if the file was not read to its end, being binary or very large.
    pub hash: Option<ContentHash>,
    pub coverage: Coverage,
    /// The encoding that the agent asked for, if any.
    pub encoding: Option<String>,
    /// Hashes of a few lines as `read_file` numbered them, to know that output again.
    pub samples: Vec<u32>,
}

/// How much of a file was shown.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Coverage {
    #[default]
    Whole,
    Partial {
        /// The lines that were shown as they are, in order, numbered from 1.
        lines: Vec<Range<u64>>,
        total: Option<u64>,
        flaw: Option<ViewFlaw>,
    },
    /// A compaction has taken what was read out of the model's window.
    Compacted,
}

/// Why reading on would not show the rest.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ViewFlaw {
    CutLine(u64),
    Undecodable(u64),
    Binary,
}

impl Coverage {
    pub fn of_lines(
        mut shown: Vec<Range<u64>>,
        total: Option<u64>,
        flaw: Option<ViewFlaw>,
    ) -> Self {
        shown.sort_by_key(|range| range.start);
        let mut lines: Vec<Range<u64>> = Vec::new();
        for range in shown {
            match lines.last_mut() {
                Some(last) if range.start <= last.end => last.end = last.end.max(range.end),
                _ => lines.push(range),
            }
        }
        match total {
            Some(total) if first_missing(&lines) > total => Self::Whole,
            _ => Self::Partial { lines, total, flaw },
        }
    }
}

pub fn first_missing(lines: &[Range<u64>]) -> u64 {
    lines.first().filter(|range| range.start == 1).map_or(1, |range| range.end)
}

impl FileView {
    /// Pages of the same version add up. A read of another version starts afresh.
    fn with_page(&self, mut page: Self) -> Self {
        const MOST_SAMPLES: usize = 32;
        if self.hash != page.hash {
            return page;
        }
        match (&self.coverage, &page.coverage) {
            (Coverage::Whole, Coverage::Partial { .. }) => {
                (page.coverage, page.encoding) = (Coverage::Whole, self.encoding.clone());
            }
            (
                Coverage::Partial { lines: earlier, flaw: known, .. },
                Coverage::Partial { lines, total, flaw },
            ) if self.encoding == page.encoding => {
                let shown = [&earlier[..], lines].concat();
                page.coverage = Coverage::of_lines(shown, *total, flaw.or(*known));
            }
            _ => {}
        }
        page.samples.extend(&self.samples);
        page.samples.truncate(MOST_SAMPLES);
        page
    }

    fn after(before: Option<Self>, access: &AccessKind) -> Option<Self> {
        let unread = || Coverage::Partial { lines: Vec::new(), total: None, flaw: None };
        Some(match (before, access) {
            (_, AccessKind::Removed) => return None,
            (Some(view), AccessKind::Read(page)) => view.with_page(page.clone()),
            (_, AccessKind::Read(view) | AccessKind::Wrote(view)) => view.clone(),
            (None, AccessKind::Patched { to, .. }) => {
                Self { hash: Some(to.clone()), coverage: unread(), ..Self::default() }
            }
            // A patch shows nothing of what someone else changed, so a stale view stays stale.
            (Some(view), AccessKind::Patched { from, .. }) if view.hash.as_ref() != Some(from) => {
                view
            }
            (Some(mut view), AccessKind::Patched { to, .. }) => {
                // The lines may have moved.
                if let Coverage::Partial { lines, .. } = &mut view.coverage {
                    lines.clear();
                }
                Self { hash: Some(to.clone()), ..view }
            }
        })
    }
}

/// One agent's views of one file.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct FileViews {
    pub model: Option<FileView>,
    pub script: Option<FileView>,
    /// The journal's number of the agent's last message when a read last showed the model more.
    /// Only a later reply can rest on that read.
    pub read_after: i64,
}

impl FileViews {
    pub fn record(&mut self, access: &FileAccess, last_message: i64) {
        if matches!(access.kind, AccessKind::Removed) {
            *self = Self::default();
        } else if access.by_script {
            let before = match &access.kind {
                AccessKind::Patched { from, .. } => self.for_script(from).cloned(),
                _ => self.script.take(),
            };
            self.script = FileView::after(before, &access.kind);
        } else {
            let known = |view: &FileView| (view.hash.clone(), view.coverage.clone());
            let before = self.model.as_ref().map(known);
            self.model = FileView::after(self.model.take(), &access.kind);
            match access.kind {
                AccessKind::Read(_) if before != self.model.as_ref().map(known) => {
                    self.read_after = last_message;
                }
                AccessKind::Wrote(_) => self.read_after = 0,
                _ => {}
            }
        }
    }

    /// A script knows what it has read itself, and what the model that wrote it has.
    pub fn for_script(&self, present: &ContentHash) -> Option<&FileView> {
        let rank = |view: &&FileView| {
            (view.hash.as_ref() == Some(present), view.coverage == Coverage::Whole)
        };
        self.model.iter().chain(&self.script).max_by_key(rank)
    }

    pub fn compact(&mut self) {
        for view in self.model.iter_mut().chain(&mut self.script) {
            view.coverage = Coverage::Compacted;
        }
    }
}
