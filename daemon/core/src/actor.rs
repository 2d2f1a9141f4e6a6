//! Who gives a command.

use hermes_proto::ids::AgentId;

/// The one who asks for something, which decides what they may do and how it is reported.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Actor {
    /// The owner of the profile, at a terminal or in an editor.
    Person,
    /// An agent, by a tool call or by a command that it runs.
    Agent(AgentId),
    /// A person who writes in a chat. An owner is one whom `gateway.owners` lists.
    ChatUser { is_owner: bool },
}

impl Actor {
    pub fn agent(&self) -> Option<&AgentId> {
        match self {
            Self::Agent(id) => Some(id),
            Self::Person | Self::ChatUser { .. } => None,
        }
    }
}
