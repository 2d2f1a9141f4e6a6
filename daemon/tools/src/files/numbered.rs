//! Recognising `read_file`'s numbered output when a model sends it back as a file's content.

use anyhow::{Result, ensure};
use hermes_core::file_view::AccessKind;
use sha2::{Digest, Sha256};

use crate::Context;

pub const REFUSAL: &str =
    "the content is read_file's output; send it again without the `NUMBER|` before each line";

/// Makes [`hermes_core::file_view::FileView::samples`], from the lines that a page shows.
pub fn samples(shown: &[String]) -> Vec<u32> {
    const SAMPLES: usize = 8;
    let lines = Vec::from_iter(shown.iter().filter(|text| !text.is_empty()));
    let step = lines.len().div_ceil(SAMPLES).max(1);
    lines.into_iter().step_by(step).map(|text| sample(text)).collect()
}

/// Refuses content that numbers lines which the agent has read. A table whose first column counts
/// its rows has the same form, so the form alone is not enough.
pub async fn refuse_if_read(cx: &Context<'_>, content: &str) -> Result<()> {
    if !is_numbered(content) {
        return Ok(());
    }
    let stored = cx.journal.all_file_views(cx.agent.clone()).await?;
    let stored = stored.iter().flat_map(|views| views.model.iter().chain(&views.script));
    let by_script =
        cx.script_accesses.into_iter().flatten().filter_map(|access| match &access.kind {
            AccessKind::Read(view) => Some(view),
            _ => None,
        });
    let read: std::collections::HashSet<u32> =
        stored.chain(by_script).flat_map(|view| view.samples.iter().copied()).collect();
    let was_read = content.lines().filter_map(split).any(|(_, text)| read.contains(&sample(text)));
    ensure!(!was_read, "nothing was changed: {REFUSAL}");
    Ok(())
}

/// Whether most lines start with a number and a bar, and the numbers mostly count up by one.
pub fn is_numbered(content: &str) -> bool {
    let lines = content.lines().filter(|line| !line.trim().is_empty());
    let numbers = Vec::from_iter(lines.clone().filter_map(split).map(|(number, _)| number));
    let steps = numbers.windows(2).filter(|pair| pair[0].checked_add(1) == Some(pair[1])).count();
    !numbers.is_empty() && numbers.len() * 2 >= lines.count() && steps * 2 + 1 >= numbers.len()
}

fn split(line: &str) -> Option<(u64, &str)> {
    let (number, text) = line.split_once('|')?;
    Some((number.trim_start().parse().ok()?, text))
}

fn sample(text: &str) -> u32 {
    let hash = Sha256::digest(text);
    u32::from_be_bytes([hash[0], hash[1], hash[2], hash[3]])
}
