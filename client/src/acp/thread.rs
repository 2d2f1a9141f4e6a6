//! One session that the editor has open: it follows the events, and holds each prompt until the
//! root's turn ends. Dropping it ends nothing in the daemon.

use agent_client_protocol_schema::v1 as acp;
use anyhow::{Context, Result, anyhow, bail};
use futures_util::future::OptionFuture;
use hermes_proto::error::{Error, Kind};
use hermes_proto::event::{Body, Event};
use hermes_proto::ids::SessionId;
use hermes_proto::methods::{GetSession, Interrupt, McpSupplied, Prompt, Subscribe, SupplyMcp};
use hermes_proto::session::Session;
use serde_json::Value;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use super::held::Prompts;
use super::narrator::Narrator;
use super::permission::Permissions;
use super::prompt::Input;
use super::servers::Servers;
use super::wire::Request;
use super::{commands, modes};
use crate::daemon::{self, Daemon, Feed, request_id};
use crate::view::approval;

pub enum Order {
    Prompt(Request, Input),
    SetMode(Request, acp::SessionModeId),
    Cancel,
    /// The editor's result for the request with this id, which may be another thread's.
    Answer(String, Value),
    Leave,
}

pub struct Thread {
    daemon: Daemon,
    session_id: SessionId,
    /// None after `daemon stop`, until the next prompt starts a daemon.
    feed: Option<Feed>,
    narrator: Narrator,
    permissions: Permissions,
    servers: Servers,
    /// The daemon is starting the editor's servers, and these prompts wait for their tools.
    supplying: Option<JoinHandle<Result<McpSupplied>>>,
    early: Vec<(Request, Input)>,
    prompts: Prompts,
}

impl Thread {
    /// Sends the editor the whole past.
    pub async fn open(daemon: Daemon, id: acp::SessionId, mut servers: Servers) -> Result<Self> {
        let session = daemon.call(GetSession { session_id: (*id.0).into() }).await?.session;
        let (session_id, last_seq) = (session.session_id.clone(), session.last_seq);
        servers.move_to(&session.cwd);
        daemon.return_to(&session_id).await?;
        let mut thread = Self {
            daemon,
            session_id,
            feed: None,
            narrator: Narrator::new(id, session),
            permissions: Permissions::default(),
            servers,
            supplying: None,
            early: Vec::new(),
            prompts: Prompts::default(),
        };
        thread.follow().await?;
        thread.read_until(last_seq).await?;
        Ok(thread)
    }

    pub fn modes(&self) -> acp::SessionModeState {
        modes::menu(self.narrator.mode)
    }

    pub async fn run(mut self, mut orders: mpsc::UnboundedReceiver<Order>) {
        self.narrator.send(commands::available());
        self.supply_servers();
        loop {
            self.permissions.ask(&mut self.narrator, false);
            tokio::select! {
                biased;
                order = orders.recv() => match order {
                    None => return,
                    Some(Order::Leave) => {
                        self.permissions.withdraw_all();
                        self.cancel_early();
                        return self.prompts.release_all(Ok(acp::StopReason::Cancelled));
                    }
                    Some(Order::Prompt(request, input)) => self.take_prompt(request, input).await,
                    Some(Order::SetMode(request, mode)) => match self.set_mode(&mode.0).await {
                        Ok(()) => request.answer(acp::SetSessionModeResponse::new()),
                        Err(error) => request.fail(&error),
                    },
                    Some(Order::Cancel) => self.cancel().await,
                    Some(Order::Answer(id, result)) => self.answer(&id, &result).await,
                },
                Some(supplied) = OptionFuture::from(self.supplying.as_mut()) => {
                    self.supplied(supplied.unwrap_or_else(|error| Err(error.into()))).await;
                }
                event = next(&mut self.feed) => drop(self.take(event).await),
            }
        }
    }

    async fn take_prompt(&mut self, request: Request, input: Input) {
        if let Err(error) = self.prompt(&request, input).await {
            request.fail(&error);
        }
    }

    async fn prompt(&mut self, request: &Request, Input { text, images }: Input) -> Result<()> {
        self.narrator.prompted();
        if self.feed.is_none() {
            self.follow().await?;
            self.supply_servers();
        }
        if let Some(said) = commands::run(&self.daemon, &self.session_id, &text).await {
            self.catch_up().await?;
            self.narrator.say(&said);
            request.answer(acp::PromptResponse::new(acp::StopReason::EndTurn));
            return Ok(());
        }
        self.permissions.ask(&mut self.narrator, true);
        let request = request.clone();
        if self.supplying.is_some() {
            self.early.push((request, Input { text, images }));
            return Ok(());
        }
        if self.permissions.question().is_some() && !images.is_empty() {
            bail!(Error::invalid(
                "a question waits, and its answer can be text only; send the image after it"
            ));
        }
        if let Some(answer) = self.permissions.question().and_then(|it| approval::answer(it, &text))
        {
            match self.daemon.call(answer).await {
                // A terminal was quicker, so this is an ordinary prompt.
                Err(error) if daemon::kind(&error) == Some(Kind::Ended) => {}
                answered => {
                    answered?;
                    self.prompts.hold_answer(request, self.narrator.seq);
                    return Ok(());
                }
            }
        }
        let prompt = Prompt {
            session_id: self.session_id.clone(),
            text,
            images: Some(images).filter(|images| !images.is_empty()),
            oneshot: Some(false),
            env: Some(self.daemon.env()),
            request_id: request_id(),
        };
        let seq = self.daemon.call(prompt).await?.seq;
        self.prompts.hold(request, seq);
        // No event tells of the title that a first prompt gives, or of a pause that simply lasts.
        let Ok(session) = self.session().await else { return Ok(()) };
        self.narrator.retitle(&session);
        if let Some(pause) = &session.pause
            && self.read_until(session.last_seq).await.is_ok()
            && self.prompts.holds(seq)
        {
            self.narrator.say(&format!("[paused: {}]", pause.reason));
            self.prompts.hand_back(pause, u64::MAX);
        }
        Ok(())
    }

    /// Ends the root's turn, as Ctrl-C does in a terminal. Its last updates go before the answer.
    async fn cancel(&mut self) {
        self.cancel_early();
        if self.feed.is_none() {
            return;
        }
        self.prompts.cancelling = true;
        let interrupted = self.daemon.call(Interrupt { session_id: self.session_id.clone() }).await;
        if let Err(error) = interrupted.and(self.catch_up().await) {
            self.narrator.say(&format!("The turn may still be running: {error:#}"));
        }
        self.prompts.release_all(Ok(acp::StopReason::Cancelled));
        self.prompts.cancelling = false;
    }

    async fn set_mode(&mut self, mode: &str) -> Result<()> {
        let session = self.daemon.call(modes::switch(self.session_id.clone(), mode)?).await?;
        self.narrator.retitle(&session);
        Ok(())
    }

    async fn answer(&mut self, request: &str, result: &Value) {
        match self.permissions.answered(request, result) {
            Some(Ok(respond)) => match self.daemon.call(respond).await {
                Err(error) if daemon::kind(&error) != Some(Kind::Ended) => {
                    self.narrator.say(&format!("The answer was not taken in full: {error:#}"));
                }
                _ => {}
            },
            Some(Err(id)) if result["outcome"]["outcome"] != "cancelled" => {
                let [allow, deny] =
                    ["approve", "deny"].map(|it| self.daemon.hint(format!("{it} {id}")));
                self.narrator.say(&format!("A command still waits for `{allow}` or `{deny}`."));
            }
            _ => {}
        }
    }

    async fn take(&mut self, event: Result<Event>) -> Result<()> {
        let event = event.inspect_err(|error| {
            self.feed = None;
            if self.prompts.is_empty() {
                note!("{error:#}");
            }
            self.prompts.release_all(Err(anyhow!("{error:#}")));
        })?;
        let known = self.prompts.account_for(&event);
        self.narrator.apply(&event, known);
        self.permissions.apply(&event, &mut self.narrator);
        // The daemon may be a new one, which has never heard of them.
        if event.body == Body::Lagged && !self.servers.usable.is_empty() {
            self.supply_servers();
        } else if event.agent_id == self.session_id.root() {
            self.prompts.apply(event, self.permissions.question().is_some());
        }
        Ok(())
    }

    /// A server may take long to start, and a stop must not wait for that.
    fn supply_servers(&mut self) {
        let (session_id, servers) = (self.session_id.clone(), self.servers.usable.clone());
        let daemon = self.daemon.clone();
        self.supplying =
            Some(tokio::spawn(async move { daemon.call(SupplyMcp { session_id, servers }).await }));
    }

    fn cancel_early(&mut self) {
        for (request, _) in self.early.drain(..) {
            request.answer(acp::PromptResponse::new(acp::StopReason::Cancelled));
        }
    }

    async fn supplied(&mut self, supplied: Result<McpSupplied>) {
        self.supplying = None;
        let mut warnings = std::mem::take(&mut self.servers.warnings);
        match supplied {
            Ok(supplied) => warnings.extend(supplied.warnings),
            Err(error) => {
                warnings.push(format!("the editor's MCP servers are left out: {error:#}"))
            }
        }
        warnings.iter().for_each(|warning| self.narrator.say(&format!("[{warning}]")));
        for (request, input) in std::mem::take(&mut self.early) {
            self.take_prompt(request, input).await;
        }
    }

    async fn follow(&mut self) -> Result<()> {
        let (session_id, after_seq) = (self.session_id.clone(), Some(self.narrator.seq));
        let subscription = Subscribe { session_id, after_seq, ..Default::default() };
        self.feed = Some(self.daemon.follow(subscription).await?);
        Ok(())
    }

    async fn session(&self) -> Result<Session> {
        Ok(self.daemon.call(GetSession { session_id: self.session_id.clone() }).await?.session)
    }

    async fn catch_up(&mut self) -> Result<()> {
        self.read_until(self.session().await?.last_seq).await
    }

    async fn read_until(&mut self, seq: u64) -> Result<()> {
        while self.narrator.seq < seq {
            let event = self.feed.as_mut().context("the stream of events has ended")?.next().await;
            self.take(event).await?;
        }
        Ok(())
    }
}

async fn next(feed: &mut Option<Feed>) -> Result<Event> {
    match feed {
        Some(feed) => feed.next().await,
        None => std::future::pending().await,
    }
}
