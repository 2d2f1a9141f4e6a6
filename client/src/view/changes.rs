//! Changes to files, as plain lines.

use hermes_home::Home;
use hermes_proto::methods::{
    ChangeKind, FileChange, FileStatus, LeftBecause, LeftFile, RestoredFiles, Rewound, Undo, Undone,
};
use hermes_proto::session::Session;

use crate::sanitize;

pub const UNNAMED: &str = "These changed while a command ran, so the edits may be yours";

/// Whether a person should be asked before the undo that this dry run describes.
pub fn needs_question(planned: &Undone, params: &Undo) -> bool {
    let would_fail = !planned.refused.is_empty() && params.partial != Some(true);
    !planned.unnamed.is_empty() && !would_fail
}

/// Describes an undo. `command` gives the command with which the reader would undo a change.
pub fn describe_undo(undone: &Undone, command: impl Fn(&str) -> String) -> Vec<String> {
    let mut lines = Vec::from_iter(undone.files.iter().map(row));
    lines.extend(undone.refused.iter().map(|path| refused_row(path)));
    lines.extend(undone.left.iter().map(left_row));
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
    if !undone.unnamed.is_empty() {
        lines.push(format!(
            "{UNNAMED}: {}.",
            sanitize::line(&super::format::short_list(&undone.unnamed))
        ));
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

/// Describes a rewind. `undo` and `resume` give the reader's commands for a change and a session.
pub fn describe_rewind(
    rewound: &Rewound,
    undo: impl Fn(&str) -> String,
    resume: impl Fn(&str) -> String,
) -> Vec<String> {
    let mut lines = restored_rows(&rewound.restored);
    let is_same_session = rewound.session_id == rewound.from_session_id;
    match &rewound.restored.change_id {
        Some(id) => lines.push(format!("`{}` brings the later files back.", undo(id.as_str()))),
        None if is_same_session => lines.push("No file was changed.".into()),
        None => {}
    }
    if !is_same_session {
        lines.push(format!("`{}` has the later turns.", resume(rewound.from_session_id.as_str())));
    }
    lines
}

pub fn restored_rows(restored: &RestoredFiles) -> Vec<String> {
    let refused = restored.refused.iter().map(|path| doubtful_row("refused", path));
    let files = restored.files.iter().map(row).chain(refused);
    files.chain(restored.left.iter().map(left_row)).chain(restored.notes.iter().cloned()).collect()
}

/// A file that a rewind takes back only if the person says so.
pub fn doubtful_row(fate: &str, path: &str) -> String {
    format!("{fate:<10}{} (may hold your edits)", sanitize::line(path))
}

fn refused_row(path: &str) -> String {
    format!("refused   {} (changed since)", sanitize::line(path))
}

pub fn left_row(file: &LeftFile) -> String {
    let cause = match file.cause {
        LeftBecause::Uncertain => "somebody else may have changed it",
        LeftBecause::EditedByOthers => "somebody else has changed it too",
        LeftBecause::NotCovered => "no snapshot had it",
    };
    format!("left      {} ({cause})", sanitize::line(&file.path))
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
