//! The check of whether the daemon outlives a logout and a reboot.

use hermes_home::lock;
use hermes_sys::process::ProcessInfo;

use super::{DoctorContext, Finding};
use crate::hermesd;
use crate::service::{Service, logout};
use crate::view::format;

pub async fn check(context: &DoctorContext) -> Vec<Finding> {
    let (install, pid) =
        (context.fix_command("daemon install"), lock::holder(&context.home).map(|h| h.pid));
    let Some(service) = Service::installed(&context.home) else {
        // Without a daemon, this process is where the next would start.
        return vec![match logout::kill_reason_for(pid.unwrap_or(std::process::id())) {
            Some(why) => Finding::warning(format!("a logout would end the daemon: {why}"), install),
            None => Finding::ok("none, so after a crash or a reboot work waits for a command"),
        }];
    };
    let (unit, mut findings) = (service.unit(), Vec::new());
    let running = pid.and_then(|pid| ProcessInfo::of(pid.cast_signed())?.program());
    let ours = hermesd::program().ok().and_then(|program| program.canonicalize().ok());
    if let Some(missing) = service.program().filter(|program| !program.is_file()) {
        let message = format!("{unit} cannot start: {} is gone", format::path(&missing));
        findings.push(Finding::error(message, install.clone()));
    } else if pid.is_some() && !service.runs_the_daemon().await {
        let message = format!("the daemon runs outside {unit}");
        findings.push(Finding::warning(message, context.fix_command("daemon restart")));
    } else if let Some(other) = running.filter(|running| Some(running) != ours.as_ref()) {
        let message = format!("{unit} runs another installation's {}", format::path(&other));
        findings.push(Finding::warning(message, install.clone()));
    }
    findings.push(match logout::lingers() {
        _ if !service.is_enabled() => {
            Finding::warning(format!("{unit} is disabled, so no boot or login starts it"), install)
        }
        true => Finding::ok(format!("{unit} starts at boot, and outlives a logout")),
        false => Finding::warning(
            format!("{unit} runs only while you are logged in"),
            format!("run `{}`", logout::enable_linger_command()),
        ),
    });
    findings
}
