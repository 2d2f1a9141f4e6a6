//! Which messages a compaction keeps, and how it makes them fit.

use std::path::{Path, PathBuf};

use hermes_model::IMAGE_WEIGHT;
use hermes_proto::history::{Message, NOTICE_TAG, ToolMessage, UserKind, UserMessage};
use hermes_proto::text::{ends, fair_share};

/// What a message costs besides its text.
const FRAME_BYTES: usize = 32;
const SMALLEST_SHARE: usize = 200;

/// The sizes, in bytes, that a compacted history must fit in.
#[derive(Clone, Copy)]
pub struct SizeLimits {
    pub total: usize,
    /// The room for recent messages, beyond those that the model has not seen yet.
    pub tail: usize,
    /// Even the task and the steers may be shortened: the provider has refused them whole.
    pub clips_instructions: bool,
}

/// A history, split into the messages to summarise and the recent ones to keep.
pub struct CompactionPlan<'a> {
    /// The messages that the summary replaces.
    pub older: &'a [Message],
    tail: &'a [Message],
    limits: SizeLimits,
}

impl<'a> CompactionPlan<'a> {
    /// Keeps all that the model has not seen, and never parts a call from its result.
    pub fn new(messages: &'a [Message], limits: SizeLimits) -> Self {
        let mut cut = messages
            .iter()
            .enumerate()
            .rev()
            .find_map(|(at, message)| match message {
                Message::Assistant(reply) => Some(at + usize::from(reply.tool_calls.is_empty())),
                _ => None,
            })
            .unwrap_or(0);
        let mut kept = size(&messages[cut..]);
        for at in (0..cut).rev() {
            kept += size(&messages[at..=at]);
            if kept > limits.tail {
                break;
            }
            if !matches!(messages[at], Message::Tool(_)) {
                cut = at;
            }
        }
        Self { older: &messages[..cut], tail: &messages[cut..], limits }
    }

    /// Whether nearly all of the history is instructions, which stay whole anyway.
    pub fn gains_little(&self) -> bool {
        let in_tail = self.tail.chunks(1).filter(|one| is_instruction(&one[0])).map(size);
        let whole = size(&self.instructions()) + in_tail.sum::<usize>();
        size(self.older) + size(self.tail) - whole <= self.limits.total / 3
    }

    /// The new preface, and the whole texts that it points to in files named after `stem`.
    pub fn finish(
        self,
        summary: Option<String>,
        stem: &Path,
    ) -> (Vec<Message>, Vec<(PathBuf, String)>) {
        let mut messages = self.instructions();
        messages
            .extend(summary.map(|text| Message::User(UserMessage::new(UserKind::Notice, text))));
        messages.extend_from_slice(self.tail);
        let whole = |message: &Message| is_instruction(message) && !self.limits.clips_instructions;
        let (fixed, flexible): (Vec<_>, Vec<_>) =
            messages.chunks(1).partition(|one| whole(&one[0]));
        let allowance = self.limits.total.saturating_sub(fixed.into_iter().map(size).sum());
        // However long its task, an agent must be able to read its results.
        let allowance = allowance.max(self.limits.total / 4);
        let share =
            fair_share(flexible.into_iter().map(size).collect(), allowance).max(SMALLEST_SHARE);
        let mut files = Vec::new();
        for message in messages.iter_mut().filter(|message| !whole(message)) {
            match message {
                Message::User(UserMessage { text, images, .. })
                | Message::Tool(ToolMessage { text, images, .. }) => {
                    if images.len() * IMAGE_WEIGHT > share {
                        images.clear();
                        text.push_str(&format!(
                            "\n{NOTICE_TAG} Its images were left out to make room."
                        ));
                    }
                    if text.len() > share {
                        let path = stem.with_extension(format!("{}.txt", files.len()));
                        let short = ends(
                            text,
                            share,
                            &format!("shortened; the whole text is in {}", path.display()),
                        );
                        files.push((path, std::mem::replace(text, short)));
                    }
                }
                Message::Assistant(reply) => {
                    let share = share / (reply.tool_calls.len() + 1);
                    let before = (reply.text.len(), reply.tool_calls.clone());
                    reply.text =
                        ends(&reply.text, share.max(SMALLEST_SHARE), "shortened to make room");
                    for call in reply
                        .tool_calls
                        .iter_mut()
                        .filter(|call| call.arguments.len() > share.max(SMALLEST_SHARE))
                    {
                        let start = hermes_proto::text::head(&call.arguments, share / 2);
                        call.arguments =
                            serde_json::json!({ "shortened_to_make_room": start }).to_string();
                    }
                    // The provider's data would bring back the long form, or sign a text that is no
                    // longer there.
                    if (reply.text.len(), &reply.tool_calls) != (before.0, &before.1) {
                        reply.provider_data = None;
                    }
                }
            }
        }
        (messages, files)
    }

    /// The original task, the prompt being worked on and every steer; and of the other prompts, the
    /// latest that fit.
    fn instructions(&self) -> Vec<Message> {
        let instructions =
            Vec::from_iter(self.older.iter().filter(|message| is_instruction(message)));
        let mut room = self.limits.total / 4;
        let current = instructions.iter().rposition(|message| is_prompt(message));
        let current = current.filter(|_| !self.tail.iter().any(is_prompt));
        let mut kept = Vec::new();
        for (at, &message) in instructions.iter().enumerate().rev() {
            if is_prompt(message) && at > 0 && Some(at) != current {
                let Some(left) = room.checked_sub(size(std::slice::from_ref(message))) else {
                    continue;
                };
                room = left;
            }
            kept.push(message.clone());
        }
        kept.reverse();
        kept
    }
}

fn is_prompt(message: &Message) -> bool {
    matches!(message, Message::User(user) if user.kind == UserKind::Prompt)
}

/// Whether the message is a prompt, a goal or a steer.
pub fn is_instruction(message: &Message) -> bool {
    let Message::User(user) = message else { return false };
    matches!(user.kind, UserKind::Prompt | UserKind::Goal | UserKind::Steer)
}

pub fn size(messages: &[Message]) -> usize {
    let text = |message: &Message| match message {
        Message::User(user) => user.text.len() + user.images.len() * IMAGE_WEIGHT,
        Message::Tool(result) => result.text.len() + result.images.len() * IMAGE_WEIGHT,
        Message::Assistant(reply) => {
            reply.text.len()
                + reply
                    .tool_calls
                    .iter()
                    .map(|call| call.arguments.len() + FRAME_BYTES)
                    .sum::<usize>()
        }
    };
    messages.iter().map(|message| text(message) + FRAME_BYTES).sum()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn conversation() -> Vec<Message> {
        let mut messages = vec![json!({"role": "user", "kind": "goal", "text": "the task"})];
        for step in 0..6 {
            let ids = [format!("a{step}"), format!("b{step}")];
            let arguments = json!({"content": "é".repeat(step * 100)}).to_string();
            let calls =
                ids.clone().map(|id| json!({"id": id, "name": "t", "arguments": arguments}));
            messages.push(json!({"role": "assistant", "text": "", "tool_calls": calls}));
            messages.extend(ids.map(|id| {
                json!({"role": "tool", "call_id": id, "tool": "t", "text": "🙂".repeat(300), "failed": false})
            }));
            messages
                .push(json!({"role": "user", "kind": "steer", "text": format!("steer {step}")}));
        }
        serde_json::from_value(messages.into()).unwrap()
    }

    #[test]
    fn at_every_cut_calls_keep_their_results_and_words_stay_whole() {
        let messages = conversation();
        let instructions = |messages: &[Message]| {
            Vec::from_iter(messages.iter().filter(|m| is_instruction(m)).cloned())
        };
        let mut cuts = std::collections::BTreeSet::new();
        for tail in (0..size(&messages) + 50).step_by(25) {
            let plan = CompactionPlan::new(
                &messages,
                SizeLimits { total: 2 * tail, tail, clips_instructions: false },
            );
            cuts.insert(plan.older.len());
            let (preface, _) = plan.finish(Some("summary".into()), Path::new("/stem"));
            assert_eq!(instructions(&preface), instructions(&messages));
            assert!(size(&preface) <= (2 * tail).max(1800) + 300, "{} for {tail}", size(&preface));
            let mut open = Vec::new();
            for message in &preface {
                match message {
                    Message::Tool(result) => assert_eq!(open.remove(0), &result.call_id),
                    Message::User(_) => assert!(open.is_empty()),
                    Message::Assistant(reply) => {
                        assert!(open.is_empty());
                        open.extend(reply.tool_calls.iter().map(|call| &call.id));
                        for call in &reply.tool_calls {
                            assert!(
                                serde_json::from_str::<serde_json::Value>(&call.arguments)
                                    .unwrap()
                                    .is_object()
                            );
                        }
                    }
                }
            }
            assert!(open.is_empty());
        }
        assert_eq!(cuts.len(), 12, "before each reply and each user message that has been seen");
    }
}
