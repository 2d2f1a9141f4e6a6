//! The command-line options of a session, and creating, finding or updating one from them.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use hermes_proto::budget::Budget;
use hermes_proto::error::Kind;
use hermes_proto::ids::SessionId;
use hermes_proto::image::Image;
use hermes_proto::methods::{
    CreateSession, Created, DeleteSession, GetSession, ListSessions, UpdateSession,
};
use hermes_proto::session::{ApprovalPolicy, Session, Source};

use crate::daemon::{self, Daemon, request_id};
use crate::exit;
use crate::view::format;

// The options that choose or configure a session. clap would show a doc comment as help.
#[derive(clap::Args, Clone, Default, PartialEq)]
pub struct SessionOptions {
    /// Continue the latest conversation in this project, or the one with this title
    #[arg(short = 'c', long = "continue", value_name = "TITLE")]
    pub latest: Option<Option<String>>,
    /// Continue this session, or pick one from a list
    #[arg(short, long, value_name = "SESSION", conflicts_with = "latest")]
    pub resume: Option<Option<String>>,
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
    /// Work in a worktree of the session's own; `diff` shows the work, and `merge` lands it
    #[arg(short, long, conflicts_with_all = ["latest", "resume"])]
    pub worktree: bool,
    /// The most that the whole session may spend, such as usd=5 or tokens=500k,seconds=2h
    #[arg(long, value_name = "LIMITS", allow_hyphen_values = true)]
    pub budget: Option<Budget>,
    #[command(flatten)]
    pub policy: ApprovalArgs,
    /// What a chat sends as soon as it has opened.
    #[arg(skip)]
    pub first_prompt: Option<String>,
}

// The options that set a session's approval policy. clap would show a doc comment as help.
#[derive(clap::Args, Clone, Default, PartialEq)]
pub struct ApprovalArgs {
    /// What becomes of a destructive command: ask, deny or allow
    #[arg(long, value_name = "POLICY", value_parser = policy)]
    approvals: Option<ApprovalPolicy>,
    /// The same as --approvals allow
    #[arg(long, conflicts_with = "approvals")]
    yolo: bool,
}

impl ApprovalArgs {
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
    /// Creates a session in this client's folder and with its environment.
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
            worktree: self.worktree.then_some(true),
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

    /// The session that `-c` or `-r` names, if either was given. `source` is the kind of client
    /// that continues it.
    pub async fn earlier(&self, daemon: &Daemon, source: Source) -> Result<Option<Session>> {
        match (&self.resume, &self.latest) {
            (Some(Some(name)), _) => named(daemon, name).await.map(Some),
            (Some(None), _) => Err(exit::usage("-r needs a session here; -c takes the latest")),
            (_, Some(title)) => latest(daemon, title.as_deref(), source).await.map(Some),
            (None, None) => Ok(None),
        }
    }

    /// Applies to an earlier session the options that were given.
    pub async fn update(&self, daemon: &Daemon, session: &SessionId) -> Result<()> {
        let update = UpdateSession {
            session_id: session.clone(),
            title: None,
            effort: None,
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
            worktree: self.worktree || other.worktree,
            first_prompt: self.first_prompt.or(other.first_prompt),
            budget: self.budget.or(other.budget),
            image: [other.image, self.image].concat(),
            policy: if self.policy.chosen().is_some() { self.policy } else { other.policy },
        }
    }
}

/// Finds a session by its id, or else by its title.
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

/// Finds the latest session of this project, never one that works in another project's folder.
async fn latest(daemon: &Daemon, title: Option<&str>, source: Source) -> Result<Session> {
    let here = std::env::current_dir().context("the current directory is gone; `cd` to another")?;
    let wanted = title.map(|title| title.trim().to_lowercase());
    let mut sessions = daemon.sessions(ListSessions::default()).await?;
    sessions.retain(|session| {
        let fits = wanted.as_ref().is_none_or(|title| session.title.to_lowercase() == *title);
        fits && !session.title.is_empty()
    });
    if let Some(id) = title.filter(|_| sessions.is_empty()) {
        sessions.push(named(daemon, id).await?);
    }
    let rank = |session: &Session| match session.source {
        Source::Spawn | Source::Cron | Source::Board => 2,
        Source::Oneshot if source == Source::Chat => 1,
        _ => 0,
    };
    let folders = project_folders(&here);
    let distance = |session: &Session| match session.cwd.canonicalize() {
        Ok(cwd) => folders.iter().position(|folder| *folder == cwd),
        // An imported session without a folder takes that of the shell which continues it.
        Err(_) => (session.source == Source::Import).then_some(folders.len()),
    };
    let near = sessions.iter().filter_map(|it| Some(((rank(it), distance(it)?), it)));
    if let Some((_, session)) = near.min_by_key(|(order, _)| *order) {
        return Ok(session.clone());
    }
    let elsewhere = sessions.into_iter().min_by_key(rank);
    let elsewhere = elsewhere.context("there is no earlier session to continue")?;
    bail!(
        "there is no {} session to continue in {}. The latest works in {}: go there, or continue it from here with `{}`",
        if title.is_some() { "such" } else { "earlier" },
        format::path(&here),
        format::path(&elsewhere.cwd),
        daemon.hint(format!("-r {}", elsewhere.session_id))
    )
}

/// The folder, and those above it up to the top of its git repository. A repository of dotfiles
/// does not make one project of all that is in the user's home.
pub fn project_folders(here: &Path) -> Vec<&Path> {
    let home = hermes_home::user_home().ok().and_then(|home| home.canonicalize().ok());
    let mut below_home = here.ancestors().take_while(|folder| Some(*folder) != home.as_deref());
    let top = below_home.position(|folder| folder.join(".git").exists());
    here.ancestors().take(top.unwrap_or(0) + 1).collect()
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
