//! Changes to files, as plain lines.

use hermes_home::Home;
use hermes_proto::methods::{ChangeKind, FileChange, FileStatus, LeftBecause, LeftFile, Undone};
use hermes_proto::session::Session;

use crate::sanitize;

/// Describes an undo. `command` gives the command with which the reader would undo a change.
pub fn describe_undo(undone: &Undone, command: impl Fn(&str) -> String) -> Vec<String> {
    let mut lines = Vec::from_iter(undone.files.iter().map(row));
    let refused = undone.refused.iter().map(|path| sanitize::line(path));
    lines.extend(refused.map(|path| format!("refused   {path} (changed since)")));
    let cause = |file: &LeftFile| match file.cause {
        LeftBecause::Uncertain => "somebody else may have changed it",
        LeftBecause::EditedByOthers => "somebody else has changed it too",
        LeftBecause::NotCovered => "no snapshot had it",
    };
    lines.extend(
        undone
            .left
            .iter()
            .map(|file| format!("left      {} ({})", sanitize::line(&file.path), cause(file))),
    );
    let kind = match undone.kind {
        ChangeKind::Turn => "turn",
        ChangeKind::Delegation => "delegation",
        ChangeKind::Subagent => "subagent's change",
        ChangeKind::Merge => "merge",
        ChangeKind::Undo => "undo",
    };
    let target = &undone.undone_id;
    lines.push(match &undone.change_id {
        Some(id) => {
            format!("Undid the {kind} {target}; `{}` brings it back.", command(id.as_str()))
        }
        None => format!("This would undo the {kind} {target}; nothing was changed."),
    });
    if undone.left.iter().any(|file| file.cause != LeftBecause::NotCovered) {
        lines
            .push(format!("`{} --force` also takes back what was left.", command(target.as_str())));
    }
    lines.extend(undone.notes.iter().cloned());
    lines
}

/// Where the work of a session with a worktree of its own is, and how to land it.
pub fn worktree_advice(session: &Session, home: &Home) -> Option<String> {
    let folder = super::format::path(session.worktree.as_ref()?);
    let [diff, merge] = ["diff", "merge"]
        .map(|verb| crate::hint::hint(home, format!("{verb} {}", session.session_id)));
    Some(format!("Its work is in {folder}.\nLook:  {diff}\nMerge: {merge}"))
}

pub fn row(file: &FileChange) -> String {
    let status = match file.status {
        FileStatus::Added => "added",
        FileStatus::Modified => "modified",
        FileStatus::Deleted => "deleted",
        FileStatus::Renamed => "renamed",
    };
    let detail = match (&file.from, file.added, file.removed) {
        (Some(from), ..) => format!(" (from {from})"),
        _ if file.binary => " (binary)".into(),
        (_, 0, 0) => String::new(),
        (_, added, removed) => format!(" (+{added} -{removed})"),
    };
    sanitize::line(&format!("{status:<10}{}{detail}", file.path)).into_owned()
}
