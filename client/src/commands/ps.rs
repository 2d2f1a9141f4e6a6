//! `hermes ps`, and `hermes logs` of a background process.

use std::time::Duration;

use anyhow::Result;
use hermes_proto::ids::SessionId;
use hermes_proto::methods::{GetProcessLog, ListProcesses};

use crate::app::App;
use crate::daemon::Daemon;
use crate::view::processes;
use crate::{output, sanitize};

const FOLLOW_INTERVAL: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct Args {
    /// Only those of this session
    #[arg(long)]
    session: Option<SessionId>,
}

pub async fn run(args: Args, app: &App) -> Result<()> {
    let listed = app.daemon().await?.call(ListProcesses { session_id: args.session }).await?;
    app.print(&listed, |listed| match &listed.processes[..] {
        [] => outln!("No background process is running."),
        all => output::table(processes::HEADINGS, all.iter().map(processes::cells)),
    })
}

pub async fn print_log(daemon: &Daemon, id: String, follow: bool, app: &App) -> Result<()> {
    let mut query = GetProcessLog { process_id: id, offset: None };
    while !output::is_closed() {
        let page = daemon.call(query.clone()).await?;
        let is_last = !page.more && (!follow || page.exit_code.is_some());
        if !app.json {
            if page.skipped > 0 {
                note!("[{} bytes are no longer kept]", page.skipped);
            }
            output::raw(&*sanitize::text(&page.text));
        } else if is_last || !page.text.is_empty() {
            output::json(&page)?;
        }
        if is_last {
            if let Some(code) = page.exit_code.filter(|_| !app.json) {
                note!("{} has exited with code {code}.", page.id);
            }
            break;
        }
        if !page.more {
            tokio::time::sleep(FOLLOW_INTERVAL).await;
        }
        query = GetProcessLog { process_id: page.id, offset: Some(page.next_offset) };
    }
    Ok(())
}
