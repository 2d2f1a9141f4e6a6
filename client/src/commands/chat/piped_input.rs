//! Input that is piped to a one-shot. Programs often hand down a stdin that they never write to or
//! close, so a silent pipe is waited for only when it is part of this command's own pipeline.

use std::io::{IsTerminal, Read, stdin};
use std::os::fd::AsFd;

use anyhow::{Context, Result, ensure};
use hermes_proto::transport::MAX_MESSAGE;
use hermes_sys::process::{self, ProcessInfo};
use nix::poll::{PollFd, PollFlags, poll};

const POLL_TIMEOUT_MS: u16 = 1000;

/// Reads stdin, and blocks. With `needed`, it waits for input without limit.
pub fn read(needed: bool) -> Result<String> {
    if !needed && stdin().is_terminal() {
        return Ok(String::new());
    }
    if !needed && !is_ready() {
        let Some(writer) = pipeline_writer() else {
            note!(
                "Going on without stdin, which is open but silent; `< /dev/null` saves the wait."
            );
            return Ok(String::new());
        };
        note!("Waiting for input from `{writer}`.");
    }
    let mut bytes = Vec::new();
    let read = stdin().take(MAX_MESSAGE as u64 + 1).read_to_end(&mut bytes);
    // `nohup` leaves a stdin that cannot be read.
    if needed || !bytes.is_empty() {
        read.context("cannot read stdin")?;
    }
    ensure!(
        bytes.len() <= MAX_MESSAGE,
        "the input is over the limit of 16 MiB; name the file instead"
    );
    let decoded = hermes_home::config::file::decode(&bytes).map(|contents| contents.text);
    let text = decoded.unwrap_or_else(|_| String::from_utf8_lossy(&bytes).into_owned());
    ensure!(!text.contains('\0'), "the input is not text; name the file instead");
    Ok(text)
}

fn is_ready() -> bool {
    let stdin = stdin();
    poll(&mut [PollFd::new(stdin.as_fd(), PollFlags::POLLIN)], POLL_TIMEOUT_MS) != Ok(0)
}

/// The name of the process that our own parent started with its stdout on our stdin.
fn pipeline_writer() -> Option<String> {
    let own = ProcessInfo::of(process::own_pid())?;
    let pipe = own.open_file(0)?;
    process::list()
        .filter(|other| other.pid != own.pid && other.parent == own.parent)
        .filter(|sibling| sibling.open_file(1).as_ref() == Some(&pipe))
        .find_map(|writer| writer.name())
}
