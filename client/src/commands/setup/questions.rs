//! Questions that are answered with a line, so that they work on any terminal and from a pipe.

use std::io::{BufRead, IsTerminal, Read};

use anyhow::{Context, Result, ensure};
use hermes_sys::tasks::spawn_blocking;

use super::CANCELLED;
use crate::exit::Exit;
use crate::{ask, output, sanitize};

const LISTED_MODELS: usize = 20;

/// Reads an answer. The end of the input cancels the setup, since it must never pass for a default.
pub async fn line(question: &str) -> Result<String> {
    output::raw_stderr(format!("{} ", sanitize::line(question)));
    let read = spawn_blocking(|| {
        let mut answer = String::new();
        std::io::stdin().lock().take(1 << 16).read_line(&mut answer).map(|_| answer)
    });
    let answer = read.await?.context("cannot read the answer")?;
    if answer.is_empty() || !std::io::stdin().is_terminal() {
        output::raw_stderr("\n");
    }
    ensure!(!answer.is_empty(), CANCELLED);
    Ok(answer.trim().to_owned())
}

pub async fn secret(question: String) -> Result<String> {
    match spawn_blocking(move || ask::secret(&question)).await? {
        Err(error) if error.is::<Exit>() => Err(Exit::Interrupted(CANCELLED.into()).into()),
        key => Ok(key?.trim_matches(['"', '\'']).to_owned()),
    }
}

/// The index of a choice, given by its number or by the start of its name.
pub async fn pick(
    question: &str,
    choices: &[impl AsRef<str>],
    default_choice: usize,
) -> Result<usize> {
    note!("\n{question}");
    list(choices);
    loop {
        let answer = line(&format!("Choice [{}]:", default_choice + 1)).await?.to_lowercase();
        if answer.is_empty() {
            return Ok(default_choice);
        }
        let named = |at: &usize| choices[*at].as_ref().to_lowercase().starts_with(&answer);
        let named: Vec<_> = (0..choices.len()).filter(named).collect();
        match (numbered(&answer, choices.len()), &named[..]) {
            (Some(at), _) | (None, &[at]) => return Ok(at),
            _ => note!("Type a number from 1 to {}.", choices.len()),
        }
    }
}

/// Asks for a model. A number picks one, a part of a name narrows the list, and any other name is
/// taken as it is.
pub async fn model(models: &[String], default_choice: Option<&str>) -> Result<String> {
    let default_choice = default_choice.filter(|default_choice| {
        models.is_empty() || models.iter().any(|name| name == default_choice)
    });
    let mut matching: Vec<&str> = models.iter().map(String::as_str).collect();
    matching.sort_by_key(|name| (Some(*name) != default_choice, name.contains("embed")));
    let all = matching.clone();
    note!("\nWhich model?");
    loop {
        let shown = &matching[..matching.len().min(LISTED_MODELS)];
        list(shown);
        if matching.len() > shown.len() {
            note!(
                "      … and {} more; type part of a name to search",
                matching.len() - shown.len()
            );
        }
        let default_choice = shown.first().copied().or(default_choice);
        let question = default_choice
            .map_or("Model:".into(), |default_choice| format!("Model [{default_choice}]:"));
        let answer = line(&question).await?;
        if let Some(at) = numbered(&answer, shown.len()) {
            return Ok(shown[at].into());
        }
        let part = answer.to_lowercase();
        let found: Vec<_> =
            all.iter().copied().filter(|n| n.to_lowercase().contains(&part)).collect();
        match (&*answer, default_choice) {
            ("", Some(default_choice)) => return Ok(default_choice.into()),
            ("", None) => {}
            (name, _) if all.contains(&name) => return Ok(answer),
            _ if !found.is_empty() => matching = found,
            (name, _) if name.parse::<usize>().is_ok() => note!("There is no model {name}."),
            _ => return Ok(answer),
        }
    }
}

/// In a long list short choices share a line, so that the first ones stay on the screen.
fn list(choices: &[impl AsRef<str>]) {
    const CELL_WIDTH: usize = 26;
    let cell = |(at, choice): (usize, &str)| format!("  {:>2}  {}", at + 1, sanitize::line(choice));
    let cells = Vec::from_iter(choices.iter().map(AsRef::as_ref).enumerate().map(cell));
    let is_short = |cell: &String| cells.len() > LISTED_MODELS && cell.len() <= CELL_WIDTH;
    for row in cells.chunk_by(|a, b| is_short(a) && is_short(b)).flat_map(|run| run.chunks(3)) {
        let padded = row.iter().map(|cell| format!("{cell:<CELL_WIDTH$}"));
        note!("{}", String::from_iter(padded).trim_end());
    }
}

fn numbered(answer: &str, count: usize) -> Option<usize> {
    answer.parse::<usize>().ok()?.checked_sub(1).filter(|at| *at < count)
}
