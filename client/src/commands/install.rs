//! `hermes daemon install` and `uninstall`, which `hermes gateway` has too.

use anyhow::Result;
use hermes_home::lock;
use hermes_proto::methods::GetStatus;
use serde_json::json;

use crate::app::App;
use crate::service::{Service, logout};

pub async fn install(app: &App) -> Result<()> {
    let service = Service::install(&app.home()?).await?;
    let (unit, lingers) = (service.unit(), logout::lingers());
    let pid = app.daemon().await?.call(GetStatus {}).await?.pid;
    let installed =
        json!({"service": unit, "socket": service.socket_unit(), "pid": pid, "linger": lingers});
    app.print(&installed, |_| {
        outln!("The daemon runs as {unit} (pid {pid}), and systemd restarts it if it dies.");
        outln!("Log: journalctl --user -u {unit}");
        outln!("{}", explain_lingering());
    })
}

pub async fn uninstall(app: &App) -> Result<()> {
    let home = app.home()?;
    let service = Service::installed(&home);
    let removed = service.as_ref().map(Service::unit);
    if let Some(service) = service {
        service.uninstall().await?;
    }
    let running = lock::holder(&home).is_some();
    app.print(&json!({"removed": removed, "running": running}), |_| match &removed {
        Some(unit) if running => outln!("Removed {unit}. The daemon goes on without it."),
        Some(unit) => outln!("Removed {unit}."),
        None => outln!("This profile has no service."),
    })
}

pub fn explain_lingering() -> String {
    if logout::lingers() {
        return "Lingering is on, so the service starts at boot and outlives a logout.".into();
    }
    format!(
        "The service stops at your last logout, and work waits until you log in again.\n\
         To have it start at boot and keep running, turn lingering on: {}",
        logout::enable_linger_command()
    )
}
