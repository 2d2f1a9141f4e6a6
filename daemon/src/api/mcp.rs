//! Testing an MCP server, running its prompts, and giving one session servers of its own.

use std::collections::BTreeSet;
use std::path::PathBuf;

use hermes_core::toolsets::{self, Rights};
use hermes_core::tree::SessionUpdate;
use hermes_home::config::Settings;
use hermes_home::secrets::Masker;
use hermes_proto::env::Env;
use hermes_proto::error::{Error, Kind};
use hermes_proto::ids::SessionId;
use hermes_proto::methods::{Expanded, McpSupplied, McpTested, SuppliedServer, SupplyMcp, TestMcp};
use hermes_proto::text::one_line;
use hermes_tools::mcp::PromptScope;

use super::Caller;
use crate::session::{OnSaveFailure, PreparedWork, default_environment};

const MAX_SERVERS: usize = 100;

impl Caller {
    pub(super) async fn test_mcp(
        &self,
        TestMcp { name, env, cwd }: TestMcp,
    ) -> Result<McpTested, Error> {
        let env = env.unwrap_or_else(default_environment);
        let (settings, masker) = self.settings_with_server(&name, &env, cwd)?;
        let tested = self.services().mcp.test(&name, &settings.config, &settings.env).await;
        let masker = masker.with(self.services().logins.secrets());
        tested.map_err(|error| Error::config(masker.mask(&format!("{error:#}"))))
    }

    /// The profile's settings, with the project's server of this name if the profile has none, and
    /// a masker for that server's secrets.
    pub(super) fn settings_with_server(
        &self,
        name: &str,
        env: &Env,
        cwd: Option<PathBuf>,
    ) -> Result<(Settings, Masker), Error> {
        let mut settings = Settings::load(&self.services().home, env).map_err(Error::of_config)?;
        let config = &mut settings.config;
        let mut masker = Masker::new(config.inline_keys());
        if let Some(cwd) = cwd.filter(|_| !config.mcp_servers.contains_key(name)) {
            let context = self.environments().context_in(env, &cwd).map_err(Error::of_config)?;
            if let Some(server) = context.trusted.servers.iter().find(|it| it.name == name) {
                config.mcp_servers.insert(name.to_owned(), server.settings(&context.tool_env));
                masker = context.masker;
            } else if context.trusted.server_names.iter().any(|it| it == name) {
                let error =
                    Error::config(format!("the project's MCP server `{name}` is not trusted"));
                return Err(error.with_hint("trust", "shows what it would run"));
            }
        }
        Ok((settings, masker))
    }

    /// The text is absent if no server of the session has such a prompt.
    pub(super) async fn expand_mcp_prompt(
        &self,
        work: &PreparedWork,
        session: &SessionId,
        rights: &Rights,
        name: &str,
        arguments: &str,
    ) -> Result<Expanded, Error> {
        let (servers, config) = (&self.services().mcp, &work.settings().config);
        let scope = PromptScope { servers, session, config, env: &work.context().tool_env, rights };
        let masker = servers.masker(session);
        let mask = |text: &str| work.mask(&masker.mask(text));
        let expanded = scope.expand(name, &work.mask(arguments)).await;
        let expanded = expanded.map_err(|error| Error::invalid(mask(&format!("{error:#}"))))?;
        Ok(expanded.map_or_else(Expanded::default, |prompt| Expanded {
            text: Some(mask(&prompt.text)),
            tool_rules: Vec::new(),
            warnings: prompt.warnings.iter().map(|warning| mask(warning)).collect(),
        }))
    }

    /// Only the servers' names are saved, as rights of the session's root.
    pub(super) async fn supply_mcp(&self, params: SupplyMcp) -> Result<McpSupplied, Error> {
        let SupplyMcp { session_id, servers } = params;
        let session_id = self.session(&session_id).await?;
        self.api.check_not_draining()?;
        check(&servers)?;
        if servers.is_empty() {
            self.services().mcp.supply(&session_id, &[]);
            self.environments().vault.set_mcp_servers(&session_id, servers);
            return Ok(McpSupplied::default());
        }
        let work = self.sessions().prepare(&session_id, None, None).await?;
        let granted: Rights = servers.iter().map(|it| toolsets::own_mcp_right(&it.name)).collect();
        let added = self.services().mcp.supply(&session_id, &servers);
        self.environments().vault.set_mcp_servers(&session_id, servers);
        self.sessions()
            .call(&session_id, OnSaveFailure::Refuse, move |tree| {
                if !granted.is_subset(tree.root_rights()) {
                    let rights = Some(&granted | tree.root_rights());
                    tree.update(SessionUpdate { rights, ..SessionUpdate::default() })?;
                }
                Ok(())
            })
            .await?;
        let problems = added.start(work.settings()).await;
        let masker = self.services().mcp.masker(&session_id);
        let warnings = problems.iter().map(|problem| work.mask(&masker.mask(problem))).collect();
        Ok(McpSupplied { warnings })
    }
}

fn check(servers: &[SuppliedServer]) -> Result<(), Error> {
    if servers.len() > MAX_SERVERS {
        let message = format!("a session may have {MAX_SERVERS} MCP servers of its own");
        return Err(Error::new(Kind::TooLarge, message));
    }
    let mut names = BTreeSet::new();
    for SuppliedServer { name, command, url, .. } in servers {
        let problem = if name.trim().is_empty() || name.len() > 200 {
            "needs a name of 1 to 200 bytes"
        } else if !names.insert(name) {
            "is given twice; rename one"
        } else if command.is_some() == url.is_some() {
            "needs either a `command` or a `url`"
        } else {
            continue;
        };
        return Err(Error::invalid(format!("the MCP server `{}` {problem}", one_line(name, 80))));
    }
    Ok(())
}
