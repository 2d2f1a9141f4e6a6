//! Pairing: a stranger gets a code, and a person at the terminal lets them in with it. The files
//! are the Python program's.

use std::fs::{self, File};
use std::io::Read;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

use super::Platform;
use crate::Home;
use crate::config::file;

const ALPHABET: &[u8; 32] = b"ABCDEFGHJKLMNPQRSTUVWXYZ23456789";
const CODE_SECONDS: f64 = 3600.0;
const SECONDS_BETWEEN_REQUESTS: f64 = 600.0;
const MAX_PENDING: usize = 3;
const MAX_FAILURES: u64 = 5;
const LOCKOUT_SECONDS: f64 = 3600.0;
const LIMITS: &str = "_rate_limits.json";

type Table = Map<String, Value>;

/// A profile's pairing files for one chat platform.
pub struct Pairing {
    folder: PathBuf,
    platform: Platform,
}

/// A chat user who has asked to pair, or has been approved.
#[derive(Serialize)]
pub struct PairingUser {
    pub platform: Platform,
    pub user_id: String,
    pub user_name: String,
    /// When they asked, or were approved.
    pub since: f64,
}

impl Pairing {
    pub fn of(home: &Home, platform: Platform) -> Self {
        let older = home.join("pairing");
        let in_use = fs::read_dir(&older).is_ok_and(|mut files| files.next().is_some());
        Self { folder: if in_use { older } else { home.join("platforms/pairing") }, platform }
    }

    pub fn approved(&self) -> Result<Vec<PairingUser>> {
        let table = self.read(&self.name("approved"))?;
        Ok(table.iter().map(|(id, entry)| self.person(id, entry, "approved_at")).collect())
    }

    pub fn pending(&self) -> Result<Vec<PairingUser>> {
        let person = |entry: &Value| self.person(&text(&entry["user_id"]), entry, "created_at");
        Ok(self.unexpired()?.values().map(person).collect())
    }

    /// A new code, unless this user has just had one, too many wait, or approving is locked.
    pub fn request(&self, user_id: &str, user_name: &str) -> Result<Option<String>> {
        let _lock = self.lock()?;
        let (mut limits, mut pending, now) =
            (self.read(LIMITS)?, self.unexpired()?, hermes_proto::now());
        let user = format!("{}:{user_id}", self.platform);
        let asked_at = limits.get(&user).and_then(Value::as_f64).unwrap_or_default();
        pending.retain(|_, entry| text(&entry["user_id"]) != user_id);
        if now < asked_at + SECONDS_BETWEEN_REQUESTS
            || pending.len() >= MAX_PENDING
            || self.is_locked(&limits)
        {
            return Ok(None);
        }
        let mut random = [0; 32];
        File::open("/dev/urandom")?.read_exact(&mut random)?;
        let (letters, id, salt) = (&random[..8], &random[8..16], &random[16..]);
        let code = String::from_iter(letters.iter().map(|&n| ALPHABET[n as usize % 32] as char));
        let entry = json!({
            "hash": hash(salt, &code), "salt": hex(salt),
            "user_id": user_id, "user_name": user_name, "created_at": now,
        });
        pending.insert(hex(id), entry);
        let is_recent = |at: f64| now < at + SECONDS_BETWEEN_REQUESTS;
        limits.retain(|name, at| name.starts_with('_') || at.as_f64().is_some_and(is_recent));
        limits.insert(user, now.into());
        self.write(&self.name("pending"), &pending)?;
        self.write(LIMITS, &limits).map(|()| Some(code))
    }

    pub fn approve(&self, code: &str) -> Result<PairingUser> {
        let _lock = self.lock()?;
        let (platform, now) = (self.platform, hermes_proto::now());
        let (mut limits, mut pending) = (self.read(LIMITS)?, self.unexpired()?);
        ensure!(
            !self.is_locked(&limits),
            "after {MAX_FAILURES} wrong codes, pairing on {platform} is locked for an hour; {} \
             lets a user in without a code",
            platform.variable("ALLOWED_USERS")
        );
        let code = code.trim().to_ascii_uppercase();
        let found = pending.iter().find(|(_, entry)| {
            unhex(&text(&entry["salt"])).is_some_and(|salt| entry["hash"] == hash(&salt, &code))
        });
        let found = found.map(|(id, _)| id.clone()).and_then(|id| pending.remove(&id));
        let counter = format!("_failures:{platform}");
        let failures = limits.remove(&counter).and_then(|count| count.as_u64()).unwrap_or(0) + 1;
        let Some(entry) = found else {
            match failures < MAX_FAILURES {
                true => limits.insert(counter, failures.into()),
                false => limits.insert(self.lockout(), (now + LOCKOUT_SECONDS).into()),
            };
            self.write(LIMITS, &limits)?;
            bail!("no {platform} user waits with that code; a code lasts for an hour");
        };
        let person = self.person(&text(&entry["user_id"]), &entry, "created_at");
        let mut approved = self.read(&self.name("approved"))?;
        let entry = json!({"user_name": person.user_name, "approved_at": now});
        approved.insert(person.user_id.clone(), entry);
        self.write(&self.name("approved"), &approved)?;
        self.write(&self.name("pending"), &pending)?;
        self.write(LIMITS, &limits).map(|()| PairingUser { since: now, ..person })
    }

    /// Says whether the user was approved.
    pub fn revoke(&self, user_id: &str) -> Result<bool> {
        let _lock = self.lock()?;
        let mut approved = self.read(&self.name("approved"))?;
        if approved.remove(user_id).is_none() {
            return Ok(false);
        }
        self.write(&self.name("approved"), &approved).map(|()| true)
    }

    /// Removes all pending requests, and says how many there were.
    pub fn clear_pending(&self) -> Result<usize> {
        let _lock = self.lock()?;
        let count = self.unexpired().map_or(0, |pending| pending.len());
        self.write(&self.name("pending"), &Table::new()).map(|()| count)
    }

    fn unexpired(&self) -> Result<Table> {
        let (mut pending, oldest) =
            (self.read(&self.name("pending"))?, hermes_proto::now() - CODE_SECONDS);
        pending.retain(|_, entry| entry["created_at"].as_f64().is_some_and(|at| at > oldest));
        Ok(pending)
    }

    fn person(&self, user_id: &str, entry: &Value, time: &str) -> PairingUser {
        let (user_name, since) = (text(&entry["user_name"]), entry[time].as_f64().unwrap_or(0.0));
        PairingUser { platform: self.platform, user_id: user_id.into(), user_name, since }
    }

    fn is_locked(&self, limits: &Table) -> bool {
        limits
            .get(&self.lockout())
            .and_then(Value::as_f64)
            .is_some_and(|end| hermes_proto::now() < end)
    }

    fn lockout(&self) -> String {
        format!("_lockout:{}", self.platform)
    }

    fn name(&self, kind: &str) -> String {
        format!("{}-{kind}.json", self.platform)
    }

    fn lock(&self) -> Result<File> {
        Ok(file::lock(&self.folder.join(LIMITS))?.1)
    }

    fn read(&self, name: &str) -> Result<Table> {
        let path = self.folder.join(name);
        let text = file::read(&path)?.text;
        let parsed = serde_json::from_str(if text.trim().is_empty() { "{}" } else { &text });
        parsed.with_context(|| format!("{} is broken; repair or delete it", path.display()))
    }

    fn write(&self, name: &str, table: &Table) -> Result<()> {
        file::replace(&self.folder.join(name), &serde_json::to_vec_pretty(table)?, 0o600)
    }
}

fn text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Number(number) => number.to_string(),
        _ => String::new(),
    }
}

fn hash(salt: &[u8], code: &str) -> String {
    format!("{:x}", Sha256::new().chain_update(salt).chain_update(code).finalize())
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn unhex(text: &str) -> Option<Vec<u8>> {
    (0..text.len())
        .step_by(2)
        .map(|at| u8::from_str_radix(text.get(at..at + 2)?, 16).ok())
        .collect()
}
