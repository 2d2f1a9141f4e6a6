//! Completing the path of an `@` reference, from a list of the folder's files that is kept in memory
//! while a person uses it.

mod fuzzy;

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use hermes_proto::error::Error;
use hermes_proto::ids::{AgentId, SessionId};
use hermes_proto::methods::{CompletePath, PathMatches};
use hermes_sys::sync::lock;
use hermes_sys::tasks;
use tokio_util::sync::CancellationToken;

use self::fuzzy::PathList;
use super::references::search_names;
use super::{Api, Caller};

const DEFAULT_LIMIT: usize = 20;
const MAX_LIMIT: usize = 200;
const MAX_QUERY_BYTES: usize = 512;
const MAX_PATHS: usize = 1_000_000;
const WALK_TIMEOUT: Duration = Duration::from_secs(20);
/// A query waits this long for a walk, and then answers with what there is.
const WAIT: Duration = Duration::from_millis(15);
/// A list is stale once it is this many times as old as its walk took. So a small folder is read for
/// nearly every query, and a large one takes a small share of a core.
const STALE_FACTOR: u32 = 20;
const KEPT: Duration = Duration::from_secs(600);
/// A walk hands its paths over in parts, so that queries can use them before it ends.
const PART_PATHS: usize = 2048;
const FIRST_PART_PATHS: usize = 128;

/// The path lists of the agents for which a person has lately completed a path.
#[derive(Default)]
pub struct PathIndexes(Mutex<HashMap<AgentId, PathIndex>>);

struct PathIndex {
    parts: Vec<Arc<PathList>>,
    /// Fires when the latest walk has ended.
    walked: CancellationToken,
    /// How long the last whole walk took, and when its list is stale.
    took: Duration,
    stale_at: Instant,
    used: Instant,
}

impl Caller {
    pub(super) async fn complete_path(&self, params: CompletePath) -> Result<PathMatches, Error> {
        let CompletePath { session_id, agent_id, query, limit } = params;
        if query.len() > MAX_QUERY_BYTES {
            return Err(Error::invalid(format!("a query has at most {MAX_QUERY_BYTES} bytes")));
        }
        let session = self.session(&session_id).await?;
        let agent = self.agent_in(&session, agent_id).await?;
        if let Some(walked) = self.api.refresh_paths(&session, &agent) {
            _ = tokio::time::timeout(WAIT, walked.cancelled()).await;
        }
        let all = &self.api.paths.0;
        let found = lock(all).get(&agent).map(|it| (it.parts.clone(), !it.walked.is_cancelled()));
        let (parts, partial) = found.unwrap_or_default();
        let limit = limit.unwrap_or(DEFAULT_LIMIT).min(MAX_LIMIT);
        let paths = tasks::spawn_blocking(move || fuzzy::best(&parts, &query, limit));
        Ok(PathMatches { paths: paths.await.map_err(Error::internal)?, partial })
    }
}

impl Api {
    /// Starts a walk if the agent's list is missing or stale. Returns its end, unless that is known
    /// to be too far off to wait for.
    fn refresh_paths(&self, session: &SessionId, agent: &AgentId) -> Option<CancellationToken> {
        let (mut all, now) = (lock(&self.paths.0), Instant::now());
        let is_first = !all.contains_key(agent);
        let index = all.entry(agent.clone()).or_insert_with(|| {
            tasks::spawn(self.paths.clone().expire(agent.clone()));
            let (parts, walked, took) = Default::default();
            PathIndex { parts, walked, took, stale_at: now, used: now }
        });
        index.used = now;
        if !is_first && (!index.walked.is_cancelled() || now < index.stale_at) {
            return None;
        }
        index.walked = CancellationToken::new();
        let (api, session, agent, done) =
            (self.clone(), session.clone(), agent.clone(), index.walked.clone().drop_guard());
        tasks::spawn(async move {
            let parts = api.walk(&session, &agent, is_first).await.unwrap_or_else(|error| {
                tracing::warn!("cannot list the files of {session}: {error:#}");
                Vec::new()
            });
            if let Some(index) = lock(&api.paths.0).get_mut(&agent) {
                (index.parts, index.took) = (parts, now.elapsed());
                index.stale_at = Instant::now() + index.took.max(WAIT / 2) * STALE_FACTOR;
            }
            drop(done);
        });
        (index.took < WAIT).then(|| index.walked.clone())
    }

    /// A first walk hands over what it has as it goes. During a later one, the earlier list serves.
    async fn walk(
        &self,
        session: &SessionId,
        agent: &AgentId,
        is_first: bool,
    ) -> Result<Vec<Arc<PathList>>> {
        let work = self.sessions.prepare(session, None, None).await?;
        let folder = self.sessions.folder_to_read(&work, agent).await?;
        let (indexes, agent) = (self.paths.clone(), agent.clone());
        let walk = move || {
            let (mut parts, mut part, mut previous) =
                (Vec::new(), PathList::default(), String::new());
            let mut add = |path: &str| {
                // The files of a folder come together, so a folder is new if the last file lacks it.
                let folders = path.match_indices('/').map(|(at, _)| &path[..=at]);
                folders.filter(|folder| !previous.starts_with(folder)).for_each(|it| part.push(it));
                part.push(path);
                path.clone_into(&mut previous);
                if part.len() >= if parts.is_empty() { FIRST_PART_PATHS } else { PART_PATHS } {
                    parts.push(Arc::new(std::mem::take(&mut part)));
                    if let Some(index) = lock(&indexes.0).get_mut(&agent).filter(|_| is_first) {
                        index.parts.clone_from(&parts);
                    }
                }
                match parts.len() * PART_PATHS < MAX_PATHS {
                    true => ControlFlow::Continue(()),
                    false => ControlFlow::Break(()),
                }
            };
            search_names(folder.backend.files(), &folder.cwd, WALK_TIMEOUT, &mut add)?;
            parts.push(Arc::new(part));
            Ok(parts)
        };
        tasks::spawn_blocking(walk).await?
    }
}

impl PathIndexes {
    async fn expire(self: Arc<Self>, agent: AgentId) {
        loop {
            let unused = lock(&self.0).get(&agent).map_or(KEPT, |index| index.used.elapsed());
            if unused >= KEPT {
                lock(&self.0).remove(&agent);
                return;
            }
            tokio::time::sleep(KEPT - unused).await;
        }
    }
}
