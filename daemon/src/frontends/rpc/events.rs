//! Subscriptions. A reader that falls behind catches up from the journal, so no agent waits for it.

use hermes_proto::error::Error;
use hermes_proto::event::{Body, Event};
use hermes_proto::ids::{AgentId, SessionId};
use hermes_proto::methods::{
    Subscribe, SubscribeAll, SubscribeCards, SubscribeOutput, Subscription,
};
use jsonrpsee::core::SubscriptionError;
use jsonrpsee::core::server::{Extensions, PendingSubscriptionSink, SubscriptionSink};
use jsonrpsee::types::Params;
use tokio::sync::broadcast::error::RecvError;

use super::{MethodTable, Peer, parse};
use crate::api::{Access, Caller, EventQuery, LiveEvents, StoredEvent, unknown_session};

const CATCH_UP_PAGE: usize = 500;

type SubscriptionResult = Result<(), SubscriptionError>;

pub fn register(table: &mut MethodTable) {
    subscription::<Subscribe, _>(table, one_session);
    subscription::<SubscribeAll, _>(table, all_sessions);
    subscription::<SubscribeOutput, _>(table, running_output);
    subscription::<SubscribeCards, _>(table, super::card_events::follow);
}

fn subscription<S: Subscription, F: Future<Output = SubscriptionResult> + Send + 'static>(
    table: &mut MethodTable,
    run: fn(Params<'static>, PendingSubscriptionSink, Extensions) -> F,
) {
    let run = move |params, pending, _, extensions| run(params, pending, extensions);
    let registered = table.0.register_subscription(S::NAME, S::NOTIFICATION, S::UNSUBSCRIBE, run);
    registered.expect("each method is registered once");
}

async fn one_session(
    params: Params<'static>,
    pending: PendingSubscriptionSink,
    extensions: Extensions,
) -> SubscriptionResult {
    let caller = Peer::of(&extensions)?.caller;
    let checked = async {
        let params: Subscribe = parse(Subscribe::NAME, &params)?;
        let (session, agent) =
            caller.readable(Subscribe::NAME, params.session_id, params.agent_id).await?;
        Ok::<_, Error>((
            session,
            agent,
            params.after_seq.unwrap_or(0),
            params.deltas != Some(false),
        ))
    };
    let (session, agent, after_seq, deltas) = match checked.await {
        Ok(checked) => checked,
        Err(error) => {
            pending.reject(error).await;
            return Ok(());
        }
    };
    let mut listener = caller.api.events().listen(Some(session.clone()));
    let sink = pending.accept().await?;
    let mut feed = SessionFeed { caller: &caller, sink: &sink, session, agent, after_seq, deltas };
    tokio::select! {
        () = sink.closed() => Ok(()),
        ended = feed.run(&mut listener.events) => ended,
    }
}

struct SessionFeed<'a> {
    caller: &'a Caller,
    sink: &'a SubscriptionSink,
    session: SessionId,
    agent: Option<AgentId>,
    after_seq: u64,
    deltas: bool,
}

impl SessionFeed<'_> {
    async fn run(&mut self, live: &mut LiveEvents) -> SubscriptionResult {
        loop {
            self.catch_up().await?;
            // While the live events are behind what the journal gave, a delta may belong to a
            // reply that has been sent whole.
            let mut behind = !live.is_empty();
            'live: loop {
                let events = match live.recv().await {
                    Ok(events) => events,
                    Err(RecvError::Lagged(_)) => break,
                    Err(RecvError::Closed) => {
                        return Err(unknown_session(self.session.as_str()).into());
                    }
                };
                for event in events.iter() {
                    match event.seq {
                        None if behind || !self.deltas => continue,
                        None => {}
                        Some(seq) if seq <= self.after_seq => {
                            behind = seq < self.after_seq;
                            continue;
                        }
                        Some(seq) if seq > self.after_seq + 1 => break 'live,
                        Some(seq) => (self.after_seq, behind) = (seq, false),
                    }
                    if self.agent.as_ref().is_none_or(|agent| *agent == event.agent_id) {
                        self.sink.send(event.json.clone()).await?;
                    }
                }
                behind &= !live.is_empty();
            }
            *live = live.resubscribe();
        }
    }

    async fn catch_up(&mut self) -> SubscriptionResult {
        loop {
            let (session, agent) = (self.session.clone(), self.agent.clone());
            let query = EventQuery {
                session,
                agent,
                after_seq: self.after_seq,
                limit: CATCH_UP_PAGE,
                tail: false,
            };
            let range = self.caller.api.events().read(query).await?;
            let range = range.ok_or_else(|| unknown_session(self.session.as_str()))?;
            for event in range.events {
                self.sink.send(event.json).await?;
            }
            self.after_seq = range.last_seq;
            if !range.more {
                return Ok(());
            }
        }
    }
}

async fn all_sessions(
    params: Params<'static>,
    pending: PendingSubscriptionSink,
    extensions: Extensions,
) -> SubscriptionResult {
    let caller = Peer::of(&extensions)?.caller;
    let checked = parse::<SubscribeAll>(SubscribeAll::NAME, &params);
    if let Err(error) = checked.and(caller.check_access(SubscribeAll::NAME, Access::Person)) {
        pending.reject(error).await;
        return Ok(());
    }
    let mut listener = caller.api.events().listen(None);
    let sink = pending.accept().await?;
    loop {
        let events = tokio::select! {
            () = sink.closed() => return Ok(()),
            events = listener.events.recv() => events,
        };
        let Ok(events) = events else {
            listener.events = listener.events.resubscribe();
            let (session_id, agent_id) = Default::default();
            let lagged = Event {
                seq: None,
                at: hermes_proto::now(),
                session_id,
                agent_id,
                body: Body::Lagged,
            };
            sink.send(StoredEvent::new(&lagged)?.json).await?;
            continue;
        };
        for event in events.iter() {
            sink.send(event.json.clone()).await?;
        }
    }
}

async fn running_output(
    params: Params<'static>,
    pending: PendingSubscriptionSink,
    extensions: Extensions,
) -> SubscriptionResult {
    let caller = Peer::of(&extensions)?.caller;
    let checked = async {
        let params: SubscribeOutput = parse(SubscribeOutput::NAME, &params)?;
        caller.check_access(SubscribeOutput::NAME, Access::Person)?;
        caller.readable(SubscribeOutput::NAME, params.session_id, None).await
    };
    let mut listener = match checked.await {
        Ok((session, _)) => caller.api.events().listen_to_output(session),
        Err(error) => {
            pending.reject(error).await;
            return Ok(());
        }
    };
    let sink = pending.accept().await?;
    loop {
        let events = tokio::select! {
            () = sink.closed() => return Ok(()),
            events = listener.events.recv() => events,
        };
        // Each event takes the place of the one before, so a slow reader loses nothing by a gap.
        for event in events.iter().flat_map(|events| events.iter()) {
            sink.send(event.json.clone()).await?;
        }
    }
}
