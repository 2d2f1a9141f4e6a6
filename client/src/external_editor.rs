//! The person's own editor, from `$VISUAL` or `$EDITOR`. All of it blocks.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use hermes_proto::transport::MAX_MESSAGE;

use crate::environment;

pub fn open(draft: &Path) -> Result<()> {
    let chosen = ["VISUAL", "EDITOR"].into_iter().filter_map(|name| std::env::var(name).ok());
    let mut chosen = chosen.filter(|editor| !editor.trim().is_empty());
    let usual = || ["editor", "nano", "vi"].into_iter().find(|e| environment::on_path(e).is_some());
    let editor = chosen.next().or_else(|| usual().map(str::to_owned));
    let editor = editor.context("no editor was found; set EDITOR")?;
    // The variable may hold arguments, as in `code --wait`.
    let status =
        Command::new("sh").args(["-c", &format!("{editor} \"$1\""), "sh"]).arg(draft).status();
    let status = status.with_context(|| format!("cannot run `{editor}`"))?;
    ensure!(status.success(), "the editor `{editor}` failed ({status})");
    Ok(())
}

/// Lets the person edit `text` in a file that only they can read, and gives what they saved.
pub fn edit_text(text: &str) -> Result<String> {
    // An editor may replace the file and leave copies beside it, so it gets a folder of its own.
    let folder = tempfile::tempdir().context("cannot make a temporary folder; check TMPDIR")?;
    let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
    std::fs::set_permissions(&folder, private)?;
    let draft = folder.path().join("message.md");
    std::fs::write(&draft, text).context("cannot write the draft")?;
    open(&draft)?;
    let size = draft.metadata().context("the editor left no file")?.len();
    ensure!(size <= MAX_MESSAGE as u64, "the text is over 16 MiB; name a file with @ instead");
    let bytes = std::fs::read(&draft).context("cannot read the draft")?;
    let decoded = hermes_home::config::file::decode(&bytes).map(|contents| contents.text);
    let text = decoded.unwrap_or_else(|_| String::from_utf8_lossy(&bytes).into_owned());
    Ok(text.replace("\r\n", "\n").trim_end().to_owned())
}
