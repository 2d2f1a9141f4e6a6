//! The Python program's aliases. Those that name the launcher would run this program once the
//! launcher is replaced. In a profile that is not migrated they are therefore diverted to
//! `hermes-python`.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use hermes_home::config::file;
use hermes_home::{Home, user_home};

use super::launcher::{self, MOVED_NAME};
use crate::environment::on_path;
use crate::profiles::alias::{self, Alias};

const MAX_SCRIPT_BYTES: u64 = 8192;

/// An alias script of the Python program.
pub struct AliasScript {
    pub path: PathBuf,
    /// The script's text as the Python program wrote it.
    pub text: String,
}

/// A profile's aliases, diverted or not.
pub fn of(home: &Home) -> Result<Vec<AliasScript>> {
    let mut scripts = undiverted(home)?;
    if home.own_root().is(&Home::at(user_home()?.join(".hermes"))) {
        let ending = format!(" -p {} \"$@\"", home.name());
        scripts.extend(diverted()?.into_iter().filter(|it| it.text.trim_end().ends_with(&ending)));
    }
    Ok(scripts)
}

/// A profile's aliases that run whatever the launcher is.
pub fn through_launcher(home: &Home) -> Result<Vec<AliasScript>> {
    let runs_launcher =
        |script: &AliasScript| renamed(&script.text, "hermes", MOVED_NAME).is_some();
    Ok(undiverted(home)?.into_iter().filter(runs_launcher).collect())
}

pub fn diverted() -> Result<Vec<AliasScript>> {
    let files = fs::read_dir(launcher::path()?.with_file_name("")).into_iter().flatten().flatten();
    let is_script = |file: &fs::DirEntry| {
        file.metadata().is_ok_and(|file| file.is_file() && file.len() <= MAX_SCRIPT_BYTES)
    };
    let read = |file: fs::DirEntry| {
        let text = renamed(&fs::read_to_string(file.path()).ok()?, MOVED_NAME, "hermes")?;
        Some(AliasScript { path: file.path(), text })
    };
    Ok(files.filter(is_script).filter_map(read).collect())
}

impl AliasScript {
    pub fn divert(&self) -> Result<()> {
        let text = renamed(&self.text, "hermes", MOVED_NAME);
        text.map_or(Ok(()), |text| file::replace(&self.path, text.as_bytes(), 0o755))
    }

    pub fn restore(&self) -> Result<()> {
        file::replace(&self.path, self.text.as_bytes(), 0o755)
    }

    /// Points the alias at this program.
    pub fn redirect(&self, home: &Home) -> Result<()> {
        // It is restored first, since `profiles::alias` does not recognise a diverted script.
        self.restore()?;
        let alias = alias::of(home).into_iter().find(|alias| alias.path == self.path);
        alias.map_or(Ok(()), |alias| alias.redirect(home))
    }
}

fn undiverted(home: &Home) -> Result<Vec<AliasScript>> {
    let read = |Alias { path, .. }| Ok(AliasScript { text: fs::read_to_string(&path)?, path });
    alias::of(home).into_iter().filter(Alias::runs_python).map(read).collect()
}

/// The script with `to` as its program, if that is now `from` in the launcher's folder.
fn renamed(script: &str, from: &str, to: &str) -> Option<String> {
    let line = script.strip_prefix("#!/bin/sh\nexec ")?;
    let (program, rest) = line.rsplit_once(" -p ")?;
    let is_wrapper = line.trim_end().ends_with(" \"$@\"") && !line.trim_end().contains('\n');
    let (before, after) = program.rsplit_once(from)?;
    let path = match program.trim_matches('\'').replace("'\"'\"'", "'") {
        bare if bare == from => on_path(from)?,
        path => PathBuf::from(path),
    };
    let folder = |path: &Path| path.parent()?.canonicalize().ok();
    let is_there = path.ends_with(from) && folder(&path)? == folder(&launcher::path().ok()?)?;
    (is_wrapper && is_there).then(|| format!("#!/bin/sh\nexec {before}{to}{after} -p {rest}"))
}
