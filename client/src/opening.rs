//! Making a session, or finding an earlier one, as the command line asks.

use std::path::PathBuf;

use anyhow::{Context, Result};
use hermes_proto::budget::Budget;
use hermes_proto::error::Kind;
use hermes_proto::ids::SessionId;
use hermes_proto::image::Image;
use hermes_proto::methods::{
    CreateSession, Created, DeleteSession, GetSession, ListSessions, UpdateSession,
};
use hermes_proto::session::{ApprovalPolicy, Session, Source};

use crate::daemon::{self, Daemon, request_id};

#[derive(clap::Args, Clone, Default, PartialEq)]
pub struct SessionOptions {
    /// Continue the latest conversation (this folder's first), or the one with this title
    #[arg(short = 'c', long = "continue", value_name = "TITLE")]
    pub latest: Option<Option<String>>,
    /// Continue this session
    #[arg(short, long, value_name = "SESSION", conflicts_with = "latest")]
    pub resume: Option<String>,
    /// The model, instead of the configured one
    #[arg(short, long)]
    pub model: Option<String>,
    /// The provider, instead of the configured one
    #[arg(long)]
    pub provider: Option<String>,
    /// The toolsets, instead of the configured ones
    #[arg(short, long, value_name = "A,B", value_delimiter = ',')]
    pub toolsets: Option<Vec<String>>,
    /// Attach this picture to the first prompt; may be repeated
    #[arg(long, value_name = "FILE")]
    pub image: Vec<PathBuf>,
    /// Let no agent change a file; --read-only=false lifts it from an earlier session
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub read_only: Option<bool>,
    /// The most that the whole session may spend, such as usd=5 or tokens=500k,seconds=2h
    #[arg(long, value_name = "LIMITS", allow_hyphen_values = true)]
    pub budget: Option<Budget>,
    #[command(flatten)]
    pub policy: Policy,
}

#[derive(clap::Args, Clone, Default, PartialEq)]
pub struct Policy {
    /// What becomes of a destructive command: ask, deny or allow
    #[arg(long, value_name = "POLICY", value_parser = policy)]
    approvals: Option<ApprovalPolicy>,
    /// The same as --approvals allow
    #[arg(long, conflicts_with = "approvals")]
    yolo: bool,
}

impl Policy {
    pub fn chosen(&self) -> Option<ApprovalPolicy> {
        self.approvals.or(self.yolo.then_some(ApprovalPolicy::Allow))
    }

    pub fn or(&self, default: ApprovalPolicy) -> Self {
        Self { approvals: self.chosen().or(Some(default)), yolo: false }
    }
}

fn policy(text: &str) -> Result<ApprovalPolicy, &'static str> {
    serde_json::from_value(text.into()).map_err(|_| "a policy is `ask`, `deny` or `allow`")
}

impl SessionOptions {
    /// In this client's folder and with its environment.
    pub async fn create(&self, daemon: &Daemon, source: Source) -> Result<Created> {
        let cwd =
            std::env::current_dir().context("the current directory is gone; `cd` to another")?;
        let create = CreateSession {
            cwd,
            env: Some(daemon.env()),
            title: None,
            model: self.model.clone(),
            provider: self.provider.clone(),
            toolsets: self.toolsets.as_deref().map(names),
            source: Some(source),
            approval_policy: self.policy.chosen(),
            read_only: self.read_only,
            budget: self.budget,
            request_id: request_id(),
        };
        let created = daemon.call(create).await?;
        if let Some(notice) = &created.notice {
            daemon.notify(notice.clone());
        }
        Ok(created)
    }

    pub fn images(&self) -> Result<Vec<Image>> {
        let images = self.image.iter().map(|path| Image::open(path)).collect::<Result<Vec<_>>>()?;
        Image::check_amount(&images).map(|()| images)
    }

    /// The session that `-c` or `-r` names, if either was given.
    pub async fn earlier(&self, daemon: &Daemon) -> Result<Option<Session>> {
        match (&self.resume, &self.latest) {
            (Some(name), _) | (_, Some(Some(name))) => named(daemon, name).await.map(Some),
            (_, Some(None)) => latest(daemon).await.map(Some),
            (None, None) => Ok(None),
        }
    }

    /// Applies to an earlier session the options that were given.
    pub async fn update(&self, daemon: &Daemon, session: &SessionId) -> Result<()> {
        let update = UpdateSession {
            session_id: session.clone(),
            title: None,
            model: self.model.clone(),
            provider: self.provider.clone(),
            toolsets: self.toolsets.as_deref().map(names),
            approval_policy: self.policy.chosen(),
            read_only: self.read_only,
            budget: self.budget,
            env: Some(daemon.env()),
        };
        let routed = update.model.is_some() || update.provider.is_some();
        if routed
            || update.toolsets.is_some()
            || update.approval_policy.is_some()
            || update.read_only.is_some()
            || update.budget.is_some()
        {
            daemon.call(update).await?;
        }
        Ok(())
    }

    /// These options, with `other`'s where they have none.
    pub fn or(self, other: Self) -> Self {
        Self {
            latest: self.latest.or(other.latest),
            resume: self.resume.or(other.resume),
            model: self.model.or(other.model),
            provider: self.provider.or(other.provider),
            toolsets: self.toolsets.or(other.toolsets),
            read_only: self.read_only.or(other.read_only),
            budget: self.budget.or(other.budget),
            image: [other.image, self.image].concat(),
            policy: if self.policy.chosen().is_some() { self.policy } else { other.policy },
        }
    }
}

/// By its id, or else by its title.
pub async fn named(daemon: &Daemon, name: &str) -> Result<Session> {
    match daemon.call(GetSession { session_id: name.into() }).await {
        Err(error)
            if matches!(daemon::kind(&error), Some(Kind::NotFound | Kind::InvalidParams)) =>
        {
            let mut sessions = daemon.sessions(ListSessions::default()).await?.into_iter();
            let title = name.trim().to_lowercase();
            sessions
                .find(|session| !title.is_empty() && session.title.to_lowercase() == title)
                .ok_or(error)
        }
        found => Ok(found?.session),
    }
}

async fn latest(daemon: &Daemon) -> Result<Session> {
    let recent = daemon.sessions(ListSessions { limit: Some(200), ..Default::default() }).await?;
    let here = std::env::current_dir().unwrap_or_default();
    let used = recent.into_iter().filter(|session| !session.title.is_empty());
    let best = used.min_by_key(|session| (session.source == Source::Spawn, session.cwd != here));
    best.context("there is no earlier session to continue")
}

/// Removes a session that was made for work which never began. The daemon keeps one that has work.
pub async fn discard(daemon: &Daemon, session: &SessionId) {
    if !daemon.home().stop_marker().exists() {
        _ = daemon.call(DeleteSession { session_id: session.clone() }).await;
    }
}

/// The names in lists such as `terminal, file,`.
pub fn names(lists: &[String]) -> Vec<String> {
    let names = lists.iter().flat_map(|list| list.split(',')).map(str::trim);
    names.filter(|name| !name.is_empty()).map(String::from).collect()
}
