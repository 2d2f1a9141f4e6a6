//! `hermes setup`: a provider, a key and a model, tested with a real tool call and only then saved.

mod cap;
pub mod questions;
pub mod save;
pub mod window;

use anyhow::{Context, Result, bail};
use hermes_home::config::Settings;
use hermes_proto::methods::{
    CHATGPT_LOGIN, Candidate, CheckBackend, DiscoverServers, GetRoute, ListModels, ListProviders,
    ProviderInfo, ServerKind, TestModel, Tested,
};

use self::questions::{line, pick, secret};
use crate::app::App;
use crate::daemon::{self, Daemon};
use crate::exit::{self, Exit};
use crate::hint::hint;
use crate::view::format;
use crate::watch::Interrupts;

const CUSTOM: &str = "custom";
const CANCELLED: &str = "Setup was left; nothing was changed.";

/// What the person has chosen so far.
struct ModelChoice {
    candidate: Candidate,
    provider: ProviderInfo,
    models: Vec<String>,
}

pub async fn run(app: &App) -> Result<()> {
    if app.json {
        let set = hint(&app.home()?, "config set");
        return Err(exit::usage(format!("setup has no --json; scripts can use `{set}`")));
    }
    let daemon = app.daemon().await?;
    run_wizard(&daemon).await?;
    note!("Run `{}` to start.", daemon.hint("chat"));
    Ok(())
}

/// Offers setup to a chat that failed with `error`. Returns true if no model was set up, and now
/// one is.
pub async fn offer(daemon: &Daemon, error: &anyhow::Error) -> Result<bool> {
    if !daemon::lacks_model(error) {
        return Ok(false);
    }
    let answer = line("Hermes has no model yet. Set one up now? [Y/n]").await?;
    let accepted = matches!(&*answer.to_lowercase(), "" | "y" | "yes");
    if accepted {
        run_wizard(daemon).await?;
    }
    Ok(accepted)
}

async fn run_wizard(daemon: &Daemon) -> Result<()> {
    let mut interrupts = Interrupts::catch()?;
    let (choice, tested) = tokio::select! {
        chosen = choose_and_test(daemon) => chosen?,
        () = interrupts.next() => {
            // The question for the key may have the echo off.
            _ = crossterm::terminal::disable_raw_mode();
            bail!(Exit::Interrupted(format!("\n{CANCELLED}")));
        }
    };
    // Signals are still caught here, so none comes between the writes of `.env` and `config.yaml`.
    save::save(daemon, &choice, tested.as_ref())?;
    tokio::select! {
        offered = cap::offer(daemon, tested.as_ref()) => offered?,
        () = interrupts.next() => bail!(Exit::Interrupted("\nThe model is saved, with no daily cap.".into())),
    }
    if let Some(advice) = sandbox_advice(daemon).await {
        note!("{advice}");
    }
    Ok(())
}

/// Recommends the sandbox to one who is on `local`, if it works on this machine.
pub async fn sandbox_advice(daemon: &Daemon) -> Option<String> {
    let settings = Settings::load(daemon.home(), &daemon.env()).ok()?;
    if settings.config.terminal.backend != "local" {
        return None;
    }
    let check = CheckBackend { env: Some(daemon.env()), backend: Some("sandbox".into()) };
    daemon.call(check).await.ok()?;
    Some(format!(
        "Commands run as you, with all your files. To keep them to the project's folder, which is \
         recommended and works on this machine, run `{}`.",
        daemon.hint("config set terminal.backend sandbox")
    ))
}

/// Asks until the person has a model that they want saved.
async fn choose_and_test(daemon: &Daemon) -> Result<(ModelChoice, Option<Tested>)> {
    if let Ok(route) = daemon.call(GetRoute { env: Some(daemon.env()), candidate: None }).await {
        note!("Hermes now uses {} at {}.", route.model, route.base_url);
    }
    let mut choice = choose_server(daemon).await?;
    loop {
        if choice.candidate.model.is_none() {
            let default_choice = choice.provider.default_model.as_deref();
            choice.candidate.model = Some(questions::model(&choice.models, default_choice).await?);
        }
        note!("\nTesting with one tool call…");
        let test = TestModel { env: Some(daemon.env()), candidate: Some(choice.candidate.clone()) };
        let tested = daemon.call(test).await.inspect_err(|error| note!("✗ {error:#}")).ok();
        if let Some(tested) = &tested {
            note!("✓ {}", window::verdict(tested));
            match window::problem(tested) {
                Some((problem, fix)) => note!("! {problem}.\n  {fix}."),
                None => return Ok((choice, Some(tested.clone()))),
            }
        }
        let choices = ["Test again", "Another model", "Start over", "Save it anyway", "Quit"];
        match pick("What now?", &choices, 0).await? {
            0 => {}
            1 => choice.candidate.model = None,
            2 => choice = choose_server(daemon).await?,
            3 => return Ok((choice, tested)),
            _ => bail!(CANCELLED),
        }
    }
}

async fn choose_server(daemon: &Daemon) -> Result<ModelChoice> {
    let env = Some(daemon.env());
    let (providers, local) = tokio::try_join!(
        daemon.call(ListProviders { env: env.clone() }),
        daemon.call(DiscoverServers { env: env.clone() })
    )?;
    let (providers, local) = (providers.providers, local.servers);
    let found = local.iter().map(|server| {
        let models = format::count(server.models.len(), "model");
        format!("{:<12} running at {}, {models}", server_name(server.kind), server.base_url)
    });
    let named = providers.iter().map(|provider| match &provider.key_source {
        Some(source) => format!("{:<12} has a key in {source}", provider.id),
        None if provider.id == CUSTOM => format!("{CUSTOM:<12} any OpenAI-compatible server"),
        None if provider.id == CHATGPT_LOGIN => format!("{CHATGPT_LOGIN:<12} sign in with a plan"),
        None => provider.id.clone(),
    });
    let choices: Vec<_> = found.chain(named).collect();
    let keyed = providers.iter().position(|provider| provider.key_source.is_some());
    let default_choice = keyed.map_or(0, |at| local.len() + at);

    loop {
        let chosen = pick("Where does your model run?", &choices, default_choice).await?;
        if let Some(server) = local.get(chosen) {
            if server.models.is_empty() {
                note!("It has no model yet. Add one that can call tools, and give its name here.");
            }
            let provider = providers.iter().find(|provider| provider.id == CUSTOM).cloned();
            let provider = provider.context("the daemon has no `custom` provider")?;
            let base_url = Some(server.base_url.clone());
            let candidate = Candidate { provider: CUSTOM.into(), base_url, ..Default::default() };
            return Ok(ModelChoice { candidate, provider, models: server.models.clone() });
        }
        let provider = providers[chosen - local.len()].clone();
        let candidate = credentials(daemon, &provider).await?;
        let list = ListModels { env: env.clone(), candidate: Some(candidate.clone()) };
        match daemon.call(list).await {
            Ok(list) => return Ok(ModelChoice { candidate, provider, models: list.models }),
            Err(error) => note!("✗ {error:#}"),
        }
        if pick("What now?", &["Start over", "Go on, and type the model's name"], 0).await? == 1 {
            return Ok(ModelChoice { candidate, provider, models: Vec::new() });
        }
    }
}

async fn credentials(daemon: &Daemon, provider: &ProviderInfo) -> Result<Candidate> {
    let mut candidate = Candidate { provider: provider.id.clone(), ..Default::default() };
    if provider.id == CHATGPT_LOGIN {
        super::auth::ensure_plan(daemon).await?;
        return Ok(candidate);
    }
    // Vertex takes its URL from the project in the config.
    if provider.default_url.is_none() && provider.id != "vertex" {
        let mut url = String::new();
        while url.is_empty() {
            url = line("Base URL, such as http://localhost:8080/v1:").await?;
        }
        candidate.base_url = Some(url);
    }
    // A key in the config is offered again only for the server that it was given for.
    let old = Settings::load(daemon.home(), &daemon.env())?.config.model;
    let same_server = old.base_url == candidate.base_url
        && (old.base_url.is_some() || old.provider.as_ref() == Some(&provider.id));
    let written = old.api_key.filter(|_| same_server);
    let otherwise = match (&written, &provider.key_source, &provider.key_variable) {
        (Some(_), ..) => "; Enter keeps the present one".into(),
        (_, Some(source), _) => format!("; Enter keeps {source}"),
        (.., None) => "; Enter for none".into(),
        _ => String::new(),
    };
    let key = secret(format!("API key (not shown{otherwise}):")).await?;
    candidate.api_key = Some(key).filter(|key| !key.is_empty()).or(written);
    Ok(candidate)
}

fn server_name(kind: ServerKind) -> &'static str {
    match kind {
        ServerKind::Ollama => "Ollama",
        ServerKind::LmStudio => "LM Studio",
        ServerKind::LlamaCpp => "llama.cpp",
        ServerKind::Other => "A server",
    }
}
