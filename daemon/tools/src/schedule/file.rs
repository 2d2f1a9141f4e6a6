//! Reading and replacing `jobs.json` under the lock that the Python program takes too. It blocks.

use std::io::ErrorKind;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail};
use hermes_home::config::file::replace;
use hermes_home::{document, flock};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{Schedule, StoredJob, format_time};

pub const JOBS_FILE: &str = "jobs.json";

/// The contents of `jobs.json`.
#[derive(Clone, Default, PartialEq)]
pub struct JobsFile {
    pub jobs: Vec<StoredJob>,
    /// Entries that we cannot read, and why. They are written back as they are.
    pub unreadable: Vec<(Value, String)>,
    other_keys: Map<String, Value>,
}

impl Schedule {
    pub fn read(&self) -> Result<JobsFile> {
        let path = self.file();
        let text = match document::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(JobsFile::default()),
            text => text.with_context(|| format!("cannot read {}", path.display()))?,
        };
        parse(&text).map_err(|cause| {
            anyhow!("{} is broken ({cause}) and was left as it is; no job runs until it is repaired or moved away", path.display())
        })
    }

    /// Writes nothing if `change` fails or changes nothing.
    pub fn update<T>(&self, change: impl FnOnce(&mut Vec<StoredJob>) -> Result<T>) -> Result<T> {
        let _lock = flock::wait_for(&Self::folder(&self.home).join(".jobs.lock"))?;
        let before = self.read()?;
        let mut contents = before.clone();
        let result = change(&mut contents.jobs)?;
        if contents != before {
            let JobsFile { jobs, unreadable, other_keys: mut document } = contents;
            let entries = jobs
                .iter()
                .map(|job| json!(job))
                .chain(unreadable.into_iter().map(|(entry, _)| entry));
            document.insert("jobs".into(), entries.collect());
            document.insert("updated_at".into(), format_time(&self.now()).into());
            let bytes = serde_json::to_vec_pretty(&document)?;
            anyhow::ensure!(
                bytes.len() as u64 <= document::MAX_BYTES,
                "the jobs would take more than 1 MiB; shorten or remove some"
            );
            replace(&self.file(), &bytes, 0o600)?;
            for gone in before.jobs.iter().filter(|old| jobs.iter().all(|job| job.id != old.id)) {
                let _ = std::fs::remove_file(self.environment(&gone.id));
            }
        }
        Ok(result)
    }

    fn file(&self) -> PathBuf {
        Self::folder(&self.home).join(JOBS_FILE)
    }
}

fn parse(text: &str) -> Result<JobsFile> {
    let mut other_keys =
        match serde_json::from_str(if text.trim().is_empty() { "{}" } else { text })? {
            Value::Object(document) => document,
            list => Map::from_iter([("jobs".into(), list)]),
        };
    let entries = match other_keys.remove("jobs") {
        Some(Value::Array(entries)) => entries,
        None | Some(Value::Null) => Vec::new(),
        Some(_) => bail!("`jobs` is not a list"),
    };
    let mut contents = JobsFile { other_keys, ..JobsFile::default() };
    for (index, entry) in entries.into_iter().enumerate() {
        // An id names a folder of reports.
        let is_plain = |id: &str| {
            !id.is_empty() && id.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
        };
        let cause = match StoredJob::deserialize(&entry) {
            Ok(job) if is_plain(&job.id) => {
                contents.jobs.push(job);
                continue;
            }
            Ok(_) => "its id may hold only letters, digits, `-` and `_`".into(),
            Err(error) => hermes_proto::text::one_line(&error.to_string(), 200),
        };
        contents
            .unreadable
            .push((entry, format!("job {} in {JOBS_FILE} cannot be read: {cause}", index + 1)));
    }
    Ok(contents)
}
