//! The changes of a draft as hunks, for programs that show them.

use std::time::Duration;

use hermes_home::secrets::Masker;
use hermes_proto::event::FileEdit;
use hermes_proto::text::head;
use similar::TextDiff;

use super::draft::DraftEdit;
use super::encoding;

/// The limit for the texts of one call together, since its event is stored and sent whole.
const MAX_BYTES: usize = 256 << 10;
const DIFF_TIMEOUT: Duration = Duration::from_millis(200);
const CONTEXT_LINES: usize = 3;

pub fn of(edits: &[DraftEdit], masker: &Masker) -> Vec<FileEdit> {
    let mut budget = MAX_BYTES;
    let mut shown = Vec::new();
    let is_source =
        |edit: &DraftEdit| edits.iter().any(|it| it.moved_from.as_ref() == Some(&edit.path));
    let hunks =
        edits.iter().filter(|edit| edit.new.is_some() || !is_source(edit)).flat_map(|edit| {
            // A file that moves is compared with what it was under its old name.
            let source = edits.iter().find(|source| edit.moved_from.as_ref() == Some(&source.path));
            hunks(source.unwrap_or(edit), edit, masker)
        });
    for mut hunk in hunks {
        if budget == 0 {
            break;
        }
        let share = budget.div_ceil(2);
        for text in hunk.old_text.iter_mut().chain([&mut hunk.new_text]) {
            hunk.truncated |= text.len() > share;
            budget = budget.saturating_sub(text.len().clamp(1, share));
            text.truncate(head(text, share).len());
        }
        shown.push(hunk);
    }
    shown
}

fn hunks(source: &DraftEdit, edit: &DraftEdit, masker: &Masker) -> Vec<FileEdit> {
    let sides = [&source.old, &edit.new].map(|side| side.as_deref().unwrap_or_default());
    let [old, new] = sides.map(|side| match encoding::is_binary(side, edit.encoding) {
        true => format!("[{} bytes of binary data]\n", side.len()),
        false => masker.mask(&encoding::display(side, edit.encoding)).into_owned(),
    });
    let hunk = |line, old_text, new_text| FileEdit {
        path: edit.path.clone(),
        line,
        old_text,
        new_text,
        backup: edit.backup.clone(),
        truncated: false,
    };
    // What no model has seen stays out of the journal.
    if !source.existed || edit.backup.is_some() {
        return vec![hunk(1, None, new)];
    }
    let diff = TextDiff::configure().timeout(DIFF_TIMEOUT).diff_lines(&old, &new);
    let [old_lines, new_lines] =
        [&old, &new].map(|text| similar::DiffableStr::tokenize_lines(&**text));
    let groups = diff.grouped_ops(CONTEXT_LINES);
    let hunks = groups.iter().filter_map(|group| {
        let (first, last) = (group.first()?, group.last()?);
        let before = old_lines[first.old_range().start..last.old_range().end].concat();
        let after = new_lines[first.new_range().start..last.new_range().end].concat();
        Some(hunk(first.new_range().start as u64 + 1, Some(before), after))
    });
    let hunks = Vec::from_iter(hunks);
    // The file only moved, or only its line ends or encoding changed.
    if hunks.is_empty() { vec![hunk(1, Some(String::new()), String::new())] } else { hunks }
}
