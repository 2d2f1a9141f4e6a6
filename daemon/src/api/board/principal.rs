//! Who a caller is to the board. A command of any profile's agent is that agent, not the person.

use hermes_core::actor::Actor;
use hermes_core::board::{BoardAgent, Principal};
use hermes_home::config::Settings;
use hermes_proto::error::{Error, Kind};
use hermes_proto::ids::AgentId;
use hermes_proto::methods::OnBehalfOf;

use crate::api::{Access, Caller};

impl Caller {
    /// Agents may read the board, and of chat users only owners.
    pub fn check_may_read_board(&self) -> Result<(), Error> {
        match self.actor {
            Actor::Agent(_) => Ok(()),
            _ => self.check_access("the board", Access::Owners),
        }
    }

    pub(super) fn check_rules_board(&self) -> Result<(), Error> {
        self.check_may_read_board()?;
        self.api.check_not_draining()?;
        self.agent_behind().map_or(Ok(()), |agent| Err(only_a_person(&agent)))
    }

    pub(super) async fn principal(&self, claim: &Option<OnBehalfOf>) -> Result<Principal, Error> {
        self.check_may_read_board()?;
        self.api.check_not_draining()?;
        let board = self.api.board();
        let (claim, card) = match (self.agent_behind(), claim) {
            (None, None) => return Ok(Principal::Person),
            (None, Some(claim)) => {
                let session = Some(&claim.session_id);
                let found = board.read(|board| {
                    board.card_of_run(|run| run.session_id.as_ref() == session).map(|it| it.0)
                });
                (claim.clone(), found.await?)
            }
            (Some(agent), _) => {
                let found = board.read(|board| {
                    let (card, run) =
                        board.card_of_run(|it| it.subagent_id.as_ref() == Some(&agent))?;
                    let (profile, session_id) = (run.profile.clone()?, run.session_id.clone()?);
                    Some((OnBehalfOf { profile, session_id, budgeted: None }, Some(card)))
                });
                found.await?.ok_or_else(|| only_a_person(&agent))?
            }
        };
        let home = self.api.home().existing_profile(&claim.profile).map_err(Error::of_config)?;
        let config = Settings::load(&home, &Default::default()).map_err(Error::of_config)?.config;
        Ok(Principal::Agent(BoardAgent {
            profile: claim.profile,
            session: claim.session_id,
            card,
            assignable: config.kanban.assignable,
            budgeted: claim.budgeted == Some(true),
        }))
    }

    fn agent_behind(&self) -> Option<AgentId> {
        let of_any = || hermes_backend::agent_of_any_profile(self.api.home(), self.pid?);
        self.actor.agent().cloned().or_else(of_any)
    }
}

fn only_a_person(agent: &AgentId) -> Error {
    let cause = format!(
        "only a person may do this, and the call comes from a command of agent {agent}; an agent \
         changes the board with the tools of the toolset `kanban`"
    );
    Error::new(Kind::Forbidden, cause)
}
