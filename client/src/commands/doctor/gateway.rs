//! The check of the chat platforms.

use hermes_proto::methods::LinkState;

use super::{Finding, Patient};
use crate::commands::gateway;

pub async fn check(patient: &Patient) -> Vec<Finding> {
    let Ok(status) = gateway::status(&patient.home).await else { return Vec::new() };
    if !status.enabled {
        return vec![Finding::ok("off")];
    }
    if !status.running {
        let cause = status.error.unwrap_or_default();
        let message = format!("turned on, but not running: {cause}");
        return vec![Finding::warning(message, patient.run("gateway start"))];
    }
    let findings = status.platforms.into_iter().map(|link| {
        let trouble = format!("{}: {}", link.platform, link.last_error.unwrap_or_default());
        match link.state {
            LinkState::Connected => Finding::ok(format!("{} is connected", link.platform)),
            LinkState::Connecting => Finding::ok(format!("{} is connecting", link.platform)),
            LinkState::Retrying => Finding::warning(trouble, patient.run("gateway status")),
            LinkState::Fatal => Finding::error(trouble, patient.run("gateway restart")),
        }
    });
    findings.collect()
}
