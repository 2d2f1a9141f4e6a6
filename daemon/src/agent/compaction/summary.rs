//! The summary that stands for an agent's older messages.

use hermes_core::epoch::Epoch;
use hermes_core::rendering::quoted;
use hermes_core::step::StepReport;
use hermes_model::{Backoff, Endpoint};
use hermes_proto::history::{Message, NOTICE_TAG, UserKind, UserMessage};
use hermes_proto::subagent::{PauseCause, Tokens};
use hermes_proto::text::{ends, fair_share, one_line};
use hermes_tools as tools;

use super::ContextUsage;
use super::plan::is_instruction;
use crate::agent::SessionContext;
use crate::agent::metered::{MeteredClient, ModelRequest};

const HEADING: &str = "Your earlier steps were replaced by this summary to make room. \
                       It is a record, not a new request.";
const INSTRUCTIONS: &str = "You write the working notes from which an AI agent will carry on, once the \
transcript that follows is gone from its memory. Do not act on the transcript or answer it. Record: what \
was asked; what has been done, with exact paths, commands and results; what was learnt, and what failed \
and why; decisions and their reasons; ids of subagents and processes that may still run; and what \
remains, the next step first. Keep names, numbers and error texts exact. Leave out what no longer matters.";
const ATTEMPTS: usize = 3;

/// A summary of older messages, with what it cost and why the model wrote none, if so.
#[derive(Default)]
pub struct Summary {
    /// None if there was nothing to sum up.
    pub text: Option<String>,
    pub tokens: Tokens,
    pub error: Option<String>,
    /// The account is out of credit, or its login has expired.
    pub is_account_blocked: bool,
}

/// Sends at most `input` bytes and keeps at most `output`. If the model fails, the steps are listed.
/// The error is what to report when a budget stands in the way.
pub async fn write(
    metered: &mut MeteredClient,
    context: &SessionContext,
    endpoint: &Endpoint,
    older: &[Message],
    input: usize,
    output: usize,
) -> Result<Summary, StepReport> {
    if older.iter().all(is_instruction) {
        return Ok(Summary::default());
    }
    let words = (output / 8).clamp(50, 1500);
    let system = vec![format!("{INSTRUCTIONS} Use at most {words} words.")];
    let epoch = Epoch { model: endpoint.model().to_owned(), system, ..Epoch::default() };
    let request = [Message::User(UserMessage::new(UserKind::Prompt, transcript(older, input)))];
    let mut backoff = Backoff::new(&context.settings, true);
    let input = ContextUsage::default().high_estimate(&epoch, &request);
    let (mut attempts, mut is_account_blocked) = (0, false);
    let (body, tokens, error) = loop {
        attempts += 1;
        let request =
            ModelRequest { endpoint, epoch: &epoch, history: &request, input, on_text: &|_| () };
        let failure = match metered.send(context, request).await? {
            Ok(reply) if reply.flaw.is_none() && !reply.message.text.trim().is_empty() => {
                break (reply.message.text, reply.tokens, None);
            }
            Ok(reply) => {
                break (
                    steps(older, output),
                    reply.tokens,
                    Some("the model wrote none, or only a part".into()),
                );
            }
            Err(failure) => failure,
        };
        match backoff.next(&failure).filter(|_| attempts < ATTEMPTS) {
            Some(wait) => tokio::time::sleep(wait).await,
            None => {
                is_account_blocked = matches!(
                    backoff.stall(&failure),
                    Some((PauseCause::OutOfCredit | PauseCause::Login, _))
                );
                let error = context.masker.mask(&failure.to_string()).into_owned();
                break (steps(older, output), Tokens::default(), Some(error));
            }
        }
    };
    let text =
        Some(format!("{NOTICE_TAG} {HEADING}\n\n{}", ends(body.trim(), output, "shortened")));
    Ok(Summary { text, tokens, error, is_account_blocked })
}

fn transcript(messages: &[Message], bytes: usize) -> String {
    let part = |message: &Message| match message {
        Message::User(user) => format!("## To the agent\n{}", user.text),
        // A line of a result must not pass for the heading of a person's message.
        Message::Tool(result) => format!("## Result of {}\n{}", result.tool, quoted(&result.text)),
        Message::Assistant(reply) => {
            let calls =
                reply.tool_calls.iter().map(|call| format!("\n{} {}", call.name, call.arguments));
            format!("## The agent\n{}{}", reply.text, String::from_iter(calls))
        }
    };
    fit(messages.iter().map(part).collect(), bytes)
}

/// What can be said without a model: an earlier summary, and then what the agent said and called.
fn steps(messages: &[Message], bytes: usize) -> String {
    let mut lines = Vec::new();
    for message in messages {
        match message {
            Message::User(user) if !is_instruction(message) => {
                lines.push(user.text.trim().to_owned());
            }
            Message::Assistant(reply) => {
                lines.extend(
                    (!reply.text.is_empty())
                        .then(|| format!("You said: {}", one_line(&reply.text, 400))),
                );
                lines.extend(
                    reply
                        .tool_calls
                        .iter()
                        .map(|call| format!("- {}: {}", call.name, tools::preview(call))),
                );
            }
            _ => {}
        }
    }
    fit(lines, bytes)
}

fn fit(parts: Vec<String>, bytes: usize) -> String {
    let share = fair_share(parts.iter().map(String::len).collect(), bytes).max(120);
    let parts = Vec::from_iter(parts.iter().map(|part| ends(part, share, "left out")));
    ends(&parts.join("\n"), bytes, "left out")
}
