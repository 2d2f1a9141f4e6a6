//! `delegate_task`: reads the model's request, for the session to carry out.

use hermes_proto::ids::AgentId;
use hermes_proto::subagent::Task;

#[derive(Clone, Debug)]
pub enum Delegate {
    Spawn { tasks: Vec<Task>, background: Option<bool> },
    List,
    Steer { subagent_id: AgentId, message: String },
    Stop { subagent_id: AgentId },
}
