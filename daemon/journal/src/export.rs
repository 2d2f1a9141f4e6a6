//! A copy of the journal that may leave the machine. A secret can be in the journal from before it
//! was known as one.

use std::path::PathBuf;

use anyhow::Result;
use hermes_home::Home;
use hermes_home::secrets::Masker;
use hermes_proto::env::Env;
use rusqlite::{Connection, params};
use serde_json::Value;

use super::{purge, select};

/// Masks the secrets of the user and of the sessions' projects, in a copy that nothing else has open.
pub fn mask(db: &mut Connection, home: &Home) -> Result<()> {
    let masker = Masker::load(home, &Env::of_this_process(), None, Vec::new());
    let tx = db.transaction()?;
    let sql = "SELECT DISTINCT record ->> '$.view.cwd' FROM sessions WHERE json_valid(record)";
    let folders: Vec<Option<String>> = select(&tx, sql, [], |row| row.get(0))?;
    let folders = folders.into_iter().flatten().map(PathBuf::from).filter(|it| it.is_absolute());
    let masker = masker.with(folders.flat_map(|folder| Masker::of_project(&folder)));
    // The tables without a rowid hold ids, paths and counts.
    let sql = "SELECT t.name, c.name FROM pragma_table_list t, pragma_table_info(t.name) c
               WHERE t.schema = 'main' AND t.type = 'table' AND NOT t.wr AND c.type = 'TEXT' AND NOT c.pk";
    let columns: Vec<(String, String)> =
        select(&tx, sql, [], |row| Ok((row.get(0)?, row.get(1)?)))?;
    for (table, column) in columns.iter().filter(|(table, _)| !table.starts_with("sqlite_")) {
        let mut rows =
            tx.prepare(&format!("SELECT rowid, {column} FROM {table} WHERE {column} IS NOT NULL"))?;
        let mut changed = Vec::new();
        for row in
            rows.query_map([], |row| Ok((row.get::<_, i64>(0)?, row.get::<_, String>(1)?)))?
        {
            let (id, text) = row?;
            changed.extend(masked(&text, &masker).map(|text| (id, text)));
        }
        for (id, text) in changed {
            tx.execute(
                &format!("UPDATE {table} SET {column} = ? WHERE rowid = ?"),
                params![text, id],
            )?;
        }
    }
    purge::clear_index(&tx)?;
    tx.commit()?;
    Ok(db.execute_batch("VACUUM")?)
}

/// Returns `None` if nothing is masked. Rows hold JSON, and a tool's result is JSON within that.
fn masked(text: &str, masker: &Masker) -> Option<String> {
    match text.starts_with(['{', '[']).then(|| serde_json::from_str(text).ok()).flatten() {
        Some(mut value) => mask_strings(&mut value, masker).then(|| value.to_string()),
        None => Some(masker.mask(text)).filter(|masked| masked != text).map(Into::into),
    }
}

fn mask_strings(value: &mut Value, masker: &Masker) -> bool {
    // A provider refuses signed reasoning that was changed, so all of it is dropped.
    let data = value.get_mut("provider_data").filter(|data| holds_secret(data, masker));
    let dropped = data.map(Value::take).is_some();
    let inner: Vec<&mut Value> = match value {
        Value::String(text) => return masked(text, masker).map(|masked| *text = masked).is_some(),
        Value::Array(items) => items.iter_mut().collect(),
        Value::Object(fields) => {
            // Signatures and pictures are random text, in which a mask would only do damage.
            let is_opaque = |name: &str| matches!(name, "provider_data" | "images");
            fields.iter_mut().filter(|(name, _)| !is_opaque(name)).map(|(_, it)| it).collect()
        }
        _ => Vec::new(),
    };
    inner.into_iter().fold(dropped, |any, value| mask_strings(value, masker) | any)
}

/// Whether the readable text in a provider's data holds a secret.
fn holds_secret(value: &Value, masker: &Masker) -> bool {
    let is_opaque = |name: &str, value: &Value| {
        let name = name.to_lowercase();
        value.is_string()
            && (name == "data" || name.contains("signature") || name.contains("encrypted"))
    };
    match value {
        Value::String(text) => masked(text, masker).is_some(),
        Value::Array(items) => items.iter().any(|item| holds_secret(item, masker)),
        Value::Object(fields) => {
            fields.iter().any(|(name, it)| !is_opaque(name, it) && holds_secret(it, masker))
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn provider_data_is_dropped_only_if_its_text_holds_a_secret() {
        let secret = "q8Zr41LmXw07TbNc55Ye";
        let masker = Masker::new([secret]);
        let message = |thinking: &str| {
            let data = json!([{"thinking": thinking, "signature": secret}]);
            json!({"provider_data": {"origin": "a", "data": data}}).to_string()
        };
        assert_eq!(masked(&message("plain"), &masker), None);
        let dropped = masked(&message(&format!("it is {secret}")), &masker);
        assert_eq!(dropped.as_deref(), Some(r#"{"provider_data":null}"#));
    }
}
