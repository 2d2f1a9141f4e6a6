//! Sends the last lines of running commands to those who listen to their session.

use std::sync::Arc;

use hermes_backend::live_tail::TailWatcher;
use hermes_proto::event::{Body, Event};
use hermes_proto::ids::{AgentId, SessionId};

use super::{Hub, Sessions};

struct OutputEvents {
    sessions: Arc<Sessions>,
    session: SessionId,
    agent: AgentId,
    call: String,
}

impl Sessions {
    pub fn output_watcher(
        self: &Arc<Self>,
        session: &SessionId,
        agent: &AgentId,
        call: &str,
    ) -> Box<dyn TailWatcher> {
        let (session, agent) = (session.clone(), agent.clone());
        Box::new(OutputEvents { sessions: self.clone(), session, agent, call: call.into() })
    }
}

impl TailWatcher for OutputEvents {
    fn is_watching(&self) -> bool {
        self.hubs().iter().any(|hub| hub.is_watched(&self.session))
    }

    fn show(&self, text: String, lines: u64) {
        let event = Event {
            seq: None,
            at: hermes_proto::now(),
            session_id: self.session.clone(),
            agent_id: self.agent.clone(),
            body: Body::ToolOutput { call_id: self.call.clone(), text, lines },
        };
        self.hubs().iter().for_each(|hub| hub.publish_unsaved(&self.session, || event.clone()));
    }
}

impl OutputEvents {
    fn hubs(&self) -> [&Hub; 2] {
        [&self.sessions.hub, &self.sessions.output_hub]
    }
}
