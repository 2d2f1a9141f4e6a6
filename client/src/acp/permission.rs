//! The approvals of a session. A command becomes a permission request; a question is
//! answered by the next prompt, since a permission request takes no text.

use agent_client_protocol_schema::v1 as acp;
use hermes_proto::event::{Body, Event};
use hermes_proto::ids::ApprovalId;
use hermes_proto::methods::Respond;
use hermes_proto::session::{Approval, ApprovalKind, Decision};
use hermes_proto::text::one_line;
use serde_json::{Value, json};

use super::updates::UpdateSender;
use super::{tool_calls, wire};
use crate::daemon::request_id;
use crate::sanitize;
use crate::view::markdown::fenced;

/// The unresolved approvals of one session.
#[derive(Default)]
pub struct PendingApprovals(Vec<PendingApproval>);

/// An unresolved approval, and how the editor has been shown it.
struct PendingApproval {
    approval: Approval,
    /// The tool call in which the editor shows it, once it has been sent.
    call: Option<acp::ToolCallId>,
    /// The id of the permission request that the editor has yet to answer.
    request: Option<String>,
}

impl PendingApprovals {
    pub fn apply(&mut self, event: &Event, updates: &mut UpdateSender) {
        match &event.body {
            Body::ApprovalRequested { approval } => {
                self.0.push(PendingApproval {
                    approval: (**approval).clone(),
                    call: None,
                    request: None,
                });
            }
            Body::ApprovalResolved { approval_id, decision, .. } => {
                for open in self.0.extract_if(.., |open| open.approval.approval_id == *approval_id)
                {
                    open.close(*decision, updates);
                }
            }
            _ => {}
        }
    }

    /// Asks for each command that has not been shown yet, or with `again` was left unanswered.
    pub fn ask(&mut self, updates: &mut UpdateSender, again: bool) {
        for open in &mut self.0 {
            let is_due = open.request.is_none() && (again || open.call.is_none());
            if is_due && open.approval.kind == ApprovalKind::Command {
                open.ask(updates);
            }
        }
    }

    pub fn question(&self) -> Option<&Approval> {
        self.0.iter().map(|open| &open.approval).find(|it| it.kind == ApprovalKind::Question)
    }

    /// Returns `None` if the request is not this session's. Returns an error, with the approval
    /// that still waits, if the editor chose no option: only a person's choice allows or denies.
    pub fn answered(
        &mut self,
        request: &str,
        result: &Value,
    ) -> Option<Result<Respond, ApprovalId>> {
        let open = self.0.iter_mut().find(|open| open.request.as_deref() == Some(request))?;
        open.request = None;
        let (approval_id, outcome) = (open.approval.approval_id.clone(), &result["outcome"]);
        Some(match serde_json::from_value(outcome["optionId"].clone()) {
            Ok(decision) if outcome["outcome"] == "selected" => {
                Ok(Respond { approval_id, decision, text: None, request_id: request_id() })
            }
            _ => Err(approval_id),
        })
    }

    /// Cancels the unanswered requests, for a session that closes while the editor stays.
    pub fn withdraw_all(&self) {
        self.0.iter().filter_map(|open| open.request.as_deref()).for_each(wire::withdraw);
    }
}

impl PendingApproval {
    fn ask(&mut self, updates: &mut UpdateSender) {
        let Approval { approval_id, agent_id, session_id, command, reason, .. } = &self.approval;
        let (command, is_root) = (sanitize::exact(command), *agent_id == session_id.root());
        let running = updates.running_call().filter(|_| is_root);
        let mut content = Vec::from_iter(running.and_then(|it| it.proposed(&updates.session.cwd)));
        let text = format!("Needs approval: {}\n\n{}", sanitize::line(reason), fenced(&command));
        content.push(text.into());
        let mut title = one_line(&command, 200);
        // A subagent's approval gets a tool call of its own, since editors take a denial for the
        // end of the call.
        let id = running.map_or_else(|| approval_id.to_string().into(), |call| call.id.clone());
        if running.is_none() {
            title = format!("{agent_id}: {title}");
            if self.call.is_none() {
                let call = acp::ToolCall::new(id.clone(), &title).kind(acp::ToolKind::Execute);
                updates.send(acp::SessionUpdate::ToolCall(call));
            }
        }
        let fields = acp::ToolCallUpdateFields::new()
            .title(title)
            .status(acp::ToolCallStatus::Pending)
            .content(content);
        let call = acp::ToolCallUpdate::new(id.clone(), fields);
        let request = acp::RequestPermissionRequest::new(updates.id.clone(), call, self.options());
        (self.call, self.request) = (Some(id), Some(wire::ask_permission(request)));
    }

    fn options(&self) -> Vec<acp::PermissionOption> {
        use acp::PermissionOptionKind::{AllowAlways, AllowOnce, RejectOnce};
        let option = |decision: Decision, name: &str, kind| {
            let id = json!(decision).as_str().unwrap_or_default().to_owned();
            acp::PermissionOption::new(id, sanitize::line(name), kind)
        };
        let mut options = vec![option(Decision::Once, "Allow once", AllowOnce)];
        let rules = self.approval.rules.join(", ");
        if !rules.is_empty() {
            options.extend([
                option(Decision::Session, &format!("Allow {rules} in this session"), AllowAlways),
                option(Decision::Always, &format!("Always allow {rules}"), AllowAlways),
            ]);
        }
        options.push(option(Decision::Deny, "Deny", RejectOnce));
        options
    }

    fn close(self, decision: Option<Decision>, updates: &mut UpdateSender) {
        self.request.as_deref().into_iter().for_each(wire::withdraw);
        let Some(call) = self.call else { return };
        let allowed = decision.is_some_and(|decision| decision != Decision::Deny);
        let status = match *call.0 == *self.approval.approval_id.as_str() {
            true => tool_calls::final_status(allowed),
            false => acp::ToolCallStatus::InProgress,
        };
        updates.send(tool_calls::update(call, acp::ToolCallUpdateFields::new().status(status)));
    }
}
