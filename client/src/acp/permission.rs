//! What waits for a person in a session. A command becomes a permission request; a question is
//! answered by the next prompt, since a permission request takes no text.

use agent_client_protocol_schema::v1 as acp;
use hermes_proto::event::{Body, Event};
use hermes_proto::ids::ApprovalId;
use hermes_proto::methods::Respond;
use hermes_proto::session::{Approval, ApprovalKind, Decision};
use hermes_proto::text::one_line;
use serde_json::{Value, json};

use super::narrator::Narrator;
use super::{calls, wire};
use crate::daemon::request_id;
use crate::inert;
use crate::view::markdown::fenced;

#[derive(Default)]
pub struct Permissions(Vec<Open>);

struct Open {
    approval: Approval,
    /// The tool call that it is shown in, once it has been.
    call: Option<acp::ToolCallId>,
    /// The request that the editor has yet to answer.
    request: Option<String>,
}

impl Permissions {
    pub fn apply(&mut self, event: &Event, narrator: &mut Narrator) {
        match &event.body {
            Body::ApprovalRequested { approval } => {
                self.0.push(Open { approval: (**approval).clone(), call: None, request: None });
            }
            Body::ApprovalResolved { approval_id, decision, .. } => {
                for open in self.0.extract_if(.., |open| open.approval.approval_id == *approval_id)
                {
                    open.close(*decision, narrator);
                }
            }
            _ => {}
        }
    }

    /// Asks for each command that has not been shown yet, or with `again` was left unanswered.
    pub fn ask(&mut self, narrator: &mut Narrator, again: bool) {
        for open in &mut self.0 {
            let is_due = open.request.is_none() && (again || open.call.is_none());
            if is_due && open.approval.kind == ApprovalKind::Command {
                open.ask(narrator);
            }
        }
    }

    pub fn question(&self) -> Option<&Approval> {
        self.0.iter().map(|open| &open.approval).find(|it| it.kind == ApprovalKind::Question)
    }

    /// None if the request is not one of these. An error, with the approval that still waits, if
    /// the editor chose no option: only a person's choice allows or denies.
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

    /// For a thread that ends while the editor stays.
    pub fn withdraw_all(&self) {
        self.0.iter().filter_map(|open| open.request.as_deref()).for_each(wire::withdraw);
    }
}

impl Open {
    fn ask(&mut self, narrator: &mut Narrator) {
        let Approval { approval_id, agent_id, session_id, command, reason, .. } = &self.approval;
        let (command, is_root) = (inert::exact(command), *agent_id == session_id.root());
        let running = narrator.running_call().filter(|_| is_root);
        let mut content = Vec::from_iter(running.and_then(|it| it.proposed(&narrator.session.cwd)));
        let text = format!("Needs approval: {}\n\n{}", inert::line(reason), fenced(&command));
        content.push(text.into());
        let mut title = one_line(&command, 200);
        // A subagent's has a call of its own: editors take a denial for the end of the call.
        let id = running.map_or_else(|| approval_id.to_string().into(), |call| call.id.clone());
        if running.is_none() {
            title = format!("{agent_id}: {title}");
            if self.call.is_none() {
                let call = acp::ToolCall::new(id.clone(), &title).kind(acp::ToolKind::Execute);
                narrator.send(acp::SessionUpdate::ToolCall(call));
            }
        }
        let fields = acp::ToolCallUpdateFields::new()
            .title(title)
            .status(acp::ToolCallStatus::Pending)
            .content(content);
        let call = acp::ToolCallUpdate::new(id.clone(), fields);
        let request = acp::RequestPermissionRequest::new(narrator.id.clone(), call, self.options());
        (self.call, self.request) = (Some(id), Some(wire::ask_permission(request)));
    }

    fn options(&self) -> Vec<acp::PermissionOption> {
        use acp::PermissionOptionKind::{AllowAlways, AllowOnce, RejectOnce};
        let option = |decision: Decision, name: &str, kind| {
            let id = json!(decision).as_str().unwrap_or_default().to_owned();
            acp::PermissionOption::new(id, inert::line(name), kind)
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

    fn close(self, decision: Option<Decision>, narrator: &mut Narrator) {
        self.request.as_deref().into_iter().for_each(wire::withdraw);
        let Some(call) = self.call else { return };
        let allowed = decision.is_some_and(|decision| decision != Decision::Deny);
        let status = match *call.0 == *self.approval.approval_id.as_str() {
            true => calls::ending(allowed),
            false => acp::ToolCallStatus::InProgress,
        };
        narrator.send(calls::update(call, acp::ToolCallUpdateFields::new().status(status)));
    }
}
