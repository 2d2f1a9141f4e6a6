//! Turning `/NAME ARGUMENTS` into a prompt, for every front door.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use hermes_backend::capture::OutputCapture;
use hermes_core::hooks::HookFacts;
use hermes_core::tree::Tree;
use hermes_home::config::ApprovalMode;
use hermes_home::project::{Piece, Project, ShellScript, excerpt};
use hermes_home::secrets::Masker;
use hermes_model::Endpoint;
use hermes_proto::error::Error;
use hermes_proto::ids::AgentId;
use hermes_proto::input::ReferenceOutcome;
use hermes_proto::methods::{Expand, Expanded, GetSession};
use hermes_proto::session::{ApprovalPolicy, Session};
use hermes_proto::text::one_line;
use hermes_sys::tasks;
use hermes_tools::{InlineVerdict, Permissions};

use super::{Api, Caller, invalid};
use crate::agent::HookScope;
use crate::session::OnSaveFailure::Refuse;
use crate::session::PreparedWork;

/// The person waits for all the inline shell of a command, so it shares this time.
const SHELL_SECONDS: u64 = 120;

impl Api {
    /// Reads the project in `folder`, under the settings of chats and scheduled jobs.
    pub async fn read_project<T: Send + 'static>(
        &self,
        folder: PathBuf,
        read: impl FnOnce(&Project) -> T + Send + 'static,
    ) -> Result<T> {
        let (home, config) = (self.home().clone(), self.unattended_settings()?.config);
        Ok(tasks::spawn_blocking(move || read(&Project::of(&home, &config, &folder))).await?)
    }
}

impl Caller {
    pub(super) async fn expand(&self, params: Expand) -> Result<Expanded, Error> {
        let Expand { session_id, name, arguments, env } = params;
        let session = self.get_session(GetSession { session_id }).await?.session;
        let id = session.session_id.clone();
        let work = self.sessions().prepare(&id, env, None).await?;
        let rights = |tree: &mut Tree| Ok(tree.root_rights().clone());
        let rights = self.sessions().call(&id, Refuse, rights).await?;
        let (home, settings) = (self.services().home.clone(), work.context().settings.clone());
        let (folder, reads_files) = (work.folder.clone(), rights.contains("read_file"));
        let endpoint =
            Endpoint::for_root(work.settings(), &work.choice).map_err(Error::of_config)?;
        let window = self.services().models.with_listed_window(endpoint.clone()).context_length();
        let arguments = arguments.unwrap_or_default();
        let (typed_name, typed_arguments) = (name.clone(), arguments.clone());
        let reading = tasks::spawn_blocking(move || {
            let config = excerpt::for_window(&settings.config, window);
            let project = Project::of(&home, &config, &folder);
            let permissions = Permissions::new([&*settings.config.approvals.tool_rules], &folder);
            let ensure_readable = |path: &Path| permissions.ensure_readable(&[path]);
            project.expand(&name, &arguments, &id, reads_files, &ensure_readable)
        });
        let Some(expansion) = reading.await.map_err(anyhow::Error::from)?.map_err(invalid)? else {
            let session = &session.session_id;
            return self
                .expand_mcp_prompt(&work, session, &rights, &typed_name, &typed_arguments)
                .await;
        };
        let (mut instructions, mut warnings) = (expansion.request, expansion.warnings);
        let started = std::time::Instant::now();
        for piece in expansion.pieces {
            let (written, script) = match piece {
                Piece::Text(text) => {
                    instructions += &text;
                    continue;
                }
                Piece::Shell { written, script } => (one_line(&written, 200), script),
            };
            let seconds = SHELL_SECONDS.saturating_sub(started.elapsed().as_secs());
            let ran = match script {
                _ if !rights.contains("terminal") => {
                    Err(anyhow::anyhow!("this session lacks the `terminal` tool"))
                }
                Ok(script) => self.run_inline(&work, &session, script, seconds).await,
                Err(cause) => Err(anyhow::anyhow!(cause)),
            };
            let (output, problem) = ran
                .unwrap_or_else(|error| (String::new(), Some(format!("was not run: {error:#}"))));
            instructions += &output;
            if let Some(problem) = problem {
                instructions += &format!("\n[`{written}` {problem}]");
                warnings.push(format!("`{written}` {problem}"));
            }
        }
        let root = work.id.root();
        let attached = self.expand_references(&work, &root, &expansion.references, endpoint).await;
        for reference in attached.references {
            let cause = match reference.outcome {
                ReferenceOutcome::Refused { error } => error,
                ReferenceOutcome::Image => "a command brings no pictures along".into(),
                _ => continue,
            };
            warnings.push(format!("@{} was left out: {cause}", reference.name));
        }
        Ok(Expanded {
            text: Some(work.mask(&instructions) + &attached.text),
            tool_rules: expansion.tool_rules,
            warnings: warnings.iter().map(|warning| work.mask(warning)).collect(),
        })
    }

    /// Runs a command as the session's root would. Returns its output, and what went wrong.
    async fn run_inline(
        &self,
        work: &PreparedWork,
        session: &Session,
        script: ShellScript,
        seconds: u64,
    ) -> Result<(String, Option<String>)> {
        ensure!(seconds > 0, "the commands before it took all the time");
        let (services, context, workspace) = (self.services(), work.context(), &work.folder);
        let root = session.session_id.root();
        let scope = HookScope::new(&session.session_id, &root, workspace, None);
        let facts = HookFacts {
            model: session.model.clone(),
            source: session.source,
            session_folder: workspace.clone(),
            read_only: session.read_only,
            approval_policy: session.approval_policy,
            ..HookFacts::default()
        };
        let hooks = scope.context(services, context);
        let rewritten = Box::pin(hooks.guard_inline(&script.spelled_out, &facts)).await?;
        let script = rewritten.unwrap_or(script.text);
        let (home, judged) =
            (services.home.clone(), (context.clone(), workspace.clone(), script.clone()));
        let verdict = tasks::spawn_blocking(move || {
            let (context, folder, text) = judged;
            hermes_tools::inline_command(
                &home,
                &context.settings.config,
                &folder,
                &context.tool_env,
                &text,
            )
        });
        let config = &context.settings.config;
        let asks = match session.approval_policy {
            ApprovalPolicy::Allow => false,
            ApprovalPolicy::Ask => config.approvals.mode != ApprovalMode::Off,
            _ => true,
        };
        match verdict.await? {
            InlineVerdict::Refuse(cause) => bail!(cause),
            InlineVerdict::NeedsApproval if asks => {
                bail!("it needs approval, which the agent can ask for")
            }
            _ => {}
        }
        // An id of its own marks its processes, for the clean-up here or after a crash.
        let (agent, cancel) = (&AgentId::random(), &services.draining.child_token());
        let folder = self.sessions().root_folder(work).await?;
        let files = services.home.session_files(&session.session_id);
        let scratch = session.read_only.then(|| files.join("scratch"));
        let masker = context.masker.with(Masker::of_named_files(&script, workspace));
        let mut capture =
            OutputCapture::new(&masker, config.tool_output.max_bytes.max(1000), files);
        let running = async {
            let process = folder.prepare_as(agent, &script, scratch.as_deref()).await?;
            process.run_within(seconds, &mut |bytes| capture.push(bytes), cancel).await
        };
        let exit = running.await;
        services.backends.end_agent(agent).await;
        let (exit, output) = (exit?, capture.finish());
        let problem = match exit.code {
            _ if exit.stopped => Some("was ended before it was done".to_owned()),
            0 => output
                .cut
                .is_some()
                .then(|| "printed too much, so its middle is left out".to_owned()),
            code => Some(format!("exited with {code}")),
        };
        Ok((output.text.trim_end().to_owned(), problem))
    }
}
