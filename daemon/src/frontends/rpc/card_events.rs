//! The subscription to the events of cards. It reads them from the API, so nothing waits for a
//! slow reader.

use hermes_proto::methods::{SubscribeCards, Subscription};
use jsonrpsee::core::SubscriptionError;
use jsonrpsee::core::server::{Extensions, PendingSubscriptionSink};
use jsonrpsee::types::Params;
use serde_json::value::to_raw_value;

use super::{Peer, parse};

pub async fn follow(
    params: Params<'static>,
    pending: PendingSubscriptionSink,
    extensions: Extensions,
) -> Result<(), SubscriptionError> {
    let caller = Peer::of(&extensions)?.caller;
    let checked = async {
        caller.card_event_query(&parse::<SubscribeCards>(SubscribeCards::NAME, &params)?).await
    };
    let mut query = match checked.await {
        Ok(query) => query,
        Err(error) => {
            pending.reject(error).await;
            return Ok(());
        }
    };
    let (board, sink) = (caller.api.board(), pending.accept().await?);
    let mut changes = board.watch();
    loop {
        let events = board.events(query.clone()).await?;
        for event in &events {
            sink.send(to_raw_value(event)?).await?;
            query.after_id = event.id;
        }
        if events.len() < query.limit {
            tokio::select! {
                () = sink.closed() => return Ok(()),
                changed = changes.changed() => changed?,
            }
        }
    }
}
