//! A provider's key: one that is written down, one that a `key_command` prints, or a login's token.

use std::collections::{HashMap, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::process::Stdio;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use hermes_auth::{LoginKey, Logins};
use hermes_home::secrets::{Masker, Secret};
use hermes_proto::env::Env;
use hermes_proto::hint::HERMES;
use hermes_proto::text::{one_line, tail};
use hermes_sys::sync::lock;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use secrecy::{ExposeSecret, SecretString};
use tokio::io::{AsyncRead, AsyncReadExt};

use super::Models;
use super::base_url::BaseUrl;
use super::endpoint::Endpoint;
use super::failure::{Failure, FailureKind};

/// This leaves a person time to unlock a password manager.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(60);
/// How long output is read after the command has ended. A helper that it started, such as
/// `gpg-agent`, may keep the pipes open.
const OUTPUT_TIMEOUT: Duration = Duration::from_millis(200);
const MASKED_KEYS: usize = 64;
const MAX_OUTPUT_BYTES: u64 = 64 << 10;
/// These differ between two shells of one person, and have no bearing on a key.
const VOLATILE_VARIABLES: [&str; 4] = ["OLDPWD", "PWD", "SHLVL", "_"];

/// An API key and where it came from.
#[derive(Clone, Debug)]
pub struct Key {
    /// This is `None` until its issuer has been asked.
    secret: Option<SecretString>,
    issuer: Option<Arc<KeyIssuer>>,
    /// The variable or config key that it came from.
    pub source: String,
}

/// What gives a key that is not written down.
#[derive(Debug)]
enum KeyIssuer {
    Command(KeyCommand),
    Login(LoginKey, Env),
}

#[derive(Debug, Hash)]
struct KeyCommand {
    text: String,
    env: Env,
}

impl Key {
    pub fn new(source: impl Into<String>, value: &str) -> Result<Self> {
        let (source, value) = (source.into(), value.trim());
        ensure!(
            !value.starts_with("${"),
            "{source} refers to a variable that is not set; export it, or add it to `.env`"
        );
        if let Some(at) = value.chars().position(|c| !c.is_ascii_graphic() && c != ' ') {
            bail!(
                "the key in {source} has a non-ASCII or control character at position {}, which \
                 often comes from pasting; copy the key again and run `{HERMES} config set {source} KEY`",
                at + 1
            );
        }
        Ok(Self { secret: Some(value.into()), issuer: None, source })
    }

    /// The key that a section of the config gives, if it gives one.
    pub fn of_section(
        section: &str,
        written: Option<&str>,
        command: Option<&str>,
        env: &Env,
    ) -> Result<Option<Self>> {
        match written {
            Some(key) => Self::new(format!("{section}.api_key"), key).map(Some),
            None => Ok(command.map(|text| Self::of_command(section, text, env))),
        }
    }

    pub fn of_command(section: &str, text: &str, env: &Env) -> Self {
        let mut env = env.clone();
        env.retain(|name, _| !VOLATILE_VARIABLES.contains(&name.as_str()));
        let issuer = Some(Arc::new(KeyIssuer::Command(KeyCommand { text: text.into(), env })));
        Self { secret: None, issuer, source: format!("{section}.key_command") }
    }

    /// The token of the login to a ChatGPT plan, which goes to no other server than OpenAI's.
    pub fn of_plan(url: &BaseUrl, env: &Env) -> Result<Self> {
        let login = hermes_auth::chatgpt::key(env)?;
        ensure!(
            LoginKey::new(&login.name, url.as_url()) == login,
            "a ChatGPT plan works only at {}, and not at {url}; remove the `base_url` with \
             `{HERMES} config edit`",
            login.url
        );
        let issuer = Some(Arc::new(KeyIssuer::Login(login, env.clone())));
        Ok(Self { secret: None, issuer, source: "your ChatGPT login".into() })
    }

    pub fn secret(&self) -> Option<&str> {
        self.secret.as_ref().map(ExposeSecret::expose_secret)
    }

    pub fn identity(&self) -> &str {
        match self.issuer.as_deref() {
            Some(KeyIssuer::Command(command)) => &command.text,
            Some(KeyIssuer::Login(login, _)) => &login.name,
            None => self.secret().unwrap_or_default(),
        }
    }

    pub fn has_command(&self) -> bool {
        matches!(self.issuer.as_deref(), Some(KeyIssuer::Command(_)))
    }

    pub fn login(&self) -> Option<&LoginKey> {
        match self.issuer.as_deref()? {
            KeyIssuer::Login(login, _) => Some(login),
            KeyIssuer::Command(_) => None,
        }
    }

    pub fn starts_with(&self, prefix: &str) -> bool {
        self.secret().is_some_and(|secret| secret.starts_with(prefix))
    }
}

/// The last outcome of each command, in memory only.
pub struct KeyCache {
    pub logins: Logins,
    outcomes: Mutex<HashMap<u64, Arc<tokio::sync::Mutex<Option<CommandOutcome>>>>>,
    /// The keys that commands have given, newest last. A replaced key may still be valid, so it is
    /// still masked.
    given: Mutex<VecDeque<SecretString>>,
}

enum CommandOutcome {
    Key(SecretString),
    Failed { at: Instant, error: String },
}

impl Models {
    /// The keys that commands have given, for masking: an agent may run the same command.
    pub fn command_keys(&self) -> Vec<Secret> {
        let given = lock(&self.keys.given);
        given.iter().flat_map(|key| Secret::known("key_command", key.expose_secret())).collect()
    }
}

impl KeyCache {
    pub fn new(logins: &Logins) -> Self {
        Self { logins: logins.clone(), outcomes: Mutex::default(), given: Mutex::default() }
    }

    /// The endpoint with the key that its issuer gives; none if it has no issuer. If it holds a
    /// key already, the server has refused that one, and the issuer is asked again.
    pub async fn resolve(&self, endpoint: &Endpoint) -> Result<Option<Endpoint>, Failure> {
        let Some(key @ Key { issuer: Some(issuer), .. }) = &endpoint.key else { return Ok(None) };
        let secret = match &**issuer {
            KeyIssuer::Command(command) => self.of_command(key, command).await?,
            KeyIssuer::Login(login, env) => {
                self.logins.token(login, key.secret(), env).await?.into()
            }
        };
        let key = Some(Key { secret: Some(secret), ..key.clone() });
        Ok(Some(Endpoint { key, ..endpoint.clone() }))
    }

    async fn of_command(&self, key: &Key, command: &KeyCommand) -> Result<SecretString, Failure> {
        let (mut name, asked_at) = (DefaultHasher::new(), Instant::now());
        command.hash(&mut name);
        let slot = lock(&self.outcomes).entry(name.finish()).or_default().clone();
        // The lock is held while the command runs, so that a hundred agents ask a password manager
        // once.
        let mut last = slot.lock().await;
        let outcome = match last.take() {
            Some(CommandOutcome::Key(secret)) if Some(secret.expose_secret()) != key.secret() => {
                CommandOutcome::Key(secret)
            }
            Some(CommandOutcome::Failed { at, error }) if at > asked_at => {
                CommandOutcome::Failed { at, error }
            }
            _ => match command.run().await {
                Ok(secret) => {
                    let mut given = lock(&self.given);
                    given.retain(|known| known.expose_secret() != secret.expose_secret());
                    given.push_back(secret.clone());
                    if given.len() > MASKED_KEYS {
                        given.pop_front();
                    }
                    CommandOutcome::Key(secret)
                }
                Err(error) => {
                    CommandOutcome::Failed { at: Instant::now(), error: format!("{error:#}") }
                }
            },
        };
        match last.insert(outcome) {
            CommandOutcome::Key(secret) => Ok(secret.clone()),
            CommandOutcome::Failed { error, .. } => {
                Err(Failure::new(FailureKind::KeyCommand, format!("`{}` {error}", key.source)))
            }
        }
    }
}

/// Ends a command and all that it started, unless it has ended by itself.
struct ProcessGroup(Option<Pid>);

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        let _ = self.0.map(|group| killpg(group, Signal::SIGKILL));
    }
}

impl KeyCommand {
    /// Errors never hold its standard output, which may be a secret.
    async fn run(&self) -> Result<SecretString> {
        let mut child = tokio::process::Command::new("/bin/sh")
            .args(["-c", &self.text])
            .env_clear()
            .envs(self.env.iter())
            // It must not run in the project's folder, whose files an agent can write.
            .current_dir("/")
            .process_group(0)
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .context("cannot be started")?;
        let mut group = ProcessGroup(child.id().map(|pid| Pid::from_raw(pid as i32)));
        let (mut printed, mut stderr_bytes) = (Vec::new(), Vec::new());
        let (stdout, stderr) = (child.stdout.take(), child.stderr.take());
        let ended = {
            let mut reading = std::pin::pin!(futures_util::future::maybe_done(async {
                tokio::join!(read(stdout, &mut printed), read(stderr, &mut stderr_bytes))
            }));
            let mut waiting = std::pin::pin!(tokio::time::timeout(COMMAND_TIMEOUT, child.wait()));
            let ended = tokio::select! {
                ended = &mut waiting => ended,
                () = &mut reading => waiting.await,
            };
            let _ = tokio::time::timeout(OUTPUT_TIMEOUT, reading).await;
            ended
        };
        let Ok(status) = ended else {
            bail!("gave no key in {} s; it cannot ask at a terminal", COMMAND_TIMEOUT.as_secs());
        };
        group.0 = None;
        ensure!(
            (printed.len() as u64) < MAX_OUTPUT_BYTES,
            "printed more than {} KiB, which is no key",
            MAX_OUTPUT_BYTES >> 10
        );
        let (status, printed) = (status?, encoding_rs::UTF_8.decode(&printed).0);
        // A password manager prints its notes below the secret.
        let key = printed.trim_start().lines().next().unwrap_or_default().trim();
        if !status.success() {
            let said = Masker::new([key]);
            let said = said.mask(String::from_utf8_lossy(&stderr_bytes).trim()).into_owned();
            let said = if said.is_empty() { "it said nothing" } else { tail(&said, 300) };
            bail!("failed ({status}): {}", one_line(said, 300));
        }
        ensure!(!key.is_empty(), "printed no key");
        ensure!(
            key.chars().all(|c| c.is_ascii_graphic()) && !key.starts_with('{'),
            "printed something that is no key; its first line must be the key alone"
        );
        Ok(key.into())
    }
}

async fn read(pipe: Option<impl AsyncRead + Unpin>, into: &mut Vec<u8>) {
    if let Some(pipe) = pipe {
        let _ = pipe.take(MAX_OUTPUT_BYTES).read_to_end(into).await;
    }
}
