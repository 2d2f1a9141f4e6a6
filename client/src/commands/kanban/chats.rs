//! `hermes kanban notify-subscribe`, `notify-unsubscribe` and `notify-list`

use anyhow::Result;
use hermes_home::gateway::GatewaySwitch;
use hermes_proto::gateway::{Platform, Target};
use hermes_proto::ids::CardId;
use hermes_proto::kanban::CardSubscription;
use hermes_proto::methods::{ListCardSubscriptions, SetCardSubscription};

use super::Kanban;
use crate::hint::hint;
use crate::output;

#[derive(clap::Args)]
pub struct ChatArgs {
    id: CardId,
    /// telegram or discord
    #[arg(long)]
    platform: Platform,
    #[arg(long, value_name = "ID", allow_negative_numbers = true)]
    chat_id: String,
    #[arg(long, value_name = "ID")]
    thread_id: Option<String>,
}

#[derive(clap::Args)]
pub struct SubscribeArgs {
    #[command(flatten)]
    chat: ChatArgs,
    /// Who asked for it
    #[arg(long, value_name = "ID")]
    user_id: Option<String>,
    /// The profile whose gateway tells the chat [default: this one]
    #[arg(long, value_name = "PROFILE")]
    notifier_profile: Option<String>,
}

impl ChatArgs {
    fn request(self, kanban: &Kanban<'_>) -> SetCardSubscription {
        let thread = self.thread_id.filter(|id| !id.is_empty());
        let target = Target { platform: self.platform, chat: self.chat_id, thread }.to_string();
        let board = kanban.board.clone();
        SetCardSubscription { board, task_id: self.id, target, ..SetCardSubscription::default() }
    }
}

pub async fn subscribe(args: SubscribeArgs, kanban: &Kanban<'_>) -> Result<()> {
    let profile = args.notifier_profile.unwrap_or_else(|| kanban.profile.clone());
    let notifier = kanban.daemon.home().profile(&profile);
    let request = SetCardSubscription {
        user_id: args.user_id,
        notifier_profile: Some(profile),
        ..args.chat.request(kanban)
    };
    let done = format!("Subscribed {} to {}.", request.target, request.task_id);
    let chats = kanban.daemon.call(request).await?.subscriptions;
    if !GatewaySwitch::read(&notifier).is_some_and(|switch| switch.on) {
        note!("note: the chat hears nothing until `{}`", hint(&notifier, "gateway start"));
    }
    kanban.app.print(&chats, |_| outln!("{done}"))
}

pub async fn unsubscribe(args: ChatArgs, kanban: &Kanban<'_>) -> Result<()> {
    let request = SetCardSubscription { remove: Some(true), ..args.request(kanban) };
    let done = format!("Unsubscribed {} from {}.", request.target, request.task_id);
    kanban.app.print(&kanban.daemon.call(request).await?.subscriptions, |_| outln!("{done}"))
}

pub async fn list(task_id: Option<CardId>, kanban: &Kanban<'_>) -> Result<()> {
    let query = ListCardSubscriptions { board: kanban.board.clone(), all_boards: None, task_id };
    kanban.app.print(&kanban.daemon.call(query).await?.subscriptions, |chats| {
        let row = |it: &CardSubscription| {
            let thread = Some(it.thread_id.clone()).filter(|id| !id.is_empty());
            let target = Target { platform: it.platform, chat: it.chat_id.clone(), thread };
            let profile = it.notifier_profile.clone().unwrap_or("-".into());
            [it.task_id.to_string(), target.to_string(), profile]
        };
        match chats.is_empty() {
            true => outln!("No chat follows a card."),
            false => output::table(["CARD", "CHAT", "PROFILE"], chats.iter().map(row)),
        }
    })
}
