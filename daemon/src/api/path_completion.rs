//! Completing the path of an `@` reference, from a list of the folder's files that is kept in memory
//! while a person uses it.

mod fuzzy;

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use hermes_proto::error::Error;
use hermes_proto::ids::SessionId;
use hermes_proto::methods::{CompletePath, PathMatches};
use hermes_sys::sync::lock;
use tokio_util::sync::CancellationToken;

use self::fuzzy::PathList;
use super::Caller;
use super::references::search_names;
use crate::session::RootFolder;

const DEFAULT_LIMIT: usize = 20;
const MAX_LIMIT: usize = 200;
const MAX_QUERY_BYTES: usize = 512;
const MAX_PATHS: usize = 1_000_000;
const WALK_TIMEOUT: Duration = Duration::from_secs(20);
/// A query waits this long for a walk, and then answers with what there is.
const WAIT: Duration = Duration::from_millis(15);
/// The folder is read again when a query comes this long after the one before.
const FRESH: Duration = Duration::from_secs(2);
const KEPT: Duration = Duration::from_secs(600);
/// A walk hands its paths over in parts, so that queries can use them before it ends.
const PART_PATHS: usize = 2048;

/// The path lists of the sessions in which a person has lately completed a path.
#[derive(Default)]
pub struct PathIndexes(Mutex<HashMap<SessionId, PathIndex>>);

struct PathIndex {
    parts: Vec<Arc<PathList>>,
    /// Fires when the latest walk has ended.
    walked: CancellationToken,
    used: Instant,
}

impl Caller {
    pub(super) async fn complete_path(&self, params: CompletePath) -> Result<PathMatches, Error> {
        let CompletePath { session_id, query, limit } = params;
        if query.len() > MAX_QUERY_BYTES {
            return Err(Error::invalid(format!("a query has at most {MAX_QUERY_BYTES} bytes")));
        }
        let (session, indexes) = (self.session(&session_id).await?, &self.api.paths);
        let is_fresh = |it: &PathIndex| !it.walked.is_cancelled() || it.used.elapsed() < FRESH;
        if !lock(&indexes.0).get(&session).is_some_and(is_fresh) {
            let work = self.sessions().prepare(&session, None, None).await?;
            let walked = indexes.walk(&session, self.sessions().root_folder(&work).await?);
            _ = tokio::time::timeout(WAIT, walked.cancelled()).await;
        }
        let found = lock(&indexes.0).get_mut(&session).map(|index| {
            index.used = Instant::now();
            (index.parts.clone(), !index.walked.is_cancelled())
        });
        let (parts, partial) = found.unwrap_or_default();
        let limit = limit.unwrap_or(DEFAULT_LIMIT).min(MAX_LIMIT);
        let paths = tokio::task::spawn_blocking(move || fuzzy::best(&parts, &query, limit));
        Ok(PathMatches { paths: paths.await.map_err(Error::internal)?, partial })
    }
}

impl PathIndexes {
    /// Reads the folder again. An earlier list serves until the new one is whole.
    fn walk(self: &Arc<Self>, session: &SessionId, folder: RootFolder) -> CancellationToken {
        let walked = CancellationToken::new();
        let mut all = lock(&self.0);
        let earlier = all.remove(session).map(|index| index.parts);
        let is_first = earlier.is_none();
        let parts = earlier.unwrap_or_default();
        all.insert(
            session.clone(),
            PathIndex { parts, walked: walked.clone(), used: Instant::now() },
        );
        drop(all);
        if is_first {
            tokio::spawn(self.clone().expire(session.clone()));
        }
        let (indexes, session, done) = (self.clone(), session.clone(), walked.clone().drop_guard());
        tokio::task::spawn_blocking(move || {
            let _done = done;
            let publish = |parts: &[Arc<PathList>]| {
                lock(&indexes.0).entry(session.clone()).and_modify(|it| it.parts = parts.to_vec());
            };
            let (mut parts, mut part, mut previous) =
                (Vec::new(), PathList::default(), String::new());
            let mut add = |path: &str| {
                // The files of a folder come together, so a folder is new if the last file lacks it.
                let folders = path.match_indices('/').map(|(at, _)| &path[..=at]);
                folders.filter(|folder| !previous.starts_with(folder)).for_each(|it| part.push(it));
                part.push(path);
                path.clone_into(&mut previous);
                if part.len() >= PART_PATHS {
                    parts.push(Arc::new(std::mem::take(&mut part)));
                    if is_first {
                        publish(&parts);
                    }
                }
                match parts.len() * PART_PATHS < MAX_PATHS {
                    true => ControlFlow::Continue(()),
                    false => ControlFlow::Break(()),
                }
            };
            let files = folder.backend.files();
            if let Err(error) = search_names(files, &folder.cwd, WALK_TIMEOUT, &mut add) {
                tracing::warn!("cannot list {}: {error:#}", folder.cwd.display());
            }
            parts.push(Arc::new(part));
            publish(&parts);
        });
        walked
    }

    async fn expire(self: Arc<Self>, session: SessionId) {
        loop {
            let unused = lock(&self.0).get(&session).map_or(KEPT, |index| index.used.elapsed());
            if unused >= KEPT {
                lock(&self.0).remove(&session);
                return;
            }
            tokio::time::sleep(KEPT - unused).await;
        }
    }
}
