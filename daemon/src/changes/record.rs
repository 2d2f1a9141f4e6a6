//! The record of one change: each file before and after, in a folder that needs no git to be undone.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use hermes_proto::home::create_private_dir;
use hermes_proto::ids::{AgentId, ChangeId, SessionId};
use hermes_proto::methods::ChangeKind;
use serde::{Deserialize, Serialize};

use super::Changes;
use super::disk::{self, Content, Name};

pub const RECORD: &str = "record.json";
/// What a record counts for at least, which bounds their number too.
const SMALLEST: u64 = 32 << 10;

/// A stored format: a new field needs a default.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    pub id: ChangeId,
    pub kind: ChangeKind,
    pub session: SessionId,
    /// The session whose turn it was, or the delegation.
    pub subject: String,
    pub began: f64,
    /// The top of the repository, or else the workspace. Paths are shown from here.
    pub top: Name,
    /// It stays, even if it is left empty.
    pub workspace: Name,
    pub edits: Vec<Edit>,
    /// What it does not cover.
    pub notes: Vec<String>,
    pub undoes: Option<ChangeId>,
    /// The subagents whose work it puts into the tree, and those whose work it takes out again.
    pub lands: Vec<AgentId>,
    pub takes_back: Vec<AgentId>,
    /// Which of their runs, as `Worktree::open_runs` numbers them.
    pub runs: Vec<(AgentId, usize)>,
    pub request_id: Option<String>,
    /// What its merge said that it left out.
    pub merge_notes: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Edit {
    /// Absolute.
    pub path: Name,
    pub old: Option<Version>,
    pub new: Option<Version>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Version {
    pub mode: u32,
    /// The file beside the record that has its bytes.
    pub blob: String,
}

impl Record {
    /// A request's id counts within its own method only.
    pub fn answers(&self, kind: ChangeKind, request_id: Option<&str>) -> bool {
        self.kind == kind && request_id.is_some() && self.request_id.as_deref() == request_id
    }
}

impl Edit {
    pub fn versions(&self) -> impl Iterator<Item = &Version> {
        self.old.iter().chain(&self.new)
    }
}

pub fn content(folder: &Path, version: &Option<Version>) -> Result<Option<Content>> {
    let Some(Version { mode, blob }) = version else { return Ok(None) };
    let bytes = fs::read(folder.join(blob)).context("the record of the change is damaged")?;
    Ok(Some(Content { mode: *mode, bytes }))
}

/// Edits and their contents, which vanish unless they become a record.
pub struct Draft {
    folder: tempfile::TempDir,
    pub edits: Vec<Edit>,
}

impl Draft {
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn put(&self, blob: &str, bytes: &mut impl Read) -> Result<()> {
        std::io::copy(bytes, &mut File::create(self.folder().join(blob))?)?;
        Ok(())
    }

    pub fn add(&mut self, path: Name, old: Option<Content>, new: Option<Content>) -> Result<()> {
        let put = |side: &str, content: Content| {
            let blob = format!("{}-{side}", self.edits.len());
            self.put(&blob, &mut &*content.bytes).map(|()| Version { mode: content.mode, blob })
        };
        let old = old.map(|content| put("old", content)).transpose()?;
        let new = new.map(|content| put("new", content)).transpose()?;
        self.edits.push(Edit { path, old, new });
        Ok(())
    }

    /// Makes it durable, as a folder in `shelf`.
    pub fn keep(self, record: Record, shelf: &Path) -> Result<Kept> {
        let Self { folder, edits } = self;
        let record = Record { edits, ..record };
        for blob in disk::names(folder.path()) {
            File::open(folder.path().join(blob))?.sync_data()?;
        }
        disk::save(&folder.path().join(RECORD), &record)?;
        let size = disk::size(folder.path()).max(SMALLEST);
        let time = (hermes_proto::now() * 1e6) as u64;
        let name = format!("{time:017}.{size}.{}.{}", record.id, record.session);
        Kept { folder: folder.keep(), record }.move_to(&shelf.join(name))
    }
}

pub struct Kept {
    pub folder: PathBuf,
    pub record: Record,
}

impl Kept {
    pub fn load(folder: PathBuf) -> Result<Self> {
        let record =
            disk::load(&folder.join(RECORD))?.context("the record has just been dropped")?;
        Ok(Self { folder, record })
    }

    pub fn move_to(self, folder: &Path) -> Result<Self> {
        let shelf = folder.parent().context("a record has a shelf")?;
        create_private_dir(shelf)?;
        fs::rename(&self.folder, folder)?;
        File::open(shelf)?.sync_all()?;
        Ok(Self { folder: folder.into(), ..self })
    }
}

/// What the name of a record's folder says.
pub struct Label {
    pub folder: PathBuf,
    pub ended: f64,
    pub size: u64,
    pub id: ChangeId,
    pub session: SessionId,
}

impl Changes {
    pub(super) fn draft(&self) -> Result<Draft> {
        let scratch = self.folder(super::SCRATCH);
        create_private_dir(&scratch)?;
        Ok(Draft { folder: tempfile::tempdir_in(scratch)?, edits: Vec::new() })
    }

    /// The newest first.
    pub(super) fn labels(&self) -> Vec<Label> {
        let shelf = self.folder(super::RECORDS);
        let mut names = disk::names(&shelf);
        names.sort_by(|a, b| b.cmp(a));
        let label = |name: &String| {
            let [time, size, id, session] = Vec::from_iter(name.splitn(4, '.'))[..] else {
                return None;
            };
            let (ended, size) = (time.parse::<f64>().ok()? / 1e6, size.parse().ok()?);
            Some(Label {
                folder: shelf.join(name),
                ended,
                size,
                id: id.into(),
                session: session.into(),
            })
        };
        names.iter().filter_map(label).collect()
    }

    /// The newest first.
    pub(super) fn records(&self, session: &SessionId) -> Vec<Kept> {
        let own = self.labels().into_iter().filter(|label| label.session == *session);
        own.filter_map(|label| Kept::load(label.folder).ok()).collect()
    }

    /// The changes whose ids start so, with their sessions.
    pub fn starting(&self, prefix: &str) -> Vec<(String, SessionId)> {
        let found = self.labels().into_iter().filter(|label| label.id.as_str().starts_with(prefix));
        found.take(4).map(|label| (label.id.to_string(), label.session)).collect()
    }
}
