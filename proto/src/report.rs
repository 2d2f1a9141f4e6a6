//! The wording of costs and reports that all clients share.

use std::collections::HashSet;
use std::path::Path;

use crate::budget::dollars;
use crate::event::Body;
use crate::ids::AgentId;
use crate::kanban::{CardRun, PERSON, RunOutcome};
use crate::methods::{Report, SubagentReport};
use crate::subagent::{Pause, Status, Subagent, Tokens};

impl Tokens {
    /// With `~` before an estimate, and `+` after a sum that leaves out tokens without a price.
    pub fn cost(self) -> Option<String> {
        let more = if self.unpriced { "+" } else { "" };
        let amount = match self.usd? {
            usd if usd > 0.0 && usd < 0.00005 => "<$0.0001".into(),
            usd @ 0.1.. => format!("${usd:.2}"),
            usd => dollars(usd),
        };
        Some(format!("{}{amount}{more}", self.about()))
    }

    /// The mark of a count that is partly an estimate.
    pub fn about(self) -> &'static str {
        if self.estimated { "~" } else { "" }
    }

    /// What the marks mean, and what is missing.
    pub fn caveats(self) -> impl Iterator<Item = &'static str> {
        let estimated = "~ is an estimate: some requests ended without a count from the provider.";
        let unpriced = match self.usd {
            Some(_) => "+ leaves out models with no known price; the config's `pricing` sets one.",
            None => "The cost is unknown: the model has no price; the config's `pricing` sets one.",
        };
        let lacks_price = self.unpriced || (self.usd.is_none() && self.total() > 0);
        self.estimated.then_some(estimated).into_iter().chain(lacks_price.then_some(unpriced))
    }
}

impl Body {
    /// What the event adds to the spending of its agent.
    pub fn spent(&self) -> Option<Tokens> {
        match self {
            Self::AssistantMessage { tokens, .. }
            | Self::Compacted { tokens, .. }
            | Self::UsageCharged { tokens, .. } => Some(*tokens),
            _ => None,
        }
    }
}

impl Subagent {
    /// One line on why it is paused or did not succeed; else on what it does, or has done.
    pub fn news(&self) -> Option<&str> {
        let ending = self.result.as_ref().map(|end| end.error.as_ref().unwrap_or(&end.summary));
        let reason = self.pause.as_ref().map(|pause| &pause.reason);
        reason.or(ending).or(self.activity.as_ref()).map(String::as_str)
    }
}

impl CardRun {
    /// How a review went, as `approved by critic`.
    pub fn verdict(&self) -> String {
        let reviewer = self.profile.as_deref().filter(|name| *name != PERSON).unwrap_or("you");
        match self.outcome {
            None => format!("being reviewed by {reviewer}"),
            Some(RunOutcome::Completed) => format!("approved by {reviewer}"),
            Some(RunOutcome::ChangesRequested) => format!("sent back by {reviewer}"),
            Some(_) => format!("no verdict from {reviewer}"),
        }
    }
}

impl SubagentReport {
    /// As [`Subagent::news`], but a report says in one place how to end a pause.
    pub fn news(&self) -> Option<&str> {
        self.subagent.pause.as_ref().map(Pause::why).or(self.subagent.news())
    }
}

impl Report {
    /// What the marks of the session's cost mean.
    pub fn caveats(&self) -> Vec<String> {
        let share = self.cut_off.cost().unwrap_or(format!("~{} tokens", self.cut_off.total()));
        let cut_off = (self.cut_off.total() > 0).then(|| {
            format!(
                "It includes {share} for requests that were cut off, as by a crash or a stop; the \
                 provider may bill less."
            )
        });
        cut_off.into_iter().chain(self.session.tokens.caveats().map(String::from)).collect()
    }

    /// Of `unmerged`, those that a merge of the session takes, and those that must be named.
    pub fn unmerged_by_success(&self) -> (Vec<AgentId>, Vec<AgentId>) {
        let subagents = self.subagents.iter().map(|each| &each.subagent);
        let succeeded = subagents.filter(|each| each.status == Status::Completed);
        let succeeded = HashSet::<_>::from_iter(succeeded.map(|each| &each.subagent_id));
        self.unmerged.iter().cloned().partition(|id| succeeded.contains(id))
    }

    /// As `3 completed, 1 failed`.
    pub fn tally(&self) -> String {
        let mut counts: Vec<(Status, usize)> = Vec::new();
        for status in self.subagents.iter().map(|each| each.subagent.status) {
            match counts.iter_mut().find(|(known, _)| *known == status) {
                Some((_, count)) => *count += 1,
                None => counts.push((status, 1)),
            }
        }
        counts.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
        let counts = counts.iter().map(|(status, count)| format!("{count} {status}"));
        Vec::from_iter(counts).join(", ").replace('_', " ")
    }

    /// The root's, except that a session is running for as long as its subagents are.
    pub fn status(&self) -> Status {
        let any = |status| self.subagents.iter().any(|each| each.subagent.status == status);
        let live = [Status::Running, Status::Waiting, Status::Paused, Status::Queued];
        match self.session.status {
            Status::Idle => live.into_iter().find(|&status| any(status)).unwrap_or(Status::Idle),
            status => status,
        }
    }

    /// Makes the paths inside the session's folder relative to it.
    pub fn short_paths<'a>(&self, paths: &'a [String]) -> Vec<&'a str> {
        let short = |path: &'a str| Path::new(path).strip_prefix(&self.session.cwd).ok()?.to_str();
        paths.iter().map(|path| short(path).unwrap_or(path)).collect()
    }

    /// Each reason for a pause, with the agents that are paused for it.
    pub fn pauses(&self) -> Vec<(&Pause, Vec<AgentId>)> {
        let subagents = self.subagents.iter().map(|each| &each.subagent);
        let subagents = subagents.map(|each| (each.subagent_id.clone(), &each.pause));
        let root = (self.session.session_id.root(), &self.session.pause);
        let mut pauses: Vec<(&Pause, Vec<AgentId>)> = Vec::new();
        for (agent, pause) in std::iter::once(root).chain(subagents) {
            let Some(pause) = pause else { continue };
            match pauses.iter_mut().find(|(known, _)| known.reason == pause.reason) {
                Some((_, agents)) => agents.push(agent),
                None => pauses.push((pause, vec![agent])),
            }
        }
        pauses
    }
}
