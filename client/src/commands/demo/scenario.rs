//! The demo's steps in order. Each waits for the state that it describes, and the final state is
//! checked.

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

use super::env::DemoEnv;
use super::model::ScriptedModel;
use super::project::{BACKEND, FRONTEND, NEW_API, OLD_API, TESTS, backend_code};
use super::script::SyncPoint;

const GOALS: [&str; 3] = ["Refactor the frontend", "Refactor the backend", "Refactor the tests"];
const CORRECTION: &str = "Use /v2/users: the field is userId, not id";
const SCENARIO_TIMEOUT: Duration = Duration::from_secs(90);

pub async fn run(demo: &DemoEnv, model: &ScriptedModel, steer: bool) -> Result<()> {
    let result = tokio::time::timeout(SCENARIO_TIMEOUT, steps(demo, model, steer)).await;
    result.context("the demo got stuck at the step above")?
}

async fn steps(demo: &DemoEnv, model: &ScriptedModel, steer: bool) -> Result<()> {
    demo.title("Hermes demo: list, steer and stop subagents while they work");
    outln!("Only the model is scripted: it needs no key and no network, and reacts to what");
    outln!("it is sent. The daemon, commands, tools and files are real, in a throw-away home.");

    demo.narrate("Three subagents start on one refactor.").await;
    let mut client = demo.start(&["spawn", GOALS[0], GOALS[1], GOALS[2], "--wait"]).await?;
    let [frontend, backend, tests] = tokio::select! {
        subagents = all_under_way(demo, model) => subagents?,
        status = client.wait() => bail!("`hermes spawn` ended early: {}", status?),
    };
    let [frontend, backend, tests] = [&frontend, &backend, &tests].map(|s| s.subagent_id.as_str());
    demo.pause().await;
    hang_up(client).await?;
    model.release(SyncPoint::FrontendHasRead);
    model.wait_until_reached(SyncPoint::FrontendIsDone).await;
    model.release(SyncPoint::FrontendIsDone);
    demo.run_hidden(&["wait", frontend]).await?;
    demo.narrate(
        "That client has just been disconnected, as if its terminal had closed.\n\
             Nothing is lost: the frontend finished without it, and the others work on.",
    )
    .await;
    demo.run(&["list", "--all"], 0).await?;

    demo.narrate("But the backend subagent is writing against the old API.").await;
    demo.cat(BACKEND).await?;
    if steer {
        demo.narrate("Correct it as it runs. It reads this after its current step.").await;
        demo.run(&["steer", backend, CORRECTION], 0).await?;
    } else {
        demo.narrate("This time, nobody corrects it.").await;
    }

    demo.narrate("The third is stuck in a test suite that hangs. Stop only that one.").await;
    demo.run(&["stop", tests], 0).await?;
    model.release(SyncPoint::BackendUsedOldApi);

    demo.narrate("All three report back, the stopped one with its partial work.").await;
    demo.run(&["wait", frontend, backend, tests], 1).await?;
    demo.pause().await;

    let (api, conclusion) = match steer {
        true => (NEW_API, "The steer changed the code. `hermes demo --no-steer` plays without it."),
        false => (OLD_API, "Without the steer, the backend stays on the old API."),
    };
    demo.narrate(conclusion).await;
    ensure!(demo.cat(BACKEND).await? == backend_code(api), "{BACKEND} is not as expected");
    ensure!(demo.read(FRONTEND)?.contains(NEW_API.endpoint), "{FRONTEND} was not changed");
    demo.read(TESTS)?;
    let endings = list_subagents(demo).await?.map(|subagent| subagent.status);
    let expected = [Status::Completed, Status::Completed, Status::Interrupted];
    ensure!(endings == expected, "the subagents ended as {endings:?}");
    Ok(())
}

async fn all_under_way(demo: &DemoEnv, model: &ScriptedModel) -> Result<[Subagent; 3]> {
    model.wait_until_reached(SyncPoint::FrontendHasRead).await;
    model.wait_until_reached(SyncPoint::BackendUsedOldApi).await;
    let subagents = list_subagents(demo).await?;
    let mut logs = demo.command(&["logs", subagents[2].subagent_id.as_str(), "-f", "--json"]);
    let mut logs = logs.stdout(Stdio::piped()).spawn()?;
    let mut events = BufReader::new(logs.stdout.take().context("no output to read")?).lines();
    while let Some(line) = events.next_line().await? {
        let event: Event = serde_json::from_str(&line)?;
        if matches!(event.body, Body::ToolStarted { tool, .. } if tool == "terminal") {
            logs.kill().await?;
            return Ok(subagents);
        }
    }
    bail!("the third subagent ended before it ran its tests")
}

/// Lists the three subagents, in the order of [`GOALS`].
async fn list_subagents(demo: &DemoEnv) -> Result<[Subagent; 3]> {
    #[derive(Deserialize)]
    struct Listed {
        subagents: Vec<Subagent>,
    }
    let listed = demo.run_hidden(&["list", "--all", "--json"]).await?;
    // `from_slice` would compile a second parser for a subagent and all its parts.
    let Listed { mut subagents } = serde_json::from_str(str::from_utf8(&listed)?)?;
    subagents.sort_by_key(|subagent| subagent.task_index);
    subagents.try_into().ok().context("there are not three subagents")
}

async fn hang_up(mut client: Child) -> Result<()> {
    let pid = client.id().context("`hermes spawn` ended early")?;
    kill(Pid::from_raw(pid.cast_signed()), Signal::SIGHUP)?;
    client.wait().await?;
    Ok(())
}
