//! `hermes demo`: three subagents are listed, steered and stopped. All is real but the model.

mod env;
mod model;
mod project;
mod scenario;
mod script;

use std::io::IsTerminal;

use anyhow::Result;

use self::env::DemoEnv;
use self::model::ScriptedModel;
use crate::app::App;
use crate::exit::Exit;
use crate::watch::Interrupts;

#[derive(clap::Args)]
pub struct Args {
    /// Leave out the correction, to see what the backend subagent writes without it
    #[arg(long)]
    no_steer: bool,
}

pub async fn run(args: Args, app: &App) -> Result<()> {
    // Signals are caught first, so that none can end the demo with its daemon still running.
    let mut interrupts = Interrupts::catch_all()?;
    let interactive = std::io::stdout().is_terminal();
    let model = ScriptedModel::start(interactive).await?;
    let demo = DemoEnv::create(model.url(), interactive)?;
    let result = async {
        demo.start_daemon().await?;
        tokio::select! {
            biased;
            () = interrupts.next() => Err(Exit::Interrupted("\nThe demo was interrupted.".into()).into()),
            result = scenario::run(&demo, &model, !args.no_steer) => result,
        }
    };
    let result = result.await;
    let cleaned_up = demo.clean_up().await;
    result.and(cleaned_up)?;
    // The demo itself needs no profile, so one that cannot be selected is no error here.
    let hermes = app.home().map_or("hermes".into(), |home| home.program());
    outln!("\nThe demo's daemon is stopped and its files are gone. To work with a real model:");
    outln!("  {hermes} config set OPENROUTER_API_KEY sk-or-...    (or OPENAI_API_KEY)");
    outln!("  {hermes}");
    Ok(())
}
