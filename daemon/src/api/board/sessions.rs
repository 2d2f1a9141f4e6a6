//! What a profile's daemon does differently for the sessions of cards: only the board sets them
//! going and decides on their work, and what they tell it holds no secret.

use hermes_proto::error::{Error, Kind};
use hermes_proto::ids::SessionId;
use hermes_proto::kanban::{Card, CardStatus};
use hermes_proto::methods::ShowCard;
use hermes_proto::session::Source;
use hermes_tools::peer::Peer;

use crate::api::Caller;

/// What is asked of a card's session by somebody other than the board.
#[derive(Clone, Copy)]
pub(in crate::api) enum Bypass {
    Resume,
    Merge,
    Discard,
}

impl Caller {
    async fn is_of_board(&self, session: &SessionId) -> Result<bool, Error> {
        let found = self.journal().environment(session.clone()).await?;
        Ok(found.is_some_and(|(record, _)| record.view.source == Source::Board))
    }

    /// The card that a session is a run of, while that card exists.
    async fn card_of(&self, session: &SessionId) -> Result<Option<Card>, Error> {
        let Some((record, Some(env))) = self.journal().environment(session.clone()).await? else {
            return Ok(None);
        };
        let home = self.api.home();
        let is_run = record.view.source == Source::Board && home.board_files().exists();
        let Some(id) = env.value("HERMES_KANBAN_TASK").filter(|_| is_run) else { return Ok(None) };
        match Peer::of_board(home).call(ShowCard { board: None, task_id: id.into() }).await {
            Err(error) if error.kind == Kind::NotFound => Ok(None),
            shown => Ok(Some(shown?.task)),
        }
    }

    /// Fails if the session is a card's, and names the command of the board that does this.
    pub(in crate::api) async fn refuse_for_card(
        &self,
        session: &SessionId,
        bypass: Bypass,
    ) -> Result<(), Error> {
        let Some(card) = self.card_of(session).await? else { return Ok(()) };
        let (verb, rest, effect) = match (bypass, card.status) {
            (Bypass::Merge, _) => ("land", "", "lands it, once it is done"),
            // What is left of a card that has landed is no work of its own.
            (Bypass::Discard, status) if !status.is_open() && !card.unlanded => return Ok(()),
            (Bypass::Discard, _) => ("discard", "", "drops it"),
            (Bypass::Resume, CardStatus::Blocked | CardStatus::Scheduled) => {
                ("unblock", " --reason TEXT", "lets it go on")
            }
            (Bypass::Resume, CardStatus::Review | CardStatus::Done) => {
                ("request-changes", " TEXT", "has its author go on")
            }
            (Bypass::Resume, _) => ("comment", " TEXT", "reaches its agent"),
        };
        let cause = format!(
            "this is the work of the card {}, whose budget, check and review the board keeps",
            card.id
        );
        let command = format!("kanban {verb} {}{rest}", card.id);
        Err(Error::new(Kind::WrongState, cause).with_hint(command, effect))
    }

    /// The board's daemon does not know this profile's secrets, so it cannot mask them itself.
    pub(in crate::api) async fn mask_for_board(
        &self,
        session: &SessionId,
        texts: Vec<&mut String>,
    ) -> Result<(), Error> {
        if self.is_of_board(session).await? {
            self.sessions().mask_each(session, texts).await;
        }
        Ok(())
    }
}
