//! A reply that is no answer: the model is told what was wrong with it, and asked again.

use hermes_proto::event::Body;
use hermes_proto::history::{AssistantMessage, Message, NOTICE_TAG, UserKind, UserMessage};
use hermes_proto::subagent::{Status, Tokens};

use super::{AgentIndex, Tree};
use crate::records::AgentRun;
use crate::step::ReplyFlaw;

/// After this many in a row, the agent fails.
const MAX_FLAWED_REPLIES: u32 = 4;

impl Tree {
    pub(super) fn take_flawed_reply(
        &mut self,
        at: AgentIndex,
        reply: AssistantMessage,
        flaw: ReplyFlaw,
        follows_work: bool,
        tokens: Tokens,
    ) {
        self.count_request(at, tokens);
        let has_text = !reply.text.trim().is_empty();
        let (problem, advice) = wording(flaw, has_text);
        let run = &mut self.edit(at).run;
        run.flawed_replies += 1;
        let attempt = run.flawed_replies;
        if flaw == ReplyFlaw::Cut && has_text {
            run.note_text(&reply.text);
            run.text_is_cut = true;
            let text = reply.text.clone();
            let (tool_calls, reasoning) = Default::default();
            self.emit(at, Body::AssistantMessage { text, tool_calls, tokens, reasoning });
        } else {
            // What was cut turned out to be the start of something that is no answer.
            if has_text && std::mem::take(&mut run.text_is_cut) {
                run.last_text.clear();
            }
            self.emit(at, Body::UsageCharged { tokens });
            let follows_work = follows_work && !self[at].state.run.last_command_failed;
            if flaw == ReplyFlaw::Empty && follows_work && attempt > 1 {
                return self.accept_silence(at);
            }
            if attempt < MAX_FLAWED_REPLIES {
                self.emit(
                    at,
                    Body::ModelRetry { attempt, wait_seconds: 0.0, error: problem.into() },
                );
            }
        }
        if has_text {
            self.edit(at).run.unseen_steers.clear();
            self.append(at, Message::Assistant(reply));
        }
        if attempt >= MAX_FLAWED_REPLIES {
            let fix = match flaw {
                ReplyFlaw::Cut => "raise `model.max_tokens`, or ask for less at a time",
                ReplyFlaw::Empty => "try again, or pick another model",
                ReplyFlaw::CallAsText => {
                    "pick a model that can call tools; llama.cpp also needs --jinja, and vLLM \
                     --enable-auto-tool-choice"
                }
            };
            let error = format!("{problem}, and {attempt} replies in a row were no answer; {fix}");
            return self.conclude(at, Status::Failed, Some(error));
        }
        self.deliver(at, UserMessage::new(UserKind::Notice, format!("{NOTICE_TAG} {advice}")));
    }

    /// Accepts an empty reply as the end, when the model has done its work and ignored a request
    /// for a report.
    fn accept_silence(&mut self, at: AgentIndex) {
        let unread_results = self[at].has_unread_results();
        let state = self.edit(at);
        state.lifecycle.set_needs_request(unread_results);
        let run = &mut state.run;
        run.flawed_replies = 0;
        run.unseen_steers.clear();
        if run.last_text.is_empty() {
            run.last_text = "The model ended without a report.".into();
            run.last_steps.iter().for_each(|step| run.last_text += &format!("\n- {step}"));
        }
        if self.ends_without_subagents(at) || (self[at].live_below == 0 && !unread_results) {
            self.verify_completion(at);
        }
    }
}

impl AgentRun {
    /// Records a reply's text, appending it if the reply before was cut off.
    pub(super) fn note_text(&mut self, text: &str) {
        self.output = None;
        if std::mem::take(&mut self.text_is_cut) {
            self.last_text += text;
        } else if !text.trim().is_empty() {
            self.last_text = text.into();
        }
    }
}

/// Describes the flaw to a person, and advises the model.
fn wording(flaw: ReplyFlaw, has_text: bool) -> (&'static str, &'static str) {
    match flaw {
        ReplyFlaw::Empty => (
            "the model sent an empty reply",
            "Your last reply was empty. If work remains, go on with it. If not, give your answer.",
        ),
        ReplyFlaw::Cut if has_text => (
            "the reply was cut off at the output limit",
            "Your last reply was cut off at the output limit. Go on from exactly where it ends, \
             and repeat nothing.",
        ),
        ReplyFlaw::Cut => (
            "the model thought until it reached the output limit",
            "Your last reply reached the output limit while you were still thinking. Think less, \
             and take one small step.",
        ),
        ReplyFlaw::CallAsText => (
            "the model wrote a tool call as text, so it did not run",
            "Your last reply wrote a tool call as text, and nothing ran. Make it as a real tool \
             call. If you meant only to show one, put it in a code block that is marked `text`.",
        ),
    }
}
