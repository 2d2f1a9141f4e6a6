//! `memory`: short notes that every later session of the profile starts with.

use anyhow::{Context as _, Result, bail};
use async_trait::async_trait;
use hermes_core::tool::Output;
use hermes_home::config::Config;
use hermes_home::injection_scan;
use hermes_sys::tasks;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::memory_store::{self as memory, MemoryFile, MemoryTarget};
use crate::{Arguments, Context, Tool, ToolOutcome, guard};

/// The `memory` tool.
pub struct Memory;

#[derive(Deserialize)]
struct Request {
    #[serde(default)]
    target: MemoryTarget,
    #[serde(default)]
    operations: Vec<Operation>,
    #[serde(flatten)]
    single: Operation,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Operation {
    action: Option<Action>,
    content: String,
    old_text: String,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Action {
    Add,
    Replace,
    Remove,
}

#[async_trait]
impl Tool for Memory {
    fn name(&self) -> &'static str {
        "memory"
    }

    fn description(&self) -> &'static str {
        "Save a lasting fact for later sessions: preferences and corrections (target user), or setup \
         and conventions (memory). Space is small: no task progress or secrets. old_text is part \
         of one entry; replace swaps that whole entry."
    }

    fn parameters(&self) -> Value {
        let action = json!({"type": "string", "enum": ["add", "replace", "remove"]});
        let text = json!({"type": "string"});
        json!({"type": "object", "properties": {
            "target": {"type": "string", "enum": ["memory", "user"]},
            "action": action,
            "content": text,
            "old_text": text,
            "operations": {"type": "array", "unlisted": true, "items": {
                "type": "object",
                "properties": {"action": action, "content": text, "old_text": text},
                "required": ["action"],
            }},
        }, "required": ["target"]})
    }

    fn preview(&self, arguments: &Arguments) -> String {
        ["action", "target", "content", "old_text"].map(|name| arguments.text(name)).join(" ")
    }

    fn enabled(&self, config: &Config) -> bool {
        config.memory.memory_enabled || config.memory.user_profile_enabled
    }

    async fn run(&self, cx: &Context<'_>, arguments: Arguments) -> Result<ToolOutcome> {
        if cx.config.memory.write_approval
            && let Some(question) =
                guard::persistent_write(cx, self.name(), "memory.write_approval", &arguments)
        {
            return Ok(question);
        }
        let Request { target, mut operations, single } = arguments.parse()?;
        if operations.is_empty() {
            operations.push(single);
        }
        let store = MemoryFile::of(cx.home, cx.config, target);
        let store = store.context("the config turns this target off; use the other")?;
        for Operation { content, .. } in &operations {
            if cx.masker.reveals(content) {
                bail!("not saved: it holds a key or token");
            }
            if let Some(reason) = injection_scan::rejection_reason(content) {
                bail!("not saved: {reason}");
            }
        }
        cx.host.begin(None).await?;
        Ok(tasks::spawn_blocking(move || save(&store, target, &operations)).await?.into())
    }
}

fn save(store: &MemoryFile, target: MemoryTarget, operations: &[Operation]) -> Output {
    let usage = |entries: &[String]| format!("{}/{} chars", memory::size(entries), store.limit);
    match store.edit(|entries| operations.iter().try_for_each(|one| one.apply(entries))) {
        Ok(entries) => Output::json(&json!({
            "success": true,
            "done": true,
            "target": target,
            "usage": usage(&entries),
            "entry_count": entries.len(),
            "message": "Saved.",
            "note": "New sessions start with this; your own prompt does not change.",
        })),
        Err(error) => {
            let entries = store.entries().unwrap_or_default();
            let result = json!({
                "success": false,
                "error": format!("{error:#}"),
                "current_entries": entries,
                "usage": usage(&entries),
            });
            Output::with_verdict(&result, true)
        }
    }
}

impl Operation {
    fn apply(&self, entries: &mut Vec<String>) -> Result<()> {
        let action =
            self.action.context("give `action` (add, replace or remove) or `operations`")?;
        let place = match action {
            Action::Add => entries.len(),
            Action::Replace | Action::Remove => {
                let place = self.find(entries)?;
                entries.remove(place);
                place
            }
        };
        if !matches!(action, Action::Remove) {
            // Content with a separator in it will be read back as several entries, so it is that now.
            let mut added = memory::parse(&self.content);
            if added.is_empty() {
                bail!("`content` is empty");
            }
            added.retain(|entry| !entries.contains(entry));
            entries.splice(place..place, added);
        }
        Ok(())
    }

    fn find(&self, entries: &[String]) -> Result<usize> {
        let wanted = self.old_text.trim();
        if wanted.is_empty() {
            bail!("give `old_text`: a part of the entry to change");
        }
        if let Some(exact) = entries.iter().position(|entry| entry == wanted) {
            return Ok(exact);
        }
        let mut found = (0..entries.len()).filter(|&place| entries[place].contains(wanted));
        match (found.next(), found.next()) {
            (Some(place), None) => Ok(place),
            (None, _) => bail!("no entry holds {wanted:?}"),
            _ => bail!("several entries hold {wanted:?}; quote more of the one you mean"),
        }
    }
}
