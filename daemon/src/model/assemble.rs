//! Builds a reply from the bytes of a response, however they were cut into chunks.

use hermes_proto::history::{AssistantMessage, Message, ProviderData};
use hermes_proto::subagent::Tokens;
use serde_json::Value;

use super::calls::{Repairer, check_count};
use super::failure::{Failure, Kind};
use super::json::Pieces;
use super::sse::Payloads;
use super::{BYTES_PER_TOKEN, MAX_REPLY_BYTES, Reply};

/// Reads one dialect's events into a draft, and keeps what its provider wants back.
pub trait Reader: Send {
    fn read(&mut self, payload: &str, draft: &mut Draft, on_text: OnText) -> Result<(), Failure>;

    /// An object, or null for nothing. `ids` are the final ones of the draft's calls; a call that
    /// was dropped has none.
    fn provider_data(&mut self, ids: &[Option<String>]) -> Value;
}

pub type OnText<'a> = &'a dyn Fn(&str);

#[derive(Default)]
pub struct Draft {
    pub text: Pieces,
    pub calls: Vec<Call>,
    pub tokens: Tokens,
    /// The model has finished; usage may still follow.
    pub ending: Option<Ending>,
    /// Nothing more will follow.
    pub done: bool,
    /// Of what is kept, without the framing, which can be a hundred times as large.
    pub bytes: usize,
}

#[derive(Default)]
pub struct Call {
    pub id: String,
    pub name: String,
    pub arguments: Pieces,
}

/// Those that cut a reply short hold the provider's word for it.
pub enum Ending {
    Whole,
    AtLimit(String),
    Filtered(String),
}

impl Draft {
    pub fn say(&mut self, text: &str, on_text: OnText) {
        if !text.is_empty() {
            self.text.push_text(text);
            self.bytes += text.len();
            on_text(text);
        }
    }

    /// Returns its place in `calls`.
    pub fn open_call(&mut self, id: &str, name: &str, arguments: &str) -> Result<usize, Failure> {
        check_count(self.calls.len())?;
        let mut call = Call { id: id.into(), name: name.into(), ..Call::default() };
        call.arguments.push_text(arguments);
        self.bytes += id.len() + name.len() + arguments.len();
        self.calls.push(call);
        Ok(self.calls.len() - 1)
    }
}

pub struct Assembler {
    payloads: Payloads,
    reader: Box<dyn Reader>,
    draft: Draft,
    origin: String,
    /// For a server that reports no usage.
    input_estimate: u64,
}

impl Assembler {
    pub fn new(reader: Box<dyn Reader>, origin: String, input_estimate: u64) -> Self {
        let (payloads, draft) = Default::default();
        Self { payloads, reader, draft, origin, input_estimate }
    }

    pub fn feed(&mut self, bytes: &[u8], on_text: OnText) -> Result<(), Failure> {
        let Self { payloads, reader, draft, .. } = self;
        let result = payloads.feed(bytes, &mut |payload| read(reader, payload, draft, on_text));
        self.unless_whole(result)
    }

    pub fn end_of_stream(&mut self, on_text: OnText) -> Result<(), Failure> {
        let Self { payloads, reader, draft, .. } = self;
        let result = payloads.finish(&mut |payload| read(reader, payload, draft, on_text));
        self.unless_whole(result)
    }

    pub fn is_whole(&self) -> bool {
        self.draft.ending.is_some()
    }

    pub fn is_done(&self) -> bool {
        self.draft.done
    }

    /// Reaches new heights only while the reply itself grows.
    pub fn progress(&self) -> usize {
        self.draft.bytes + self.payloads.buffered()
    }

    /// Whether the model has done work that is paid for.
    pub fn has_begun(&self) -> bool {
        self.draft.bytes > 0 || self.draft.tokens.total() > 0 || self.is_whole()
    }

    /// So far: as reported, or else by estimate.
    pub fn tokens(&self) -> Tokens {
        let mut tokens = self.draft.tokens;
        let output_estimate = self.draft.bytes.div_ceil(BYTES_PER_TOKEN) as u64;
        for (count, estimate) in
            [(&mut tokens.input, self.input_estimate), (&mut tokens.output, output_estimate)]
        {
            if *count == 0 {
                (*count, tokens.estimated) = (estimate, true);
            }
        }
        tokens
    }

    pub fn finish(self, history: &[Message]) -> Result<Reply, Failure> {
        let tokens = self.tokens();
        let Self { mut reader, draft, origin, .. } = self;
        let is_call = |c: &Call| !(c.id.is_empty() && c.name.is_empty() && c.arguments.is_empty());
        let last_call = draft.calls.iter().rposition(is_call);
        let text = draft.text.into_string();
        let is_empty = text.trim().is_empty() && last_call.is_none();
        let cut_short = match draft.ending {
            Some(Ending::AtLimit(reason)) => Some(format!(
                "the reply was cut off at the output limit (`{reason}`); raise `model.max_tokens`, \
                 or ask for less at a time"
            )),
            Some(Ending::Filtered(reason)) => {
                Some(format!("the provider's content filter stopped the reply (`{reason}`)"))
            }
            Some(Ending::Whole) => None,
            None if draft.done && !is_empty => None,
            None if draft.bytes == 0 => {
                return Err(Failure::new(Kind::Broken, "the stream ended with no reply in it"));
            }
            None => return Err(Failure::new(Kind::Broken, "the stream ended in mid-reply")),
        };
        match &cut_short {
            Some(why) if last_call.is_none() => return Err(Failure::cut_short(why, text)),
            _ if is_empty => {
                return Err(Failure::new(Kind::Final, "the model sent an empty reply"));
            }
            _ => {}
        }

        let mut repairer = Repairer::new(if last_call.is_none() { &[] } else { history });
        let mut ids = vec![None; draft.calls.len()];
        for (at, call) in draft.calls.into_iter().enumerate().filter(|(_, call)| is_call(call)) {
            let cut_off = cut_short.is_some() && Some(at) == last_call;
            let id = repairer.add(&call.id, &call.name, &call.arguments.into_string(), cut_off)?;
            ids[at] = Some(id.to_owned());
        }
        let data = reader.provider_data(&ids);
        let provider_data = (!data.is_null()).then_some(ProviderData { origin, data });
        let message = AssistantMessage { text, tool_calls: repairer.into_calls(), provider_data };
        Ok(Reply { message, tokens })
    }

    /// A garbled tail is no reason to pay for a finished reply twice.
    fn unless_whole(&mut self, result: Result<(), Failure>) -> Result<(), Failure> {
        match result {
            Err(failure) if failure.kind == Kind::Broken && self.is_whole() => {
                self.draft.done = true;
                Ok(())
            }
            result => result,
        }
    }
}

fn read(
    reader: &mut Box<dyn Reader>,
    payload: &str,
    draft: &mut Draft,
    on_text: OnText,
) -> Result<(), Failure> {
    draft.done |= payload == "[DONE]";
    if draft.done || !payload.starts_with(['{', '[']) {
        return Ok(());
    }
    reader.read(payload, draft, on_text)?;
    if draft.bytes > MAX_REPLY_BYTES { Err(Failure::too_large()) } else { Ok(()) }
}
