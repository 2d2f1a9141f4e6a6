//! `daemon.*` and `rpc.discover`

use hermes_home::disk_reserve;
use hermes_journal::IdSpace;
use hermes_proto::error::{Error, Kind};
use hermes_proto::hint::HERMES;
use hermes_proto::methods::*;
use hermes_proto::text::one_line;
use hermes_proto::{PROTOCOL, VERSION};

use super::caller::only_one;
use super::{Caller, Successor, Table};

pub fn register(table: &mut Table) {
    table.open_method(|_: Caller, Discover {}| async { Ok(hermes_proto::openrpc::document()) });
    table.open_method(hello);
    table.open_method(status);
    table.open_method(resolve);
    table.method(shutdown);
    table.open_method(|caller: Caller, Supply { env, session_id }| async move {
        // A client supplies by habit, also when it runs inside an agent's command.
        if caller.agent.is_some() {
            return Ok(Resumed::default());
        }
        caller.sessions().supply(env, caller.scope(session_id).await?).await
    });
    table.method(|caller: Caller, Release {}| async move { caller.sessions().release().await });
    table.method(|caller: Caller, StopAll {}| async move { caller.sessions().stop_all().await });
}

async fn hello(caller: Caller, Hello { protocol, version }: Hello) -> Result<Greeting, Error> {
    if protocol != PROTOCOL {
        let version = one_line(version.as_deref().unwrap_or("unknown"), 40);
        let message = format!(
            "the daemon is version {VERSION} (protocol {PROTOCOL}) and this client is version \
             {version} (protocol {protocol}); `{HERMES} daemon restart` replaces the daemon"
        );
        return Err(Error::new(Kind::VersionMismatch, message));
    }
    let sessions = caller.sessions();
    let (held, wants_keys) = (sessions.held().await?, sessions.vault.wants_keys());
    let disk_full = disk_reserve::problem(&sessions.services.home);
    Ok(Greeting { version: VERSION.into(), protocol, held, wants_keys, disk_full })
}

async fn status(caller: Caller, _: GetStatus) -> Result<DaemonStatus, Error> {
    let (services, holder) = (&caller.sessions().services, &caller.server.holder);
    let active = caller.journal().active_sessions().await?;
    Ok(DaemonStatus {
        running: true,
        pid: holder.pid,
        version: holder.version.clone(),
        protocol: holder.protocol,
        home: services.home.path().to_owned(),
        socket: hermes_home::socket::public_path(&services.home)?,
        started_at: holder.started_at,
        stopping: services.draining.is_cancelled(),
        active_sessions: active.len(),
        live_subagents: active.iter().map(|record| record.view.live_subagents).sum(),
        paused: caller.journal().paused(None).await?,
        disk_full: disk_reserve::problem(&services.home),
    })
}

async fn shutdown(caller: Caller, params: Shutdown) -> Result<Empty, Error> {
    let services = &caller.sessions().services;
    let successor = match (params.successor, params.await_successor.unwrap_or_default()) {
        (Some(_), true) => return Err(Error::invalid("give `successor` or `await_successor`")),
        (Some(program), _) if !program.is_absolute() || !program.is_file() => {
            return Err(Error::invalid(format!(
                "{} is not the absolute path of a file",
                program.display()
            )));
        }
        (Some(program), _) => Successor::Program(program),
        (None, true) => Successor::Awaited,
        (None, false) => {
            // Without the marker the daemon stops all the same.
            _ = std::fs::File::create(services.home.stop_marker());
            Successor::Nobody
        }
    };
    services.draining.cancel();
    let _ = caller.server.shutdown.send(successor);
    Ok(Empty {})
}

pub async fn resolve(caller: Caller, Resolve { id }: Resolve) -> Result<Resolved, Error> {
    let (mut found, mut kinds) = (Vec::new(), Vec::new());
    for (space, kind) in [
        (IdSpace::Subagents, IdKind::Subagent),
        (IdSpace::Sessions, IdKind::Session),
        (IdSpace::Delegations, IdKind::Delegation),
    ] {
        if let Some(one) = caller.find(space, &id, None).await? {
            found.push(one);
            kinds.push(kind);
        }
    }
    match only_one(&id, found)? {
        Some((id, session_id)) => Ok(Resolved { kind: kinds[0], id, session_id }),
        None => {
            let message = format!(
                "unknown id `{}`; `{HERMES} list --all` and `{HERMES} sessions list` show the ids",
                one_line(&id, 80)
            );
            Err(Error::new(Kind::NotFound, message))
        }
    }
}
