//! Prompts that read one line from the user.

use std::io::{self, BufRead, IsTerminal, Read};

use anyhow::{Context, Result};
use crossterm::event::{self, Event, KeyCode, KeyModifiers};
use crossterm::terminal;

use crate::exit::Exit;
use crate::{output, sanitize};

/// Returns the trimmed answer, which is empty if the input has ended.
pub fn line(question: &str) -> Result<String> {
    output::raw_stderr(format!("{} ", sanitize::text(question)));
    let answer = read_line();
    if !io::stdin().is_terminal() {
        output::raw_stderr("\n");
    }
    answer
}

/// Fails unless the answer is yes. The error names `--yes`, so the command must take it.
pub fn confirm(question: &str) -> Result<()> {
    let answer = line(&format!("{question} [y/N]"))?.to_lowercase();
    anyhow::ensure!(answer == "y" || answer == "yes", "nothing was done; --yes skips the question");
    Ok(())
}

/// Like [`line`], but a terminal does not show what is typed, and a pipe is asked nothing.
pub fn secret(question: &str) -> Result<String> {
    if !io::stdin().is_terminal() {
        return read_line();
    }
    // In raw mode Ctrl-C is a key, so it cannot leave the terminal without its echo.
    terminal::enable_raw_mode()?;
    output::raw_stderr(format!("{} ", sanitize::text(question)));
    let answer = read_keys();
    terminal::disable_raw_mode()?;
    output::raw_stderr("\n");
    answer
}

fn read_line() -> Result<String> {
    let mut answer = String::new();
    io::stdin().lock().take(1 << 20).read_line(&mut answer).context("cannot read the answer")?;
    Ok(answer.trim().to_owned())
}

fn read_keys() -> Result<String> {
    let mut answer = String::new();
    loop {
        let Event::Key(key) = event::read()? else { continue };
        match (key.code, key.modifiers.contains(KeyModifiers::CONTROL)) {
            (KeyCode::Enter, _) | (KeyCode::Char('d' | 'j'), true) => {
                return Ok(answer.trim().into());
            }
            (KeyCode::Char('c'), true) => return Err(Exit::Interrupted("Cancelled.".into()).into()),
            (KeyCode::Char('u'), true) => answer.clear(),
            (KeyCode::Char(c), false) => answer.push(c),
            (KeyCode::Backspace, _) => drop(answer.pop()),
            _ => {}
        }
    }
}
