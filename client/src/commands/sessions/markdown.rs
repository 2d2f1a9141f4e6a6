//! Rendering a message as Markdown, so that its text cannot act as markup of the export.

use hermes_proto::history::{Message, UserKind};
use pulldown_cmark::{Event, Parser, Tag};

use crate::sanitize;
use crate::view::markdown;

pub fn message(message: &Message) -> String {
    match message {
        Message::User(user) => match user.kind {
            UserKind::Prompt => format!("### User\n\n{}", quoted(&user.text)),
            UserKind::Goal => format!("### Goal\n\n{}", quoted(&user.text)),
            UserKind::Steer => format!("### Steer\n\n{}", quoted(&user.text)),
            UserKind::Results | UserKind::Notice | UserKind::Command | UserKind::Withdrawal => {
                format!("### Hermes\n\n{}", fenced(&user.text))
            }
        },
        Message::Assistant(reply) => {
            let calls = reply.tool_calls.iter();
            let calls = calls
                .map(|call| format!("Calls {}:\n\n{}", plain(&call.name), fenced(&call.arguments)));
            format!("### Assistant\n\n{}{}", quoted(&reply.text), calls.collect::<String>())
        }
        Message::Tool(result) => {
            format!("Result of {}:\n\n{}", plain(&result.tool), fenced(&result.text))
        }
    }
}

/// In a quote, a heading or an unclosed fence cannot pass for, or swallow, the next message. HTML
/// and images are escaped, so that opening the export runs and fetches nothing.
fn quoted(text: &str) -> String {
    let quote: String =
        sanitize::text(text.trim_end()).lines().map(|line| format!("> {line}\n")).collect();
    let code = Parser::new(&quote).into_offset_iter();
    let code =
        code.filter(|(event, _)| matches!(event, Event::Code(_) | Event::Start(Tag::CodeBlock(_))));
    let escape = |prose: &str| prose.replace('<', "&lt;").replace("![", "!\\[");
    let (mut safe, mut done) = (String::new(), 0);
    for (_, range) in code {
        safe += &(escape(&quote[done..range.start]) + &quote[range.clone()]);
        done = range.end;
    }
    if text.trim().is_empty() { String::new() } else { safe + &escape(&quote[done..]) + "\n" }
}

fn fenced(text: &str) -> String {
    markdown::fenced(text.trim_end()) + "\n\n"
}

pub fn plain(text: &str) -> String {
    let escape = |c| "\\`*[<#".contains(c).then_some('\\').into_iter().chain([c]);
    sanitize::line(text).chars().flat_map(escape).collect()
}
