//! The story, scene by scene. Each waits for what it tells of, and the end is checked.

use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use hermes_proto::event::{Body, Event};
use hermes_proto::subagent::{Status, Subagent};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde::Deserialize;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Child;

use super::model::Model;
use super::project::{BACKEND, FRONTEND, NEW_API, OLD_API, TESTS, backend_code};
use super::script::Cue;
use super::stage::Stage;

const GOALS: [&str; 3] = ["Refactor the frontend", "Refactor the backend", "Refactor the tests"];
const CORRECTION: &str = "Use /v2/users: the field is userId, not id";
const PATIENCE: Duration = Duration::from_secs(90);

pub async fn play(stage: &Stage, model: &Model, steer: bool) -> Result<()> {
    let played = tokio::time::timeout(PATIENCE, scenes(stage, model, steer)).await;
    played.context("the demo got stuck at the step above")?
}

async fn scenes(stage: &Stage, model: &Model, steer: bool) -> Result<()> {
    stage.title("Hermes demo: list, steer and stop subagents while they work");
    outln!("Only the model is scripted: it needs no key and no network, and reacts to what");
    outln!("it is sent. The daemon, commands, tools and files are real, in a throw-away home.");

    stage.narrate("Three subagents start on one refactor.").await;
    let mut client = stage.start(&["spawn", GOALS[0], GOALS[1], GOALS[2], "--wait"]).await?;
    let [frontend, backend, tests] = tokio::select! {
        team = all_under_way(stage, model) => team?,
        status = client.wait() => bail!("`hermes spawn` ended early: {}", status?),
    };
    let [frontend, backend, tests] = [&frontend, &backend, &tests].map(|s| s.subagent_id.as_str());
    stage.pause().await;
    hang_up(client).await?;
    model.release(Cue::FrontendHasRead);
    model.reaches(Cue::FrontendIsDone).await;
    model.release(Cue::FrontendIsDone);
    stage.offstage(&["wait", frontend]).await?;
    stage
        .narrate(
            "That client has just been disconnected, as if its terminal had closed.\n\
             Nothing is lost: the frontend finished without it, and the others work on.",
        )
        .await;
    stage.run(&["list", "--all"], 0).await?;

    stage.narrate("But the backend subagent is writing against the old API.").await;
    stage.cat(BACKEND).await?;
    if steer {
        stage.narrate("Correct it as it runs. It reads this after its current step.").await;
        stage.run(&["steer", backend, CORRECTION], 0).await?;
    } else {
        stage.narrate("This time, nobody corrects it.").await;
    }

    stage.narrate("The third is stuck in a test suite that hangs. Stop only that one.").await;
    stage.run(&["stop", tests], 0).await?;
    model.release(Cue::BackendUsedOldApi);

    stage.narrate("All three report back, the stopped one with its partial work.").await;
    stage.run(&["wait", frontend, backend, tests], 1).await?;
    stage.pause().await;

    let (api, moral) = match steer {
        true => (NEW_API, "The steer changed the code. `hermes demo --no-steer` plays without it."),
        false => (OLD_API, "Without the steer, the backend stays on the old API."),
    };
    stage.narrate(moral).await;
    ensure!(stage.cat(BACKEND).await? == backend_code(api), "{BACKEND} is not as the story says");
    ensure!(stage.read(FRONTEND)?.contains(NEW_API.endpoint), "{FRONTEND} was not changed");
    stage.read(TESTS)?;
    let endings = team(stage).await?.map(|subagent| subagent.status);
    let expected = [Status::Completed, Status::Completed, Status::Interrupted];
    ensure!(endings == expected, "the subagents ended as {endings:?}");
    Ok(())
}

async fn all_under_way(stage: &Stage, model: &Model) -> Result<[Subagent; 3]> {
    model.reaches(Cue::FrontendHasRead).await;
    model.reaches(Cue::BackendUsedOldApi).await;
    let team = team(stage).await?;
    let mut logs = stage.command(&["logs", team[2].subagent_id.as_str(), "-f", "--json"]);
    let mut logs = logs.stdout(Stdio::piped()).spawn()?;
    let mut events = BufReader::new(logs.stdout.take().context("no output to read")?).lines();
    while let Some(line) = events.next_line().await? {
        let event: Event = serde_json::from_str(&line)?;
        if matches!(event.body, Body::ToolStarted { tool, .. } if tool == "terminal") {
            logs.kill().await?;
            return Ok(team);
        }
    }
    bail!("the third subagent ended before it ran its tests")
}

/// In the order of [`GOALS`].
async fn team(stage: &Stage) -> Result<[Subagent; 3]> {
    #[derive(Deserialize)]
    struct Listed {
        subagents: Vec<Subagent>,
    }
    let listed = stage.offstage(&["list", "--all", "--json"]).await?;
    let Listed { mut subagents } = serde_json::from_slice(&listed)?;
    subagents.sort_by_key(|subagent| subagent.task_index);
    subagents.try_into().ok().context("there are not three subagents")
}

async fn hang_up(mut client: Child) -> Result<()> {
    let pid = client.id().context("`hermes spawn` ended early")?;
    kill(Pid::from_raw(pid.cast_signed()), Signal::SIGHUP)?;
    client.wait().await?;
    Ok(())
}
