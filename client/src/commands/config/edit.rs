//! `hermes config edit`. The editor works on a draft, so a daemon never reads half an edit.

use std::fs;
use std::io::{self, ErrorKind, IsTerminal};
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use hermes_home::config::{Config, dotenv, file};
use hermes_home::{Home, create_private_dir};
use serde_json::json;

use crate::app::App;
use crate::external_editor;
use crate::{ask, environment};

pub fn run(app: &App) -> Result<()> {
    let home = app.home()?;
    let path = home.config();
    let original = bytes_of(&path)?;
    create_private_dir(home.path())?;
    let draft =
        tempfile::Builder::new().prefix("config.draft-").suffix(".yaml").tempfile_in(home.path());
    let mut draft = draft.context("cannot make a draft")?.into_temp_path();
    fs::write(&draft, &original)?;

    let saved = edit(&home, &draft, &original);
    if saved.is_err() && bytes_of(&draft)? != original {
        draft.disable_cleanup(true);
        note!("{} is as it was; your edit is in {}.", path.display(), draft.display());
    }
    let changed = saved?;
    app.print(&json!({"path": path.to_string_lossy(), "changed": changed}), |_| {
        if changed { outln!("Saved {}.", path.display()) } else { outln!("Nothing changed.") }
    })
}

fn edit(home: &Home, draft: &Path, original: &[u8]) -> Result<bool> {
    external_editor::open(draft)?;
    while let Err(error) = validate(home, draft) {
        let question = format!("{error:#}\nEdit it again? [Y/n]");
        if !io::stdin().is_terminal() || ask::line(&question)?.starts_with(['n', 'N']) {
            return Err(error);
        }
        external_editor::open(draft)?;
    }
    let edited = bytes_of(draft)?;
    if edited == original {
        return Ok(false);
    }
    let (target, _lock) = file::lock(&home.config())?;
    ensure!(bytes_of(&target)? == original, "something else changed the file meanwhile");
    file::replace(&target, &edited, 0o600).map(|()| true)
}

fn validate(home: &Home, draft: &Path) -> Result<()> {
    let mut env = environment::for_daemon_of(home);
    let variables = dotenv::load(home, &env).unwrap_or_default();
    env.extend(variables.0);
    let config = Config::parse(&file::read(draft)?.text, &env);
    config.map(drop).map_err(|problem| problem.in_file("config.yaml".as_ref()))
}

fn bytes_of(path: &Path) -> Result<Vec<u8>> {
    match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        read => read.map_err(|error| anyhow!("cannot read {}: {error}", path.display())),
    }
}
