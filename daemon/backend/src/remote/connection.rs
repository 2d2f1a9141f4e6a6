//! A machine that is up: what it is like, and running scripts on it.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use hermes_proto::env::{AGENT_MARKER, Env};
use tokio::sync::Mutex;

use super::mirror::Mirror;
use super::{BackendKind, Machine, MachineProperties, MachineSpec};
use crate::script::{FramedScript, ScriptCall, quote, quote_path};
use crate::shell::ShellReport;

const MAX_SCRIPT_BYTES: usize = 48 * 1024;

/// These differ with each connection, and the first makes bash read `.bashrc`.
pub const UNSET_CONNECTION_VARIABLES: &str =
    "unset SSH_CLIENT SSH_CONNECTION SSH_AUTH_SOCK XDG_SESSION_ID";

/// Reports which programs the machine has, then the shell's directory and variables.
const PROBE_SCRIPT: &str = r#"for tool in base64 tar grep head find xargs stat readlink wc; do
  command -v $tool >/dev/null || { echo "it lacks the program $tool"; exit 1; }
done
{ command -v bash >/dev/null && printf 'bash '
  command -v setsid >/dev/null && printf 'setsid '
  script -V 2>/dev/null | grep -q util-linux && printf 'script '
  [ -d /dev/shm ] && [ -w /dev/shm ] && printf 'shm '
  printf '\0'; pwd; printf '\0'; export -p; printf '\0'
} | base64 | while read -r line; do echo "$_hm$line"; done"#;

/// A machine that is up, with what was learned about it when it was first reached.
pub struct Connection {
    pub machine: Arc<dyn Machine>,
    pub has_bash: bool,
    pub has_setsid: bool,
    /// util-linux's `script`, which gives a command a terminal.
    pub has_script: bool,
    /// The folder for a command's few small files. It is in memory if possible, where a full disk
    /// does not matter.
    pub scratch: &'static str,
    /// The variables that a script starts with.
    pub env: Env,
    pub start_dir: PathBuf,
    pub home: PathBuf,
    pub hermes_home: PathBuf,
    pub provisions: Mutex<Mirror>,
    pub workspace: Mutex<Mirror>,
}

impl Connection {
    pub async fn establish(
        kind: &BackendKind,
        spec: &MachineSpec,
        machine: Arc<dyn Machine>,
    ) -> Result<Self> {
        let start = quote_path(&start_dir(kind, spec));
        let enter = format!(
            "{UNSET_CONNECTION_VARIABLES}; mkdir -p {start} && cd {start} && unset OLDPWD || exit"
        );
        let mut call = call(&*machine, &format!("{enter}\n{PROBE_SCRIPT}")).await?;
        call.succeed().await?;
        let data = call.data();
        let facts = data.split(|&byte| byte == 0).next().unwrap_or_default();
        let has =
            |fact: &str| facts.split(|&byte| byte == b' ').any(|word| word == fact.as_bytes());
        let report = data.get(facts.len() + 1..).and_then(ShellReport::parse);
        let (start_dir, env) =
            report.and_then(ShellReport::into_parts).context("it has no POSIX shell")?;

        let real_home = Path::new(env.value("HOME").unwrap_or("/"));
        let properties = machine.properties();
        let hermes_home = real_home.join(properties.hermes_home.as_deref().unwrap_or(".hermes"));
        let mut home = real_home.to_owned();
        if let Some(own) = own_home(spec, &properties) {
            home.push(own);
            self::call(&*machine, &format!("mkdir -p {}", quote_path(&home)))
                .await?
                .answer()
                .await?;
        }
        Ok(Self {
            has_bash: has("bash"),
            has_setsid: has("setsid"),
            has_script: has("script"),
            scratch: if has("shm") { "/dev/shm" } else { "/tmp" },
            provisions: Mirror::new(&hermes_home).into(),
            workspace: Mirror::new(&start_dir).into(),
            machine,
            env,
            start_dir,
            home,
            hermes_home,
        })
    }
}

/// Where commands start. It may begin with `~`.
pub fn start_dir(kind: &BackendKind, spec: &MachineSpec) -> PathBuf {
    let usual = Path::new((kind.start_dir)(&spec.terminal));
    let chosen = spec.terminal.cwd.as_deref().filter(|cwd| ![".", "auto", "cwd"].contains(cwd));
    match chosen.map(Path::new) {
        // It names the folder on this machine that is mounted or copied there.
        Some(cwd) if usual == "/workspace" && cwd == spec.workspace => usual.to_owned(),
        Some(cwd) if cwd.starts_with("~") => cwd.to_owned(),
        Some(cwd) => usual.join(cwd),
        None => usual.to_owned(),
    }
}

/// The profile's own `HOME`, within the real one, if it is to have one.
pub fn own_home(spec: &MachineSpec, properties: &MachineProperties) -> Option<PathBuf> {
    let wanted = spec.terminal.home_mode == "profile" && !properties.places_home;
    wanted.then(|| Path::new(".hermes-homes").join(spec.home.name()))
}

/// Starts a script of any length.
pub async fn call(machine: &dyn Machine, script: &str) -> Result<ScriptCall> {
    let framed = FramedScript::new(script);
    if framed.script.len() <= MAX_SCRIPT_BYTES {
        return Ok(framed.read_from(machine.exec(&framed.script).await?));
    }
    let path = format!("/tmp/.hermes-{:016x}", fastrand::u64(..));
    machine.upload(&path, &format!("rm -f {path}\n{}", framed.script)).await?;
    Ok(framed.read_from(machine.exec(&format!("exec sh {path} </dev/null\n")).await?))
}

/// Ends the processes whose marker starts so, with the groups that they lead: TERM, then KILL.
/// A marker is safe as a pattern, and with `-F` BusyBox's `grep` would stop at the first NUL.
pub async fn end_marked(machine: &dyn Machine, prefix: &str, grace: Duration) -> Result<()> {
    let script = format!(
        r#"exec 2>/dev/null; marker={AGENT_MARKER}={}; groups=
find_all() {{
  alive=
  for group in $groups; do kill -0 "$group" && alive="$alive $group"; done
  for file in $(grep -l "$marker" /proc/[0-9]*/environ); do
    pid=${{file#/proc/}}; pid=${{pid%/*}}
    if kill -0 "-$pid"; then groups="$groups -$pid"; alive="-$pid $alive"; else alive="$alive $pid"; fi
  done
  [ -n "$alive" ]
}}
send() {{ for target in $alive; do kill "-$1" "$target"; done; }}
find_all || exit 0; send TERM; send CONT; rounds=0
while find_all && [ $rounds -lt {} ]; do
  [ $rounds -lt {} ] || send KILL
  rounds=$((rounds + 1)); sleep 0.05 || sleep 1
done; true"#,
        quote(prefix),
        grace.as_millis() / 50 + 10,
        grace.as_millis() / 50,
    );
    let ended = async { call(machine, &script).await?.answer().await };
    tokio::time::timeout(grace * 2 + Duration::from_secs(10), ended).await??;
    Ok(())
}
