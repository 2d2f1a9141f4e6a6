//! The check of where commands run.

use hermes_proto::methods::CheckBackend;

use super::{DoctorContext, Finding};

pub async fn backend(context: &DoctorContext) -> Vec<Finding> {
    let Ok(settings) = &context.settings else { return vec![Finding::skipped("a valid config")] };
    let Some(daemon) = context.daemon() else { return vec![Finding::skipped("the daemon")] };
    let name = &settings.config.terminal.backend;
    let checked = daemon.call(CheckBackend { env: Some(daemon.env()), backend: None }).await;
    vec![match (checked, crate::commands::setup::sandbox_advice(daemon).await) {
        (Err(error), _) => {
            let fix =
                format!("fix that, or {} to choose another", context.fix_command("config edit"));
            Finding::error(format!("{error:#}"), fix)
        }
        (Ok(_), Some(advice)) => Finding::ok(format!("local. {advice}")),
        (Ok(_), None) if name == "local" => {
            Finding::ok("local: commands run as you, with all your files")
        }
        (Ok(_), None) => Finding::ok(format!("{name} is set up and can be reached")),
    }]
}
