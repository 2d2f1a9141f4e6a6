//! `hermes auth`

mod redirect;

use anyhow::{Context, Result};
use hermes_home::config::{Settings, edit};
use hermes_proto::methods::{
    BeginLogin, CHATGPT_LOGIN, FinishLogin, GetRoute, ListLogins, LoggedIn, LoginInfo, LoginStatus,
    Logout,
};

use self::redirect::RedirectListener;
use crate::app::App;
use crate::daemon::Daemon;
use crate::output;
use crate::view::format;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Sign in; the browser may be on another machine
    Login(Login),
    /// List the logins of this profile
    #[command(alias = "ls")]
    List,
    /// Forget a login, and have its service revoke it
    Logout { name: String },
}

#[derive(clap::Args, Default)]
struct Login {
    /// `chatgpt` for a ChatGPT plan, or the name of an MCP server
    name: String,
    /// Only print the address to open
    #[arg(long)]
    no_browser: bool,
    /// The port on 127.0.0.1 that the browser is sent back to; by default any free one
    #[arg(long)]
    port: Option<u16>,
}

pub async fn run(args: Args, app: &App) -> Result<()> {
    let daemon = app.daemon().await?;
    match args.action.unwrap_or(Action::List) {
        Action::Login(options) => login(options, &daemon, app).await,
        Action::List => list(&daemon, app).await,
        Action::Logout { name } => {
            let done = daemon.call(Logout { name, env: Some(daemon.env()) }).await?;
            app.print(&done, |done| {
                outln!("Signed out of {}.", done.name);
                done.warnings.iter().for_each(|warning| note!("warning: {warning}"));
            })
        }
    }
}

async fn login(options: Login, daemon: &Daemon, app: &App) -> Result<()> {
    let done = sign_in(options, daemon).await?;
    let next = match &*done.login.name {
        CHATGPT_LOGIN => adopt_plan(daemon).await?,
        _ => None,
    };
    app.print(&done, |LoggedIn { login, resumed }| {
        let account = login.account.as_ref().map(|account| format!(" as {account}"));
        outln!("Signed in to {}{}.", login.name, account.unwrap_or_default());
        if !resumed.is_empty() {
            outln!("Resumed {}.", format::count(resumed.len(), "agent"));
        }
        next.iter().for_each(|next| note!("{next}"));
    })
}

/// Signs in to the ChatGPT plan, unless that login still works.
pub async fn ensure_plan(daemon: &Daemon) -> Result<()> {
    let works = |it: &LoginInfo| it.name == CHATGPT_LOGIN && it.status == LoginStatus::Active;
    if !daemon.call(ListLogins {}).await?.logins.iter().any(works) {
        sign_in(Login { name: CHATGPT_LOGIN.into(), ..Login::default() }, daemon).await?;
    }
    Ok(())
}

async fn sign_in(Login { name, no_browser, port }: Login, daemon: &Daemon) -> Result<LoggedIn> {
    let config = Settings::load(daemon.home(), &daemon.env())?.config;
    let registered = config.mcp_servers.get(&name).and_then(|server| server.oauth.redirect_port);
    let registered = registered.map(u16::try_from).transpose();
    let registered = registered.context("`oauth.redirect_port` is over 65535")?;
    let listener = RedirectListener::bind(port.or(registered).unwrap_or(0)).await?;
    let (env, cwd) = (Some(daemon.env()), std::env::current_dir().ok());
    let begun = daemon.call(BeginLogin { name, port: listener.port()?, env, cwd }).await?;
    let login_id = begun.login_id;
    let Some(url) = begun.url else {
        return daemon.call(FinishLogin { login_id, redirect_url: None }).await;
    };
    note!("Open this address to sign in:\n\n{url}\n");
    note!(
        "A browser on another machine will end at a page on 127.0.0.1 that does not load.\n\
         Paste that page's address here, and press Enter."
    );
    if !no_browser {
        redirect::open_browser(&url);
    }
    let redirect = listener.receive().await?;
    let redirect_url = Some(redirect.url.clone());
    let finished = daemon.call(FinishLogin { login_id, redirect_url }).await;
    redirect.answer(finished.is_ok()).await;
    finished
}

/// Makes the plan the model of a profile that has none, and says what the person should know.
async fn adopt_plan(daemon: &Daemon) -> Result<Option<String>> {
    let usage = "Its requests count against your plan: https://chatgpt.com/settings/usage";
    Ok(match daemon.call(GetRoute { env: Some(daemon.env()), candidate: None }).await {
        Ok(route) if route.provider == CHATGPT_LOGIN => None,
        Err(error) if crate::daemon::lacks_model(&error) => {
            edit::set(daemon.home(), "model.provider", &CHATGPT_LOGIN.into())?;
            Some(format!("Hermes now uses ChatGPT. {usage}"))
        }
        _ => Some(format!(
            "`{}` has Hermes use it. {usage}",
            daemon.hint("model --provider chatgpt")
        )),
    })
}

async fn list(daemon: &Daemon, app: &App) -> Result<()> {
    app.print(&daemon.call(ListLogins {}).await?, |list| {
        if list.logins.is_empty() {
            note!("No logins. `{}` signs in.", daemon.hint("auth login NAME"));
            return;
        }
        let row = |login: &LoginInfo| {
            let status = match login.status {
                LoginStatus::Active => "active",
                LoginStatus::Expired => "expired",
            };
            let account = login.account.clone().unwrap_or_else(|| "-".into());
            [login.name.clone(), status.into(), account, login.url.clone()]
        };
        output::table(["NAME", "STATUS", "ACCOUNT", "SERVER"], list.logins.iter().map(row));
    })
}
