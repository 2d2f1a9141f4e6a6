//! The one thread that writes. Whatever queues up during a commit shares the next one.

use std::path::Path;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use hermes_core::batch::Durability;
use rusqlite::Connection;
use tokio::sync::oneshot;

use super::log_sync::LogSync;
use super::purge;

/// A queued write. It returns whether it succeeded, and a callback that tells its caller of the
/// commit.
type WriteJob = Box<dyn FnOnce(Result<&Connection, &str>) -> (bool, CommitCallback) + Send>;
type CommitCallback = Box<dyn FnOnce(Result<(), &str>)>;

enum WriterRequest {
    WriteJob(Durability, WriteJob),
    Purge(oneshot::Sender<Result<()>>),
    Close(oneshot::Sender<()>),
}

/// The pages that the write-ahead log may gather while nothing waits. It is kept short because a
/// commit that makes the file longer takes twice the time of one that overwrites.
const MAX_WAL_PAGES_IDLE: i64 = 250;
/// This is the limit while writes queue up.
const MAX_WAL_PAGES_BUSY: i64 = 1000;

/// How long after the last deletion the journal is rewritten, so that a prune does that once.
const REWRITE_DELAY: Duration = Duration::from_secs(2);

/// The handle of the thread that makes all writes.
pub struct Writer(mpsc::Sender<WriterRequest>);

impl Writer {
    pub fn start(db: Connection, path: &Path) -> Result<Self> {
        let sync = LogSync::start(path).context("cannot start the journal's thread")?;
        db.pragma_update(None, "wal_autocheckpoint", 0)?;
        let (sender, receiver) = mpsc::channel();
        let thread = std::thread::Builder::new().name("journal".into());
        thread
            .spawn(move || serve(db, &sync, &receiver))
            .context("cannot start the journal's thread")?;
        Ok(Self(sender))
    }

    pub fn submit<T, F>(
        &self,
        durability: Durability,
        work: F,
    ) -> impl Future<Output = Result<T>> + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce(&Connection) -> Result<T> + Send + 'static,
    {
        let (reply, answer) = oneshot::channel();
        let _ = self.0.send(WriterRequest::WriteJob(
            durability,
            Box::new(move |db| {
                let result = db.map_err(|cause| anyhow!("{cause}")).and_then(work);
                let succeeded = result.is_ok();
                let callback: CommitCallback = Box::new(move |commit| {
                    let commit = commit.map_err(|cause| anyhow!("{cause}"));
                    let _ = reply.send(result.and_then(|value| commit.map(|()| value)));
                });
                (succeeded, callback)
            }),
        ));
        async { answer.await.context("the journal is closed")? }
    }

    pub async fn purge(&self) -> Result<()> {
        let (reply, answer) = oneshot::channel();
        let _ = self.0.send(WriterRequest::Purge(reply));
        answer.await.context("the journal is closed")?
    }

    pub async fn close(&self) {
        let (reply, closed) = oneshot::channel();
        let _ = self.0.send(WriterRequest::Close(reply));
        let _ = closed.await;
    }
}

fn serve(db: Connection, sync: &LogSync, requests: &mpsc::Receiver<WriterRequest>) {
    let (mut closing, mut next, mut pages) = (None, None, 0);
    let mut rewrite_at: Option<Instant> = None;
    loop {
        if rewrite_at.take_if(|due| *due <= Instant::now()).is_some() {
            rewrite(&db);
        }
        let wait =
            rewrite_at.map_or(Duration::MAX, |due| due.saturating_duration_since(Instant::now()));
        let first = match next.take().map_or_else(|| requests.recv_timeout(wait), Ok) {
            Ok(first) => first,
            Err(mpsc::RecvTimeoutError::Timeout) => continue,
            Err(mpsc::RecvTimeoutError::Disconnected) => break,
        };
        let (mut jobs, mut purges, mut durability) = (Vec::new(), Vec::new(), Durability::Process);
        for request in std::iter::once(first).chain(requests.try_iter()) {
            match request {
                WriterRequest::WriteJob(needed, job) => {
                    durability = durability.max(needed);
                    jobs.push(job);
                }
                WriterRequest::Purge(reply) => purges.push(reply),
                WriterRequest::Close(reply) => closing = Some(reply),
            }
        }
        if !jobs.is_empty() {
            commit_group(&db, durability, jobs);
            let before = pages;
            pages = log_pages(&db).unwrap_or(before);
            if durability == Durability::Process {
                sync.schedule();
            } else if pages != before {
                // SQLite syncs the whole log, but only in a commit that adds to it.
                sync.cancel();
            }
        }
        if !purges.is_empty() {
            let purged = purge::erase_deleted(&db).map_err(|error| error.to_string());
            for reply in purges {
                let _ = reply.send(purged.clone().map_err(|cause| anyhow!(cause)));
            }
            rewrite_at = Some(Instant::now() + REWRITE_DELAY);
        }
        if closing.is_some() {
            break;
        }
        next = requests.try_recv().ok();
        // SQLite would do this inside a commit, whose callers would wait for it.
        if pages >= if next.is_some() { MAX_WAL_PAGES_BUSY } else { MAX_WAL_PAGES_IDLE } {
            // Whatever is not moved stays in the log, and the next commit tries again.
            let _ = db.query_row("PRAGMA wal_checkpoint(PASSIVE)", [], |_| Ok(()));
        }
    }
    if rewrite_at.is_some() {
        rewrite(&db);
    }
    // The database must close before `closing` is dropped, which tells the caller.
    drop(db);
}

fn rewrite(db: &Connection) {
    if let Err(error) = purge::rewrite_if_small(db) {
        tracing::warn!("cannot rewrite the journal after a deletion: {error}");
    }
}

fn log_pages(db: &Connection) -> rusqlite::Result<i64> {
    db.prepare_cached("PRAGMA wal_checkpoint(NOOP)")?.query_row([], |row| row.get("log"))
}

/// Sets what the next commits outlast, in a database with a write-ahead log.
pub fn set_durability(db: &Connection, durability: Durability) -> rusqlite::Result<()> {
    let level = match durability {
        Durability::Process => "NORMAL",
        Durability::Disk => "FULL",
    };
    db.pragma_update(None, "synchronous", level)
}

fn commit_group(db: &Connection, durability: Durability, jobs: Vec<WriteJob>) {
    // A savepoint copies each page that changes, and a job that is alone needs none.
    let is_alone = jobs.len() == 1;
    let mut jobs = jobs.into_iter();
    let mut callbacks = Vec::new();
    let run = |sql| db.prepare_cached(sql)?.execute([]).map(drop);
    let mut attempt = || -> rusqlite::Result<()> {
        set_durability(db, durability)?;
        run("BEGIN IMMEDIATE")?;
        while jobs.len() > 0 {
            if !is_alone {
                run("SAVEPOINT job")?;
            }
            let Some(job) = jobs.next() else { break };
            let (succeeded, callback) = job(Ok(db));
            callbacks.push(callback);
            match (is_alone, succeeded) {
                (true, true) => {}
                (true, false) => return run("ROLLBACK"),
                (false, true) => run("RELEASE job")?,
                // This fails, and with it the group, if SQLite gave up the whole transaction.
                (false, false) => run("ROLLBACK TO job").and_then(|()| run("RELEASE job"))?,
            }
        }
        run("COMMIT")
    };
    let cause = attempt().err().map(|error| error.to_string());
    if let Some(cause) = &cause {
        // SQLite has done this itself after some failures.
        let _ = run("ROLLBACK");
        callbacks.extend(jobs.map(|job| job(Err(cause)).1));
    }
    for callback in callbacks {
        callback(cause.as_deref().map_or(Ok(()), Err));
    }
}
