//! `hermes config unset`

use anyhow::{Result, ensure};
use hermes_proto::config::{self, edit};
use serde_json::json;

use super::{names, variable_behind, variable_named};
use crate::app::App;

#[derive(clap::Args)]
pub struct Args {
    /// A dotted key, or a variable of .env
    key: String,
}

pub fn run(Args { key }: Args, app: &App) -> Result<()> {
    let home = app.home()?;
    let name = edit::current_name(&key);
    let mut removed = edit::unset(&home, &key)?;
    // Left in `.env`, a key's variable would take the place of its default.
    let twin = config::fallback_variables().find(|(of, _)| of == name).map(|(_, twin)| twin);
    for variable in [variable_named(&key), twin, Some(variable_behind(name))].iter().flatten() {
        removed |= edit::unset_variable(&home, variable)?;
    }
    let is_known = config::shape_of(name).is_some();
    ensure!(removed || is_known, "`{key}` is not set{}", names::suggestion(&key));
    app.print(&json!({"key": key, "removed": removed}), |_| {
        if removed { outln!("Unset {key}.") } else { outln!("{key} was not set.") }
    })
}
