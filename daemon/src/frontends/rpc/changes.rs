//! `changes.*`

use hermes_proto::error::{Error, Kind};
use hermes_proto::ids::{ChangeId, SessionId};
use hermes_proto::methods::*;
use hermes_proto::text::one_line;

use super::caller::{Found, only_one};
use super::{Caller, Table, daemon};

pub fn register(table: &mut Table) {
    table.method(|c: Caller, GetDiff { id, as_file }| async move {
        let (id, session) = change_or_work(&c, id).await?;
        c.sessions().diff(&session, &id, as_file == Some(true)).await
    });
    table.method(|c: Caller, params: Merge| async move {
        let (ids, session) = of_one_session(&c, &params.ids).await?;
        c.sessions().merge(&session, Merge { ids, ..params }).await
    });
    table.method(|c: Caller, Discard { ids }| async move {
        let (ids, session) = of_one_session(&c, &ids).await?;
        c.sessions().discard(&session, &ids, None).await
    });
    table.method(|c: Caller, params: Undo| async move {
        let (id, session) = change_or_work(&c, params.id.clone()).await?;
        c.sessions().undo(&session, Undo { id, ..params }).await
    });
}

async fn change_or_work(caller: &Caller, id: String) -> Result<Found, Error> {
    if !id.trim().starts_with(ChangeId::PREFIX) {
        let found = daemon::resolve(caller.clone(), Resolve { id }).await?;
        return Ok((found.id, found.session_id));
    }
    only_one(&id, caller.sessions().services.changes.undo.starting(id.trim())?)?.ok_or_else(|| {
        let id = one_line(&id, 80);
        let message =
            format!("unknown change `{id}`; old ones make room, as undo.max_size_mb says");
        Error::new(Kind::NotFound, message)
    })
}

async fn of_one_session(
    caller: &Caller,
    ids: &[String],
) -> Result<(Vec<String>, SessionId), Error> {
    let (mut whole, mut session) = (Vec::new(), None);
    for id in ids {
        let found = daemon::resolve(caller.clone(), Resolve { id: id.clone() }).await?;
        if *session.get_or_insert_with(|| found.session_id.clone()) != found.session_id {
            return Err(Error::invalid("the ids are of different sessions; take one at a time"));
        }
        whole.push(found.id);
    }
    Ok((whole, session.ok_or_else(|| Error::invalid("give at least one id"))?))
}
