//! Carrying a shell's directory and exports from one command to the next.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use hermes_core::shell_state::ShellState;
use hermes_proto::env::{AGENT_MARKER, Env};
use serde::{Deserialize, Serialize};

/// Linux starts no program with a longer variable, so keeping one would break every later command.
const MAX_VARIABLE_BYTES: usize = 127 * 1024;
const MAX_EXPORTS_BYTES: usize = 512 * 1024;

/// These would make the shell read a file or change its options as it starts.
const START_UP: &[&str] = &["BASHOPTS", "BASH_ENV", "BASH_XTRACEFD", "SHELLOPTS"];

/// The shell sets or clears these itself.
const SHELL_OWNED: &[&str] =
    &[AGENT_MARKER, "IFS", "OPTERR", "OPTIND", "PS1", "PS2", "PS4", "PWD", "SHLVL", "_"];

/// How a command's shell starts, against which its end is compared. It passes to the next daemon.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ShellStart {
    /// The environment of an agent that has exported nothing.
    pub base: Env,
    /// The directory of an agent that has not left it.
    pub workspace: PathBuf,
    pub shell: ShellState,
    /// The command runs in a directory of its own, so where it ends up is not kept.
    pub has_workdir: bool,
}

impl ShellStart {
    pub fn directory(&self, workdir: Option<&str>) -> PathBuf {
        let current = self.shell.cwd.as_ref().unwrap_or(&self.workspace);
        let Some(workdir) = workdir.map(Path::new) else { return current.clone() };
        match self.base.value("HOME") {
            Some(home) => current.join(hermes_home::expand_tilde(workdir, Some(Path::new(home)))),
            None => current.join(workdir),
        }
    }

    pub fn env(&self) -> Env {
        let mut env = self.base.clone();
        env.retain(|name, _| !self.shell.unset.contains(name));
        env.extend(self.shell.exported.iter().map(|(name, value)| (name.clone(), value.clone())));
        env.retain(|name, _| !START_UP.contains(&name.as_str()));
        env
    }

    /// The state that a report describes, if it differs from that at the start.
    pub fn after(&self, report: ShellReport, notes: &mut Vec<String>) -> Option<ShellState> {
        let mut state = ShellState { cwd: self.shell.cwd.clone(), ..ShellState::default() };
        match report.cwd {
            _ if self.has_workdir => {}
            Directory::At(cwd) => state.cwd = (cwd != self.workspace).then_some(cwd),
            Directory::Gone => {
                state.cwd = None;
                let start = self.workspace.display();
                notes.push(format!("The directory is gone; the shell is now in {start}."));
            }
            Directory::NotUtf8 => {
                notes.push("The new directory was not kept: its name is not UTF-8.".into());
            }
        }
        let gone = |name: &&String| is_carried(name) && !report.exports.contains_key(*name);
        state.unset = self.base.keys().filter(gone).cloned().collect();
        // The shell drops an inherited one that is no directory.
        state.unset.remove("OLDPWD");
        let mut room = MAX_EXPORTS_BYTES;
        for (name, value) in report.exports {
            if !is_carried(&name)
                || self.base.get(&name).is_some_and(|base| base.as_bytes() == value)
            {
                continue;
            }
            let size = name.len() + value.len();
            match String::from_utf8(value) {
                Ok(value) if size <= MAX_VARIABLE_BYTES.min(room) => {
                    room -= size;
                    state.exported.insert(name, value);
                }
                Ok(_) => notes.push(format!("{name} was not kept: it is too long.")),
                Err(_) => notes.push(format!("{name} was not kept: it is not UTF-8.")),
            }
        }
        (state != self.shell).then_some(state)
    }
}

fn is_carried(name: &str) -> bool {
    is_name(name) && !SHELL_OWNED.contains(&name) && !START_UP.contains(&name)
}

pub fn is_name(name: &str) -> bool {
    let plain = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_';
    name.bytes().all(plain) && name.starts_with(|c: char| !c.is_ascii_digit())
}

/// The directory and the exported variables that a shell reported as it ended.
pub struct ShellReport {
    cwd: Directory,
    exports: BTreeMap<String, Vec<u8>>,
}

enum Directory {
    At(PathBuf),
    Gone,
    NotUtf8,
}

impl ShellReport {
    /// Reads the output of `pwd` and of `export -p`, each ended by a NUL, from any POSIX shell.
    pub fn parse(text: &[u8]) -> Option<Self> {
        let mut ends = memchr::memchr_iter(0, text);
        let (first, second) = (ends.next()?, ends.next()?);
        let (pwd, mut exports) = (&text[..first], &text[first + 1..second]);
        let cwd = match str::from_utf8(pwd.strip_suffix(b"\n").unwrap_or(pwd)) {
            Ok(cwd) if cwd.starts_with('/') => Directory::At(cwd.into()),
            Ok(_) => Directory::Gone,
            Err(_) => Directory::NotUtf8,
        };
        let mut report = Self { cwd, exports: BTreeMap::new() };
        while !exports.is_empty() {
            let words = take_line(&mut exports);
            let array = |word: &Vec<u8>| {
                word.starts_with(b"-") && word.iter().any(|flag| b"aA".contains(flag))
            };
            let Some(last) = words.last().filter(|_| !words.iter().any(array)) else { continue };
            if let Some(equals) = memchr::memchr(b'=', last) {
                let name = String::from_utf8_lossy(&last[..equals]).into_owned();
                report.exports.insert(name, last[equals + 1..].to_vec());
            }
        }
        Some(report)
    }

    pub fn into_parts(self) -> Option<(PathBuf, Env)> {
        let Directory::At(cwd) = self.cwd else { return None };
        let text = |(name, value): (String, _)| Some((name, String::from_utf8(value).ok()?));
        Some((cwd, self.exports.into_iter().filter_map(text).collect::<Env>()))
    }
}

/// Takes the words of the next line, with the shell's quoting undone.
fn take_line(text: &mut &[u8]) -> Vec<Vec<u8>> {
    let mut words = Vec::new();
    let mut word = Vec::new();
    while let Some(byte) = take(text) {
        match byte {
            b'\n' => break,
            b' ' => words.push(std::mem::take(&mut word)),
            b'\\' => word.extend(take(text)),
            b'\'' => word.extend(std::iter::from_fn(|| take(text).filter(|&byte| byte != b'\''))),
            b'"' => take_quoted(text, b'"', &mut word, take),
            b'$' if text.starts_with(b"'") => {
                take(text);
                take_quoted(text, b'\'', &mut word, take_escape);
            }
            other => word.push(other),
        }
    }
    words.push(word);
    words
}

fn take_quoted(
    text: &mut &[u8],
    end: u8,
    word: &mut Vec<u8>,
    escape: fn(&mut &[u8]) -> Option<u8>,
) {
    while let Some(byte) = take(text).filter(|&byte| byte != end) {
        word.extend(if byte == b'\\' { escape(text) } else { Some(byte) });
    }
}

/// Decodes what follows a backslash within `$'…'`.
fn take_escape(text: &mut &[u8]) -> Option<u8> {
    Some(match take(text)? {
        b'a' => 0x07,
        b'b' => 0x08,
        b'E' | b'e' => 0x1b,
        b'f' => 0x0c,
        b'n' => b'\n',
        b'r' => b'\r',
        b't' => b'\t',
        b'v' => 0x0b,
        digit @ b'0'..=b'3' => {
            let digits = [digit, take(text)?, take(text)?];
            digits.iter().fold(0, |value, digit| value << 3 | digit & 7)
        }
        other => other,
    })
}

fn take(text: &mut &[u8]) -> Option<u8> {
    text.split_off_first().copied()
}
