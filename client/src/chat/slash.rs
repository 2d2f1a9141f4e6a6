//! Slash commands, and their completion.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use hermes_proto::image::Image;
use hermes_proto::methods::{ListSessions, ListSubagents, Steer, StopSession, UpdateSession};
use hermes_proto::session::ApprovalPolicy;
use hermes_proto::skills::{self, Catalog};
use hermes_proto::subagent::Status;
use hermes_proto::text::one_line;

use super::{Chat, Done, Job, Joined, width};
use crate::commands::{resume, stop};
use crate::daemon::request_id;
use crate::view::format;
use crate::view::text::{self, ACCENT, DIM, Line, PLAIN, span};
use crate::view::tree::Tree;
use crate::{opening, report};

/// Name, arguments and purpose.
const COMMANDS: &[(&str, &str, &str)] = &[
    ("help", "", "list the commands and keys"),
    ("new", "", "start a new session"),
    ("agents", "", "show this session's subagents"),
    ("steer", "ID MESSAGE", "correct a subagent"),
    ("stop", "[ID]", "stop a subagent, or all the work here"),
    ("undo", "[CHANGE]", "take back the latest change to files; again, the one before"),
    ("compress", "", "sum up older messages to make room"),
    ("model", "[NAME] [PROVIDER]", "show or change the model"),
    ("image", "[FILE]", "attach a picture to the next prompt, or drop those attached"),
    ("budget", "[LIMITS]", "show or set the most that this session may spend"),
    ("usage", "", "show the tokens used, and their cost"),
    ("report", "", "show what happened here, and what waits for you"),
    ("title", "[TEXT]", "show or change the session's title"),
    ("resume", "[SESSION]", "set paused work going, or switch sessions"),
    ("plan", "", "turn read-only mode on or off"),
    ("yolo", "", "turn approvals off or on"),
    ("quit", "", "leave; the work goes on"),
];

const KEYS: &[(&str, &str)] = &[
    ("Enter", "send; during a turn, steer it"),
    ("Alt-Enter, Ctrl-J", "start a new line"),
    ("Up, Down, Ctrl-R", "recall or search earlier input"),
    ("Ctrl-C, Esc", "stop the turn"),
    ("Ctrl-D", "leave; the work goes on"),
];

pub struct Completion {
    /// The whole line once it is taken.
    pub line: String,
    pub label: String,
    pub purpose: String,
    /// Whether it can run as it stands.
    pub is_complete: bool,
}

/// The name and the arguments. A line that starts with a path, such as `/etc/hosts`, is no command.
pub fn parse(line: &str) -> Option<(&str, &str)> {
    let command = line.strip_prefix('/')?;
    let (name, arguments) = command.split_once(char::is_whitespace).unwrap_or((command, ""));
    (!name.contains('/')).then(|| (name, arguments.trim()))
}

pub fn run(chat: &mut Chat, name: &str, arguments: &str) -> Result<Job> {
    let (daemon, session) = (chat.daemon.clone(), chat.conversation.session.clone());
    let (session_id, given) = (session.session_id.clone(), arguments.to_owned());
    let unchanged = UpdateSession { session_id: session_id.clone(), ..Default::default() };
    let now = |done| -> Job { Box::pin(async { Ok(done) }) };
    let update = |update: UpdateSession, said: String| -> Job {
        let daemon = daemon.clone();
        Box::pin(async move { daemon.call(update).await.map(|_| Done::Say(said)) })
    };
    Ok(match (name, arguments) {
        ("help" | "", _) => now(Done::Show(help())),
        ("quit" | "exit", _) => {
            chat.quitting = true;
            now(Done::Nothing)
        }
        ("new" | "reset", _) => {
            let options = chat.options.clone();
            Box::pin(async move { Ok(Done::Joined(Joined::new(&daemon, &options).await?.into())) })
        }
        ("agents" | "tasks", _) => Box::pin(async move {
            let query = ListSubagents {
                session_id: Some(session_id),
                all: Some(true),
                ..Default::default()
            };
            let mut tree = Tree::default();
            tree.extend(daemon.subagents(query).await?);
            let rows: Vec<Line> = tree.rows(|_| true).iter().map(|row| row.line(width())).collect();
            Ok(if rows.is_empty() {
                Done::Say("This session has no subagents.".into())
            } else {
                Done::Show(rows)
            })
        }),
        ("steer", _) => {
            let (id, message) =
                arguments.split_once(char::is_whitespace).context("type /steer ID MESSAGE")?;
            let (subagent_id, message) = (id.into(), message.trim().into());
            let steer = Steer {
                subagent_id,
                message,
                session_id: Some(session_id),
                request_id: request_id(),
            };
            Box::pin(async move {
                Ok(Done::Say(format!("Queued for {}.", daemon.call(steer).await?.subagent_id)))
            })
        }
        ("stop", "") if chat.conversation.quiet => now(Done::Say("Nothing is running.".into())),
        ("stop", "") if chat.conversation.subagent().is_none() => {
            Box::pin(
                async move { daemon.call(StopSession { session_id }).await.map(|_| Done::Nothing) },
            )
        }
        ("stop", _) => {
            let ids = if given.is_empty() { chat.conversation.agent.to_string() } else { given };
            Box::pin(async move {
                for id in ids.split_whitespace() {
                    stop::stop(&daemon, id, &Some(session_id.clone())).await?;
                }
                Ok(Done::Nothing)
            })
        }
        ("undo", _) => {
            let (dry_run, partial) =
                (arguments.contains("--dry-run"), arguments.contains("--partial"));
            let mut ids = arguments
                .split_whitespace()
                .filter(|word| !matches!(*word, "--dry-run" | "--partial"));
            let id = ids.next().map_or_else(|| chat.conversation.agent.to_string(), Into::into);
            let (dry_run, partial) = (Some(dry_run), Some(partial));
            let undo =
                hermes_proto::methods::Undo { id, dry_run, partial, request_id: request_id() };
            Box::pin(async move {
                let lines = crate::view::changes::account(&daemon.call(undo).await?, |id| {
                    format!("/undo {id}")
                });
                Ok(Done::Say(lines.join("\n")))
            })
        }
        ("model", "") => {
            now(Done::Say(format!("The model is {}; /model NAME changes it.", session.model)))
        }
        ("model", _) => {
            let mut words = arguments.split_whitespace().filter(|word| *word != "--provider");
            let (model, provider) =
                (words.next().unwrap_or_default(), words.next().map(Into::into));
            let said = format!("The model is {model} from the next request on.");
            let (model, env) = (Some(model.into()), Some(daemon.env()));
            update(UpdateSession { model, provider, env, ..unchanged }, said)
        }
        ("compress" | "compact", _) => {
            let (agent_id, env) = (Some(chat.conversation.agent.clone()), Some(daemon.env()));
            let compact = hermes_proto::methods::Compact { session_id, agent_id, env };
            Box::pin(async move { daemon.call(compact).await.map(|_| Done::Nothing) })
        }
        ("image", _) => now(Done::Say(attach_image(chat, arguments)?)),
        ("title", "") => Box::pin(async move {
            let title = opening::named(&daemon, session_id.as_str()).await?.title;
            Ok(Done::Say(format!("The title is “{title}”; /title TEXT changes it.")))
        }),
        ("title", _) => {
            let said = format!("The title is now “{given}”.");
            update(UpdateSession { title: Some(given), ..unchanged }, said)
        }
        ("usage", _) => {
            let (tokens, about) = (session.tokens, session.tokens.about());
            let [input, output, context] =
                [tokens.input, tokens.output, session.context_tokens].map(format::amount);
            let mut said = format!(
                "{about}{input} tokens in and {about}{output} out, subagents included; the context \
                 holds {context}.\n{} of the input was read from a cache.",
                format::cache_hits(tokens)
            );
            said.extend(tokens.cost().map(|cost| format!(" The cost is {cost}.")));
            said.extend(tokens.caveats().map(|caveat| format!("\n{caveat}")));
            now(Done::Say(said))
        }
        ("budget", "") => now(Done::Say(match session.budget {
            Some(budget) => format!("The budget is {budget}; /budget usd=10 sets a new total."),
            None => "This session has no budget; /budget usd=10 sets one.".into(),
        })),
        ("budget", _) => {
            let budget = arguments.parse()?;
            let (said, env) = (format!("The budget is now {budget}."), Some(daemon.env()));
            update(UpdateSession { budget: Some(budget), env, ..unchanged }, said)
        }
        ("report", _) => Box::pin(async move {
            let report = report::fetch(&daemon, session_id).await?;
            Ok(Done::Show(report::lines(&report, daemon.home(), width())))
        }),
        ("plan", _) => {
            let read_only = match arguments {
                "" => !session.read_only,
                given => hermes_proto::config::schema::parse_flag(given)
                    .context("type /plan, /plan on or /plan off, and then say what to plan")?,
            };
            let said = match read_only {
                true => "Read-only: no agent here can change a file, until /plan again.",
                false => "Files can be changed again.",
            };
            update(UpdateSession { read_only: Some(read_only), ..unchanged }, said.into())
        }
        ("yolo", _) => {
            let allow = match arguments {
                "" => session.approval_policy != ApprovalPolicy::Allow,
                given => hermes_proto::config::schema::parse_flag(given)
                    .context("type /yolo, /yolo on or /yolo off")?,
            };
            let (policy, said) = match allow {
                true => (ApprovalPolicy::Allow, "Destructive commands now run without asking."),
                false => (ApprovalPolicy::Ask, "Destructive commands ask first."),
            };
            update(UpdateSession { approval_policy: Some(policy), ..unchanged }, said.into())
        }
        ("resume", "") => resume_or_list(chat),
        ("resume", _) => Box::pin(async move {
            let id = opening::named(&daemon, &given).await?.session_id;
            Ok(Done::Joined(Joined::existing(&daemon, id.clone(), id.root()).await?.into()))
        }),
        _ => {
            let prompt = invoke_skill(chat, name, arguments)?;
            chat.send(prompt)
        }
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
    let image = Image::open(&match path.strip_prefix("~/") {
        Some(rest) => hermes_proto::home::user_home()?.join(rest),
        None => path.into(),
    })?;
    let said = format!("{} goes with your next prompt.", image.name);
    let images = [chat.images.as_slice(), &[image]].concat();
    Image::check_amount(&images)?;
    chat.images = images;
    Ok(said)
}

fn resume_or_list(chat: &Chat) -> Job {
    let (daemon, session_id) = (chat.daemon.clone(), chat.conversation.session.session_id.clone());
    let subagent = chat.conversation.subagent().map(|subagent| subagent.subagent_id.clone());
    Box::pin(async move {
        // Asked anew: this may be the command that has just started a stopped daemon.
        let query = ListSubagents { session_id: Some(session_id.clone()), ..Default::default() };
        let paused =
            daemon.subagents(query).await?.iter().any(|live| live.status == Status::Paused);
        if paused || opening::named(&daemon, session_id.as_str()).await?.pause.is_some() {
            match subagent {
                Some(subagent) => resume::subagent(&daemon, subagent, None, request_id()).await?,
                None => resume::session(&daemon, session_id, None).await?,
            };
            return Ok(Done::Say("Resumed.".into()));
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
            Done::Say("There is no other session.".into())
        } else {
            Done::Show(lines)
        })
    })
}

fn invoke_skill(chat: &Chat, name: &str, arguments: &str) -> Result<String> {
    let catalog = catalog(chat);
    let is_skill = catalog.get(name).is_some() || catalog.get_broken(name).is_some();
    let Some(settings) = chat.settings.as_ref().filter(|_| is_skill) else {
        bail!(
            "there is no command or skill /{name}; /help lists them, and a leading space sends the line as it is"
        );
    };
    catalog.find(name)?.invocation(
        arguments,
        &settings.config,
        Some(&chat.conversation.session.session_id),
    )
}

pub fn complete(chat: &Chat, line: &str) -> Vec<Completion> {
    let Some((typed, _)) = parse(line) else { return Vec::new() };
    if let Some((command, id)) = line.split_once(' ') {
        let live = chat.conversation.tree.live().filter(|_| matches!(command, "/steer" | "/stop"));
        let matching = live.filter(|subagent| subagent.subagent_id.as_str().starts_with(id));
        return matching
            .map(|subagent| Completion {
                line: format!("{command} {} ", subagent.subagent_id),
                label: subagent.subagent_id.to_string(),
                purpose: one_line(&subagent.goal, 200),
                is_complete: command == "/stop" && !id.is_empty(),
            })
            .collect();
    }
    let catalog = catalog(chat);
    let skills =
        catalog.skills.iter().map(|skill| (&*skill.about.name, "", &*skill.about.description));
    (COMMANDS.iter().copied().chain(skills))
        .filter(|(name, ..)| name.starts_with(typed))
        .map(|(name, arguments, purpose)| Completion {
            line: format!("/{name} "),
            label: format!("/{name} {arguments}"),
            purpose: one_line(purpose, 200),
            is_complete: !arguments.starts_with("ID"),
        })
        .collect()
}

fn catalog(chat: &Chat) -> Arc<Catalog> {
    let discover = |settings: &hermes_proto::config::Settings| {
        skills::discover(chat.daemon.home(), &settings.config)
    };
    chat.settings.as_ref().map(discover).unwrap_or_default()
}

fn help() -> Vec<Line> {
    let row = |label: &str, purpose| {
        text::marked(span(format!("{label:<18} "), ACCENT), purpose, PLAIN, width())
    };
    let commands = COMMANDS
        .iter()
        .map(|(name, arguments, purpose)| row(&format!("/{name} {arguments}"), purpose));
    let skills = [row("/SKILL [TASK]", "have the agent follow a skill"), vec![Line::default()]];
    commands
        .chain(skills)
        .chain(KEYS.iter().map(|(keys, purpose)| row(keys, purpose)))
        .flatten()
        .collect()
}
