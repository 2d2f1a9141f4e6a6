//! One command on another machine: the script that runs it, its input, and ending it over there.

use std::fmt::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use async_trait::async_trait;
use hermes_core::shell_state::{ProcessIdentity, ShellState};
use hermes_proto::env::{AGENT_MARKER, Env};
use tokio_util::sync::CancellationToken;

use super::Capability;
use super::connection::{self, Connection, UNSET_CONNECTION_VARIABLES};
use super::handle::RemoteContext;
use super::pool::Lease;
use crate::provisions::passthrough_env;
use crate::script::{ScriptCall, print_bytes, quote, quote_path};
use crate::shell::{ShellReport, ShellStart, is_name};
use crate::{Command, DirectoryGone, Exit, Input, Process, Sink, grace};

/// What the report holds when the command's directory could not be entered.
const NO_DIRECTORY: &[u8] = b"no directory";

/// On a backend without streaming, this much is fetched from each end of the output.
const FETCHED_BYTES: usize = 4 << 20;

/// A command that is ready to run on a remote machine.
pub struct RemoteProcess {
    remote: Arc<RemoteContext>,
    lease: Arc<Lease>,
    text: String,
    workdir: Option<String>,
    shell: ShellState,
    passthrough_env: Env,
    input: bool,
    pty: bool,
    marker: String,
    /// The command's own folder on the remote machine.
    folder: String,
    /// Fires once there is something to send input to, or never will be.
    listening: CancellationToken,
}

impl RemoteProcess {
    pub async fn prepare(remote: Arc<RemoteContext>, command: &Command<'_>) -> Result<Self> {
        if command.input {
            remote.needs(Capability::Streaming, "a background process")?;
        }
        if command.pty {
            remote.needs(Capability::Input, "`pty`")?;
        }
        let lease = remote.lease().await?;
        ensure!(
            !command.pty || lease.connection.has_script,
            "`pty` needs util-linux's `script` on the {} backend's machine",
            remote.kind.name
        );
        let names = remote.spec.terminal.env_passthrough.iter().chain(&remote.properties.forwarded);
        Ok(Self {
            text: command.text.to_owned(),
            workdir: command.workdir.map(str::to_owned),
            shell: command.shell.clone(),
            passthrough_env: passthrough_env(command.env, names),
            input: command.input && remote.has(Capability::Input),
            pty: command.pty,
            marker: remote.slot().next_marker(command.agent),
            folder: format!("{}/.hermes-{:016x}", lease.connection.scratch, fastrand::u64(..)),
            listening: CancellationToken::new(),
            remote,
            lease,
        })
    }

    fn start(&self) -> ShellStart {
        let connection = &self.lease.connection;
        let mut base = connection.env.clone();
        let paths = [("HOME", &connection.home), ("HERMES_HOME", &connection.hermes_home)];
        base.extend(paths.map(|(name, path)| (name.into(), path.to_string_lossy().into())));
        base.extend(self.remote.properties.env.0.clone());
        base.extend(self.passthrough_env.0.clone());
        crate::non_interactive::apply(&mut base);
        let (workspace, shell) = (connection.start_dir.clone(), self.shell.clone());
        ShellStart { base, workspace, shell, has_workdir: self.workdir.is_some() }
    }

    fn directory(&self, start: &ShellStart) -> PathBuf {
        let directory = start.directory(self.workdir.as_deref());
        // A shell that was moved to a start directory such as `~/project` has it under that name.
        directory
            .strip_prefix("~")
            .map_or(directory.clone(), |rest| self.lease.connection.home.join(rest))
    }

    /// What the command's shell reads first. It is a file, which keeps values out of `ps`.
    fn preamble(&self, start: &ShellStart) -> String {
        let (connection, report) = (&self.lease.connection, format!("{}/report", self.folder));
        let directory = quote_path(&self.directory(start));
        let mut text = format!(
            "cd {directory} 2>/dev/null || {{ printf 'no directory' >{report}; exit; }}; unset OLDPWD\n"
        );
        let env = start.env();
        let settable =
            |name: &str| is_name(name) && !["PWD", "SHLVL", "_", AGENT_MARKER].contains(&name);
        for name in connection.env.keys().filter(|name| settable(name) && !env.contains_key(*name))
        {
            let _ = writeln!(text, "unset {name}");
        }
        for (name, value) in
            env.iter().filter(|(name, value)| connection.env.get(*name) != Some(value))
        {
            if settable(name) {
                let _ = writeln!(text, "export {name}={}", quote(value));
            }
        }
        let call = r#"{ __hermes_report "$?" && :; } 2>/dev/null"#;
        let _ = writeln!(
            text,
            "__hermes_report() {{ [ \"${{BASHPID-$$}}\" != $$ ] || [ -e {report} ] || {{ \
             [ -d \"${{PWD:-.}}\" ] && pwd; printf '\\0'; export -p; printf '\\0'; }} >{report}; return \"$1\"; }}\n\
             trap '{call}' EXIT\n__hermes_command={}",
            quote(&self.text)
        );
        if connection.has_bash {
            let _ = writeln!(
                text,
                "[[ -o posix ]] || function exit {{ {call}; builtin exit \"$@\"; }}"
            );
        }
        text
    }

    fn script(&self, start: &ShellStart) -> String {
        let (connection, folder) = (&self.lease.connection, &self.folder);
        let (shell, name) =
            if connection.has_bash { ("bash --norc", "bash") } else { ("sh", "sh") };
        let inner = format!(
            ". {folder}/preamble; eval \" $__hermes_command\"; {{ __hermes_report \"$?\" && :; }} 2>/dev/null"
        );
        let mut run = format!("{shell} -c {} {name}", quote(&inner));
        if self.pty {
            run = format!("script -qec {} /dev/null", quote(&format!("stty -onlcr; exec {run}")));
        }
        let marked = format!("{AGENT_MARKER}={}", quote(&self.marker));
        let setsid = if connection.has_setsid { "setsid" } else { "" };
        let mut script = format!(
            "{UNSET_CONNECTION_VARIABLES} BASH_ENV\n(umask 077; mkdir {folder} && printf %s {} >{folder}/preamble) || exit 125\n",
            quote(&self.preamble(start))
        );
        let mut redirections = String::new();
        if self.input {
            // The input stays open for as long as this holder lives.
            let _ = writeln!(
                script,
                "mkfifo {folder}/pipe || exit 125\n\
                 {marked} sleep 2147483647 >{folder}/pipe 2>/dev/null & _hh=$!; echo $_hh >{folder}/holder"
            );
            redirections += &format!(" <{folder}/pipe");
        }
        let streams = self.remote.has(Capability::Streaming);
        if !streams {
            redirections += " >/tmp/.hermes-output-$$";
        }
        // The outer redirection drops the shell's notice of a killed child, but not the command's
        // own errors.
        let _ = writeln!(
            script,
            "{{ ({marked} exec {setsid} {run}{redirections} 2>&1); _hc=$?; }} 2>/dev/null"
        );
        if self.input {
            let _ = writeln!(script, "[ ! -e {folder}/holder ] || kill $_hh 2>/dev/null");
        }
        if !streams {
            let _ = writeln!(
                script,
                "_ho=/tmp/.hermes-output-$$; head -c {FETCHED_BYTES} $_ho\n\
                 _hn=$(($(wc -c <$_ho) - 2 * {FETCHED_BYTES}))\n\
                 [ $_hn -le 0 ] || printf '\\n[… %s bytes were not fetched …]\\n' $_hn\n\
                 tail -c +{} $_ho | tail -c {FETCHED_BYTES}; rm -f $_ho",
                FETCHED_BYTES + 1
            );
        }
        let _ = write!(
            script,
            "{{ base64 <{folder}/report | while read -r line; do echo \"$_hm$line\"; done; }} 2>/dev/null\n\
             rm -rf {folder}; exit $_hc"
        );
        script
    }

    /// Passes on all of the output. `started` tells whether the script is known to have begun.
    async fn stream_output(
        &self,
        start: &ShellStart,
        sink: Sink<'_>,
        started: &mut bool,
    ) -> Result<ScriptCall> {
        let mut call =
            connection::call(&*self.lease.connection.machine, &self.script(start)).await?;
        if self.remote.has(Capability::Streaming) {
            call.wait_for_start().await?;
        }
        *started = true;
        self.listening.cancel();
        while let Some(output) = call.next().await? {
            sink(&output);
            tokio::task::yield_now().await;
        }
        Ok(call)
    }

    /// Ends the command over there. Another round catches one that had not started at the first.
    async fn end(&self, rounds: usize) {
        let grace = grace(&self.remote.spec.terminal);
        for _ in 0..rounds {
            if let Err(error) =
                connection::end_marked(&*self.lease.connection.machine, &self.marker, grace).await
            {
                return tracing::warn!(
                    "cannot end a command on {}: {error:#}",
                    self.remote.spec.name
                );
            }
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
    }

    fn exit(&self, start: &ShellStart, call: &ScriptCall, stopped: bool) -> Result<Exit> {
        let data = call.data();
        if data == NO_DIRECTORY {
            let gone = self.directory(start);
            ensure!(!start.has_workdir, "workdir {} is not a directory", gone.display());
            let now = if gone == start.workspace { "/".into() } else { start.workspace.clone() };
            return Err(DirectoryGone { gone, now }.into());
        }
        let mut exit = Exit { code: call.code.unwrap_or(-1), stopped, ..Exit::default() };
        exit.shell =
            ShellReport::parse(&data).and_then(|report| start.after(report, &mut exit.notes));
        Ok(exit)
    }
}

#[async_trait]
impl Process for RemoteProcess {
    fn identity(&self) -> Option<ProcessIdentity> {
        None
    }

    fn take_input(&mut self) -> Option<Box<dyn Input>> {
        let (remote, folder) = (self.remote.clone(), self.folder.clone());
        Some(Box::new(RemoteInput { remote, folder, listening: self.listening.clone() }))
    }

    fn supervised(&mut self) -> Option<&mut crate::ShellProcess> {
        None
    }

    async fn run(mut self: Box<Self>, sink: Sink<'_>, stop: &CancellationToken) -> Result<Exit> {
        let _listening = self.listening.clone().drop_guard();
        let halted = || Exit { code: -1, stopped: true, ..Exit::default() };
        let backend = self.remote.kind.name;
        for last_try in [false, true] {
            let (start, mut started) = (self.start(), false);
            let ending = async {
                stop.cancelled().await;
                self.end(3).await;
            };
            let streamed = tokio::select! {
                biased;
                () = std::future::ready(()), if stop.is_cancelled() => return Ok(halted()),
                streamed = self.stream_output(&start, sink, &mut started) => streamed,
                () = ending => {
                    let doubt = "The backend did not confirm its end, so it may still be running.";
                    return Ok(Exit { notes: vec![doubt.into()], ..halted() });
                }
            };
            let error = match streamed {
                Ok(call) => {
                    let stopped = stop.is_cancelled();
                    if stopped {
                        // The shell has gone, but one of its children may ignore TERM.
                        let grace = grace(&self.remote.spec.terminal);
                        let _ = connection::end_marked(
                            &*self.lease.connection.machine,
                            &self.marker,
                            grace,
                        )
                        .await;
                    }
                    self.remote.collect(&self.lease.connection).await;
                    return self.exit(&start, &call, stopped);
                }
                Err(error) => error,
            };
            if !self.remote.is_lost(&self.lease).await {
                self.end(1).await;
                let outcome = if started { "; what the command did is unknown" } else { "" };
                bail!("the {backend} backend failed: {error:#}{outcome}");
            }
            if started || last_try {
                break;
            }
            let Some(lease) = stop.run_until_cancelled(self.remote.lease()).await else {
                return Ok(halted());
            };
            self.lease = lease?;
            self.marker = self.remote.slot().next_marker(&self.remote.agent);
        }
        Err(anyhow!(
            "the {backend} backend's machine was lost during the command, so what the command did \
             is unknown; the next call gets a new machine"
        ))
    }
}

/// A remote command's input, which separate scripts write into a named pipe.
struct RemoteInput {
    remote: Arc<RemoteContext>,
    folder: String,
    listening: CancellationToken,
}

impl RemoteInput {
    async fn run(&self, action: &str) -> Result<()> {
        self.remote.needs(Capability::Input, "this action")?;
        self.listening.cancelled().await;
        let folder = &self.folder;
        let script =
            format!("[ -s {folder}/holder ] || sleep 0.3; [ -s {folder}/holder ] && {action}");
        let connection: Arc<Connection> = self.remote.lease().await?.connection.clone();
        connection::call(&*connection.machine, &script)
            .await?
            .answer()
            .await
            .context("its input is closed")?;
        Ok(())
    }
}

#[async_trait]
impl Input for RemoteInput {
    async fn write(&mut self, data: &[u8]) -> Result<()> {
        self.run(&format!("{} >{}/pipe", print_bytes(data), self.folder)).await
    }

    async fn close(&mut self) -> Result<()> {
        self.run(&format!("kill $(cat {0}/holder) && rm {0}/holder", self.folder)).await
    }
}
