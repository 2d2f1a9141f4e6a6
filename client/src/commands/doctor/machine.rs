//! Checks of the machine: the programs on `PATH`, file modes, the shell and the disk.

use std::collections::HashSet;
use std::fs;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use hermes_proto::VERSION;
use nix::unistd::{AccessFlags, access, geteuid};

use super::{DoctorContext, Finding};
use crate::hermesd;
use crate::view::format;

const MIB: u64 = 1 << 20;
const LOW_DISK: u64 = 1024 * MIB;
const FULL_DISK: u64 = 50 * MIB;

/// Lists every `hermes` on `PATH`, and runs none of them.
pub fn programs(_: &DoctorContext) -> Vec<Finding> {
    let this = std::env::current_exe().and_then(fs::canonicalize).unwrap_or_default();
    let add_folder = format!("put {} first on PATH", format::path(this.parent().unwrap_or(&this)));
    let found = on_path("hermes");
    let mut findings = Vec::new();
    if found.is_empty() {
        findings.push(Finding::warning("no `hermes` is on PATH", &add_folder));
    }
    for (at, path) in found.iter().enumerate() {
        let is_this = fs::canonicalize(path).is_ok_and(|path| path == this);
        let (what, path) = (identify(path).description(), format::path(path));
        findings.push(match (is_this, at) {
            (true, 0) => Finding::ok(format!("{path} is this program, version {VERSION}")),
            (true, _) => Finding::ok(format!("{path} is this program, but comes later on PATH")),
            (false, 0) => Finding::warning(format!("`hermes` runs {path}, {what}"), &add_folder),
            (false, _) => Finding::ok(format!("{path}, {what}, comes later on PATH")),
        });
    }
    if hermesd::program().is_err() {
        let fix = "install `hermes` and `hermesd` together, in one folder";
        findings.push(Finding::error("`hermesd` is neither beside `hermes` nor on PATH", fix));
    }
    findings
}

pub fn is_python_hermes(program: &Path) -> bool {
    identify(program) == OtherProgram::PythonHermes
}

/// What a `hermes` on `PATH` is, if it is not this program.
#[derive(Clone, Copy, PartialEq)]
enum OtherProgram {
    PythonHermes,
    Script,
    Binary,
}

impl OtherProgram {
    fn description(self) -> &'static str {
        match self {
            Self::PythonHermes => "the Python Hermes Agent",
            Self::Script => "a script",
            Self::Binary => "another program or version",
        }
    }
}

fn identify(program: &Path) -> OtherProgram {
    let mut start = Vec::new();
    _ = fs::File::open(program).and_then(|file| file.take(1024).read_to_end(&mut start));
    let start = String::from_utf8_lossy(&start);
    match start.starts_with("#!") {
        true if start.contains("python") || start.contains("venv") => OtherProgram::PythonHermes,
        true => OtherProgram::Script,
        false => OtherProgram::Binary,
    }
}

/// A folder that is on `PATH` twice, as `/bin` and `/usr/bin` often are, counts once.
fn on_path(name: &str) -> Vec<PathBuf> {
    let (path, mut seen) = (std::env::var_os("PATH").unwrap_or_default(), HashSet::new());
    let folders = std::env::split_paths(&path).filter(|dir| seen.insert(dir.canonicalize().ok()));
    folders.map(|folder| folder.join(name)).filter(|path| is_program(path)).collect()
}

fn is_program(path: &Path) -> bool {
    path.is_file() && access(path, AccessFlags::X_OK).is_ok()
}

pub fn permissions(DoctorContext { home, settings, .. }: &DoctorContext) -> Vec<Finding> {
    let written = hermes_home::config::file::read(&home.config()).map(|file| file.text);
    let holds_keys = settings.as_ref().is_ok_and(|settings| {
        let is_written = |key: &&str| written.as_ref().is_ok_and(|text| text.contains(*key));
        settings.config.inline_keys().iter().any(is_written)
    });
    // Each path is listed with the mode bits that it must not have.
    let (anything, write) = (0o077, 0o002);
    let places = [
        (home.path().to_owned(), write),
        (home.config(), if holds_keys { anything } else { write }),
        (home.dotenv(), anything),
        (home.logins(), anything),
        (home.run(), anything),
        (home.journal(), anything),
    ];
    let examine = |(path, forbidden): (PathBuf, u32)| {
        let (metadata, name) = (path.metadata().ok()?, format::path(&path));
        let quoted = format!("'{}'", path.display().to_string().replace('\'', r"'\''"));
        let mode = if metadata.is_dir() { 700 } else { 600 };
        let (chown, chmod) =
            (format!("run `sudo chown $USER {quoted}`"), format!("run `chmod {mode} {quoted}`"));
        if access(&path, AccessFlags::R_OK | AccessFlags::W_OK).is_err() {
            let fix = if metadata.uid() == geteuid().as_raw() { chmod } else { chown };
            Some(Finding::warning(format!("you cannot both read and write {name}"), fix))
        } else if metadata.mode() & forbidden != 0 {
            let verb = if metadata.mode() & write != 0 { "change" } else { "read" };
            Some(Finding::warning(format!("other users can {verb} {name}"), chmod))
        } else {
            None
        }
    };
    let findings: Vec<_> = places.into_iter().filter_map(examine).collect();
    if findings.is_empty() {
        vec![Finding::ok("keys, socket and journal are private")]
    } else {
        findings
    }
}

/// Checks the bash that the daemon would choose.
pub async fn bash() -> Vec<Finding> {
    let usual = Some(PathBuf::from("/bin/bash")).filter(|path| is_program(path));
    let Some(bash) = usual.or_else(|| on_path("bash").into_iter().next()) else {
        return vec![Finding::error("there is no bash, so no command can run", "install bash")];
    };
    let mut command = tokio::process::Command::new(&bash);
    command.args(["-c", "echo $BASH_VERSION"]).env_clear().kill_on_drop(true);
    vec![match tokio::time::timeout(Duration::from_secs(10), command.output()).await {
        Ok(Ok(output)) if output.status.success() => {
            let version = String::from_utf8_lossy(&output.stdout);
            Finding::ok(format!("{}, version {}", format::path(&bash), version.trim()))
        }
        _ => Finding::error(format!("{} does not run", format::path(&bash)), "install bash again"),
    }]
}

pub fn git() -> Vec<Finding> {
    vec![match hermes_home::git::check_version() {
        Ok(version) => Finding::ok(format!("version {version}")),
        Err(error) => Finding::warning(
            format!("subagents cannot have worktrees: {error:#}"),
            "install git 2.38 or later",
        ),
    }]
}

pub fn disk(context: &DoctorContext) -> Vec<Finding> {
    let mut folders = context.home.path().ancestors();
    let Some(disk) = folders.find_map(|folder| nix::sys::statvfs::statvfs(folder).ok()) else {
        return vec![Finding::skipped("a disk that tells its size")];
    };
    let free = (disk.blocks_available() as f64 * disk.fragment_size() as f64) as u64;
    let message = format!("{} free for {}", size(free), format::path(context.home.path()));
    let fix =
        format!("free some space; to drop old sessions, {}", context.fix_command("sessions prune"));
    vec![match free {
        ..FULL_DISK => Finding::error(format!("only {message}"), fix),
        FULL_DISK..LOW_DISK => Finding::warning(format!("only {message}"), fix),
        _ => Finding::ok(message),
    }]
}

pub fn size(bytes: u64) -> String {
    match bytes as f64 / MIB as f64 {
        mib @ ..1024.0 => format!("{mib:.1} MiB"),
        mib => format!("{:.1} GiB", mib / 1024.0),
    }
}
