//! Signing in and out, and setting going the work that waited for a login.

use hermes_core::records::SessionRecord;
use hermes_core::tree::Tree;
use hermes_home::config::Settings;
use hermes_proto::error::{Error, Kind};
use hermes_proto::hint::HERMES;
use hermes_proto::methods::*;
use hermes_proto::text::one_line;
use hermes_tools::mcp::client::oauth;

use super::Caller;
use crate::session::default_environment;

/// Subscriptions whose vendors keep them to their own programs, each with the variable for a key.
const FORBIDDEN: [(&[&str], &str); 2] = [
    (&["anthropic", "claude", "claude-code"], "ANTHROPIC_API_KEY"),
    (&["gemini", "gemini-cli", "google"], "GEMINI_API_KEY"),
];

impl Caller {
    pub(super) async fn begin_login(&self, params: BeginLogin) -> Result<LoginBegun, Error> {
        let BeginLogin { name, port, env, cwd } = params;
        let (services, env) = (self.services(), env.unwrap_or_else(default_environment));
        let (logins, home) = (&services.logins, &services.home);
        if name == CHATGPT_LOGIN {
            let settings = Settings::load(home, &env).map_err(Error::of_config)?;
            return logins.begin_chatgpt(home, port, &settings.env).map_err(Error::config);
        }
        let name = oauth::server_name(&name);
        let (settings, masker) = self.settings_with_server(name, &env, cwd)?;
        let server = settings.config.mcp_servers.get(name).ok_or_else(|| no_service(name))?;
        let service = oauth::discover(name, server, port, logins, &settings.env).await;
        let service = service.map_err(|error| {
            let cause = one_line(&masker.mask(&format!("{error:#}")), 600);
            Error::config(format!("cannot sign in to the MCP server `{name}`: {cause}"))
        })?;
        Ok(logins.begin(service, &settings.env))
    }

    pub(super) async fn finish_login(&self, params: FinishLogin) -> Result<LoggedIn, Error> {
        let services = self.services();
        self.api.check_not_draining()?;
        let login = services.logins.finish(&params.login_id, params.redirect_url.as_deref()).await;
        let login =
            login.map_err(|error| Error::config(format!("{error:#}. Nothing was saved")))?;
        services.mcp.signed_in(&login.name);
        services.stalls.allow_retry();
        let active = self.journal().active_sessions().await?;
        let sessions = active.iter().map(SessionRecord::id);
        let Resumed { resumed } = self.sessions().in_each(sessions, Tree::signed_in).await?;
        Ok(LoggedIn { login, resumed })
    }

    pub(super) async fn list_logins(&self, _: ListLogins) -> Result<LoginList, Error> {
        Ok(LoginList { logins: self.services().logins.list().map_err(Error::config)? })
    }

    pub(super) async fn logout(&self, Logout { name, env }: Logout) -> Result<LoggedOut, Error> {
        let (services, env) = (self.services(), env.unwrap_or_else(default_environment));
        // A broken config must not keep anybody signed in.
        let env = Settings::load(&services.home, &env).map_or(env, |settings| settings.env);
        let warnings = services.logins.log_out(&name, &env).await.map_err(Error::config)?;
        let warnings = warnings.ok_or_else(|| {
            Error::new(Kind::NotFound, format!("there is no login `{}`", one_line(&name, 80)))
                .with_hint("auth list", "shows them")
        })?;
        Ok(LoggedOut { name, warnings })
    }
}

fn no_service(name: &str) -> Error {
    let lower = name.to_lowercase();
    if let Some((_, variable)) = FORBIDDEN.iter().find(|(names, _)| names.contains(&&*lower)) {
        let cause = format!("the vendor of {name} lets no other program use its subscriptions");
        return Error::invalid(cause)
            .with_hint(format!("config set {variable} KEY"), "gives Hermes an API key");
    }
    let cause = format!(
        "there is nothing called `{}` to sign in to. The name is `{CHATGPT_LOGIN}`, or that of a \
         server in `{HERMES} mcp list`",
        one_line(name, 80)
    );
    Error::new(Kind::NotFound, cause)
}
