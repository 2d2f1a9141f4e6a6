//! The log of edits, and the changes that group them. Their order is that of the rows, never a
//! clock's.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use anyhow::Result;
use hermes_core::scope::Scope;
use hermes_proto::ids::{AgentId, ChangeId, SessionId};
use hermes_proto::methods::{ChangeKind, RestoredFiles};
use rusqlite::{Connection, OptionalExtension, Params, Row, params};
use serde::{Deserialize, Serialize};

use crate::disk::StoredPath;
use crate::edit::{FileEdit, FileVersion};
use crate::snapshots::{bytes, path_in};

/// A group of edits that has an id.
#[derive(Clone, Debug)]
pub struct Change {
    pub seq: i64,
    pub id: ChangeId,
    pub session: SessionId,
    /// This is the subject of its scope. A merge and an undo have none.
    pub subject: String,
    pub run: u64,
    pub stage: ChangeStage,
    pub details: ChangeDetails,
}

/// How far a merge or an undo has come.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ChangeStage {
    Planned,
    /// Its files are all written. Its worktrees may be gone, so it is never taken back.
    Written,
    Done,
}

/// The part of a change that is stored as JSON. It is stored, so a new field needs a default.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ChangeDetails {
    pub kind: ChangeKind,
    /// The top of the repository, or else the workspace. Paths are shown from here.
    pub top: StoredPath,
    /// The session's directory, which an undo never removes, even if it is left empty.
    pub workspace: StoredPath,
    /// What a turn or delegation does not cover, or what a merge or undo said that it left out.
    pub notes: Vec<String>,
    pub request_id: Option<String>,
    /// A merge lists the subagents whose work it lands, and which of their runs.
    pub lands: Vec<AgentId>,
    pub runs: Vec<(AgentId, usize)>,
    /// A merge of several subagents lists the files that each changed, relative to `top`.
    pub files_of: BTreeMap<AgentId, BTreeSet<StoredPath>>,
    /// An undo names its target, the edits that it takes back, and those that it puts in force
    /// again.
    pub undoes: Option<ChangeId>,
    pub reverts: Vec<i64>,
    pub restores: Vec<i64>,
    /// The undo of a rewind keeps its answer, for a request that is sent again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rewound: Option<Box<RestoredFiles>>,
}

/// An edit as a part of one change.
#[derive(Clone, Debug)]
pub struct LoggedEdit {
    pub seq: i64,
    pub edit: FileEdit,
    /// The edit is of an ignored file that no command named, as a build's output is.
    pub incidental: bool,
    /// A tool wrote the file or a command named it, and it did not merely change meanwhile.
    pub named: bool,
    pub certain: bool,
    pub undone: bool,
}

/// How an edit came to be counted as an agent's.
#[derive(Clone, Copy, PartialEq)]
pub enum Attribution {
    /// A tool wrote the file, or a command's text accounts for the edit.
    Named,
    /// The file changed while a command ran.
    Unnamed,
    /// An ignored file changed while a command ran.
    Incidental,
}

/// Writes edits within one transaction, making each scope's change when it gets its first.
pub struct LogWriter<'a> {
    database: &'a Connection,
    changes: HashMap<Scope, i64>,
}

impl ChangeStage {
    fn name(self) -> &'static str {
        match self {
            Self::Planned => "planned",
            Self::Written => "written",
            Self::Done => "done",
        }
    }
}

impl ChangeDetails {
    /// Returns the subagents that a file of a merge is from. If that is not known, it is from all.
    pub fn owners(&self, path: &Path) -> Vec<&AgentId> {
        let name = StoredPath(path.strip_prefix(&self.top.0).unwrap_or(path).into());
        let owners = self.files_of.iter().filter(|(_, files)| files.contains(&name));
        let owners = Vec::from_iter(owners.map(|(id, _)| id));
        if owners.is_empty() { self.lands.iter().collect() } else { owners }
    }
}

impl Change {
    pub fn new(session: &SessionId, stage: ChangeStage, details: ChangeDetails) -> Self {
        let (id, session) = (ChangeId::random(), session.clone());
        Self { seq: 0, id, session, subject: String::new(), run: 0, stage, details }
    }

    /// A request's id counts within its own method only.
    pub fn answers(&self, kind: ChangeKind, request_id: Option<&str>) -> bool {
        let ChangeDetails { kind: own, request_id: request, .. } = &self.details;
        *own == kind && request_id.is_some() && request.as_deref() == request_id
    }

    pub fn insert(&mut self, database: &Connection) -> Result<()> {
        let mut insert =
            database.prepare_cached("INSERT INTO changes VALUES (NULL, ?, ?, ?, ?, ?, ?)")?;
        let (id, session, details) =
            (&self.id, &self.session, serde_json::to_string(&self.details)?);
        let (run, stage) = (self.run.cast_signed(), self.stage.name());
        self.seq = insert.insert(params![
            id.as_str(),
            session.as_str(),
            self.subject,
            run,
            stage,
            details
        ])?;
        Ok(())
    }

    pub fn update(&self, database: &Connection) -> Result<()> {
        let values = params![self.stage.name(), serde_json::to_string(&self.details)?, self.seq];
        Ok(database
            .execute("UPDATE changes SET stage = ?, details = ? WHERE seq = ?", values)
            .map(drop)?)
    }

    /// Returns the change's edits in the order in which they were logged.
    pub fn members(&self, database: &Connection) -> Result<Vec<LoggedEdit>> {
        let sql =
            "SELECT edit, path, old_mode, old_blob, new_mode, new_blob, incidental, certain, undone,
                    named
                   FROM members JOIN edits ON edit = seq WHERE change = ? ORDER BY edit";
        let read = |row: &Row<'_>| {
            let (old, new) = (version_in(row, 2)?, version_in(row, 4)?);
            Ok(LoggedEdit {
                seq: row.get(0)?,
                edit: FileEdit { path: path_in(row, 1)?, old, new },
                incidental: row.get(6)?,
                certain: row.get(7)?,
                undone: row.get(8)?,
                named: row.get(9)?,
            })
        };
        Ok(database.prepare_cached(sql)?.query_map([self.seq], read)?.collect::<Result<_, _>>()?)
    }
}

impl<'a> LogWriter<'a> {
    pub fn new(database: &'a Connection) -> Self {
        Self { database, changes: HashMap::new() }
    }

    pub fn add_edit(&self, edit: &FileEdit, attribution: Attribution) -> Result<i64> {
        let ((old_mode, old_blob), (new_mode, new_blob)) = (columns(&edit.old), columns(&edit.new));
        let mut insert = self
            .database
            .prepare_cached("INSERT INTO edits VALUES (NULL, ?, ?, ?, ?, ?, ?, 0, ?)")?;
        Ok(insert.insert(params![
            bytes(&edit.path),
            old_mode,
            old_blob,
            new_mode,
            new_blob,
            attribution == Attribution::Incidental,
            attribution == Attribution::Named
        ])?)
    }

    pub fn add_member(&self, change: i64, edit: i64, certain: bool) -> Result<()> {
        let mut insert =
            self.database.prepare_cached("INSERT OR IGNORE INTO members VALUES (?, ?, ?)")?;
        Ok(insert.execute(params![change, edit, certain]).map(drop)?)
    }

    /// Returns the `seq` of the scope's change. `folders` are the `top` and `workspace` of a new
    /// one.
    pub fn change_of(&mut self, scope: &Scope, folders: [&StoredPath; 2]) -> Result<i64> {
        if let Some(seq) = self.changes.get(scope) {
            return Ok(*seq);
        }
        let Scope { kind, session, subject, run } = scope;
        let sql = "SELECT seq FROM changes WHERE session = ? AND subject = ? AND run = ?";
        let key = params![session.as_str(), subject, run.cast_signed()];
        let found =
            self.database.prepare_cached(sql)?.query_row(key, |row| row.get(0)).optional()?;
        let make = || {
            let [top, workspace] = folders.map(StoredPath::clone);
            let change = Change::new(
                session,
                ChangeStage::Done,
                ChangeDetails { kind: *kind, top, workspace, ..ChangeDetails::default() },
            );
            let mut change = Change { subject: subject.clone(), run: *run, ..change };
            change.insert(self.database).map(|()| change.seq)
        };
        let seq = found.map_or_else(make, Ok)?;
        self.changes.insert(scope.clone(), seq);
        Ok(seq)
    }
}

/// Returns the changes that a `WHERE` clause selects.
pub fn changes(database: &Connection, condition: &str, values: impl Params) -> Result<Vec<Change>> {
    let mut select =
        database.prepare_cached(&format!("SELECT * FROM changes WHERE {condition}"))?;
    let read = |row: &Row<'_>| {
        let (stage, stages) =
            (row.get_ref(5)?.as_str()?, [ChangeStage::Planned, ChangeStage::Written]);
        anyhow::Ok(Change {
            seq: row.get(0)?,
            id: row.get::<_, String>(1)?.into(),
            session: row.get::<_, String>(2)?.into(),
            subject: row.get(3)?,
            run: row.get::<_, i64>(4)?.cast_unsigned(),
            stage: stages.into_iter().find(|it| it.name() == stage).unwrap_or(ChangeStage::Done),
            details: serde_json::from_str(row.get_ref(6)?.as_str()?)?,
        })
    };
    select.query_and_then(values, read)?.collect()
}

/// Returns a session's changes, the latest first, each with whether it has edits left to undo. Of
/// two that end with the same edit, the one that includes the other comes first.
pub fn history(database: &Connection, session: &SessionId) -> Result<Vec<(Change, bool)>> {
    let sql = "SELECT change, coalesce(max(iif(certain AND NOT undone, edit, NULL)),
                                       max(iif(certain, edit, NULL)), min(edit)),
                      count(*), iif(max(certain), max(certain AND NOT undone), max(NOT undone))
               FROM changes JOIN members ON change = changes.seq JOIN edits ON edit = edits.seq
               WHERE session = ? AND NOT (incidental AND (old_mode AND old_blob IS NULL))
               GROUP BY change";
    let read = |row: &Row<'_>| Ok((row.get(0)?, (row.get(1)?, row.get(2)?, row.get(3)?)));
    let mut select = database.prepare_cached(sql)?;
    let ranks: HashMap<i64, (i64, i64, bool)> =
        select.query_map([session.as_str()], read)?.collect::<Result<_, _>>()?;
    let rank = |change: &Change| ranks.get(&change.seq).copied().unwrap_or_default();
    let mut all = changes(database, "session = ? AND stage = 'done'", [session.as_str()])?;
    let breadth = [ChangeKind::Subagent, ChangeKind::Delegation, ChangeKind::Turn];
    all.sort_by_key(|change| {
        let ((last, count, _), kind) = (rank(change), change.details.kind);
        std::cmp::Reverse((last, count, breadth.iter().position(|other| *other == kind)))
    });
    Ok(all
        .into_iter()
        .map(|change| (rank(&change).2, change))
        .map(|(open, change)| (change, open))
        .collect())
}

/// Returns the merges that have one of these edits.
pub fn merges_with(database: &Connection, edits: &[i64]) -> Result<Vec<Change>> {
    let condition = "details ->> 'kind' = 'merge' AND seq IN (
                         SELECT change FROM members WHERE edit IN (SELECT value FROM json_each(?)))";
    changes(database, condition, [serde_json::to_string(edits)?])
}

/// Returns the version that the last edit of each file left, of the edits after `seq`.
pub fn versions_since(database: &Connection, seq: i64) -> Result<HashMap<PathBuf, FileVersion>> {
    let sql = "SELECT path, new_mode, new_blob FROM edits WHERE seq > ? ORDER BY seq";
    let read = |row: &Row<'_>| Ok((path_in(row, 0)?, version_in(row, 1)?));
    Ok(database.prepare_cached(sql)?.query_map([seq], read)?.collect::<Result<_, _>>()?)
}

pub fn set_undone(database: &Connection, edits: &[i64], undone: bool) -> Result<()> {
    let sql = "UPDATE edits SET undone = ? WHERE seq IN (SELECT value FROM json_each(?))";
    Ok(database.execute(sql, params![undone, serde_json::to_string(edits)?]).map(drop)?)
}

/// Sets the new version of an edit that was logged before it was made.
pub fn set_outcome(database: &Connection, seq: i64, new: &FileVersion) -> Result<()> {
    let (mode, blob) = columns(new);
    let mut update =
        database.prepare_cached("UPDATE edits SET new_mode = ?, new_blob = ? WHERE seq = ?")?;
    Ok(update.execute(params![mode, blob, seq]).map(drop)?)
}

pub fn set_unnamed(database: &Connection, seq: i64) -> Result<()> {
    let mut update = database.prepare_cached("UPDATE edits SET named = 0 WHERE seq = ?")?;
    Ok(update.execute([seq]).map(drop)?)
}

/// Logs the same edit for another path, and returns its `seq`.
pub fn copy_edit(database: &Connection, seq: i64, path: &Path) -> Result<i64> {
    let mut insert = database.prepare_cached(
        "INSERT INTO edits
         SELECT NULL, ?, old_mode, old_blob, new_mode, new_blob, incidental, undone, named
         FROM edits WHERE seq = ?",
    )?;
    Ok(insert.insert(params![bytes(path), seq])?)
}

pub fn delete_edit(database: &Connection, seq: i64) -> Result<()> {
    Ok(database.prepare_cached("DELETE FROM edits WHERE seq = ?")?.execute([seq]).map(drop)?)
}

fn columns(version: &FileVersion) -> (i64, Option<&str>) {
    match version {
        FileVersion::Absent => (0, None),
        FileVersion::Unknown => (-1, None),
        FileVersion::File { mode, blob } => (i64::from(*mode), Some(blob)),
    }
}

fn version_in(row: &Row<'_>, column: usize) -> rusqlite::Result<FileVersion> {
    Ok(match (row.get::<_, i64>(column)?, row.get(column + 1)?) {
        (mode, Some(blob)) => FileVersion::File { mode: mode as u32, blob },
        (0, None) => FileVersion::Absent,
        (_, None) => FileVersion::Unknown,
    })
}
