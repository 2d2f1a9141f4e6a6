//! The scripts in `~/.local/bin` by which `work …` means `hermes -p work …`.

use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use hermes_home::{Home, is_profile_name, user_home};

use crate::environment::{on_path, stable_path};
use crate::files::remove_if_present;

/// Names that no alias may have, besides our commands: those of the Python program's commands, and
/// those that a shell would not look up.
const REFUSED: &str = "hermes hermesd acp config cron doctor dump gateway honcho insights login \
    logout mcp model pairing plugins setup status tools uninstall version whatsapp alias cd do done \
    eval exec exit export for help history if jobs read set source then time type while";
const MAX_SCRIPT_BYTES: u64 = 8192;

/// A wrapper script that runs `hermes` with one profile.
pub struct Alias {
    pub name: String,
    pub path: PathBuf,
    home: Home,
    /// Whether the script sets `HERMES_HOME`. Ours do, and the Python program's do not.
    sets_home: bool,
}

/// Every wrapper that we or the Python program wrote, by name.
pub fn all() -> Vec<Alias> {
    let entries = folder().ok().and_then(|folder| fs::read_dir(folder).ok());
    let files = entries.into_iter().flatten().flatten();
    let files = files.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_file()));
    let mut aliases: Vec<Alias> = files.filter_map(|entry| read(&entry.path())).collect();
    aliases.sort_by(|a, b| a.name.cmp(&b.name));
    aliases
}

pub fn of(home: &Home) -> Vec<Alias> {
    all().into_iter().filter(|alias| alias.points_to(home)).collect()
}

/// Writes an alias, unless `cli` has a command of that name. It replaces nothing but a wrapper of
/// the same profile.
pub fn create(name: &str, home: &Home, cli: &clap::Command) -> Result<PathBuf> {
    let path = path_of(name)?;
    let is_command = cli.find_subcommand(name).is_some();
    ensure!(!is_command && !REFUSED.split(' ').any(|n| n == name), "`{name}` is a command's name");
    let is_own = read(&path).is_some_and(|alias| alias.points_to(home));
    if !is_own {
        let taken = path.symlink_metadata().is_ok().then(|| path.clone()).or_else(|| on_path(name));
        ensure!(taken.is_none(), "the name is taken by {}", taken.unwrap_or_default().display());
    }
    write(&path, home, is_own)?;
    Ok(path)
}

pub fn remove(name: &str, home: &Home) -> Result<PathBuf> {
    let path = path_of(name)?;
    let is_own = read(&path).is_some_and(|alias| alias.points_to(home));
    ensure!(is_own, "{} is not an alias of the profile `{}`", path.display(), home.name());
    remove_if_present(&path).map(|()| path)
}

impl Alias {
    pub fn points_to(&self, home: &Home) -> bool {
        self.home.name() == home.name() && self.home.is(home)
    }

    pub fn runs_python(&self) -> bool {
        !self.sets_home
    }

    pub fn redirect(&self, home: &Home) -> Result<()> {
        write(&self.path, home, true)
    }
}

/// What to tell the person if their shell will not find an alias.
pub fn path_warning() -> Option<String> {
    let folder = folder().ok()?;
    let found = std::env::split_paths(&std::env::var_os("PATH")?).any(|entry| entry == folder);
    (!found).then(|| format!("{} is not on your PATH; add it to use the alias", folder.display()))
}

fn folder() -> Result<PathBuf> {
    Ok(user_home()?.join(".local/bin"))
}

fn path_of(name: &str) -> Result<PathBuf> {
    ensure!(is_profile_name(name), "{name:?} is not an alias name: use a-z, 0-9, `-` and `_`");
    Ok(folder()?.join(name))
}

fn write(path: &Path, home: &Home, replace: bool) -> Result<()> {
    let program = std::env::current_exe().context("cannot find this program")?;
    let script = format!(
        "#!/bin/sh\nHERMES_HOME={} exec {} -p {} \"$@\"\n",
        quote(home.own_root().path())?,
        quote(&stable_path("hermes", &program))?,
        home.name()
    );
    let folder = folder()?;
    let write = || -> std::io::Result<()> {
        fs::create_dir_all(&folder)?;
        let mut file = tempfile::NamedTempFile::new_in(&folder)?;
        file.write_all(script.as_bytes())?;
        file.as_file().set_permissions(Permissions::from_mode(0o755))?;
        if replace { file.persist(path) } else { file.persist_noclobber(path) }?;
        Ok(())
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// Escapes each character instead of using quotes, since the Python program recognises a wrapper by
/// the words `hermes -p `.
fn quote(path: &Path) -> Result<String> {
    let text = path.to_str().filter(|text| !text.contains(char::is_control));
    let text = text.with_context(|| format!("a script cannot name the path {path:?}"))?;
    let is_plain = |c: char| c.is_alphanumeric() || "/._-+".contains(c);
    Ok(text.chars().flat_map(|c| (!is_plain(c)).then_some('\\').into_iter().chain([c])).collect())
}

/// Accepts only the exact form, so that a user's own script is never changed or removed.
fn read(path: &Path) -> Option<Alias> {
    let name = path.file_name()?.to_str().filter(|name| is_profile_name(name))?;
    path.symlink_metadata().ok().filter(|file| file.is_file() && file.len() <= MAX_SCRIPT_BYTES)?;
    let script = fs::read_to_string(path).ok()?;
    let line = script.strip_prefix("#!/bin/sh\n")?.trim_end().strip_suffix(" \"$@\"")?;
    let (start, profile) = line.rsplit_once(" -p ").filter(|_| !line.contains('\n'))?;
    let (variable, program) = start
        .split_once("exec ")
        .filter(|_| start.starts_with("exec "))
        .or_else(|| start.split_once(" exec "))?;
    let root = match variable.strip_prefix("HERMES_HOME=") {
        Some(root) => unquote(root).into(),
        None => user_home().ok().filter(|_| variable.is_empty())?.join(".hermes"),
    };
    let is_wrapper = program.trim_end_matches('\'').ends_with("hermes") && is_profile_name(profile);
    let (home, sets_home) = (Home::at(root).profile(profile), !variable.is_empty());
    is_wrapper.then(|| Alias { name: name.into(), path: path.into(), home, sets_home })
}

fn unquote(text: &str) -> String {
    let mut chars = text.chars();
    std::iter::from_fn(|| chars.next().and_then(|c| if c == '\\' { chars.next() } else { Some(c) }))
        .collect()
}
