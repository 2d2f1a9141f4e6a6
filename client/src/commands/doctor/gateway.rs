//! The check of the chat platforms.

use hermes_proto::methods::LinkState;

use super::{DoctorContext, Finding};
use crate::commands::gateway;

pub async fn check(context: &DoctorContext) -> Vec<Finding> {
    let Ok(status) = gateway::status(&context.home).await else { return Vec::new() };
    if !status.enabled {
        return vec![Finding::ok("off")];
    }
    if !status.running {
        let cause = status.error.unwrap_or_default();
        let message = format!("turned on, but not running: {cause}");
        return vec![Finding::warning(message, context.fix_command("gateway start"))];
    }
    let findings = status.platforms.into_iter().map(|link| {
        let problem = format!("{}: {}", link.platform, link.last_error.unwrap_or_default());
        match link.state {
            LinkState::Connected => Finding::ok(format!("{} is connected", link.platform)),
            LinkState::Connecting => Finding::ok(format!("{} is connecting", link.platform)),
            LinkState::Retrying => Finding::warning(problem, context.fix_command("gateway status")),
            LinkState::Fatal => Finding::error(problem, context.fix_command("gateway restart")),
        }
    });
    findings.collect()
}
