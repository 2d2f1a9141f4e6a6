//! Runs of scheduled jobs. A row is the claim on a due time, so no crash fires one twice.

use anyhow::Result;
use hermes_proto::methods::Run;
use rusqlite::params;
use serde::{Deserialize, Serialize};

use super::{Journal, Json, execute, json, select};

const RUNS_KEPT: u32 = 200;

/// The stored record of one run of a scheduled job.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct CronRun {
    /// The job and its due time.
    pub key: String,
    pub view: Run,
    /// This is the job as it was when it fired. It is dropped when the run ends.
    pub job: serde_json::Value,
    pub script_started: bool,
    pub script_output: Option<String>,
}

impl Journal {
    /// Records that a run has begun. Does nothing if this key has been claimed before.
    pub async fn claim_run(&self, run: CronRun) -> Result<usize> {
        self.write(move |db| {
            let sql = "DELETE FROM cron_runs WHERE job_id = ?1 AND NOT open AND rowid NOT IN
                       (SELECT rowid FROM cron_runs WHERE job_id = ?1 ORDER BY rowid DESC LIMIT ?2)";
            execute(db, sql, params![run.view.job_id, RUNS_KEPT])?;
            let row = params![run.key, run.view.job_id, Json(&run)];
            execute(db, "INSERT OR IGNORE INTO cron_runs VALUES (?, ?, 1, ?)", row)
        })
        .await
    }

    pub async fn save_run(&self, run: CronRun) -> Result<usize> {
        self.write(move |db| {
            let row = params![run.view.status == "running", Json(&run), run.key];
            execute(db, "UPDATE cron_runs SET open = ?, run = ? WHERE key = ?", row)
        })
        .await
    }

    pub async fn open_runs(&self) -> Result<Vec<CronRun>> {
        self.read(|db| select(db, "SELECT run FROM cron_runs WHERE open", [], |row| json(row, 0)))
            .await
    }

    pub async fn runs(&self, job: Option<String>, limit: u32) -> Result<Vec<Run>> {
        let sql = "SELECT run FROM cron_runs WHERE ?1 IS NULL OR job_id = ?1 ORDER BY rowid DESC LIMIT ?2";
        self.read(move |db| {
            select(db, sql, params![job, limit], |row| Ok(json::<CronRun>(row, 0)?.view))
        })
        .await
    }
}
