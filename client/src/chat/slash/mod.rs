//! What each slash command does.

mod custom;
pub(super) mod menu;
mod queue;
pub mod subagents;

use anyhow::{Context, Result, bail, ensure};
use hermes_home::config::schema::parse_flag;
use hermes_home::slash::{Invocation, SlashCommand};
use hermes_proto::image::Image;
use hermes_proto::methods::{Compact, ListSessions, ListSubagents, Undo, UpdateSession};
use hermes_proto::session::ApprovalPolicy;
use hermes_proto::subagent::Status;

use super::actions::{Action, ActionOutcome};
use super::{Chat, JoinedSession, width};
use crate::daemon::request_id;
use crate::view::text::{self, ACCENT, DIM, PLAIN, span};
use crate::view::{changes, format};
use crate::{report, session_options};

/// Starts the command. A name that is no built-in command is taken for a skill's or a custom command's.
pub(super) fn run(chat: &mut Chat, invocation: &Invocation) -> Result<Action> {
    if crate::custom_commands::replaces(&chat.daemon, &chat.conversation.session.cwd, invocation) {
        return Ok(custom::run(chat, invocation));
    }
    let arguments = invocation.arguments.as_str();
    let (daemon, session) = (chat.daemon.clone(), chat.conversation.session.clone());
    let (session_id, given) = (session.session_id.clone(), arguments.to_owned());
    let unchanged = UpdateSession { session_id: session_id.clone(), ..Default::default() };
    let now = |outcome| -> Action { Box::pin(async { Ok(outcome) }) };
    let update = |update: UpdateSession, message: String| -> Action {
        let daemon = daemon.clone();
        Box::pin(async move { daemon.call(update).await.map(|_| ActionOutcome::Say(message)) })
    };
    Ok(match (invocation.command(), arguments) {
        (Some(SlashCommand::Queue), _) => queue::run(chat, arguments)?,
        (Some(SlashCommand::Help), _) => now(ActionOutcome::Show(menu::help())),
        (Some(SlashCommand::Quit), _) => {
            chat.quitting = true;
            now(ActionOutcome::Nothing)
        }
        (Some(SlashCommand::New), _) => {
            let options = chat.options.clone();
            Box::pin(async move {
                Ok(ActionOutcome::Joined(JoinedSession::new(&daemon, &options).await?.into()))
            })
        }
        (Some(SlashCommand::Agents), _) => Box::pin(async move {
            let rows = subagents::tree(&daemon, &session_id, width()).await?;
            Ok(if rows.is_empty() {
                ActionOutcome::Say(subagents::NO_SUBAGENTS.into())
            } else {
                ActionOutcome::Show(rows)
            })
        }),
        (Some(SlashCommand::Ps), _) => Box::pin(super::processes::list(daemon, session_id)),
        (Some(SlashCommand::Steer), _) => Box::pin(async move {
            let message = subagents::steer(&daemon, &session_id, &given).await?;
            Ok(ActionOutcome::Say(message))
        }),
        (Some(SlashCommand::Stop), _) => stop(chat, arguments),
        (Some(SlashCommand::Undo), _) => undo(chat, arguments)?,
        (Some(SlashCommand::Model), "") => now(ActionOutcome::Say(format!(
            "The model is {}; /model NAME changes it.",
            session.model
        ))),
        (Some(SlashCommand::Model), _) => {
            let (model, provider) = match Vec::from_iter(arguments.split_whitespace())[..] {
                [model] => (model, None),
                [model, provider]
                | [model, "--provider", provider]
                | ["--provider", provider, model] => (model, Some(provider.into())),
                _ => bail!("type /model NAME, or /model NAME PROVIDER"),
            };
            ensure!(model != "--provider", "type /model NAME PROVIDER");
            let message = format!("The model is {model} from the next request on.");
            let (model, env) = (Some(model.into()), Some(daemon.env()));
            update(UpdateSession { model, provider, env, ..unchanged }, message)
        }
        (Some(SlashCommand::Compress), _) => {
            let (agent_id, env) = (Some(chat.conversation.agent.clone()), Some(daemon.env()));
            let compact = Compact { session_id, agent_id, env };
            Box::pin(async move { daemon.call(compact).await.map(|_| ActionOutcome::Nothing) })
        }
        (Some(SlashCommand::Image), _) => now(ActionOutcome::Say(attach_image(chat, arguments)?)),
        (Some(SlashCommand::Title), "") => Box::pin(async move {
            let title = session_options::named(&daemon, session_id.as_str()).await?.title;
            Ok(ActionOutcome::Say(format!("The title is “{title}”; /title TEXT changes it.")))
        }),
        (Some(SlashCommand::Title), _) => {
            let message = format!("The title is now “{given}”.");
            update(UpdateSession { title: Some(given), ..unchanged }, message)
        }
        (Some(SlashCommand::Usage), _) => {
            let (tokens, about) = (session.tokens, session.tokens.about());
            let [input, output, context] =
                [tokens.input, tokens.output, session.context_tokens].map(format::amount);
            let mut message = format!(
                "{about}{input} tokens in and {about}{output} out, subagents included; the context \
                 holds {context}.\n{} of the input was read from a cache.",
                format::cache_hits(tokens)
            );
            message.extend(tokens.cost().map(|cost| format!(" The cost is {cost}.")));
            message.extend(tokens.caveats().map(|caveat| format!("\n{caveat}")));
            now(ActionOutcome::Say(message))
        }
        (Some(SlashCommand::Budget), "") => now(ActionOutcome::Say(match session.budget {
            Some(budget) => format!("The budget is {budget}; /budget usd=10 sets a new total."),
            None => "This session has no budget; /budget usd=10 sets one.".into(),
        })),
        (Some(SlashCommand::Budget), _) => {
            let budget = arguments.parse()?;
            let (message, env) = (format!("The budget is now {budget}."), Some(daemon.env()));
            update(UpdateSession { budget: Some(budget), env, ..unchanged }, message)
        }
        (Some(SlashCommand::Report), _) => Box::pin(async move {
            let report = report::fetch(&daemon, session_id).await?;
            Ok(ActionOutcome::Show(report::lines(&report, daemon.home(), width())))
        }),
        (Some(SlashCommand::Plan), _) => {
            let read_only = match arguments {
                "" => !session.read_only,
                given => parse_flag(given)
                    .context("type /plan, /plan on or /plan off, and then say what to plan")?,
            };
            let message = match read_only {
                true => "Read-only: no agent here can change a file, until /plan again.",
                false => "Files can be changed again.",
            };
            update(UpdateSession { read_only: Some(read_only), ..unchanged }, message.into())
        }
        (Some(SlashCommand::Yolo), _) => {
            let allow = match arguments {
                "" => session.approval_policy != ApprovalPolicy::Allow,
                given => parse_flag(given).context("type /yolo, /yolo on or /yolo off")?,
            };
            let (policy, message) = match allow {
                true => (ApprovalPolicy::Allow, "Destructive commands now run without asking."),
                false => (ApprovalPolicy::Ask, "Destructive commands ask first."),
            };
            update(UpdateSession { approval_policy: Some(policy), ..unchanged }, message.into())
        }
        (Some(SlashCommand::Resume), "") => resume_or_list(chat),
        (Some(SlashCommand::Resume), _) => Box::pin(async move {
            let id = session_options::named(&daemon, &given).await?.session_id;
            Ok(ActionOutcome::Joined(
                JoinedSession::existing(&daemon, id.clone(), id.root()).await?.into(),
            ))
        }),
        _ => custom::run(chat, invocation),
    })
}

/// Stops the work. The events show what was stopped, so the action itself need not.
fn stop(chat: &Chat, ids: &str) -> Action {
    let (daemon, conversation) = (chat.daemon.clone(), &chat.conversation);
    let (session_id, is_root) =
        (conversation.session.session_id.clone(), conversation.subagent().is_none());
    let idle = ids.is_empty() && conversation.quiet;
    let ids = if ids.is_empty() && !is_root { conversation.agent.as_str() } else { ids }.to_owned();
    Box::pin(async move {
        if idle && !is_root {
            return Ok(ActionOutcome::Say("Nothing is running.".into()));
        }
        let (_, errors) = subagents::stop(&daemon, &session_id, &ids).await;
        let errors = Vec::from_iter(errors.iter().map(|error| format!("{error:#}")));
        ensure!(errors.is_empty(), "{}", errors.join("\n"));
        Ok(match idle {
            true => ActionOutcome::Say(
                "No agent was running; any background process is stopped.".into(),
            ),
            false => ActionOutcome::Nothing,
        })
    })
}

fn undo(chat: &Chat, arguments: &str) -> Result<Action> {
    let mut words = Vec::from_iter(arguments.split_whitespace());
    let [dry_run, partial, force] = ["--dry-run", "--partial", "--force"]
        .map(|flag| Some(words.extract_if(.., |word| *word == flag).count() > 0));
    let id = match words[..] {
        [] => chat.conversation.agent.to_string(),
        [id] => id.into(),
        // A misspelt `--dry-run` must not undo for real.
        _ => bail!("type /undo [CHANGE] [--dry-run] [--partial] [--force]"),
    };
    let daemon = chat.daemon.clone();
    Ok(Box::pin(async move {
        let undone =
            daemon.call(Undo { id, dry_run, partial, force, request_id: request_id() }).await?;
        Ok(ActionOutcome::Say(
            changes::describe_undo(&undone, |id| format!("/undo {id}")).join("\n"),
        ))
    }))
}

fn attach_image(chat: &mut Chat, path: &str) -> Result<String> {
    if path.is_empty() {
        chat.images.clear();
        return Ok("No image is attached; /image FILE attaches one.".into());
    }
    if chat.conversation.subagent().is_some() {
        bail!("a steer is text only; name the file in it, and the subagent can open it");
    }
    // A file that is dropped on a terminal comes quoted or escaped.
    let path = path.trim_matches(['\'', '"']).replace("\\ ", " ");
    let image = Image::open(&hermes_home::expand_tilde(path, None))?;
    let message = format!("{} goes with your next prompt.", image.name);
    let images = [chat.images.as_slice(), &[image]].concat();
    Image::check_amount(&images)?;
    chat.images = images;
    Ok(message)
}

fn resume_or_list(chat: &Chat) -> Action {
    let (daemon, session_id) = (chat.daemon.clone(), chat.conversation.session.session_id.clone());
    let subagent = chat.conversation.subagent().map(|subagent| subagent.subagent_id.clone());
    Box::pin(async move {
        // The daemon is asked again, since this very command may just have started it.
        let query = ListSubagents { session_id: Some(session_id.clone()), ..Default::default() };
        let paused =
            daemon.subagents(query).await?.iter().any(|live| live.status == Status::Paused);
        if paused || session_options::named(&daemon, session_id.as_str()).await?.pause.is_some() {
            match subagent {
                Some(subagent) => daemon.resume_subagent(subagent, None, request_id()).await?,
                None => daemon.resume_session(session_id, None).await?,
            };
            return Ok(ActionOutcome::Say("Resumed.".into()));
        }
        let mut lines = vec![text::line("/resume SESSION switches to one of these:", DIM)];
        for other in daemon.sessions(ListSessions { limit: Some(11), ..Default::default() }).await?
        {
            if other.session_id != session_id {
                let when = span(format!(" {:>8}  ", format::ago(other.updated_at)), DIM);
                let row =
                    vec![span(other.session_id.as_str(), ACCENT), when, span(other.title, PLAIN)];
                lines.push(text::fit(row.into(), width()));
            }
        }
        Ok(if lines.len() == 1 {
            ActionOutcome::Say("There is no other session.".into())
        } else {
            ActionOutcome::Show(lines)
        })
    })
}
