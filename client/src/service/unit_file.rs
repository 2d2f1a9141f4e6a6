//! Reading a unit, whoever wrote it, as far as it takes to tell what it runs and for which home.

use std::fs;
use std::path::{Path, PathBuf};

/// The text of a systemd unit, followed by that of its drop-ins.
pub struct UnitFile(String);

impl UnitFile {
    /// A missing file counts as empty.
    pub fn read(path: &Path) -> Self {
        let drop_ins = fs::read_dir(path.with_added_extension("d")).into_iter().flatten().flatten();
        let is_read = |path: &PathBuf| path.extension().is_some_and(|ending| ending == "conf");
        let mut files = Vec::from_iter(drop_ins.map(|file| file.path()).filter(is_read));
        files.sort();
        files.insert(0, path.into());
        let text = Vec::from_iter(files.iter().flat_map(fs::read_to_string)).join("\n");
        Self(text.replace("\r\n", "\n").replace("\\\n", " "))
    }

    /// Each value of a key, as written. An empty one clears those before it.
    pub fn values(&self, key: &str) -> Vec<&str> {
        let settings = self.0.lines().filter_map(|line| line.split_once('='));
        let values = settings.filter(|(name, _)| name.trim() == key).map(|(_, value)| value.trim());
        let values = Vec::from_iter(values);
        values.rsplit(|value| value.is_empty()).next().unwrap_or_default().to_vec()
    }

    /// The words of all its values, unquoted, with `user_home` for `%h`.
    pub fn words(&self, key: &str, user_home: &Path) -> Vec<String> {
        let words = self.values(key).into_iter().flat_map(split);
        words.map(|word| expand(&word, user_home)).collect()
    }
}

pub fn expand(text: &str, user_home: &Path) -> String {
    let parts = text.split("%%").map(|part| part.replace("%h", &user_home.to_string_lossy()));
    Vec::from_iter(parts).join("%")
}

fn split(value: &str) -> Vec<String> {
    let (mut words, mut word, mut quote) = (Vec::new(), String::new(), None);
    let mut chars = value.chars();
    while let Some(c) = chars.next() {
        match c {
            '\\' => word.extend(chars.next()),
            _ if quote == Some(c) => quote = None,
            '"' | '\'' if quote.is_none() => quote = Some(c),
            _ if c.is_whitespace() && quote.is_none() => words.push(std::mem::take(&mut word)),
            _ => word.push(c),
        }
    }
    words.into_iter().chain([word]).filter(|word| !word.is_empty()).collect()
}
