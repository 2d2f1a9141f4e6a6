//! What a server sends unasked: changes to its lists, progress and questions, each taken to the
//! request that it is about.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use hermes_proto::ids::SessionId;
use hermes_sys::sync::lock;
use rmcp::model::{
    ClientConfig, ClientJsonRpcMessage, ClientResult, CustomResult, ErrorCode, ErrorData,
    GetExtensions, GetMeta, Implementation, JsonRpcMessage, ProgressNotificationParam,
    ProgressToken, ProtocolVersion, RequestId, ServerJsonRpcMessage, ServerNotification,
    ServerRequest,
};
use rmcp::service::{
    InboundStreamOrigin, NotificationContext, RequestContext, RoleClient, Service,
};
use rmcp::transport::Transport;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};

/// What a server sends while it works on a request.
pub enum ServerEvent {
    Progress(String),
    /// The parameters of `elicitation/create`. The sender closes if the server stops waiting.
    Question(Value, oneshot::Sender<Value>),
    /// It asked while several sessions had calls, without saying for which.
    AmbiguousQuestion,
}

/// Who takes the events of a request. It travels in the request's extensions.
#[derive(Clone)]
pub struct Listener {
    pub session: SessionId,
    pub events: mpsc::Sender<ServerEvent>,
}

/// What one connection knows from the messages that have passed.
#[derive(Default)]
pub struct Incoming {
    changes: AtomicU64,
    has_session: AtomicBool,
    listeners: Mutex<HashMap<RequestId, (Option<ProgressToken>, Listener)>>,
}

impl Incoming {
    /// How often the server's lists may have changed.
    pub fn changes(&self) -> u64 {
        self.changes.load(Ordering::SeqCst)
    }

    /// Whether an HTTP server keeps a session for us, which it may forget.
    pub fn has_session(&self) -> bool {
        self.has_session.load(Ordering::Relaxed)
    }

    /// rmcp begins another session by itself after a 404, and the server may be a new version.
    pub fn begin_session(&self) {
        if self.has_session.swap(true, Ordering::Relaxed) {
            self.note_change();
        }
    }

    fn note_change(&self) {
        self.changes.fetch_add(1, Ordering::SeqCst);
        super::note_change();
    }

    fn sent(&self, message: &ClientJsonRpcMessage) {
        if let JsonRpcMessage::Request(sent) = message
            && let Some(listener) = sent.request.extensions().get::<Listener>()
        {
            let token = sent.request.get_meta().get_progress_token();
            let mut listeners = lock(&self.listeners);
            listeners.retain(|_, (_, listener)| !listener.events.is_closed());
            listeners.insert(sent.id.clone(), (token, listener.clone()));
        }
    }

    fn received(&self, message: &ServerJsonRpcMessage) {
        let JsonRpcMessage::Notification(message) = message else { return };
        match &message.notification {
            ServerNotification::ToolListChangedNotification(_)
            | ServerNotification::PromptListChangedNotification(_) => self.note_change(),
            ServerNotification::ProgressNotification(it) => self.progressed(&it.params),
            _ => {}
        }
    }

    fn progressed(&self, params: &ProgressNotificationParam) {
        let listeners = lock(&self.listeners);
        let own = listeners.values().find(|it| it.0.as_ref() == Some(&params.progress_token));
        let Some((_, listener)) = own else { return };
        let total = params.total.map(|total| format!("/{total}")).unwrap_or_default();
        let message = params.message.as_deref().unwrap_or_default();
        let line = format!("{}{total} {message}", params.progress);
        let _ = listener.events.try_send(ServerEvent::Progress(line));
    }

    /// Only HTTP can say which request a question belongs to. Otherwise it is asked only if all that
    /// are open are of one session, since another session may be another person's.
    fn listener_for(&self, origin: Option<&InboundStreamOrigin>) -> Option<Listener> {
        let listeners = lock(&self.listeners);
        if let Some(InboundStreamOrigin::OutboundRequest(id)) = origin {
            return listeners.get(id).map(|(_, listener)| listener.clone());
        }
        let mut open = Vec::from_iter(listeners.iter().filter(|(_, it)| !it.1.events.is_closed()));
        // The latest request is the likeliest to have caused it.
        open.sort_by_key(|(id, _)| id.to_string().parse::<u64>().ok());
        let open = Vec::from_iter(open.into_iter().map(|(_, (_, listener))| listener));
        let latest = *open.last()?;
        if open.iter().all(|listener| listener.session == latest.session) {
            return Some(latest.clone());
        }
        open.iter().for_each(|it| _ = it.events.try_send(ServerEvent::AmbiguousQuestion));
        None
    }

    async fn ask(&self, params: Value, origin: Option<&InboundStreamOrigin>) -> Option<Value> {
        let (answer, answered) = oneshot::channel();
        let listener = self.listener_for(origin)?;
        listener.events.send(ServerEvent::Question(params, answer)).await.ok()?;
        answered.await.ok()
    }
}

/// Shows each message to an [`Incoming`] as it passes. rmcp handles a notification in a task of its
/// own, which the response behind it could overtake.
pub struct ObservedTransport<T>(pub T, pub Arc<Incoming>);

impl<T: Transport<RoleClient>> Transport<RoleClient> for ObservedTransport<T> {
    type Error = T::Error;

    fn send(
        &mut self,
        message: ClientJsonRpcMessage,
    ) -> impl Future<Output = Result<(), T::Error>> + Send + 'static {
        self.1.sent(&message);
        self.0.send(message)
    }

    async fn receive(&mut self) -> Option<ServerJsonRpcMessage> {
        self.0.receive().await.inspect(|message| self.1.received(message))
    }

    async fn close(&mut self) -> Result<(), T::Error> {
        self.0.close().await
    }
}

/// Answers a server's requests.
pub struct RequestHandler(pub Arc<Incoming>);

impl Service<RoleClient> for RequestHandler {
    async fn handle_request(
        &self,
        request: ServerRequest,
        context: RequestContext<RoleClient>,
    ) -> Result<ClientResult, ErrorData> {
        let mut request = serde_json::to_value(request).unwrap_or_default();
        let result = match request["method"].as_str().unwrap_or_default() {
            "ping" => json!({}),
            "elicitation/create" => {
                let asking = self.0.ask(request["params"].take(), context.extensions.get());
                let answer = context.ct.run_until_cancelled(asking).await.flatten();
                answer.unwrap_or_else(|| json!({"action": "cancel"}))
            }
            _ => return Err(ErrorData::new(ErrorCode::METHOD_NOT_FOUND, "Method not found", None)),
        };
        Ok(ClientResult::CustomResult(CustomResult(result)))
    }

    async fn handle_notification(
        &self,
        _: ServerNotification,
        _: NotificationContext<RoleClient>,
    ) -> Result<(), ErrorData> {
        Ok(())
    }

    fn get_info(&self) -> ClientConfig {
        let capabilities = serde_json::from_value(json!({"elicitation": {"form": {}, "url": {}}}));
        let us = Implementation::new("hermes", hermes_proto::VERSION);
        ClientConfig::new(capabilities.unwrap_or_default(), us)
            .with_protocol_version(ProtocolVersion::LATEST_WITH_INITIALIZE)
    }
}
