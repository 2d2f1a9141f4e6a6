//! Changes to files, as plain lines.

use hermes_proto::methods::{ChangeKind, FileChange, FileStatus, Undone};

use crate::inert;

/// The lines that tell of an undo. `command` is how the reader would undo a change.
pub fn account(undone: &Undone, command: impl Fn(&str) -> String) -> Vec<String> {
    let mut lines = Vec::from_iter(undone.files.iter().map(row));
    let refused = undone.refused.iter().map(|path| inert::line(path));
    lines.extend(refused.map(|path| format!("refused   {path} (changed since)")));
    let kind = match undone.kind {
        ChangeKind::Turn => "turn",
        ChangeKind::Delegation => "delegation",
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
    lines.extend(undone.notes.iter().cloned());
    lines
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
    inert::line(&format!("{status:<10}{}{detail}", file.path)).into_owned()
}
