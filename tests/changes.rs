//! Worktrees, `diff`, `merge`, `discard` and `undo`, on real repositories.

mod authors;
mod checks;
mod interleaving;
mod layers;
mod merge;
mod model;
mod mounts;
mod repositories;
mod retention;
mod sandbox;
mod undo;
mod upgrade;
mod worktrees;

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::support::*;

/// Makes every kind of file that a change must survive.
const ODD_FILES: &str = r#"printf 'a\0b' >blob.bin; echo moved >old-name; echo gone >doomed; echo run >tool
    echo private >secret; chmod 600 secret; ln -s old-name link; echo file >becomes-folder
    mkdir becomes-file; echo inner >becomes-file/inner; printf 'one\r\ntwo\r\n' >dos.txt"#;
/// Changes each of them, in a way that needs no approval.
const ODD_CHANGES: &str = r#"printf 'c\0d' >blob.bin; mv old-name new-name; rm doomed secret; chmod +x tool
    ln -sf new-name link; rm becomes-folder; mkdir becomes-folder; echo inner >becomes-folder/inner
    rm becomes-file/inner; rmdir becomes-file; echo file >becomes-file; printf 'one\r\n2\r\n' >dos.txt
    echo odd >'-a "b" *.txt'; echo odd >$'line\nbreak'; echo odd >$'latin\xe9'; : >empty
    echo key >new-secret; chmod 600 new-secret; mkdir -p deep/er; echo deep >deep/er/file"#;

/// Gives worktrees what they have on a machine that refuses namespaces.
const WITHOUT_MOUNTS: &str = "terminal:\n  worktree_mounts: false";

/// A project in git, after `script` and a commit.
fn repository(script: &str) -> Hermes {
    let hermes = Hermes::new(scripted_calls);
    commit(&hermes, script);
    hermes
}

pub fn commit(hermes: &Hermes, script: &str) {
    sh(
        hermes,
        "git init -q -b main; git config user.name Me; git config user.email me@example.com",
    );
    sh(hermes, &format!("{script}\ngit add -A; git commit -q --allow-empty -m first"));
}

/// Runs a script in the project, as the user.
#[track_caller]
fn sh(hermes: &Hermes, script: &str) -> String {
    hermes.program("bash").args(["-ec", &format!("umask 022; {script}")]).run().ok()
}

fn write(path: impl AsRef<Path>, content: &str) -> (&'static str, Value) {
    ("write_file", json!({"path": path.as_ref(), "content": content}))
}

/// A task that runs one command in a worktree.
fn worktree_task(command: &str) -> Value {
    json!({"goal": calls_prompt(&[shell(command)]), "worktree": true})
}

/// What `hermes spawn --wait --json` prints for these tasks.
#[track_caller]
fn run_tasks(hermes: &Hermes, tasks: Value) -> Value {
    let file = hermes.scratch("tasks.json");
    hermes.write(&file, tasks.to_string());
    hermes.run(&["spawn", "--wait", "--json", "--tasks", file.to_str().unwrap()]).json()
}

/// The same, for tasks that must succeed. Returns the delegation's id.
#[track_caller]
fn delegate(hermes: &Hermes, tasks: Value) -> String {
    let done = run_tasks(hermes, tasks);
    assert!(done["results"].items().iter().all(|entry| entry["success"] == true), "{done}");
    done["delegation_id"].text().into()
}

/// The mode and bytes of every file and link, and the name of every folder, outside `.git`.
pub fn files(top: &Path) -> BTreeMap<PathBuf, (u32, Vec<u8>)> {
    let (mut found, mut open) = (BTreeMap::new(), vec![top.to_owned()]);
    while let Some(folder) = open.pop() {
        for entry in
            fs::read_dir(folder).unwrap().flatten().filter(|entry| entry.file_name() != ".git")
        {
            let (path, about) = (entry.path(), entry.metadata().unwrap());
            let bytes = match () {
                () if about.is_dir() => Vec::new(),
                () if about.is_symlink() => {
                    fs::read_link(&path).unwrap().into_os_string().into_vec()
                }
                () => fs::read(&path).unwrap(),
            };
            let mode = about.permissions().mode() & !0o020;
            found.insert(path.strip_prefix(top).unwrap().into(), (mode, bytes));
            open.extend(about.is_dir().then_some(path));
        }
    }
    found
}

/// Freezes the daemon as soon as it has written a file.
#[track_caller]
fn interrupt_when(file: &Path, daemon: u32) {
    let begun = std::time::Instant::now();
    while !file.exists() {
        assert!(begun.elapsed() < deadline() * 3, "{} was not written", file.display());
        std::thread::yield_now();
    }
    send_signal(daemon, nix::sys::signal::Signal::SIGSTOP);
}

fn worktrees(hermes: &Hermes) -> usize {
    fs::read_dir(hermes.home.join("worktrees")).map_or(0, Iterator::count)
}
