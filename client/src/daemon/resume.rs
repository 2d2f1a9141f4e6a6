//! Resuming work, with the secrets that this client has for it.

use anyhow::Result;
use hermes_proto::error::Kind;
use hermes_proto::ids::{AgentId, SessionId};
use hermes_proto::methods::{ResumeSession, ResumeSubagent, Resumed, Steer};

use super::{Daemon, kind, request_id};

impl Daemon {
    pub async fn resume_session(
        &self,
        session_id: SessionId,
        message: Option<String>,
    ) -> Result<Resumed> {
        let (env, request_id) = (Some(self.env()), request_id());
        self.call(ResumeSession { session_id, message, budget: None, env, request_id }).await
    }

    pub async fn resume_subagent(
        &self,
        subagent_id: AgentId,
        message: Option<String>,
        request_id: Option<String>,
    ) -> Result<Resumed> {
        let env = Some(self.env());
        self.call(ResumeSubagent { subagent_id, message, env, request_id, ..Default::default() })
            .await
    }

    /// Steers a subagent, or resumes it if it ended while the message was typed. Returns whether it
    /// was resumed.
    pub async fn steer_or_resume(
        &self,
        subagent_id: AgentId,
        message: String,
        references: Option<bool>,
        request_id: Option<String>,
    ) -> Result<bool> {
        let steer = Steer { subagent_id, message, references, session_id: None, request_id };
        match self.call(steer.clone()).await {
            Err(error) if kind(&error) == Some(Kind::Ended) => {
                let Steer { subagent_id, message, request_id, .. } = steer;
                let (message, env) = (Some(message), Some(self.env()));
                let resume = ResumeSubagent {
                    subagent_id,
                    message,
                    references,
                    env,
                    request_id,
                    ..Default::default()
                };
                self.call(resume).await.map(|_| true)
            }
            steered => steered.map(|_| false),
        }
    }
}
