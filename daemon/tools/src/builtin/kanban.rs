//! The `kanban_*` tools. Each is a call of the default profile's daemon, which applies the agent's
//! rights. Only the board's runs, and roots with the toolset `kanban`, have any.

mod attach;
mod schemas;

use anyhow::{Context as _, Result};
use async_trait::async_trait;
use hermes_core::tool::Output;
use hermes_proto::ids::CardId;
use hermes_proto::kanban::{Card, CardStatus, NewCard, RunRole};
use hermes_proto::methods::*;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::peer::Peer;
use crate::{Arguments, Context, Tool, ToolOutcome};

const DEFAULT_LISTED: usize = 50;
const MAX_LISTED: usize = 200;

/// One of the `kanban_*` tools.
#[derive(Clone, Copy, PartialEq)]
pub enum KanbanTool {
    Show,
    List,
    Create,
    Complete,
    Block,
    Unblock,
    Comment,
    Link,
    Attach,
    Attachments,
    RequestReview,
    RequestChanges,
}

#[async_trait]
impl Tool for KanbanTool {
    fn name(&self) -> &'static str {
        schemas::about(*self).0
    }

    fn description(&self) -> &'static str {
        schemas::about(*self).1
    }

    fn parameters(&self) -> Value {
        schemas::parameters(*self)
    }

    fn preview(&self, arguments: &Arguments) -> String {
        let names =
            ["task_id", "parent_id", "child_id", "title", "summary", "reason", "body", "path"];
        names.map(|name| arguments.text(name)).join(" ")
    }

    fn read_only(&self) -> bool {
        matches!(self, Self::Show | Self::List | Self::Attachments)
    }

    /// A read-only agent must not set work going that may write.
    fn allowed_when_read_only(&self) -> bool {
        !matches!(self, Self::Create | Self::Unblock | Self::Link)
    }

    async fn run(&self, cx: &Context<'_>, arguments: Arguments) -> Result<ToolOutcome> {
        arguments.check_all_known(&self.parameters())?;
        let call = BoardCall { cx, arguments };
        let result = match self {
            Self::Show => call.show().await,
            Self::Attachments => {
                call.show().await.map(|it| json!({"attachments": it["attachments"]}))
            }
            Self::List => call.list().await,
            Self::Create => call.create().await,
            Self::Complete => call.complete().await,
            Self::Block => call.move_card(CardAction::Block).await,
            Self::Unblock => call.move_card(CardAction::Unblock).await,
            Self::RequestReview => call.move_card(CardAction::RequestReview).await,
            Self::RequestChanges => call.move_card(CardAction::RequestChanges).await,
            Self::Comment => call.comment().await,
            Self::Link => call.link().await,
            Self::Attach => call.attach().await,
        };
        Ok(Output::json(&result?).into())
    }
}

/// One call. Those that can be repeated without effect are simply run again after a crash.
struct BoardCall<'a> {
    cx: &'a Context<'a>,
    arguments: Arguments,
}

impl BoardCall<'_> {
    async fn send<M: Method>(&self, params: M) -> Result<M::Result> {
        let board = Peer::of_board(self.cx.home);
        let answer = self.cx.cancel.run_until_cancelled(board.call(params)).await;
        answer.context("your run was stopped")?.map_err(|it| anyhow::anyhow!(it.cause))
    }

    /// Models send empty values for what they mean to leave out.
    fn text(&self, name: &str) -> Option<String> {
        let text = self.arguments.text(name);
        (!text.trim().is_empty()).then(|| self.cx.masker.mask(text).into_owned())
    }

    fn value<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let given = self.arguments.get(name).filter(|value| !value.is_null() && *value != "");
        let masked = given.map(|value| self.cx.masker.mask(&value.to_string()).into_owned());
        masked
            .map(|text| serde_json::from_str(&text))
            .transpose()
            .with_context(|| format!("bad `{name}`"))
    }

    fn board(&self) -> Option<String> {
        self.text("board").or_else(|| self.cx.env.value("HERMES_KANBAN_BOARD").map(Into::into))
    }

    fn own_card(&self) -> Option<CardId> {
        self.cx.env.value("HERMES_KANBAN_TASK").map(Into::into)
    }

    fn card(&self) -> Result<CardId> {
        self.text("task_id").map(Into::into).or_else(|| self.own_card()).context("give `task_id`")
    }

    async fn agent(&self) -> Result<Option<OnBehalfOf>> {
        let session = self.cx.journal.environment(self.cx.session.clone()).await?;
        // The run of a job that a model has scheduled spends from the budget of that model's session.
        let budgeted = session.map(|(session, _)| {
            let budgets = [session.budget(), session.payer.as_ref().map(|payer| payer.budget)];
            budgets.into_iter().flatten().any(|budget| budget.in_force().if_any().is_some())
        });
        Ok(Some(OnBehalfOf {
            profile: self.cx.home.name().into(),
            session_id: self.cx.session.clone(),
            budgeted,
        }))
    }

    async fn show(&self) -> Result<Value> {
        let mut detail =
            self.send(ShowCard { board: self.text("board"), task_id: self.card()? }).await?;
        // A reviewer judges the work, not its author's account of it.
        let is_own =
            |run: &&hermes_proto::kanban::CardRun| run.session_id.as_ref() == Some(self.cx.session);
        if detail.runs.iter().find(is_own).is_some_and(|run| run.role == RunRole::Review) {
            detail.runs.retain(|run| run.role == RunRole::Review);
            detail.task.result.take_if(|_| detail.task.unlanded);
        }
        let runs = detail.runs.iter().map(|run| {
            json!({"profile": run.profile, "role": run.role, "status": run.status,
                   "summary": run.summary, "error": run.error, "metadata": run.metadata})
        });
        let mut task = brief(&detail.task);
        (task["body"], task["result"]) = (json!(detail.task.body), json!(detail.task.result));
        Ok(json!({
            "task": task, "parents": detail.parents, "children": detail.children,
            "comments": detail.comments, "runs": Vec::from_iter(runs), "attachments": detail.attachments,
        }))
    }

    async fn list(&self) -> Result<Value> {
        let query = ListCards {
            board: self.board(),
            assignee: self.text("assignee"),
            status: self.value("status")?,
            tenant: self.text("tenant"),
            archived: self.value("include_archived")?,
            limit: Some(self.value("limit")?.unwrap_or(DEFAULT_LISTED).min(MAX_LISTED)),
            brief: Some(true),
            ..ListCards::default()
        };
        let page = self.send(query).await?;
        let (count, total) = (page.tasks.len(), page.counts.values().sum::<usize>());
        let tasks = Vec::from_iter(page.tasks.iter().map(brief));
        Ok(json!({"tasks": tasks, "count": count, "truncated": total > count}))
    }

    async fn create(&self) -> Result<Value> {
        let in_triage = self.value("triage")? == Some(true);
        let same_call = Sha256::digest(self.arguments.to_string());
        let task = NewCard {
            title: self.text("title").unwrap_or_default(),
            body: self.text("body"),
            assignee: self.text("assignee"),
            parents: self.value("parents")?,
            tenant: self.text("tenant"),
            priority: self.value("priority")?,
            workspace_kind: self.value("workspace_kind")?,
            workspace_path: self.text("workspace_path").map(|path| self.cx.cwd().join(path)),
            initial_status: in_triage
                .then_some(CardStatus::Triage)
                .or(self.value("initial_status")?),
            idempotency_key: self
                .text("idempotency_key")
                .or_else(|| Some(format!("{} {same_call:.16x}", self.cx.session))),
            max_runtime_seconds: self.value("max_runtime_seconds")?,
            skills: self.value("skills")?,
            reviewer: self.text("reviewer"),
            ..NewCard::default()
        };
        // The session's own variables lack what this profile's `.env` has added.
        let saved = self.cx.journal.environment(self.cx.session.clone()).await?;
        let (session, env) = saved.context("the session is gone")?;
        let chats = self.cx.journal.follows_of_session(self.cx.session.clone()).await?;
        let chats = chats.into_iter().map(|chat| FollowingChat {
            target: chat.target.to_string(),
            notifier_profile: self.cx.home.name().into(),
        });
        let notify = Some(Vec::from_iter(chats));
        let params = CreateCards {
            board: self.board(),
            tasks: vec![task],
            cwd: Some(session.cwd().clone()),
            env,
            notify,
            on_behalf_of: self.agent().await?,
            ..CreateCards::default()
        };
        Ok(answer(self.send(params).await?))
    }

    async fn complete(&self) -> Result<Value> {
        for path in self.value::<Vec<String>>("artifacts")?.unwrap_or_default() {
            self.attach_file(&path).await.with_context(|| format!("cannot attach {path}"))?;
        }
        self.move_card(CardAction::Complete).await
    }

    async fn move_card(&self, action: CardAction) -> Result<Value> {
        let card = self.card()?;
        let params = MoveCards {
            board: self.text("board"),
            task_ids: vec![card.clone()],
            action,
            reason: self.text("reason"),
            kind: self.value("kind")?,
            result: self.text("result"),
            summary: self.text("summary"),
            metadata: self.value("metadata")?,
            reviewer: self.text("reviewer"),
            on_behalf_of: self.agent().await?,
            request_id: request_id(),
            ..MoveCards::default()
        };
        let mut result = answer(self.send(params).await?);
        if action != CardAction::Block && self.own_card() == Some(card) {
            result["note"] =
                "It holds once you end. Reply now with your report, and no call.".into();
        }
        Ok(result)
    }

    async fn comment(&self) -> Result<Value> {
        let params = CommentOnCard {
            board: self.text("board"),
            task_id: self.card()?,
            body: self.text("body").unwrap_or_default(),
            author: None,
            on_behalf_of: self.agent().await?,
            request_id: request_id(),
        };
        self.cx.host.begin(None).await?;
        Ok(answer(self.send(params).await?))
    }

    async fn link(&self) -> Result<Value> {
        let params = LinkCards {
            board: self.text("board"),
            parent_id: self.arguments.text("parent_id").into(),
            child_id: self.arguments.text("child_id").into(),
            on_behalf_of: self.agent().await?,
            ..LinkCards::default()
        };
        Ok(answer(self.send(params).await?))
    }
}

fn request_id() -> Option<String> {
    Some(format!("{:016x}", fastrand::u64(..)))
}

fn answer(Cards { tasks, notes }: Cards) -> Value {
    let card = tasks.last();
    let (id, status) = (card.map(|card| &card.id), card.map(|card| card.status));
    let mut result = json!({"ok": true, "task_id": id, "status": status});
    if !notes.is_empty() {
        result["note"] = notes.join(" ").into();
    }
    result
}

fn brief(card: &Card) -> Value {
    json!({"id": card.id, "title": card.title, "assignee": card.assignee, "status": card.status,
           "priority": card.priority, "parents": card.parents, "reason": card.reason})
}
