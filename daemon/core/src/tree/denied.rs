//! The list of refused calls in a session's outcome.

use hermes_proto::event::BlockedBy;
use hermes_proto::session::DeniedCall;

use super::{AgentIndex, Tree};
use crate::records::OpenCall;

impl Tree {
    pub(super) fn note_denied(&mut self, at: AgentIndex, call: &OpenCall, blocked_by: BlockedBy) {
        let (tool, preview) = (call.tool.clone(), call.preview.clone());
        let denied = DeniedCall { agent_id: self[at].spec.id.clone(), tool, preview, blocked_by };
        self.edit_session().outcome.add_denied(denied);
    }
}
