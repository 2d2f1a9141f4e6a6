//! `hermes config unset`

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use hermes_home::Home;
use hermes_home::config::{self, edit};
use hermes_home::sensitivity::CONFIG_SECRET_PREFIX;
use serde_json::json;

use super::{names, variable_named};
use crate::app::App;

#[derive(clap::Args)]
pub struct Args {
    /// A dotted key, or a variable of .env
    key: String,
}

pub fn run(Args { key }: Args, app: &App) -> Result<()> {
    let home = app.home()?;
    let name = edit::current_name(&key);
    let secrets = stored_secrets(&home)?;
    let mut removed = edit::unset(&home, &key)?;
    for unused in secrets.difference(&stored_secrets(&home)?) {
        edit::unset_variable(&home, unused)?;
    }
    // Left in `.env`, a key's variable would take the place of its default.
    let fallback =
        config::fallback_variables().find(|(of, _)| of == name).map(|(_, fallback)| fallback);
    for variable in [variable_named(&key), fallback].iter().flatten() {
        removed |= edit::unset_variable(&home, variable)?;
    }
    let is_known = config::shape_of(name).is_some();
    ensure!(removed || is_known, "`{key}` is not set{}", names::suggestion(&key));
    app.print(&json!({"key": key, "removed": removed}), |_| {
        if removed { outln!("Unset {key}.") } else { outln!("{key} was not set.") }
    })
}

/// The variables in which `config set` has put secrets of the config.
fn stored_secrets(home: &Home) -> Result<BTreeSet<String>> {
    let document = config::document(home)?;
    let texts = document.texts().into_iter().filter_map(|(_, node)| node.as_text());
    let names = texts.filter_map(|text| text.strip_prefix("${")?.strip_suffix('}'));
    Ok(names.filter(|name| name.starts_with(CONFIG_SECRET_PREFIX)).map(str::to_owned).collect())
}
