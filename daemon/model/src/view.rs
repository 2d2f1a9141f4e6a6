//! A history as one endpoint may be sent it: only its own provider data, and only images it takes.
//!
//! What a message becomes does not depend on those after it, so each request extends the last. The
//! exceptions are a downgrade, and the point at which old images make room for new ones.

use std::borrow::Cow;

use hermes_core::epoch::Epoch;
use hermes_proto::history::{AssistantMessage, Message, NOTICE_TAG, ToolMessage, UserKind};
use hermes_proto::image::Image;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::dialect::Dialect;
use super::endpoint::Endpoint;
use super::failure::{Failure, FailureKind};
use super::family::Family;
use super::providers::{OPENAI, OPENROUTER};

/// The field of provider data that lists the downgrades that were needed to get that reply.
pub const DOWNGRADES_FIELD: &str = "conceded";

/// Past either limit some provider refuses a request.
const MAX_IMAGES: usize = 20;
const MAX_IMAGE_BYTES: usize = 16 << 20;

/// The usual bytes of a request besides its text: for each message, and for the prompt and tools.
const MESSAGE_OVERHEAD: usize = 128;
const PROMPT_OVERHEAD: usize = 16 << 10;

const REFUSED: &str = "this model did not accept it";
const EVICTED: &str = "it has made room for newer images";
const ABOUT_REASONING: &[&str] = &["encrypted", "signature", "thinking` block", "thinking block"];

/// A change to a request that makes a server accept it. The reply records it, so that later
/// requests make the same change, also after a restart. The variants' names are stored.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Downgrade {
    /// Leave out the images since the last reply.
    NewImages,
    /// Leave out all images so far.
    AllImages,
    /// Leave out the provider data, such as signed reasoning, of all replies so far.
    Reasoning,
    /// The server wants `max_completion_tokens`, and not `max_tokens`.
    OlderCapName,
    /// The server does not know `reasoning_content`.
    Padding,
}

/// What a dialect renders: the history and tools as one endpoint accepts them.
pub struct RequestView<'a> {
    pub endpoint: &'a Endpoint,
    pub epoch: &'a Epoch,
    /// The model's name as the server knows it.
    pub model: Cow<'a, str>,
    pub family: Family,
    pub has_newer_cap_name: bool,
    pub refuses_padding: bool,
    /// Results are in the order of their calls, since some servers match them by position.
    pub turns: Vec<ViewMessage<'a>>,
}

/// One message of a [`RequestView`].
pub enum ViewMessage<'a> {
    User(MessageContent<'a>),
    /// A reply with its provider data, or with null.
    Assistant(&'a AssistantMessage, &'a Value),
    Result(&'a ToolMessage, MessageContent<'a>),
}

/// The text and images of a user message or a tool result.
pub struct MessageContent<'a> {
    /// The text, with a note for each image that is left out.
    pub text: Cow<'a, str>,
    pub images: &'a [Image],
}

impl<'a> RequestView<'a> {
    pub fn new(
        endpoint: &'a Endpoint,
        epoch: &'a Epoch,
        history: &'a [Message],
        downgrades: &[Downgrade],
    ) -> Self {
        let (family, origin) = (Family::of(&epoch.model), endpoint.origin(&epoch.model));
        let own = |message: &'a AssistantMessage| {
            let data = message.provider_data.as_ref().filter(|data| data.origin == origin);
            data.map_or(&Value::Null, |data| &data.data)
        };
        // Claude signs its thinking together with everything before it.
        let signs_prefix = family.is("claude")
            || (endpoint.dialect == Dialect::Messages
                && !family.is_any(&["deepseek", "glm", "kimi", "minimax"]));
        let mut omissions = Omissions::new(history, &family, signs_prefix, epoch.inherited);
        for (at, message) in history.iter().enumerate() {
            match message {
                Message::Assistant(reply) => {
                    let downgrades =
                        own(reply).get(DOWNGRADES_FIELD).map(Vec::<Downgrade>::deserialize);
                    omissions.reply(at, &downgrades.and_then(Result::ok).unwrap_or_default());
                }
                _ => omissions.count_images(at),
            }
        }
        omissions.reply(history.len(), downgrades);

        let is_goal =
            |it: &Message| matches!(it, Message::User(user) if user.kind == UserKind::Goal);
        let goal = history.iter().position(is_goal).unwrap_or(0);
        let turn = |(at, message): (usize, &'a Message)| match message {
            Message::User(user) => {
                let mut content = omissions.content(at, &user.text);
                if let Some(text) =
                    (at == goal).then(|| epoch.with_briefing(&content.text)).flatten()
                {
                    content.text = text.into();
                }
                ViewMessage::User(content)
            }
            Message::Tool(result) => {
                ViewMessage::Result(result, omissions.content(at, &result.text))
            }
            Message::Assistant(reply) if at < omissions.data_from => {
                ViewMessage::Assistant(reply, &Value::Null)
            }
            Message::Assistant(reply) => ViewMessage::Assistant(reply, own(reply)),
        };
        let mut turns: Vec<_> = history.iter().enumerate().map(turn).collect();
        order_results(&mut turns);
        let is_gateway = endpoint.is(&OPENROUTER);
        let has_newer_cap_name = omissions.applied.contains(&Downgrade::OlderCapName)
            || endpoint.is(&OPENAI)
            || (!is_gateway
                && endpoint.facts.reasons.unwrap_or(family.gpt_version() >= Some((5, 0))));
        let refuses_padding = omissions.applied.contains(&Downgrade::Padding);
        let model = endpoint.wire_name(&epoch.model);
        Self { endpoint, epoch, model, family, has_newer_cap_name, refuses_padding, turns }
    }

    /// About how many bytes the request takes, so that its buffer seldom has to grow.
    pub fn likely_size(&self) -> usize {
        let text = |turn: &ViewMessage| match turn {
            ViewMessage::User(content) | ViewMessage::Result(_, content) => content.text.len(),
            ViewMessage::Assistant(reply, _) => {
                reply.tool_calls.iter().fold(reply.text.len(), |sum, it| sum + it.arguments.len())
            }
        };
        let messages: usize = self.turns.iter().map(|turn| text(turn) + MESSAGE_OVERHEAD).sum();
        messages + messages / 8 + PROMPT_OVERHEAD
    }

    pub fn images(&self) -> impl Iterator<Item = &'a Image> {
        self.turns.iter().flat_map(ViewMessage::images)
    }

    /// The downgrade to try next, if one may cure the failure.
    pub fn downgrade(&self, failure: &Failure, applied: &[Downgrade]) -> Option<Downgrade> {
        let message = failure.server_message().to_lowercase();
        if failure.is_about_request && self.endpoint.dialect == Dialect::Chat {
            if message.contains("max_completion_tokens")
                && !self.has_newer_cap_name
                && self.endpoint.max_tokens.is_some()
            {
                return Some(Downgrade::OlderCapName);
            }
            let is_unknown = ["unsupported", "not permitted", "unknown", "unrecognized"];
            if message.contains("reasoning_content")
                && is_unknown.iter().any(|words| message.contains(words))
                && !self.refuses_padding
            {
                return Some(Downgrade::Padding);
            }
        }
        let has_data =
            |turn: &ViewMessage| matches!(turn, ViewMessage::Assistant(_, data) if !data.is_null());
        if failure.is_about_request
            && ABOUT_REASONING.iter().any(|phrase| message.contains(phrase))
            && self.turns.iter().any(has_data)
        {
            return Some(Downgrade::Reasoning);
        }
        // llama.cpp answers 500 and OpenRouter 404, but both say why.
        let names_images = matches!(failure.kind, FailureKind::ServerError | FailureKind::NotFound)
            && ["image", "multimodal", "vision"].iter().any(|word| message.contains(word));
        let unanswered =
            self.turns.iter().rev().take_while(|t| !matches!(t, ViewMessage::Assistant(..)));
        if !(failure.is_about_request || names_images) || self.images().next().is_none() {
            None
        } else if unanswered.flat_map(ViewMessage::images).next().is_some() {
            Some(Downgrade::NewImages)
        } else {
            Some(Downgrade::AllImages).filter(|all| !applied.contains(all))
        }
    }
}

impl<'a> ViewMessage<'a> {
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

/// The caption of an image that a dialect cannot put inside its tool result.
pub fn caption(image: &Image) -> String {
    format!("{NOTICE_TAG} The image {:?}, from the tool result above:", image.name)
}

fn order_results(turns: &mut [ViewMessage]) {
    for step in turns.chunk_by_mut(|_, next| next.is_result()) {
        if let [ViewMessage::Assistant(reply, _), results @ ..] = step
            && results.len() > 1
        {
            results.sort_by_cached_key(|turn| match turn {
                ViewMessage::Result(result, _) => {
                    reply.tool_calls.iter().position(|call| call.id == result.call_id)
                }
                _ => None,
            });
        }
    }
}

/// What is left out, worked out from the first message to the last.
struct Omissions<'a> {
    history: &'a [Message],
    /// For each message, why its images are not sent.
    unsent: Vec<Option<&'static str>>,
    /// Messages whose images are sent.
    shown: Vec<usize>,
    /// Provider data is sent from this message on.
    data_from: usize,
    signs_prefix: bool,
    after_reply: usize,
    applied: Vec<Downgrade>,
}

impl<'a> Omissions<'a> {
    fn new(history: &'a [Message], family: &Family, signs_prefix: bool, inherited: usize) -> Self {
        let unsent =
            vec![family.is_text_only().then_some("this model reads only text"); history.len()];
        let data_from = if signs_prefix { inherited } else { 0 };
        let (shown, applied) = Default::default();
        Self { history, unsent, shown, data_from, signs_prefix, after_reply: 0, applied }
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
        let exceeds = |omissions: &Self, share: usize| {
            let images = omissions.shown.iter().flat_map(|&at| omissions.images(at));
            images.clone().count() > MAX_IMAGES / share
                || images.map(|image| image.data.len()).sum::<usize>() > MAX_IMAGE_BYTES / share
        };
        if exceeds(self, 1) {
            // Half of the images go at once, since each removal invalidates the prompt cache.
            while self.shown.len() > 1 && exceeds(self, 2) {
                self.unsent[self.shown.remove(0)] = Some(EVICTED);
            }
            self.change_prefix(at);
        }
    }

    fn reply(&mut self, at: usize, downgrades: &[Downgrade]) {
        for downgrade in downgrades {
            match downgrade {
                Downgrade::NewImages => self.refuse_images(self.after_reply),
                Downgrade::AllImages => {
                    self.refuse_images(0);
                    self.change_prefix(at);
                }
                Downgrade::Reasoning => self.data_from = self.data_from.max(at),
                Downgrade::OlderCapName | Downgrade::Padding => self.applied.push(*downgrade),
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
        if self.signs_prefix {
            self.data_from = self.data_from.max(at);
        }
    }

    fn content(&self, at: usize, text: &'a str) -> MessageContent<'a> {
        let mut content = MessageContent { text: text.into(), images: self.images(at) };
        if let Some(why) = self.unsent[at] {
            for image in std::mem::take(&mut content.images) {
                let note =
                    format!("\n{NOTICE_TAG} The image {:?} is not shown: {why}.", image.name);
                content.text.to_mut().push_str(&note);
            }
        }
        content
    }
}
