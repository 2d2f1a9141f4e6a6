//! Earlier input, to recall in the editor.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

use hermes_home::secrets::Masker;
use hermes_home::{Home, input_history};
use hermes_proto::env::Env;
use hermes_proto::session::Session;

/// How much of the file's end is read, and the longest entry that is saved.
const RECALLED_BYTES: u64 = 256 << 10;
const MAX_ENTRY_BYTES: usize = 16 << 10;

/// The lines that were entered in this and earlier chats, and the position of a recall among them.
pub struct InputHistory {
    home: Home,
    entries: Vec<String>,
    /// The index of the entry in the editor, and the text that was typed before the recall began.
    recalled: Option<(usize, String)>,
}

impl InputHistory {
    /// A history that cannot be read or written is no reason to refuse a chat.
    pub fn open(home: &Home) -> Self {
        let text = read_end(&input_history::path(home)).unwrap_or_default();
        let lines: Vec<Option<&str>> = text.lines().map(|line| line.strip_prefix('+')).collect();
        let runs = lines.split(Option::is_none).filter(|run| !run.is_empty());
        let entries = runs.map(|run| run.iter().flatten().copied().collect::<Vec<_>>().join("\n"));
        Self { home: home.clone(), entries: entries.collect(), recalled: None }
    }

    /// As in a shell, a leading space keeps a line out of the file. Secrets stay out too.
    pub fn add(&mut self, entry: &str, session: &Session) {
        self.recalled = None;
        if self.entries.last().is_some_and(|last| last == entry) {
            return;
        }
        self.entries.push(entry.to_owned());
        if !entry.starts_with(' ') && entry.len() <= MAX_ENTRY_BYTES {
            let now = jiff::Timestamp::now().strftime("%Y-%m-%d %H:%M:%S");
            let masker =
                Masker::load(&self.home, &Env::of_this_process(), Some(&session.cwd), Vec::new());
            _ = input_history::append(
                &self.home,
                &session.session_id,
                &now.to_string(),
                &masker.mask(entry),
            );
        }
    }

    /// The entry before the one in the editor; when `searching`, one that holds what was typed.
    pub fn earlier(&mut self, current: &str, searching: bool) -> Option<String> {
        let unedited = self.recalled.clone().filter(|(at, _)| self.entries[*at] == current);
        let (end, typed) = unedited.unwrap_or((self.entries.len(), current.to_owned()));
        let wanted = |entry: &String| entry != current && (!searching || entry.contains(&typed));
        let at = self.entries[..end].iter().rposition(wanted)?;
        self.recalled = Some((at, typed));
        Some(self.entries[at].clone())
    }

    pub fn later(&mut self, current: &str) -> Option<String> {
        let (at, typed) = self.recalled.take().filter(|(at, _)| self.entries[*at] == current)?;
        let Some(entry) = self.entries.get(at + 1) else { return Some(typed) };
        self.recalled = Some((at + 1, typed));
        Some(entry.clone())
    }

    pub fn is_recalled(&self, current: &str) -> bool {
        self.recalled.as_ref().is_some_and(|(at, _)| self.entries[*at] == current)
    }
}

fn read_end(path: &Path) -> io::Result<String> {
    let mut file = File::open(path)?;
    let skipped = file.metadata()?.len().saturating_sub(RECALLED_BYTES);
    file.seek(SeekFrom::Start(skipped))?;
    let mut bytes = Vec::new();
    file.take(RECALLED_BYTES).read_to_end(&mut bytes)?;
    let text = String::from_utf8_lossy(&bytes);
    let whole = if skipped > 0 { text.find("\n#").unwrap_or(text.len()) } else { 0 };
    Ok(text[whole..].to_owned())
}
