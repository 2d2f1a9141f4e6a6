//! Writing to stdout and stderr. Text is sanitised, and a closed pipe is no failure.

use std::io::{self, Write};
use std::sync::OnceLock;

use anyhow::{Result, bail};
use serde::Serialize;
use unicode_width::UnicodeWidthStr;

use crate::sanitize;

/// Prints a line of data on stdout.
macro_rules! outln {
    () => { $crate::output::raw("\n") };
    ($($format:tt)*) => { $crate::output::line(&format!($($format)*)) };
}

/// Prints a line for the user on stderr.
macro_rules! note {
    ($($format:tt)*) => { $crate::output::note(&format!($($format)*)) };
}

static STDOUT_ERROR: OnceLock<io::Error> = OnceLock::new();

pub fn line(text: &str) {
    raw(format!("{}\n", sanitize::text(text)));
}

pub fn note(text: &str) {
    raw_stderr(format!("{}\n", sanitize::text(text)));
}

/// Writes to stdout as is, so the bytes must be our own or already sanitised.
pub fn raw(bytes: impl AsRef<[u8]>) {
    if !is_closed() {
        let mut stdout = io::stdout().lock();
        if let Err(error) = stdout.write_all(bytes.as_ref()).and_then(|()| stdout.flush()) {
            _ = STDOUT_ERROR.set(error);
        }
    }
}

pub fn raw_stderr(bytes: impl AsRef<[u8]>) {
    _ = io::stderr().write_all(bytes.as_ref());
}

/// Prints one line of JSON.
pub fn json(data: &impl Serialize) -> Result<()> {
    raw(json_text(data)? + "\n");
    Ok(())
}

/// Serialises `data`, also escaping the characters that JSON allows but a terminal would act on.
pub fn json_text(data: &impl Serialize) -> Result<String> {
    Ok(escape_controls(serde_json::to_string(data)?))
}

fn escape_controls(json: String) -> String {
    // Of the controls in ASCII, JSON leaves only DEL as it is.
    if json.is_ascii() && !json.contains('\x7f') {
        return json;
    }
    let mut line = String::new();
    for c in json.chars() {
        if sanitize::is_terminal_control(c) {
            line.push_str(&format!("\\u{:04x}", u32::from(c)));
        } else {
            line.push(c);
        }
    }
    line
}

/// Prints a table whose columns are as wide as their widest cell.
pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) {
    print_table(&header, &mut rows.into_iter().map(Vec::from));
}

/// This is not generic, so that it is compiled once for all tables.
fn print_table(header: &[&str], rows: &mut dyn Iterator<Item = Vec<String>>) {
    let mut all = vec![Vec::from_iter(header.iter().copied().map(String::from))];
    all.extend(rows.map(|row| row.iter().map(|cell| sanitize::line(cell).into_owned()).collect()));
    let widest = |column: usize| all.iter().map(|row| row[column].width()).max().unwrap_or(0);
    let widths = Vec::from_iter((0..header.len()).map(widest));
    let mut text = String::new();
    for row in &all {
        for (cell, width) in row.iter().zip(&widths) {
            text.push_str(cell);
            text.extend(std::iter::repeat_n(' ', width - cell.width() + 2));
        }
        text.truncate(text.trim_end_matches(' ').len());
        text.push('\n');
    }
    raw(text);
}

/// Whether stdout takes no more, so that a command which streams should end.
pub fn is_closed() -> bool {
    STDOUT_ERROR.get().is_some()
}

/// Fails if output was lost for any reason but a closed pipe.
pub fn finish() -> Result<()> {
    match STDOUT_ERROR.get() {
        Some(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            bail!("cannot write the output: {error}")
        }
        _ => Ok(()),
    }
}
