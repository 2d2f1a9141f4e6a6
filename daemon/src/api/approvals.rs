//! The commands and questions that wait for a person, and the answers to them.

use futures_util::future::OptionFuture;
use hermes_core::tree::Tree;
use hermes_home::config::edit;
use hermes_proto::error::Error;
use hermes_proto::methods::{Approvals, ListApprovals, Respond, Responded};
use hermes_proto::session::Decision;
use hermes_sys::tasks;

use super::Caller;
use crate::session::OnSaveFailure::Refuse;

impl Caller {
    pub(super) async fn list_approvals(&self, params: ListApprovals) -> Result<Approvals, Error> {
        let mut approvals = self.journal().approvals(self.scope(params.session_id).await?).await?;
        self.retain_visible(&mut approvals, |approval| &approval.session_id).await?;
        Ok(Approvals { approvals })
    }

    pub(super) async fn respond(&self, params: Respond) -> Result<Responded, Error> {
        let Respond { approval_id, decision, text, request_id } = params;
        let (approval_id, session) = self.approval(&approval_id).await?;
        let text = OptionFuture::from(text.map(|text| self.sessions().mask(&session, text))).await;
        let id = approval_id.clone();
        let rules = self.sessions().call(&session, Refuse, move |tree| {
            let respond = |tree: &mut Tree| tree.respond(&id, decision, text.as_deref());
            tree.once(&format!("respond {id}"), request_id.as_deref(), respond)
        });
        let (decision, rules) = rules.await?;
        if decision == Decision::Always && !rules.is_empty() {
            let home = self.services().home.clone();
            let remember = move || edit::append_to_list(&home, "command_allowlist", &rules);
            let saved = tasks::spawn_blocking(remember).await.map_err(Error::internal)?;
            saved.map_err(|error| {
                Error::config(format!("allowed for this session, but not for always: {error:#}"))
            })?;
        }
        Ok(Responded { approval_id, decision })
    }
}
