//! A job's script. It lives in the home and a person put it there, so it runs on this machine.

use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail};
use hermes_backend::Command;
use hermes_home::config::Settings;
use hermes_proto::env::Env;
use hermes_proto::ids::AgentId;
use hermes_proto::text::{ends, one_line, tail};
use hermes_sys::tasks;
use tempfile::NamedTempFile;
use tokio_util::sync::CancellationToken;

use super::Api;
use crate::agent::{Services, SessionContext};
use crate::session::{shell_init, with_hermes_on_path};

const DEFAULT_TIMEOUT_SECONDS: u64 = 3600;
/// This much of each end of the output is read. It is far more than is kept, so that no key is cut
/// before it is masked.
const END_BYTES: usize = 1 << 19;
const KEPT_BYTES: usize = 50_000;

/// A job's script, with the environment that it will run in.
pub struct JobScript<'a> {
    services: &'a Services,
    context: SessionContext,
    path: PathBuf,
}

impl Api {
    /// Completes a run's environment. The Python program's jobs have saved none, and count on what
    /// the user's start-up files set.
    pub async fn job_environment(&self, mut env: Env, is_pythons: bool) -> Result<Env> {
        let terminal = Settings::load(self.home(), &env)?.config.terminal;
        if is_pythons && terminal.auto_source_bashrc && terminal.shell_init_files.is_empty() {
            let (files, before) = (shell_init::USUAL_FILES.map(String::from), env.clone());
            // Nobody chose these files, and one that ends in `exec zsh` did not stop the job before.
            match tasks::spawn_blocking(move || shell_init::apply(&files, before)).await? {
                Ok(after) => env = after,
                Err(error) => tracing::warn!("{error:#}"),
            }
        }
        Ok(with_hermes_on_path(env))
    }

    pub fn job_script(&self, path: PathBuf, env: &Env) -> Result<JobScript<'_>> {
        let context = self.sessions.environments.context_of(env)?;
        Ok(JobScript { services: &self.sessions.services, context, path })
    }
}

impl JobScript<'_> {
    /// Returns what it printed, masked and shortened.
    pub async fn run(self, folder: &Path) -> Result<String> {
        let Self { services, context, path: script } = self;
        let mut settings = (*context.settings).clone();
        settings.config.terminal.backend = "local".into();
        let is_shell = script.extension().is_some_and(|ending| ending == "sh" || ending == "bash");
        // Warnings must not count as output, so they go to a file, which has no name by the time it is written.
        let errors = NamedTempFile::new_in(services.home.run())?;
        let text = format!(
            r#"{{ rm -f -- "$HERMES_CRON_ERRORS"; {} "$HERMES_CRON_SCRIPT"; }} 2>>"$HERMES_CRON_ERRORS""#,
            if is_shell { "bash" } else { "python3" }
        );
        let mut env: Env = context.tool_env.clone();
        env.insert("HERMES_CRON_SCRIPT".into(), script.to_string_lossy().into_owned());
        env.insert("HERMES_CRON_ERRORS".into(), errors.path().to_string_lossy().into_owned());
        // An id of its own marks its processes, for the clean-up here or after a crash.
        let (agent, shell) = (&AgentId::random(), &Default::default());
        let command = Command {
            agent,
            text: &text,
            workspace: folder,
            env: &env,
            shell,
            workdir: None,
            input: false,
            pty: false,
        };
        let process =
            services.backends.open_for_session(&settings, folder)?.prepare(command).await?;
        let mut output = Vec::new();
        let mut keep = |bytes: &[u8]| {
            output.extend_from_slice(bytes);
            if output.len() > 4 * END_BYTES {
                output.drain(END_BYTES..output.len() - END_BYTES);
            }
        };
        let seconds = Some(settings.config.cron.script_timeout_seconds).filter(|&set| set > 0);
        let seconds = seconds.unwrap_or(DEFAULT_TIMEOUT_SECONDS);
        let exit = tokio::time::timeout(
            Duration::from_secs(seconds),
            process.run(&mut keep, &CancellationToken::new()),
        )
        .await;
        services.backends.end_agent(agent).await;
        if !matches!(&exit, Ok(Ok(exit)) if exit.code == 0) {
            let mut errors = errors.as_file();
            errors
                .seek(SeekFrom::Start(errors.metadata()?.len().saturating_sub(END_BYTES as u64)))?;
            errors.take(END_BYTES as u64).read_to_end(&mut output)?;
        }
        let output = ends(
            context.masker.mask(&String::from_utf8_lossy(&output)).trim(),
            KEPT_BYTES,
            "shortened",
        );
        match exit {
            Err(_) => {
                bail!("the script was ended after {seconds} seconds (cron.script_timeout_seconds)")
            }
            Ok(exit) => match exit?.code {
                0 => Ok(output),
                code => {
                    bail!("the script exited with {code}: {}", one_line(tail(&output, 1000), 1000))
                }
            },
        }
    }
}
