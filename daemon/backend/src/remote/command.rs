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

use super::Ability;
use super::fleet::Lease;
use super::handle::Reach;
use super::link::{self, FORGET_CONNECTION, Link};
use crate::provisions::passed;
use crate::script::{Call, print_bytes, quote, quote_path};
use crate::shell::{Report, Start, is_name};
use crate::{Command, DirectoryGone, Exit, Input, Process, Sink, grace};

/// What the report holds when the command's directory could not be entered.
const NO_DIRECTORY: &[u8] = b"no directory";

/// Of a backend without streaming, this much output is fetched from each end.
const FETCHED: usize = 4 << 20;

pub struct Far {
    reach: Arc<Reach>,
    lease: Arc<Lease>,
    text: String,
    workdir: Option<String>,
    shell: ShellState,
    passed: Env,
    input: bool,
    pty: bool,
    marker: String,
    /// The command's own folder on the far side.
    folder: String,
    /// Fires once there is something to send input to, or never will be.
    listening: CancellationToken,
}

impl Far {
    pub async fn prepare(reach: Arc<Reach>, command: &Command<'_>) -> Result<Self> {
        if command.input {
            reach.needs(Ability::Streaming, "a background process")?;
        }
        if command.pty {
            reach.needs(Ability::Input, "`pty`")?;
        }
        let lease = reach.lease().await?;
        ensure!(
            !command.pty || lease.link.has_script,
            "`pty` needs util-linux's `script` on the {} backend's machine",
            reach.kind.name
        );
        let names = reach.site.terminal.env_passthrough.iter().chain(&reach.traits.forwarded);
        Ok(Self {
            text: command.text.to_owned(),
            workdir: command.workdir.map(str::to_owned),
            shell: command.shell.clone(),
            passed: passed(command.env, names),
            input: command.input && reach.has(Ability::Input),
            pty: command.pty,
            marker: reach.slot().next_marker(command.agent),
            folder: format!("{}/.hermes-{:016x}", lease.link.scratch, fastrand::u64(..)),
            listening: CancellationToken::new(),
            reach,
            lease,
        })
    }

    fn start(&self) -> Start {
        let link = &self.lease.link;
        let mut base = link.env.clone();
        let paths = [("HOME", &link.home), ("HERMES_HOME", &link.hermes_home)];
        base.extend(paths.map(|(name, path)| (name.into(), path.to_string_lossy().into())));
        base.extend(self.reach.traits.env.0.clone());
        base.extend(self.passed.0.clone());
        if self.pty {
            base.extend(["PAGER", "GIT_PAGER"].map(|name| (name.into(), "cat".into())));
        }
        let (workspace, shell) = (link.start_dir.clone(), self.shell.clone());
        Start { base, workspace, shell, visiting: self.workdir.is_some() }
    }

    fn directory(&self, start: &Start) -> PathBuf {
        let directory = start.directory(self.workdir.as_deref());
        // A shell that was moved to a start directory such as `~/project` has it under that name.
        directory
            .strip_prefix("~")
            .map_or(directory.clone(), |rest| self.lease.link.home.join(rest))
    }

    /// What the command's shell reads first. It is a file, which keeps values out of `ps`.
    fn preamble(&self, start: &Start) -> String {
        let (link, report) = (&self.lease.link, format!("{}/report", self.folder));
        let directory = quote_path(&self.directory(start));
        let mut text = format!(
            "cd {directory} 2>/dev/null || {{ printf 'no directory' >{report}; exit; }}; unset OLDPWD\n"
        );
        let env = start.env();
        let settable =
            |name: &str| is_name(name) && !["PWD", "SHLVL", "_", AGENT_MARKER].contains(&name);
        for name in link.env.keys().filter(|name| settable(name) && !env.contains_key(*name)) {
            let _ = writeln!(text, "unset {name}");
        }
        for (name, value) in env.iter().filter(|(name, value)| link.env.get(*name) != Some(value)) {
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
        if link.has_bash {
            let _ = writeln!(
                text,
                "[[ -o posix ]] || function exit {{ {call}; builtin exit \"$@\"; }}"
            );
        }
        text
    }

    fn script(&self, start: &Start) -> String {
        let (link, folder) = (&self.lease.link, &self.folder);
        let (shell, name) = if link.has_bash { ("bash --norc", "bash") } else { ("sh", "sh") };
        let inner = format!(
            ". {folder}/preamble; eval \" $__hermes_command\"; {{ __hermes_report \"$?\" && :; }} 2>/dev/null"
        );
        let mut run = format!("{shell} -c {} {name}", quote(&inner));
        if self.pty {
            run = format!("script -qec {} /dev/null", quote(&format!("stty -onlcr; exec {run}")));
        }
        let marked = format!("{AGENT_MARKER}={}", quote(&self.marker));
        let setsid = if link.has_setsid { "setsid" } else { "" };
        let mut script = format!(
            "{FORGET_CONNECTION} BASH_ENV\n(umask 077; mkdir {folder} && printf %s {} >{folder}/preamble) || exit 125\n",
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
        let streams = self.reach.has(Ability::Streaming);
        if !streams {
            redirections += " >/tmp/.hermes-output-$$";
        }
        // Away from the command's own errors, the shell's word on a killed child is dropped.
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
                "_ho=/tmp/.hermes-output-$$; head -c {FETCHED} $_ho\n\
                 tail -c +{} $_ho | tail -c {FETCHED}; rm -f $_ho",
                FETCHED + 1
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
    async fn attend(&self, start: &Start, sink: Sink<'_>, started: &mut bool) -> Result<Call> {
        let mut call = link::call(&*self.lease.link.machine, &self.script(start)).await?;
        if self.reach.has(Ability::Streaming) {
            call.started_in_time().await?;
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
        let grace = grace(&self.reach.site.terminal);
        for _ in 0..rounds {
            if let Err(error) =
                link::end_marked(&*self.lease.link.machine, &self.marker, grace).await
            {
                return tracing::warn!(
                    "cannot end a command on {}: {error:#}",
                    self.reach.site.name
                );
            }
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
    }

    fn exit(&self, start: &Start, call: &Call, stopped: bool) -> Result<Exit> {
        let data = call.data();
        if data == NO_DIRECTORY {
            let gone = self.directory(start);
            ensure!(!start.visiting, "workdir {} is not a directory", gone.display());
            let now = if gone == start.workspace { "/".into() } else { start.workspace.clone() };
            return Err(DirectoryGone { gone, now }.into());
        }
        let mut exit = Exit { code: call.code.unwrap_or(-1), stopped, ..Exit::default() };
        exit.shell = Report::parse(&data).and_then(|report| start.after(report, &mut exit.notes));
        Ok(exit)
    }
}

#[async_trait]
impl Process for Far {
    fn identity(&self) -> Option<ProcessIdentity> {
        None
    }

    fn take_input(&mut self) -> Option<Box<dyn Input>> {
        let (reach, folder) = (self.reach.clone(), self.folder.clone());
        Some(Box::new(Pipe { reach, folder, listening: self.listening.clone() }))
    }

    async fn run(mut self: Box<Self>, sink: Sink<'_>, stop: &CancellationToken) -> Result<Exit> {
        let _listening = self.listening.clone().drop_guard();
        let halted = || Exit { code: -1, stopped: true, ..Exit::default() };
        let backend = self.reach.kind.name;
        for last_try in [false, true] {
            let (start, mut started) = (self.start(), false);
            let ending = async {
                stop.cancelled().await;
                self.end(3).await;
            };
            let attended = tokio::select! {
                biased;
                () = std::future::ready(()), if stop.is_cancelled() => return Ok(halted()),
                attended = self.attend(&start, sink, &mut started) => attended,
                () = ending => {
                    let doubt = "The backend did not confirm its end, so it may still be running.";
                    return Ok(Exit { notes: vec![doubt.into()], ..halted() });
                }
            };
            let error = match attended {
                Ok(call) => {
                    let stopped = stop.is_cancelled();
                    if stopped {
                        // The shell has gone, but one of its children may ignore TERM.
                        let grace = grace(&self.reach.site.terminal);
                        let _ =
                            link::end_marked(&*self.lease.link.machine, &self.marker, grace).await;
                    }
                    self.reach.collect(&self.lease.link).await;
                    return self.exit(&start, &call, stopped);
                }
                Err(error) => error,
            };
            if !self.reach.is_lost(&self.lease).await {
                self.end(1).await;
                let outcome = if started { "; what the command did is unknown" } else { "" };
                bail!("the {backend} backend failed: {error:#}{outcome}");
            }
            if started || last_try {
                break;
            }
            let Some(lease) = stop.run_until_cancelled(self.reach.lease()).await else {
                return Ok(halted());
            };
            self.lease = lease?;
            self.marker = self.reach.slot().next_marker(&self.reach.agent);
        }
        Err(anyhow!(
            "the {backend} backend's machine was lost during the command, so what the command did \
             is unknown; the next call gets a new machine"
        ))
    }
}

/// Input goes by scripts of its own, into a named pipe.
struct Pipe {
    reach: Arc<Reach>,
    folder: String,
    listening: CancellationToken,
}

impl Pipe {
    async fn run(&self, action: &str) -> Result<()> {
        self.reach.needs(Ability::Input, "this action")?;
        self.listening.cancelled().await;
        let folder = &self.folder;
        let script =
            format!("[ -s {folder}/holder ] || sleep 0.3; [ -s {folder}/holder ] && {action}");
        let link: Arc<Link> = self.reach.lease().await?.link.clone();
        link::call(&*link.machine, &script).await?.answer().await.context("its input is closed")?;
        Ok(())
    }
}

#[async_trait]
impl Input for Pipe {
    async fn write(&mut self, data: &[u8]) -> Result<()> {
        self.run(&format!("{} >{}/pipe", print_bytes(data), self.folder)).await
    }

    async fn close(&mut self) -> Result<()> {
        self.run(&format!("kill $(cat {0}/holder) && rm {0}/holder", self.folder)).await
    }
}
