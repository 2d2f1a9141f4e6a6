//! A history as one endpoint may be sent it: only its own provider data, and only images it takes.
//!
//! What a message becomes does not depend on those after it, so each request extends the last. The
//! exceptions are a concession, and the point at which old images make room for new ones.

use std::borrow::Cow;

use hermes_core::epoch::Epoch;
use hermes_proto::history::{AssistantMessage, Message, ToolMessage};
use hermes_proto::image::Image;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::dialect::Dialect;
use super::endpoint::Endpoint;
use super::failure::{Failure, Kind};
use super::family::Family;
use super::providers::{OPENAI, OPENROUTER};

/// The field of provider data that lists what was given up to get that reply.
pub const CONCEDED: &str = "conceded";

/// Past either limit some provider refuses a request.
const MAX_IMAGES: usize = 20;
const MAX_IMAGE_BYTES: usize = 16 << 20;

const REFUSED: &str = "this model did not accept it";
const CROWDED_OUT: &str = "it has made room for newer images";
const ABOUT_REASONING: &[&str] = &["encrypted", "signature", "thinking` block", "thinking block"];

/// What is left out after a server has refused a request. The reply records it, so that later
/// requests leave out the same, also after a restart.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Concession {
    /// Those since the last reply.
    NewImages,
    AllImages,
    Reasoning,
    /// The server wants `max_completion_tokens`, and not `max_tokens`.
    OlderCapName,
    /// The server does not know `reasoning_content`.
    Padding,
}

pub struct View<'a> {
    pub endpoint: &'a Endpoint,
    pub epoch: &'a Epoch,
    /// As the server calls it.
    pub model: Cow<'a, str>,
    pub family: Family,
    pub has_newer_cap_name: bool,
    pub refuses_padding: bool,
    /// Results are in the order of their calls, since some servers match them by position.
    pub turns: Vec<Turn<'a>>,
}

pub enum Turn<'a> {
    User(Content<'a>),
    /// With its provider data, or null.
    Assistant(&'a AssistantMessage, &'a Value),
    Result(&'a ToolMessage, Content<'a>),
}

pub struct Content<'a> {
    /// With a note for each image that is left out.
    pub text: Cow<'a, str>,
    pub images: &'a [Image],
}

impl<'a> View<'a> {
    pub fn new(
        endpoint: &'a Endpoint,
        epoch: &'a Epoch,
        history: &'a [Message],
        conceded: &[Concession],
    ) -> Self {
        let (family, origin) = (Family::of(&epoch.model), endpoint.origin(&epoch.model));
        let own = |message: &'a AssistantMessage| {
            let data = message.provider_data.as_ref().filter(|data| data.origin == origin);
            data.map_or(&Value::Null, |data| &data.data)
        };
        // Claude signs its thinking together with everything before it.
        let is_bound = family.is("claude")
            || (endpoint.dialect == Dialect::Messages
                && !family.is_any(&["deepseek", "glm", "kimi", "minimax"]));
        let mut cuts = Cuts::new(history, &family, is_bound, epoch.inherited);
        for (at, message) in history.iter().enumerate() {
            match message {
                Message::Assistant(reply) => {
                    let conceded = own(reply).get(CONCEDED).map(Vec::<Concession>::deserialize);
                    cuts.reply(at, &conceded.and_then(Result::ok).unwrap_or_default());
                }
                _ => cuts.count_images(at),
            }
        }
        cuts.reply(history.len(), conceded);

        let turn = |(at, message): (usize, &'a Message)| match message {
            Message::User(user) => Turn::User(cuts.content(at, &user.text)),
            Message::Tool(result) => Turn::Result(result, cuts.content(at, &result.text)),
            Message::Assistant(reply) if at < cuts.data_from => {
                Turn::Assistant(reply, &Value::Null)
            }
            Message::Assistant(reply) => Turn::Assistant(reply, own(reply)),
        };
        let mut turns: Vec<_> = history.iter().enumerate().map(turn).collect();
        order_results(&mut turns);
        let is_gateway = endpoint.is(&OPENROUTER);
        let has_newer_cap_name = cuts.made.contains(&Concession::OlderCapName)
            || endpoint.is(&OPENAI)
            || (!is_gateway
                && endpoint.facts.reasons.unwrap_or(family.gpt_version() >= Some((5, 0))));
        let refuses_padding = cuts.made.contains(&Concession::Padding);
        let model = endpoint.wire_name(&epoch.model);
        Self { endpoint, epoch, model, family, has_newer_cap_name, refuses_padding, turns }
    }

    pub fn images(&self) -> impl Iterator<Item = &'a Image> {
        self.turns.iter().flat_map(Turn::images)
    }

    /// What to leave out of the next try, if the refusal may be about that.
    pub fn concession(&self, failure: &Failure, made: &[Concession]) -> Option<Concession> {
        let said = failure.server_message().to_lowercase();
        if failure.is_about_request && self.endpoint.dialect == Dialect::Chat {
            if said.contains("max_completion_tokens")
                && !self.has_newer_cap_name
                && self.endpoint.max_tokens.is_some()
            {
                return Some(Concession::OlderCapName);
            }
            let is_unknown = ["unsupported", "not permitted", "unknown", "unrecognized"];
            if said.contains("reasoning_content")
                && is_unknown.iter().any(|words| said.contains(words))
                && !self.refuses_padding
            {
                return Some(Concession::Padding);
            }
        }
        let has_data = |turn: &Turn| matches!(turn, Turn::Assistant(_, data) if !data.is_null());
        if failure.is_about_request
            && ABOUT_REASONING.iter().any(|phrase| said.contains(phrase))
            && self.turns.iter().any(has_data)
        {
            return Some(Concession::Reasoning);
        }
        // llama.cpp answers 500 and OpenRouter 404, but both say why.
        let names_images = matches!(failure.kind, Kind::ServerError | Kind::NotFound)
            && ["image", "multimodal", "vision"].iter().any(|word| said.contains(word));
        let unanswered = self.turns.iter().rev().take_while(|t| !matches!(t, Turn::Assistant(..)));
        if !(failure.is_about_request || names_images) || self.images().next().is_none() {
            None
        } else if unanswered.flat_map(Turn::images).next().is_some() {
            Some(Concession::NewImages)
        } else {
            Some(Concession::AllImages).filter(|all| !made.contains(all))
        }
    }
}

impl<'a> Turn<'a> {
    pub fn images(&self) -> &'a [Image] {
        match self {
            Self::User(content) | Self::Result(_, content) => content.images,
            Self::Assistant(..) => &[],
        }
    }

    pub fn is_result(&self) -> bool {
        matches!(self, Self::Result(..))
    }
}

pub fn data_url(image: &Image) -> String {
    format!("data:{};base64,{}", image.media_type, image.data)
}

/// Heads an image that cannot stand in the result that it belongs to.
pub fn caption(image: &Image) -> String {
    format!("[Hermes] The image {:?}, from the tool result above:", image.name)
}

fn order_results(turns: &mut [Turn]) {
    for step in turns.chunk_by_mut(|_, next| next.is_result()) {
        if let [Turn::Assistant(reply, _), results @ ..] = step
            && results.len() > 1
        {
            results.sort_by_cached_key(|turn| match turn {
                Turn::Result(result, _) => {
                    reply.tool_calls.iter().position(|call| call.id == result.call_id)
                }
                _ => None,
            });
        }
    }
}

/// What is left out, worked out from the first message to the last.
struct Cuts<'a> {
    history: &'a [Message],
    /// For each message, why its images are not sent.
    unsent: Vec<Option<&'static str>>,
    /// Messages whose images are sent.
    shown: Vec<usize>,
    /// Provider data is sent from this message on.
    data_from: usize,
    is_bound: bool,
    after_reply: usize,
    made: Vec<Concession>,
}

impl<'a> Cuts<'a> {
    fn new(history: &'a [Message], family: &Family, is_bound: bool, inherited: usize) -> Self {
        let unsent =
            vec![family.is_text_only().then_some("this model reads only text"); history.len()];
        let data_from = if is_bound { inherited } else { 0 };
        let (shown, made) = Default::default();
        Self { history, unsent, shown, data_from, is_bound, after_reply: 0, made }
    }

    fn images(&self, at: usize) -> &'a [Image] {
        match &self.history[at] {
            Message::User(user) => &user.images,
            Message::Tool(result) => &result.images,
            Message::Assistant(_) => &[],
        }
    }

    fn count_images(&mut self, at: usize) {
        if self.images(at).is_empty() || self.unsent[at].is_some() {
            return;
        }
        self.shown.push(at);
        let exceeds = |cuts: &Self, share: usize| {
            let images = cuts.shown.iter().flat_map(|&at| cuts.images(at));
            images.clone().count() > MAX_IMAGES / share
                || images.map(|image| image.data.len()).sum::<usize>() > MAX_IMAGE_BYTES / share
        };
        if exceeds(self, 1) {
            // Half at a time, since each cut costs the prompt cache.
            while self.shown.len() > 1 && exceeds(self, 2) {
                self.unsent[self.shown.remove(0)] = Some(CROWDED_OUT);
            }
            self.change_prefix(at);
        }
    }

    fn reply(&mut self, at: usize, conceded: &[Concession]) {
        for concession in conceded {
            match concession {
                Concession::NewImages => self.refuse_images(self.after_reply),
                Concession::AllImages => {
                    self.refuse_images(0);
                    self.change_prefix(at);
                }
                Concession::Reasoning => self.data_from = self.data_from.max(at),
                Concession::OlderCapName | Concession::Padding => self.made.push(*concession),
            }
        }
        self.after_reply = at + 1;
    }

    fn refuse_images(&mut self, from: usize) {
        for at in self.shown.extract_if(.., |at| *at >= from) {
            self.unsent[at] = Some(REFUSED);
        }
    }

    fn change_prefix(&mut self, at: usize) {
        if self.is_bound {
            self.data_from = self.data_from.max(at);
        }
    }

    fn content(&self, at: usize, text: &'a str) -> Content<'a> {
        let mut content = Content { text: text.into(), images: self.images(at) };
        if let Some(why) = self.unsent[at] {
            for image in std::mem::take(&mut content.images) {
                let note = format!("\n[Hermes] The image {:?} is not shown: {why}.", image.name);
                content.text.to_mut().push_str(&note);
            }
        }
        content
    }
}
