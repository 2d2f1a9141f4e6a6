//! The checks on a job that makes cards, so that it does not fail only at its first run.

use hermes_proto::env::Env;
use hermes_proto::error::Error;
use hermes_proto::kanban::PERSON;
use hermes_proto::methods::{JobFields, ListCards};

use super::{Caller, invalid};

impl Caller {
    pub(super) async fn check_job_card(
        &self,
        job: &JobFields,
        env: &Option<Env>,
    ) -> Result<(), Error> {
        let Some(card) = &job.card else { return Ok(()) };
        let reviewer = card.reviewer.iter().filter(|name| *name != PERSON);
        for name in card.assignee.iter().chain(reviewer).filter(|name| !name.is_empty()) {
            self.api.home().existing_profile(name).map_err(invalid)?;
        }
        card.budget.unwrap_or_default().check().map_err(invalid)?;
        self.api.board().refuse_secret_in_check(&card.check, env.clone())?;
        if card.board.as_ref().is_some_and(|slug| !slug.is_empty()) {
            let (board, limit) = (card.board.clone(), Some(0));
            self.call_board(ListCards { board, limit, ..ListCards::default() }).await?;
        }
        Ok(())
    }
}
