//! Reaching the board from the chats and jobs of any profile.

use hermes_proto::env::Env;
use hermes_proto::error::Error;
use hermes_tools::peer::Peer;

use super::Board;
use crate::api::{Access, ApiMethod, Caller};

impl Caller {
    /// Makes a `kanban.*` request in the daemon that has the board, which is started if need be.
    /// There it counts as the person's, so the caller's rights are checked here.
    pub async fn call_board<M: ApiMethod>(&self, params: M) -> Result<M::Result, Error> {
        self.check_access("the board", Access::Owners)?;
        match self.api.home().is_named() {
            true => Peer::of_board(self.api.home()).call(params).await,
            false => self.call(params).await,
        }
    }
}

impl Board<'_> {
    /// Masks this profile's secrets, which the board's daemon may not know.
    pub fn mask_own_secrets(self, text: &mut String) -> Result<(), Error> {
        let env = self.0.sessions.environments.unattended_environment();
        self.offered(Some(env), None).map(|offered| offered.mask(text))
    }

    pub(in crate::api) fn refuse_secret_in_check(
        self,
        check: &Option<String>,
        env: Option<Env>,
    ) -> Result<(), Error> {
        self.offered(env, None)?.refuse_secret_in("check", check)
    }
}
