//! The log of edits, and the changes that group them. Their order is that of the rows, never a clock's.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use anyhow::Result;
use hermes_core::scope::Scope;
use hermes_proto::ids::{AgentId, ChangeId, SessionId};
use hermes_proto::methods::ChangeKind;
use rusqlite::{Connection, OptionalExtension, Params, Row, params};
use serde::{Deserialize, Serialize};

use crate::disk::Name;
use crate::edit::{Edit, Version};
use crate::snapshots::{bytes, path_in};

/// A group of edits that has an id.
#[derive(Clone, Debug)]
pub struct Change {
    pub seq: i64,
    pub id: ChangeId,
    pub session: SessionId,
    /// As in its scope. A merge and an undo have none.
    pub subject: String,
    pub run: u64,
    pub stage: Stage,
    pub details: Details,
}

/// How far a merge or an undo has come.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    Planned,
    /// Its files are all written. Its worktrees may be gone, so it is never taken back.
    Written,
    Done,
}

/// A stored format: a new field needs a default.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Details {
    pub kind: ChangeKind,
    /// The top of the repository, or else the workspace. Paths are shown from here.
    pub top: Name,
    /// It stays, even if it is left empty.
    pub workspace: Name,
    /// What a turn or delegation does not cover, or what a merge or undo said that it left out.
    pub notes: Vec<String>,
    pub request_id: Option<String>,
    /// Of a merge: the subagents whose work it lands, and which of their runs.
    pub lands: Vec<AgentId>,
    pub runs: Vec<(AgentId, usize)>,
    /// Of a merge of several: the files that each changed, from the top.
    pub files_of: BTreeMap<AgentId, BTreeSet<Name>>,
    /// Of an undo: its target, the edits that it takes back, and those that it puts in force again.
    pub undoes: Option<ChangeId>,
    pub reverts: Vec<i64>,
    pub restores: Vec<i64>,
}

/// An edit as a part of one change.
#[derive(Clone, Debug)]
pub struct Member {
    pub seq: i64,
    pub edit: Edit,
    /// It is of an ignored file that no command named, as a build's output is.
    pub incidental: bool,
    pub certain: bool,
    pub undone: bool,
}

/// Writes edits within one transaction, making each scope's change when it gets its first.
pub struct LogWriter<'a> {
    database: &'a Connection,
    changes: HashMap<Scope, i64>,
}

impl Stage {
    fn name(self) -> &'static str {
        match self {
            Self::Planned => "planned",
            Self::Written => "written",
            Self::Done => "done",
        }
    }
}

impl Details {
    /// Of a merge: the subagents that a file is from. If that is not known, it is from all.
    pub fn owners(&self, path: &Path) -> Vec<&AgentId> {
        let name = Name(path.strip_prefix(&self.top.0).unwrap_or(path).into());
        let owners = self.files_of.iter().filter(|(_, files)| files.contains(&name));
        let owners = Vec::from_iter(owners.map(|(id, _)| id));
        if owners.is_empty() { self.lands.iter().collect() } else { owners }
    }
}

impl Change {
    pub fn new(session: &SessionId, stage: Stage, details: Details) -> Self {
        let (id, session) = (ChangeId::random(), session.clone());
        Self { seq: 0, id, session, subject: String::new(), run: 0, stage, details }
    }

    /// A request's id counts within its own method only.
    pub fn answers(&self, kind: ChangeKind, request_id: Option<&str>) -> bool {
        let Details { kind: own, request_id: request, .. } = &self.details;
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

    /// In their order.
    pub fn members(&self, database: &Connection) -> Result<Vec<Member>> {
        let sql =
            "SELECT edit, path, old_mode, old_blob, new_mode, new_blob, incidental, certain, undone
                   FROM members JOIN edits ON edit = seq WHERE change = ? ORDER BY edit";
        let read = |row: &Row<'_>| {
            let (old, new) = (version_in(row, 2)?, version_in(row, 4)?);
            Ok(Member {
                seq: row.get(0)?,
                edit: Edit { path: path_in(row, 1)?, old, new },
                incidental: row.get(6)?,
                certain: row.get(7)?,
                undone: row.get(8)?,
            })
        };
        Ok(database.prepare_cached(sql)?.query_map([self.seq], read)?.collect::<Result<_, _>>()?)
    }
}

impl<'a> LogWriter<'a> {
    pub fn new(database: &'a Connection) -> Self {
        Self { database, changes: HashMap::new() }
    }

    pub fn add_edit(&self, edit: &Edit, incidental: bool) -> Result<i64> {
        let ((old_mode, old_blob), (new_mode, new_blob)) = (columns(&edit.old), columns(&edit.new));
        let mut insert =
            self.database.prepare_cached("INSERT INTO edits VALUES (NULL, ?, ?, ?, ?, ?, ?, 0)")?;
        Ok(insert.insert(params![
            bytes(&edit.path),
            old_mode,
            old_blob,
            new_mode,
            new_blob,
            incidental
        ])?)
    }

    pub fn add_member(&self, change: i64, edit: i64, certain: bool) -> Result<()> {
        let mut insert =
            self.database.prepare_cached("INSERT OR IGNORE INTO members VALUES (?, ?, ?)")?;
        Ok(insert.execute(params![change, edit, certain]).map(drop)?)
    }

    /// The `seq` of the scope's change. `folders` are the `top` and `workspace` of a new one.
    pub fn change_of(&mut self, scope: &Scope, folders: [&Name; 2]) -> Result<i64> {
        if let Some(seq) = self.changes.get(scope) {
            return Ok(*seq);
        }
        let Scope { kind, session, subject, run } = scope;
        let sql = "SELECT seq FROM changes WHERE session = ? AND subject = ? AND run = ?";
        let key = params![session.as_str(), subject, run.cast_signed()];
        let found =
            self.database.prepare_cached(sql)?.query_row(key, |row| row.get(0)).optional()?;
        let make = || {
            let [top, workspace] = folders.map(Name::clone);
            let change = Change::new(
                session,
                Stage::Done,
                Details { kind: *kind, top, workspace, ..Details::default() },
            );
            let mut change = Change { subject: subject.clone(), run: *run, ..change };
            change.insert(self.database).map(|()| change.seq)
        };
        let seq = found.map_or_else(make, Ok)?;
        self.changes.insert(scope.clone(), seq);
        Ok(seq)
    }
}

/// The changes that a `WHERE` clause selects.
pub fn changes(database: &Connection, condition: &str, values: impl Params) -> Result<Vec<Change>> {
    let mut select =
        database.prepare_cached(&format!("SELECT * FROM changes WHERE {condition}"))?;
    let read = |row: &Row<'_>| {
        let (stage, stages) = (row.get_ref(5)?.as_str()?, [Stage::Planned, Stage::Written]);
        anyhow::Ok(Change {
            seq: row.get(0)?,
            id: row.get::<_, String>(1)?.into(),
            session: row.get::<_, String>(2)?.into(),
            subject: row.get(3)?,
            run: row.get::<_, i64>(4)?.cast_unsigned(),
            stage: stages.into_iter().find(|it| it.name() == stage).unwrap_or(Stage::Done),
            details: serde_json::from_str(row.get_ref(6)?.as_str()?)?,
        })
    };
    select.query_and_then(values, read)?.collect()
}

/// A session's changes, the latest first, each with whether it has edits left to undo. Of two that
/// end with the same edit, the one that includes the other comes first.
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

/// The merges that have one of these edits.
pub fn merges_with(database: &Connection, edits: &[i64]) -> Result<Vec<Change>> {
    let condition = "details ->> 'kind' = 'merge' AND seq IN (
                         SELECT change FROM members WHERE edit IN (SELECT value FROM json_each(?)))";
    changes(database, condition, [serde_json::to_string(edits)?])
}

/// The version that the last edit of each file left, of the edits after `seq`.
pub fn versions_since(database: &Connection, seq: i64) -> Result<HashMap<PathBuf, Version>> {
    let sql = "SELECT path, new_mode, new_blob FROM edits WHERE seq > ? ORDER BY seq";
    let read = |row: &Row<'_>| Ok((path_in(row, 0)?, version_in(row, 1)?));
    Ok(database.prepare_cached(sql)?.query_map([seq], read)?.collect::<Result<_, _>>()?)
}

pub fn set_undone(database: &Connection, edits: &[i64], undone: bool) -> Result<()> {
    let sql = "UPDATE edits SET undone = ? WHERE seq IN (SELECT value FROM json_each(?))";
    Ok(database.execute(sql, params![undone, serde_json::to_string(edits)?]).map(drop)?)
}

/// For an edit that was logged before it was made.
pub fn set_outcome(database: &Connection, seq: i64, new: &Version) -> Result<()> {
    let (mode, blob) = columns(new);
    let mut update =
        database.prepare_cached("UPDATE edits SET new_mode = ?, new_blob = ? WHERE seq = ?")?;
    Ok(update.execute(params![mode, blob, seq]).map(drop)?)
}

pub fn delete_edit(database: &Connection, seq: i64) -> Result<()> {
    Ok(database.prepare_cached("DELETE FROM edits WHERE seq = ?")?.execute([seq]).map(drop)?)
}

fn columns(version: &Version) -> (i64, Option<&str>) {
    match version {
        Version::Absent => (0, None),
        Version::Unknown => (-1, None),
        Version::File { mode, blob } => (i64::from(*mode), Some(blob)),
    }
}

fn version_in(row: &Row<'_>, column: usize) -> rusqlite::Result<Version> {
    Ok(match (row.get::<_, i64>(column)?, row.get(column + 1)?) {
        (mode, Some(blob)) => Version::File { mode: mode as u32, blob },
        (0, None) => Version::Absent,
        (_, None) => Version::Unknown,
    })
}
