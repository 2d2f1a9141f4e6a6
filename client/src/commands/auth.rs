//! `hermes auth`

mod redirect;

use anyhow::{Context, Result};
use hermes_home::config::{Settings, edit};
use hermes_proto::methods::{
    BeginLogin, CHATGPT_LOGIN, Candidate, FinishLogin, GetRoute, ListLogins, ListModels, LoggedIn,
    LoginInfo, LoginStatus, Logout, Route,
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
        _ => Vec::new(),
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
async fn adopt_plan(daemon: &Daemon) -> Result<Vec<String>> {
    let (env, mut notes) = (Some(daemon.env()), Vec::new());
    let current = || daemon.call(GetRoute { env: env.clone(), candidate: None });
    if current().await.is_err_and(|error| crate::daemon::lacks_model(&error)) {
        edit::set(daemon.home(), "model.provider", &CHATGPT_LOGIN.into())?;
    }
    // The daemon also learns from the list that a plan's context windows are smaller than a key's.
    let plan = Candidate { provider: CHATGPT_LOGIN.into(), ..Candidate::default() };
    let listed = daemon.call(ListModels { env: env.clone(), candidate: Some(plan) }).await;
    let models = listed.map(|listed| listed.models).unwrap_or_default();
    notes.push(match current().await.ok().filter(|route| route.provider == CHATGPT_LOGIN) {
        Some(Route { model, .. }) if models.is_empty() || models.contains(&model) => {
            format!("Hermes uses {model} on your plan.")
        }
        Some(Route { model, .. }) => {
            format!("Your plan does not list {model}; `{}` picks another.", daemon.hint("model"))
        }
        None => format!("`{}` has Hermes use your plan.", daemon.hint("model --provider chatgpt")),
    });
    notes.push("You can see and limit its usage at https://chatgpt.com/settings/usage".into());
    Ok(notes)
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
