//! Hands committed events to whoever listens. It never waits: a listener that falls behind is told so.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock};

use hermes_journal::StoredEvent;
use hermes_proto::event::Event;
use hermes_proto::ids::SessionId;
use hermes_sys::sync::lock;
use tokio::sync::broadcast::{self, Receiver, Sender};
use tokio::sync::watch;

/// A listener may fall this many commits or deltas behind. A hundred streams fill it in 0.4 s.
const BACKLOG: usize = 2048;

type Events = Arc<[StoredEvent]>;
/// Receives events as they happen, a commit at a time.
pub type LiveEvents = Receiver<Events>;

/// Broadcasts each commit's events to the listeners of its session and to those of all sessions.
#[derive(Default)]
pub struct Hub {
    /// One channel for each session that has listeners. The key `None` is for all sessions.
    channels: Mutex<HashMap<Option<SessionId>, Sender<Events>>>,
    unwatched: OnceLock<Sender<Events>>,
    departures: watch::Sender<()>,
}

/// A subscription to the hub, which ends when it is dropped.
pub struct Listener<'a> {
    pub events: LiveEvents,
    hub: &'a Hub,
    session: Option<SessionId>,
}

impl Hub {
    pub fn listen(&self, session: Option<SessionId>) -> Listener<'_> {
        let mut channels = lock(&self.channels);
        let channel =
            channels.entry(session.clone()).or_insert_with(|| broadcast::channel(BACKLOG).0);
        Listener { events: channel.subscribe(), hub: self, session }
    }

    /// The events of sessions that had no listener of their own at the time.
    pub fn listen_to_unwatched(&self) -> LiveEvents {
        self.unwatched.get_or_init(|| broadcast::channel(BACKLOG).0).subscribe()
    }

    pub fn is_watched(&self, session: &SessionId) -> bool {
        lock(&self.channels).contains_key(&Some(session.clone()))
    }

    /// Changes whenever a session loses its last listener.
    pub fn departures(&self) -> watch::Receiver<()> {
        self.departures.subscribe()
    }

    pub fn publish(&self, session: &SessionId, events: Vec<StoredEvent>) {
        if events.is_empty() {
            return;
        }
        let (events, channels) = (Events::from(events), lock(&self.channels));
        for channel in [Some(session.clone()), None].iter().filter_map(|key| channels.get(key)) {
            let _ = channel.send(events.clone());
        }
        if let Some(unwatched) = self.unwatched.get()
            && !channels.contains_key(&Some(session.clone()))
        {
            let _ = unwatched.send(events);
        }
    }

    /// The event is made only if somebody listens to this session.
    pub fn publish_unsaved(&self, session: &SessionId, event: impl FnOnce() -> Event) {
        let channel = lock(&self.channels).get(&Some(session.clone())).cloned();
        if let Some(channel) = channel
            && let Ok(event) = StoredEvent::new(&event())
        {
            let _ = channel.send(Arc::new([event]));
        }
    }

    /// Tells a deleted session's listeners that nothing more will come.
    pub fn close(&self, session: &SessionId) {
        lock(&self.channels).remove(&Some(session.clone()));
    }
}

impl Drop for Listener<'_> {
    fn drop(&mut self) {
        let mut channels = lock(&self.hub.channels);
        // The receiver is dropped under the lock, so that the last of two concurrent leavers sees none
        // left.
        self.events = broadcast::channel(1).1;
        if channels.get(&self.session).is_some_and(|channel| channel.receiver_count() == 0) {
            channels.remove(&self.session);
            self.hub.departures.send_replace(());
        }
    }
}
