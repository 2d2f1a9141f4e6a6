//! The request for a model's plan for a card, and the saving of its outcome.

use std::time::Duration;

use hermes_core::board::{CardRecord, Kanban, PlannedWork};
use hermes_home::DEFAULT_PROFILE;
use hermes_proto::error::{Error, Kind};
use hermes_proto::methods::{Method, PlanCard, Planned};
use hermes_proto::subagent::Tokens;
use serde_json::Value;

use super::Board;
use super::commands::{ANSWER_TIMEOUT, describe};
use crate::api::Caller;

impl Caller {
    pub(in crate::api) async fn plan_card(&self, mut params: PlanCard) -> Result<Planned, Error> {
        self.check_rules_board()?;
        let board = self.api.board();
        let offered = board.offered(params.env.take(), None)?;
        let profile = params.profile.as_deref().unwrap_or(DEFAULT_PROFILE);
        let request = |board: &mut Kanban| board.request_plan(&params, profile).map(|id| vec![id]);
        let asked = board.once((PlanCard::NAME, &params.request_id), Some(&offered), request);
        let asked = asked.await?.tasks;
        let answered = board.wait_for(|board| {
            let Some(card) = asked.first().and_then(|card| board.get(&card.id)) else {
                return Some(Err(Error::new(Kind::NotFound, "the card was deleted meanwhile")));
            };
            let answer = card.plan_answer.as_deref().filter(|_| card.planning.is_none())?.clone();
            let ids = answer.child_ids.clone().unwrap_or_else(|| vec![answer.task_id.clone()]);
            Some(Ok(Planned { notes: describe(board, &ids).notes, ..answer }))
        });
        let timeout = if params.request_id.is_some() { ANSWER_TIMEOUT } else { Duration::MAX };
        match tokio::time::timeout(timeout, answered).await {
            Ok(answer) => answer?,
            Err(_) => {
                Ok(Planned { task_id: params.task_id.clone(), running: true, ..Planned::default() })
            }
        }
    }
}

impl Board<'_> {
    /// Carries out a plan, which is a list of pieces of work, or records why there is none. The
    /// cost is charged in the same commit.
    pub async fn end_planning(
        self,
        card: &CardRecord,
        plan: Result<Value, String>,
        tokens: Tokens,
    ) -> Result<(), Error> {
        let reason = match plan {
            Ok(plan) => match self.apply_plan(card, plan, tokens).await {
                Ok(()) => return Ok(()),
                Err(error) if error.kind == Kind::NotSaved => return Err(error),
                Err(error) => format!("the model's answer cannot be used: {}", error.cause),
            },
            Err(reason) => reason,
        };
        let fail = |board: &mut Kanban| {
            board.end_planning(&card.view.id, Planned { reason, tokens, ..Planned::default() });
            Ok(())
        };
        self.change(fail).await
    }

    async fn apply_plan(
        self,
        card: &CardRecord,
        mut plan: Value,
        tokens: Tokens,
    ) -> Result<(), Error> {
        let env = self.environment(card).await?;
        self.offered(Some(env), card.view.workspace_path.as_deref())?.mask_json(&mut plan);
        let plan: Vec<PlannedWork> =
            serde_json::from_value(plan).map_err(|error| Error::invalid(error.to_string()))?;
        let apply = |board: &mut Kanban| {
            let answer = board.apply_plan(&card.view.id, plan)?;
            board.end_planning(&card.view.id, Planned { tokens, ..answer });
            Ok(())
        };
        self.change(apply).await
    }
}
