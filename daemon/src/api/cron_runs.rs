//! The runs of scheduled jobs: their records, their sessions and who pays for them.

use anyhow::Result;
use hermes_core::records::Payer;
use hermes_proto::error::{Error, Kind};
use hermes_proto::ids::SessionId;
use hermes_proto::methods::{CardPage, Cards, CreateCards, CreateSession, ListCards, Prompt};
use hermes_proto::session::Outcome;

use super::{Api, CronRun};
use crate::session::OnSaveFailure::{Refuse, Retry};

/// What the scheduler needs to carry out a run and to continue it after a crash.
#[derive(Clone, Copy)]
pub struct CronRuns<'a>(&'a Api);

impl Api {
    pub fn cron_runs(&self) -> CronRuns<'_> {
        CronRuns(self)
    }
}

impl CronRuns<'_> {
    /// Records a new run, unless one with its key exists.
    pub async fn claim(self, run: CronRun) -> Result<()> {
        self.0.journal().claim_run(run).await.map(drop)
    }

    pub async fn save(self, run: CronRun) -> Result<()> {
        self.0.journal().save_run(run).await.map(drop)
    }

    pub async fn unfinished(self) -> Result<Vec<CronRun>> {
        self.0.journal().open_runs().await
    }

    /// Of the tools that its toolsets name, the session gets only those that are `allowed`.
    pub async fn create_session(
        self,
        params: CreateSession,
        allowed: &(dyn Fn(&str) -> bool + Sync),
        payer: Option<Payer>,
    ) -> Result<SessionId, Error> {
        Ok(self.0.scheduler_caller().create_restricted(params, allowed, payer).await?.session_id)
    }

    pub async fn create_cards(self, params: CreateCards) -> Result<Cards, Error> {
        self.0.scheduler_caller().call_board(params).await
    }

    pub async fn list_cards(self, query: ListCards) -> Result<CardPage, Error> {
        self.0.scheduler_caller().call_board(query).await
    }

    /// Prompts a run's session, waits until it is quiet, and charges its time to its payer.
    pub async fn prompt_and_wait(self, prompt: Prompt) -> Result<Outcome> {
        let prompted = self.0.scheduler_caller().call(prompt).await?;
        let outcome = self.0.events().outcome_after(&prompted.session_id, prompted.seq).await?;
        self.charge_run_time(&prompted.session_id).await?;
        Ok(outcome)
    }

    /// The session as the payer of a run, or none if it has been deleted.
    pub async fn payer(self, id: &SessionId) -> Result<Option<Payer>, Error> {
        match self.0.sessions.call(id, Refuse, |tree| Ok(tree.as_payer())).await {
            Err(error) if error.kind == Kind::NotFound => Ok(None),
            found => found.map(Some),
        }
    }

    /// The time of a run that has ended is charged once, however often this is called.
    async fn charge_run_time(self, run: &SessionId) -> Result<(), Error> {
        let read =
            self.0.sessions.call(run, Refuse, |tree| Ok((tree.payer(), tree.worked_seconds())));
        let (Some(payer), seconds) = read.await? else { return Ok(()) };
        let run = run.clone();
        let charged = self.0.sessions.call(&payer, Retry, move |tree| {
            tree.once("job run", Some(run.as_str()), |tree| {
                tree.charge_job_seconds(seconds);
                Ok(())
            })
        });
        charged
            .await
            .or_else(|error| if error.kind == Kind::NotFound { Ok(()) } else { Err(error) })
    }
}
