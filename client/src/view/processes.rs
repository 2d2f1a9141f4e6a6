//! Background processes, as `ps`, `top`, the chat and a report show them.

use hermes_proto::methods::RunningProcess;

use super::format;
use super::text::{self, ACCENT, DIM, Line, PLAIN, span};

pub const HEADINGS: [&str; 6] = ["ID", "PID", "AGENT", "UP", "PORTS", "COMMAND"];

pub fn cells(process: &RunningProcess) -> [String; 6] {
    [
        process.id.clone(),
        process.pid.map_or("-".into(), |pid| pid.to_string()),
        process.agent_id.to_string(),
        format::duration(hermes_proto::now() - process.started_at),
        if process.ports.is_empty() { "-".into() } else { format::short_list(&process.ports) },
        process.command.clone(),
    ]
}

/// One process on one line, with the command last, since that may have to be cut.
pub fn line(process: &RunningProcess, width: usize) -> Line {
    let [id, _, agent, up, ports, command] = cells(process);
    let mut about = format!("  {agent} · {up}");
    if !process.ports.is_empty() {
        about += &format!(" · {} {ports}", if process.ports.len() == 1 { "port" } else { "ports" });
    }
    text::fit(vec![span(id, ACCENT), span(about + "  ", DIM), span(command, PLAIN)].into(), width)
}

pub fn count(processes: &[RunningProcess]) -> String {
    match processes.len() {
        1 => "1 background process".into(),
        count => format!("{count} background processes"),
    }
}
