//! What fills a root's window, for a person to read.

use std::collections::BTreeMap;

use anyhow::Result;
use hermes_core::records::AgentSpec;
use hermes_home::config::Config;
use hermes_journal::Journal;
use hermes_model::Endpoint;
use hermes_proto::history::Message;
use hermes_proto::methods::{ContextItem, ContextKind, ContextPart, ContextReport};
use hermes_proto::session::Session;
use hermes_proto::text::one_line;

use super::plan::{is_instruction, size};
use super::{BYTES_PER_TOKEN, ContextUsage, threshold};
use crate::agent::history::History;

const LARGEST_LISTED: usize = 3;

pub async fn context_report(
    journal: &Journal,
    session: &Session,
    endpoint: &Endpoint,
    config: &Config,
) -> Result<ContextReport> {
    let (id, session_id) = (session.session_id.root(), session.session_id.clone());
    let mut history = History::default();
    history.catch_up(journal, &AgentSpec { id, session_id, ..AgentSpec::default() }).await?;
    let sizes = sizes(&history);
    let bytes: usize = sizes.values().flat_map(BTreeMap::values).sum();
    let used = match session.context_tokens {
        0 => bytes as u64 / BYTES_PER_TOKEN,
        counted => {
            ContextUsage::starting_at(counted).estimate(&history.messages, 0, BYTES_PER_TOKEN)
        }
    };
    let share = |part: usize| (used as f64 * part as f64 / bytes.max(1) as f64).round() as u64;
    let part = |(kind, items): (ContextKind, BTreeMap<String, usize>)| {
        let tokens = share(items.values().sum());
        let mut items = Vec::from_iter(items.into_iter().filter(|(name, _)| !name.is_empty()));
        items.sort_by_key(|(_, bytes)| std::cmp::Reverse(*bytes));
        let largest = items.into_iter().take(LARGEST_LISTED);
        let largest = largest.map(|(name, bytes)| ContextItem { name, tokens: share(bytes) });
        ContextPart { kind, tokens, largest: largest.collect() }
    };
    let (window, compression) = (endpoint.context_length(), &config.compression);
    let full = (window as f64 * threshold(compression.threshold, window)) as u64;
    Ok(ContextReport {
        model: endpoint.model().into(),
        window,
        used,
        compacts_at: compression.enabled.then_some(full),
        parts: sizes.into_iter().map(part).collect(),
    })
}

/// The bytes of each kind, by the name of their section or tool. Other messages have no name.
fn sizes(history: &History) -> BTreeMap<ContextKind, BTreeMap<String, usize>> {
    let mut sizes = BTreeMap::<_, BTreeMap<_, usize>>::new();
    let mut add = |kind, name: &str, bytes: usize| {
        *sizes.entry(kind).or_default().entry(name.to_owned()).or_default() += bytes;
    };
    if let Some(epoch) = &history.epoch {
        for section in &epoch.system {
            let heading = section.lines().next().unwrap_or_default().trim_start_matches('#');
            add(ContextKind::SystemPrompt, &one_line(heading, 120), section.len());
        }
        for tool in &epoch.tools {
            let bytes = tool.description.len() + tool.parameters.get().len();
            add(ContextKind::ToolSchemas, &tool.name, bytes);
        }
    }
    for message in &history.messages {
        let (kind, name) = match message {
            Message::User(_) if is_instruction(message) => (ContextKind::Prompts, ""),
            Message::User(_) => (ContextKind::Notices, ""),
            Message::Assistant(_) => (ContextKind::Replies, ""),
            Message::Tool(result) => (ContextKind::ToolResults, &*result.tool),
        };
        add(kind, name, size(std::slice::from_ref(message)));
    }
    sizes
}
