//! Changing the stored paths of a folder that has moved.

use std::path::Path;

use anyhow::Result;

use super::{Journal, execute};

const PATH_COLUMNS: [(&str, &str); 5] = [
    ("sessions", "record"),
    ("agent_states", "state"),
    ("checkpoints", "state"),
    ("file_views", "path"),
    ("earlier_file_views", "path"),
];

impl Journal {
    /// Replaces the path in the records of where sessions and agents work. Histories and events
    /// stay as they happened.
    pub async fn replace_folder(&self, old: &Path, new: &Path) -> Result<()> {
        let escaped =
            |path: &Path| anyhow::Ok(serde_json::to_string(path)?.trim_matches('"').to_owned());
        let (old, new) = (escaped(old)?, escaped(new)?);
        self.write(move |db| {
            for (table, column) in PATH_COLUMNS {
                let sql = format!("UPDATE OR REPLACE {table} SET {column} = replace({column}, ?1, ?2) WHERE instr({column}, ?1)");
                // A path goes on with a slash, or ends with its JSON string.
                for end in ['/', '"'] {
                    execute(db, &sql, [format!("{old}{end}"), format!("{new}{end}")])?;
                }
            }
            Ok(())
        })
        .await
    }
}
