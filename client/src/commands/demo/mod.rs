//! `hermes demo`: three subagents are listed, steered and stopped. All is real but the model.

mod model;
mod project;
mod script;
mod stage;
mod story;

use std::io::IsTerminal;

use anyhow::Result;

use self::model::Model;
use self::stage::Stage;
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
    // Listening starts first, so that no signal can come between starting a daemon and stopping it.
    let mut interrupts = Interrupts::catch_all()?;
    let watched = std::io::stdout().is_terminal();
    let model = Model::start(watched).await?;
    let stage = Stage::set(model.url(), watched)?;
    let played = async {
        stage.start_daemon().await?;
        tokio::select! {
            biased;
            () = interrupts.next() => Err(Exit::Interrupted("\nThe demo was interrupted.".into()).into()),
            result = story::play(&stage, &model, !args.no_steer) => result,
        }
    };
    let played = played.await;
    let cleared = stage.clear().await;
    played.and(cleared)?;
    // The demo itself needs no profile, so one that cannot be selected is no error here.
    let hermes = app.home().map_or("hermes".into(), |home| home.program());
    outln!("\nThe demo's daemon is stopped and its files are gone. To work with a real model:");
    outln!("  {hermes} config set OPENROUTER_API_KEY sk-or-...    (or OPENAI_API_KEY)");
    outln!("  {hermes}");
    Ok(())
}
