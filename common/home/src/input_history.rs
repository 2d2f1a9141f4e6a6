//! The file of what people typed into chats, in the Python program's format: an entry is a comment
//! and a run of `+` lines. Our comments end with the session's id.

use std::fs::OpenOptions;
use std::io::{ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use anyhow::Result;
use hermes_proto::ids::SessionId;

use crate::Home;

pub fn path(home: &Home) -> PathBuf {
    home.join(".hermes_history")
}

pub fn append(home: &Home, session: &SessionId, time: &str, entry: &str) -> Result<()> {
    let text = format!("\n# {time} {session}\n+{}\n", entry.replace('\n', "\n+"));
    let mut file = OpenOptions::new().append(true).create(true).mode(0o600).open(path(home))?;
    Ok(file.write_all(text.as_bytes())?)
}

/// Removes what was typed in the session.
pub fn forget(home: &Home, session: &SessionId) -> Result<()> {
    let text = match std::fs::read(path(home)) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        read => read?,
    };
    let (mut kept, mut is_its) = (Vec::new(), false);
    for line in text.split_inclusive(|&byte| byte == b'\n') {
        if !line.starts_with(b"+") {
            is_its = line.trim_ascii_end().ends_with(session.as_str().as_bytes());
        }
        kept.extend(if is_its { &[] } else { line });
    }
    if kept.len() == text.len() { Ok(()) } else { crate::document::write(&path(home), &kept) }
}
