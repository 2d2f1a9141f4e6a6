//! The commands that show or change a setting of the session.

use anyhow::{Context, Result, bail, ensure};
use hermes_home::config::schema::parse_flag;
use hermes_proto::methods::{GetSession, UpdateSession};
use hermes_proto::session::{ApprovalPolicy, Session};

use crate::chat::Chat;
use crate::chat::actions::{Action, ActionOutcome};

pub(super) fn model(chat: &Chat, arguments: &str) -> Result<Action> {
    let (model, provider) = match Vec::from_iter(arguments.split_whitespace())[..] {
        [] => {
            return Ok(show(chat, |it| {
                format!("The model is {}; /model NAME changes it.", it.model)
            }));
        }
        [model] => (model, None),
        [model, provider] | [model, "--provider", provider] | ["--provider", provider, model] => {
            (model, Some(provider.into()))
        }
        _ => bail!("type /model NAME, or /model NAME PROVIDER"),
    };
    ensure!(model != "--provider", "type /model NAME PROVIDER");
    let message = format!("The model is {model} from the next request on.");
    Ok(update(
        chat,
        UpdateSession { model: Some(model.into()), provider, ..Default::default() },
        message,
    ))
}

pub(super) fn effort(chat: &Chat, level: &str) -> Action {
    if !level.is_empty() {
        let message = format!("The effort is {level} from the next request on.");
        return update(
            chat,
            UpdateSession { effort: Some(level.into()), ..Default::default() },
            message,
        );
    }
    let configured = chat.settings.as_ref().and_then(|it| it.config.agent.reasoning_effort.clone());
    show(chat, |session| {
        let level = session.effort.or(configured).unwrap_or_else(|| "the model's own".into());
        format!(
            "The effort is {level}. /effort takes none, minimal, low, medium, high, xhigh, max or default."
        )
    })
}

pub(super) fn title(chat: &Chat, title: &str) -> Action {
    if title.is_empty() {
        return show(chat, |it| format!("The title is “{}”; /title TEXT changes it.", it.title));
    }
    let message = format!("The title is now “{title}”.");
    update(chat, UpdateSession { title: Some(title.into()), ..Default::default() }, message)
}

pub(super) fn budget(chat: &Chat, limits: &str) -> Result<Action> {
    if limits.is_empty() {
        let (daemon, session_id) =
            (chat.daemon.clone(), chat.conversation.session.session_id.clone());
        return Ok(Box::pin(async move {
            let detail = daemon.call(GetSession { session_id }).await?;
            Ok(ActionOutcome::Say(match crate::view::format::budget_left(&detail) {
                Some(left) => format!("{left} /budget usd=10 sets a new total."),
                None => "This session has no budget; /budget usd=10 sets one.".into(),
            }))
        }));
    }
    let budget = limits.parse()?;
    let message = format!("The budget is now {budget}.");
    Ok(update(chat, UpdateSession { budget: Some(budget), ..Default::default() }, message))
}

pub(super) fn read_only(chat: &Chat, switch: &str) -> Action {
    let read_only = parse_flag(switch).unwrap_or(!chat.conversation.session.read_only);
    let message = match read_only {
        true => "Read-only: no agent here can change a file, until /plan again.",
        false => "Files can be changed again.",
    };
    update(chat, UpdateSession { read_only: Some(read_only), ..Default::default() }, message.into())
}

pub(super) fn yolo(chat: &Chat, switch: &str) -> Result<Action> {
    let allow = match switch {
        "" => chat.conversation.session.approval_policy != ApprovalPolicy::Allow,
        given => parse_flag(given).context("type /yolo, /yolo on or /yolo off")?,
    };
    let (policy, message) = match allow {
        true => (ApprovalPolicy::Allow, "Destructive commands now run without asking."),
        false => (ApprovalPolicy::Ask, "Destructive commands ask first."),
    };
    let change = UpdateSession { approval_policy: Some(policy), ..Default::default() };
    Ok(update(chat, change, message.into()))
}

/// Asks the daemon, since the event of a change that was just made may not have come yet.
fn show(chat: &Chat, describe: impl FnOnce(Session) -> String + 'static) -> Action {
    let (daemon, session_id) = (chat.daemon.clone(), chat.conversation.session.session_id.clone());
    Box::pin(async move {
        Ok(ActionOutcome::Say(describe(daemon.call(GetSession { session_id }).await?.session)))
    })
}

fn update(chat: &Chat, change: UpdateSession, message: String) -> Action {
    let (daemon, session_id) = (chat.daemon.clone(), chat.conversation.session.session_id.clone());
    let change = UpdateSession { session_id, env: Some(daemon.env()), ..change };
    Box::pin(async move { daemon.call(change).await.map(|_| ActionOutcome::Say(message)) })
}
