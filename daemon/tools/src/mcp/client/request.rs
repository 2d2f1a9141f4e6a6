//! One request that is made for a session, with its progress, its questions and its time limits.

use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use async_trait::async_trait;
use hermes_proto::ids::SessionId;
use hermes_proto::text::one_line;
use hermes_sys::tasks;
use rmcp::model::{ClientRequest, CustomRequest, ErrorData, GetExtensions};
use rmcp::service::{PeerRequestOptions, RequestHandle, RoleClient, ServiceError};
use serde_json::{Map, Value};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

use super::connection::{Connection, explain};
use super::credentials::Unauthorized;
use super::incoming::{Listener, ServerEvent};

/// Progress starts the timeout anew, until a request has taken this many of them.
const MAX_TIMEOUTS: u32 = 10;
/// How often a server may answer that it needs more input.
const MAX_ROUNDS: usize = 10;
const MAX_QUEUED_EVENTS: usize = 64;

/// The side of a request that faces the person.
#[async_trait]
pub trait Requester: Send {
    fn session(&self) -> &SessionId;

    fn show_progress(&mut self, line: &str);

    /// Answers the parameters of `elicitation/create` with its result.
    async fn elicit(&mut self, params: &Value) -> Value;

    /// Takes back the question of an `elicit` that was dropped.
    async fn withdraw(&mut self);

    fn note(&mut self, text: &str);
}

/// Tells the server to cancel, unless the handle has been taken out.
struct PendingRequest(Option<RequestHandle<RoleClient>>);

impl Drop for PendingRequest {
    fn drop(&mut self) {
        if let Some(handle) = self.0.take()
            && tokio::runtime::Handle::try_current().is_ok()
        {
            tasks::spawn(handle.cancel(None));
        }
    }
}

impl Connection {
    /// A request that fails is never sent again, since it may have had its effect. Dropping the future
    /// cancels it.
    pub async fn request(
        &self,
        method: &str,
        first_params: Value,
        requester: &mut dyn Requester,
    ) -> Result<Value> {
        let mut params = first_params.clone();
        for _ in 0..MAX_ROUNDS {
            let result = self.round(method, params, requester).await?;
            if result["resultType"] != "input_required" {
                return Ok(result);
            }
            let mut responses = Map::new();
            for (key, wanted) in result["inputRequests"].as_object().into_iter().flatten() {
                let method = one_line(wanted["method"].as_str().unwrap_or_default(), 80);
                ensure!(method == "elicitation/create", "it needs `{method}`, which Hermes lacks");
                responses.insert(key.clone(), requester.elicit(&wanted["params"]).await);
            }
            params = first_params.clone();
            if !responses.is_empty() {
                params["inputResponses"] = responses.into();
            }
            if let Some(state) = result.get("requestState") {
                params["requestState"] = state.clone();
            }
        }
        bail!("the MCP server `{}` still wants input after {MAX_ROUNDS} rounds", self.name)
    }

    async fn round(
        &self,
        method: &str,
        params: Value,
        requester: &mut dyn Requester,
    ) -> Result<Value> {
        let Self { name, seconds, .. } = self;
        match self.exchange(method, params, requester).await {
            Ok(result) => Ok(result),
            Err(ServiceError::McpError(error)) => Err(anyhow!(describe(&error))),
            Err(ServiceError::Timeout { .. }) => {
                self.check_responsive().await;
                bail!(
                    "outcome unknown: the MCP server `{name}` gave no answer in {seconds} seconds; \
                     check whether the call took effect before you repeat it"
                )
            }
            Err(error) => {
                let error = error.into();
                if let Some(unauthorized) = Unauthorized::within(&error) {
                    return Err(unauthorized.into());
                }
                self.check_responsive().await;
                let cause = explain(error, self.process.as_ref()).await;
                bail!("outcome unknown: the MCP server `{name}` failed during the call: {cause}")
            }
        }
    }

    async fn exchange(
        &self,
        method: &str,
        params: Value,
        requester: &mut dyn Requester,
    ) -> Result<Value, ServiceError> {
        let (sender, mut events) = mpsc::channel(MAX_QUEUED_EVENTS);
        let mut request = ClientRequest::CustomRequest(CustomRequest::new(method, Some(params)));
        let listener = Listener { session: requester.session().clone(), events: sender };
        request.extensions_mut().insert(listener);
        let options = PeerRequestOptions::no_options();
        let mut pending = PendingRequest(None);
        let handle =
            pending.0.insert(self.service.send_cancellable_request(request, options).await?);
        let timeout = Duration::from_secs(self.seconds.min(u32::MAX.into()));
        let (mut deadline, mut latest) =
            (Instant::now() + timeout, Instant::now() + timeout * MAX_TIMEOUTS);
        let response = loop {
            let event = tokio::select! {
                biased;
                () = sleep_until(deadline) => return Err(ServiceError::Timeout { timeout }),
                Some(event) = events.recv() => event,
                response = &mut handle.rx => break response,
            };
            match event {
                ServerEvent::Progress(line) => {
                    requester.show_progress(&line);
                    deadline = latest.min(Instant::now() + timeout);
                }
                ServerEvent::AmbiguousQuestion => requester.note(
                    "The server asked a question while it had calls of several sessions. Nobody was \
                     asked, since it may be meant for another; call again if this call needed it.",
                ),
                ServerEvent::Question(params, mut answer) => {
                    let asked = Instant::now();
                    let (reply, response) = tokio::select! {
                        reply = requester.elicit(&params) => (Some(reply), None),
                        () = answer.closed() => (None, None),
                        response = &mut handle.rx => (None, Some(response)),
                    };
                    match reply {
                        Some(reply) => _ = answer.send(reply),
                        None => requester.withdraw().await,
                    }
                    if let Some(response) = response {
                        break response;
                    }
                    // The time that a person takes is not the server's.
                    deadline += asked.elapsed();
                    latest += asked.elapsed();
                }
            }
        };
        pending.0 = None;
        let result = response.unwrap_or(Err(ServiceError::TransportClosed))?;
        Ok(serde_json::to_value(result).unwrap_or_default())
    }
}

/// The data may hold what to do, such as a page that the person must visit first.
fn describe(error: &ErrorData) -> String {
    match error.data.as_ref().filter(|data| !data.is_null()) {
        Some(data) => format!("{}: {}", error.message, one_line(&data.to_string(), 2000)),
        None => error.message.to_string(),
    }
}
