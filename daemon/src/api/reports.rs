//! What a session has done, what in it waits for a person, and what has been spent.

use std::collections::BTreeSet;

use hermes_home::Home;
use hermes_home::config::Settings;
use hermes_proto::error::Error;
use hermes_proto::ids::{AgentId, SessionId};
use hermes_proto::methods::{GetReport, GetUsage, Report, Usage};
use hermes_tools::schedule::Schedule;
use jiff::civil::Date;

use super::{Caller, unknown_session};

/// A century reaches every row, and stays among the dates that sort as text.
const MAX_DAYS: u32 = 36_525;

impl Caller {
    pub(super) async fn report(
        &self,
        GetReport { session_id, cursor }: GetReport,
    ) -> Result<Report, Error> {
        let (id, cursor) = (&self.session(&session_id).await?, cursor.unwrap_or(0));
        let report = self.journal().report(id.clone(), cursor).await?;
        let mut report = report.ok_or_else(|| unknown_session(id.as_str()))?;
        if cursor > 0 {
            return Ok(report);
        }
        report.unmerged = self.unmerged(id).await?;
        report.processes = self.running_processes(Some(id)).await;
        report.waiting_elsewhere = self.waiting_besides(id).await?;
        Ok(report)
    }

    /// Every page of `session.report`, as one report.
    pub async fn whole_report(&self, session_id: SessionId) -> Result<Report, Error> {
        let page = |cursor| self.call(GetReport { session_id: session_id.clone(), cursor });
        let mut report = page(None).await?;
        while report.next_cursor.is_some() {
            let more = page(report.next_cursor).await?;
            report.subagents.extend(more.subagents);
            report.next_cursor = more.next_cursor;
        }
        Ok(report)
    }

    async fn waiting_besides(&self, id: &SessionId) -> Result<Vec<SessionId>, Error> {
        let asking = self.journal().approvals(None).await?.into_iter().map(|it| it.session_id);
        let paused = self.journal().current_pauses().await?.into_iter().map(|it| it.0);
        let mut waiting = Vec::from_iter(BTreeSet::from_iter(asking.chain(paused)));
        waiting.retain(|other| other != id);
        for other in self.journal().sessions_with_worktrees().await? {
            // A session whose work cannot be read is still listed, and its own report says why.
            if other != *id
                && !waiting.contains(&other)
                && !self.unmerged(&other).await.is_ok_and(|agents| agents.is_empty())
            {
                waiting.push(other);
            }
        }
        Ok(waiting)
    }

    async fn unmerged(&self, id: &SessionId) -> Result<Vec<AgentId>, Error> {
        let (session, mut unmerged) = (id.clone(), Vec::new());
        let worktrees =
            self.services().changes.run(move |changes| changes.worktrees.of_session(&session));
        for agent in worktrees.await?.into_iter().filter(|it| !it.merged).map(|it| it.id) {
            let Some(subagent) = self.journal().subagent(agent.clone()).await? else { continue };
            if subagent.status.is_live() {
                continue;
            }
            unmerged.push(agent);
        }
        Ok(unmerged)
    }

    pub(super) async fn usage(
        &self,
        GetUsage { days, session_id }: GetUsage,
    ) -> Result<Usage, Error> {
        let since = match days {
            Some(0) => return Err(Error::invalid("`days` must be 1 or more")),
            Some(days) => {
                let earlier = jiff::Span::new().days(days.min(MAX_DAYS) - 1);
                Some(today(self.api.home()).saturating_sub(earlier).to_string())
            }
            None => None,
        };
        let Some(prefix) = session_id else { return Ok(self.journal().usage(since, None).await?) };
        // A deleted session is known by its whole id.
        let found = self.session(&prefix).await;
        let usage = self.journal().usage(since, Some(found.clone().unwrap_or(prefix))).await?;
        if usage.days.is_empty() { found.map(|_| usage) } else { Ok(usage) }
    }
}

/// A broken config must not hide what was spent.
fn today(home: &Home) -> Date {
    let config = Settings::load(home, &Default::default()).unwrap_or_default().config;
    Schedule::new(home, &config)
        .map_or_else(|_| jiff::ZonedDateTime::now(), |schedule| schedule.now())
        .date()
}
