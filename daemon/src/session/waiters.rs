//! Hands a runner the answer that its session's tree gives later, as an effect.

use std::collections::HashMap;
use std::sync::Mutex;

use hermes_proto::ids::AgentId;
use hermes_sys::sync::lock;
use tokio::sync::oneshot;

/// The agents that each wait for one answer of type `T`.
pub struct Waiters<T>(Mutex<HashMap<AgentId, oneshot::Sender<T>>>);

impl<T> Default for Waiters<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> Waiters<T> {
    /// Call this before asking the tree, whose answer may come at once.
    pub fn register(&self, agent: &AgentId) -> oneshot::Receiver<T> {
        let (sender, receiver) = oneshot::channel();
        lock(&self.0).insert(agent.clone(), sender);
        receiver
    }

    pub fn answer(&self, agent: &AgentId, answer: T) {
        if let Some(sender) = lock(&self.0).remove(agent) {
            let _ = sender.send(answer);
        }
    }

    pub fn cancel(&self, agent: &AgentId) {
        lock(&self.0).remove(agent);
    }
}
