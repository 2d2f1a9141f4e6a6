//! Asking a model to write out a card in triage. It is a subagent without tools, in the daemon of
//! the profile that was named, so it is metered and recovered like any other.

use hermes_core::board::{CardRecord, Kanban, Planning};
use hermes_core::toolsets::NO_MCP;
use hermes_home::Home;
use hermes_home::config::Settings;
use hermes_proto::error::{Error, Kind};
use hermes_proto::ids::{AgentId, CardId, SessionId};
use hermes_proto::kanban::{CardStatus, WorkspaceKind};
use hermes_proto::methods::*;
use hermes_proto::session::Source;
use hermes_proto::subagent::{Task, Tokens};
use hermes_proto::text::one_line;
use hermes_tools::peer::Peer;
use serde_json::{Value, json};

use super::run::{may_pass, unless_gone};
use crate::api::Board;

const MAX_PARTS: usize = 20;

const SPECIFY: &str = "Below is a rough card from a backlog. Do not do its work. Rewrite it so that an \
agent can do it without asking anybody. Give a short `title` in the imperative, and a `body` that states \
the goal, a way to it, and how to tell that it is done. Keep every requirement and detail of the \
original, and add none that it does not imply.";

const DECOMPOSE: &str = "Below is a rough card from a backlog. Do not do its work. Split it into `tasks` \
for agents that cannot ask anybody: usually two to six, and just one if it is a single piece of work. Each \
agent sees only its own `title` and `body`, and the reports of the tasks that its `after` lists by index \
from 0, so each body must state the goal, the details that it needs, and how to tell that it is done. Tasks \
run side by side unless `after` orders them. Add no requirement that the card does not imply. Choose each \
`assignee` from these profiles, or null if none stands out:";

/// Carries one request for a plan through the daemon of its profile.
struct Planner<'a> {
    board: Board<'a>,
    card: &'a CardRecord,
    planning: &'a Planning,
    session: Option<SessionId>,
}

pub async fn plan(board: Board<'_>, id: &CardId) -> Result<(), Error> {
    let Some(card) = board.read(|board| board.get(id).cloned()).await? else { return Ok(()) };
    let Some(planning) = card.planning.as_deref() else { return Ok(()) };
    let mut planner =
        Planner { board, card: &card, planning, session: planning.session_id.clone() };
    let plan = match planner.ask().await {
        Err(error) if may_pass(&error) => return Err(error),
        plan => plan.map_err(|error| error.to_string()),
    };
    let tokens = planner.close(plan.is_err()).await?;
    board.end_planning(&card, plan, tokens).await
}

impl Planner<'_> {
    async fn ask(&mut self) -> Result<Value, Error> {
        let (board, card, planning) = (self.board, self.card, self.planning);
        let (id, peer) = (&card.view.id, board.peer(&planning.profile)?);
        let env = Some(board.environment(card).await?);
        let request_id = Some(format!("card {id} plan {}", planning.number));
        if self.session.is_none() {
            let cwd = match (&card.view.workspace_path, card.view.workspace_kind) {
                (Some(folder), WorkspaceKind::Dir | WorkspaceKind::Worktree) => folder.clone(),
                _ => board.scratch_folder(id)?,
            };
            let create = CreateSession {
                cwd,
                env: env.clone(),
                title: Some(format!("plan of {id}: {}", card.view.title)),
                source: Some(Source::Board),
                request_id: request_id.clone(),
                ..CreateSession::default()
            };
            let session = peer.call(create).await?.session_id;
            let note = |board: &mut Kanban| {
                board.note_planner(id, &session);
                Ok(())
            };
            board.change(note).await?;
            self.session = Some(session);
        }
        let (session_id, tasks) =
            (self.session.clone().unwrap_or_default(), vec![self.task(&peer.0)?]);
        let spawned = peer.call(Spawn { session_id, tasks, env, request_id }).await?;
        let subagent = spawned.subagent_ids.first();
        let subagent = subagent.ok_or_else(|| Error::internal("nothing was spawned"))?;
        let has_left = board.wait_for(|board| {
            board.get(id).is_none_or(|card| card.view.status != CardStatus::Triage).then_some(())
        });
        let mut output = tokio::select! {
            output = self.output(&peer, subagent) => output?,
            _ = has_left => return Err(failure("it was moved out of triage meanwhile".into())),
        };
        Ok(match planning.split {
            true => output.get_mut("tasks").map(Value::take).unwrap_or_default(),
            false => json!([output]),
        })
    }

    /// A person waits for the answer, so a pause ends the request.
    async fn output(&self, peer: &Peer, subagent: &AgentId) -> Result<Value, Error> {
        let wait = WaitForSubagent { subagent_id: subagent.clone(), paused: None };
        let found = loop {
            if let Some(found) = peer.try_call(wait.clone()).await {
                break found?;
            }
            if peer.was_stopped() {
                peer.started_by_another().await;
            }
            // A crash has taken the session's secrets from that daemon's memory.
            let env = self.board.environment(self.card).await?;
            peer.call(Supply { env, session_id: self.session.clone() }).await?;
        };
        if let Some(pause) = &found.pause {
            return Err(failure(format!("the model cannot be asked: {}", pause.why())));
        }
        let entry = found.result.unwrap_or_default();
        entry.output.filter(|_| entry.success).ok_or_else(|| {
            let unfit = entry.check.filter(|check| !check.passed).map(|check| check.output);
            failure(match (unfit, entry.error) {
                (Some(why), _) => {
                    format!("the model's answer cannot be used: {}", one_line(&why, 400))
                }
                (None, Some(error)) => format!("the model gave no answer: {error}"),
                (None, None) => format!("the model gave no answer ({})", entry.status),
            })
        })
    }

    fn task(&self, home: &Home) -> Result<Task, Error> {
        let mut work = json!({"type": "object", "required": ["title", "body"], "properties": {
            "title": {"type": "string", "minLength": 1, "maxLength": 200},
            "body": {"type": "string", "minLength": 1},
        }});
        let (mut request, mut schema) = (SPECIFY.to_owned(), work.clone());
        if self.planning.split {
            let profiles = assignable(home)?;
            let names = profiles.iter().map(|profile| Some(profile.name())).chain([None]);
            work["properties"]["assignee"] = json!({"enum": Vec::from_iter(names)});
            work["properties"]["after"] =
                json!({"type": "array", "items": {"type": "integer", "minimum": 0}});
            schema = json!({"type": "object", "required": ["tasks"], "properties": {
                "tasks": {"type": "array", "minItems": 1, "maxItems": MAX_PARTS, "items": work},
            }});
            request = format!("{DECOMPOSE}{}", String::from_iter(profiles.iter().map(describe)));
        }
        Ok(Task {
            goal: format!("{request}\n\nThe card:\n{}", self.planning.goal),
            context: self.card.planning_briefing(self.planning.split),
            // This toolset holds no tool, and an empty list would stand for the usual ones.
            toolsets: Some(vec![NO_MCP.into()]),
            read_only: Some(true),
            worktree: Some(false),
            budget: self.planning.grant.if_any(),
            output_schema: Some(schema),
            check_retries: Some(1),
            max_iterations: Some(4),
            ..Task::default()
        })
    }

    /// Stops what may still run, and gives all that the request has cost.
    async fn close(&self, has_failed: bool) -> Result<Tokens, Error> {
        let peer = self.board.peer(&self.planning.profile);
        let (Some(session_id), Ok(peer)) = (self.session.clone(), peer) else {
            return Ok(Tokens::default());
        };
        if has_failed {
            unless_gone(peer.call(StopSession { session_id: session_id.clone() }).await)?;
        }
        let found = unless_gone(peer.call(GetSession { session_id }).await)?;
        Ok(found.map(|detail| detail.session.tokens).unwrap_or_default())
    }
}

/// As for a root agent, these are all profiles unless `kanban.assignable` names some.
fn assignable(home: &Home) -> Result<Vec<Home>, Error> {
    let config = Settings::load(home, &Default::default()).map_err(Error::of_config)?.config;
    let (named, mut profiles) = (config.kanban.assignable, home.profiles());
    profiles.retain(|profile| {
        let is_named = named.iter().any(|name| name == "*" || name == profile.name());
        is_named || named.is_empty() || profile.name() == home.name()
    });
    Ok(profiles)
}

fn describe(profile: &Home) -> String {
    let about = hermes_home::profile_description(profile).ok().flatten();
    let about = String::from_iter(about.map(|about| format!(": {}", one_line(&about, 400))));
    format!("\n- {}{about}", profile.name())
}

fn failure(cause: String) -> Error {
    Error::new(Kind::WrongState, cause)
}
