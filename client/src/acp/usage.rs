//! The size of the context and the session's cost, which an editor shows beside its input.

use agent_client_protocol_schema::v1 as acp;
use anyhow::Result;
use hermes_proto::ids::SessionId;
use hermes_proto::methods::GetSession;

use crate::chat::slash::inspect;
use crate::daemon::Daemon;

pub async fn update(daemon: &Daemon, session: &SessionId) -> Result<acp::SessionUpdate> {
    let detail = daemon.call(GetSession { session_id: session.clone() });
    let (context, detail) = tokio::try_join!(inspect::context(daemon, session), detail)?;
    let cost = detail.session.tokens.usd.map(|usd| acp::Cost::new(usd, "USD"));
    let usage = acp::UsageUpdate::new(context.used, context.window).cost(cost);
    Ok(acp::SessionUpdate::UsageUpdate(usage))
}
