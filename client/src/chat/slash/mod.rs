//! What each slash command does.

mod clipboard;
mod custom;
pub mod inspect;
pub(super) mod menu;
mod queue;
mod rewind;
mod settings;
pub mod subagents;
pub(super) mod tasks;
mod undo;

use anyhow::{Result, bail, ensure};
use hermes_home::config::schema::parse_flag;
use hermes_home::slash::{Invocation, SlashCommand};
use hermes_proto::ids::SessionId;
use hermes_proto::image::Image;
use hermes_proto::methods::{Compact, ListSubagents, Prompt};
use hermes_proto::subagent::Status;

use super::actions::{Action, ActionOutcome};
use super::picker::sessions;
use super::{Chat, JoinedSession, can_draw, width};
use crate::daemon::{Daemon, request_id};
use crate::view::format;
use crate::{output, report, session_options};

/// Starts the command. A name that is no built-in command is taken for a skill's or a custom command's.
pub(super) fn run(chat: &mut Chat, invocation: &Invocation) -> Result<Action> {
    if crate::custom_commands::replaces(&chat.daemon, &chat.conversation.session.cwd, invocation) {
        return Ok(custom::run(chat, invocation));
    }
    let arguments = invocation.arguments.as_str();
    let (daemon, session) = (chat.daemon.clone(), chat.conversation.session.clone());
    let (session_id, given) = (session.session_id.clone(), arguments.to_owned());
    let needs_root = {
        use SlashCommand::*;
        matches!(invocation.command(), Some(Rewind | Retry | Fork | Context | Goal | Init))
            || (invocation.command() == Some(Plan)
                && parse_flag(arguments).is_none()
                && !arguments.is_empty())
    };
    ensure!(
        !needs_root || chat.conversation.subagent().is_none(),
        "/{} is for a session's own agent; `/resume {session_id}` goes there",
        invocation.name
    );
    let now = |outcome| -> Action { Box::pin(async { Ok(outcome) }) };
    Ok(match (invocation.command(), arguments) {
        (Some(SlashCommand::Queue), _) => queue::run(chat, arguments)?,
        (Some(SlashCommand::Help), _) => now(ActionOutcome::Show(menu::help())),
        (Some(SlashCommand::Quit), _) => {
            chat.quitting = true;
            now(ActionOutcome::Nothing)
        }
        (Some(command @ (SlashCommand::New | SlashCommand::Clear)), _) => {
            let options = chat.options.clone();
            Box::pin(async move {
                let joined = JoinedSession::new(&daemon, &options).await?;
                if command == SlashCommand::Clear && can_draw() {
                    // The heading that follows makes the next frame draw everything again.
                    output::raw("\x1b[H\x1b[2J");
                }
                Ok(ActionOutcome::Joined(joined.into()))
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
        (Some(SlashCommand::Undo), _) => undo::run(chat, arguments)?,
        (Some(SlashCommand::Rewind), _) => rewind::rewind(chat, arguments)?,
        (Some(SlashCommand::Retry), _) => rewind::retry(chat, arguments)?,
        (Some(SlashCommand::Fork), _) => rewind::fork(chat, arguments),
        (Some(SlashCommand::Diff), "" | "--stat") => Box::pin(async move {
            let diff = inspect::diff(&daemon, &session_id).await?;
            let whole = daemon.hint(format!("diff {session_id} --all | less"));
            Ok(ActionOutcome::Show(inspect::diff_lines(&diff, &whole, given.is_empty(), width())))
        }),
        (Some(SlashCommand::Diff), _) => bail!("type /diff, or /diff --stat for the files alone"),
        (Some(SlashCommand::Context), _) => Box::pin(async move {
            let report = inspect::context(&daemon, &session_id).await?;
            Ok(ActionOutcome::Show(inspect::context_lines(&report, width())))
        }),
        (Some(SlashCommand::Copy), _) => clipboard::copy(chat),
        (Some(SlashCommand::Review), _) => tasks::review(chat, arguments),
        (Some(SlashCommand::Goal), _) => tasks::goal(chat, arguments)?,
        (Some(SlashCommand::Init), _) => tasks::init(chat, arguments),
        (Some(SlashCommand::Plan), task) if !task.is_empty() && parse_flag(task).is_none() => {
            tasks::plan(chat, task)
        }
        (Some(SlashCommand::Plan), _) => settings::read_only(chat, arguments),
        (Some(SlashCommand::Model), _) => settings::model(chat, arguments)?,
        (Some(SlashCommand::Effort), _) => settings::effort(chat, arguments),
        (Some(SlashCommand::Title), _) => settings::title(chat, arguments),
        (Some(SlashCommand::Budget), _) => settings::budget(chat, arguments)?,
        (Some(SlashCommand::Yolo), _) => settings::yolo(chat, arguments)?,
        (Some(SlashCommand::Compress), _) => {
            let (agent_id, env) = (Some(chat.conversation.agent.clone()), Some(daemon.env()));
            let compact = Compact { session_id, agent_id, env };
            Box::pin(async move { daemon.call(compact).await.map(|_| ActionOutcome::Nothing) })
        }
        (Some(SlashCommand::Image), _) => now(ActionOutcome::Say(attach_image(chat, arguments)?)),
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
        (Some(SlashCommand::Report), _) => Box::pin(async move {
            let report = report::fetch(&daemon, session_id).await?;
            Ok(ActionOutcome::Show(report::lines(&report, daemon.home(), width())))
        }),
        (Some(SlashCommand::Resume), "") => resume_or_pick(chat),
        (Some(SlashCommand::Resume), _) => Box::pin(async move {
            join(&daemon, &session_options::named(&daemon, &given).await?.session_id).await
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

fn resume_or_pick(chat: &Chat) -> Action {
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
        let Some((picker, ids)) = sessions::list(&daemon, Some(&session_id)).await? else {
            return Ok(ActionOutcome::Say("There is no other session.".into()));
        };
        Ok(picker.ask(move |_, at| Box::pin(async move { join(&daemon, &ids[at]).await })))
    })
}

async fn join(daemon: &Daemon, id: &SessionId) -> Result<ActionOutcome> {
    Ok(ActionOutcome::Joined(JoinedSession::existing(daemon, id.clone(), id.root()).await?.into()))
}

/// Sends the root a prompt that a command has made, with the attached images.
fn send_prompt(chat: &mut Chat, prompt: Prompt) -> Action {
    let (daemon, request_id) = (chat.daemon.clone(), request_id());
    chat.conversation.sent.extend(request_id.clone());
    let prompt = Prompt {
        session_id: chat.conversation.session.session_id.clone(),
        images: Some(chat.images.clone()),
        references: prompt.references.filter(|_| chat.is_typed),
        oneshot: Some(false),
        env: Some(daemon.env()),
        request_id,
        ..prompt
    };
    Box::pin(async move { daemon.call(prompt).await.map(|_| ActionOutcome::Prompted) })
}
