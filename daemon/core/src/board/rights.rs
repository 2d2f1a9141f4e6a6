//! Who is asking, and which cards they may change.

use hermes_proto::error::{Error, Kind};
use hermes_proto::ids::{CardId, SessionId};
use hermes_proto::kanban::{CardRun, PERSON, RunId};
use hermes_proto::text::one_line;

use super::Kanban;

/// The one who gives the board a command.
#[derive(Clone)]
pub enum Principal {
    Person,
    Agent(BoardAgent),
}

/// A card's worker or reviewer, or a root with the toolset `kanban`.
#[derive(Clone)]
pub struct BoardAgent {
    pub profile: String,
    pub session: SessionId,
    /// The card that its session works on.
    pub card: Option<CardId>,
    /// The `kanban.assignable` of its profile.
    pub assignable: Vec<String>,
    /// Its session has a budget, which no card can be charged to.
    pub budgeted: bool,
}

impl Principal {
    pub fn agent(&self) -> Option<&BoardAgent> {
        if let Self::Agent(agent) = self { Some(agent) } else { None }
    }

    pub fn card(&self) -> Option<&CardId> {
        self.agent()?.card.as_ref()
    }

    /// Only a person may sign with a name of their choice.
    pub fn name(&self, chosen: &Option<String>) -> String {
        match self {
            Self::Agent(agent) => agent.profile.clone(),
            Self::Person => super::filled(chosen).map_or(PERSON.into(), |it| one_line(&it, 100)),
        }
    }

    pub fn check_is_person(&self, what: &str) -> Result<(), Error> {
        self.agent().map_or(Ok(()), |_| Err(forbidden(format!("only a person may {what}"))))
    }

    /// Without `kanban.assignable`, a worker may assign only to its own profile, and a root to any.
    pub(super) fn check_may_assign(&self, profile: &str) -> Result<(), Error> {
        let Some(BoardAgent { profile: own, assignable, card, .. }) = self.agent() else {
            return Ok(());
        };
        let is_named = assignable.iter().any(|name| name == profile || name == "*");
        if is_named || profile == own || (assignable.is_empty() && card.is_none()) {
            return Ok(());
        }
        let allowed = Vec::from_iter([own].into_iter().chain(assignable).map(String::as_str));
        Err(forbidden(format!(
            "`kanban.assignable` of the profile {own} does not name `{}`; you may assign to {}",
            one_line(profile, 64),
            allowed.join(", ")
        )))
    }
}

impl Kanban {
    /// The card that has a run which fits, with that run.
    pub fn card_of_run(&self, fits: impl Fn(&CardRun) -> bool) -> Option<(CardId, &CardRun)> {
        self.cards.iter().find_map(|(id, card)| {
            let run = card.runs.iter().map(|run| &run.view).rfind(|run| fits(run))?;
            Some((id.clone(), run))
        })
    }

    pub fn check_may_change(&self, by: &Principal, id: &CardId) -> Result<(), Error> {
        match by.card() {
            Some(own) if own != id && self[id].view.made_by.as_ref() != Some(own) => {
                Err(forbidden(format!(
                    "you may change only your own card, {own}, and those that you made, and {id} \
                     is neither"
                )))
            }
            _ => Ok(()),
        }
    }

    /// The card's open run, if it is the caller's own.
    pub(super) fn own_run(&self, by: &Principal, id: &CardId) -> Option<RunId> {
        let (run, _) = self[id].open_run()?;
        (run.session_id.as_ref() == Some(&by.agent()?.session)).then_some(run.id)
    }

    pub(super) fn check_profile(&self, role: &str, name: &str) -> Result<(), Error> {
        if self.settings.profiles.contains(name) {
            return Ok(());
        }
        let known = Vec::from_iter(self.settings.profiles.iter().map(String::as_str)).join(", ");
        let cause = format!("the {role} `{}` is no profile; there are {known}", one_line(name, 64));
        Err(Error::invalid(cause).with_hint("profile create NAME", "makes one"))
    }

    pub(super) fn check_reviewer(&self, by: &Principal, name: &str) -> Result<(), Error> {
        if name == PERSON {
            return Ok(());
        }
        by.check_may_assign(name).and_then(|()| self.check_profile("reviewer", name))
    }
}

pub(super) fn forbidden(cause: String) -> Error {
    Error::new(Kind::Forbidden, cause)
}
