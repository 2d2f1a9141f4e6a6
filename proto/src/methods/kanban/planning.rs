//! `kanban.plan`: having a model turn a card in triage into work.

use crate::env::Env;
use crate::ids::CardId;
use crate::methods::{params, results};
use crate::subagent::Tokens;

params! {
    /// Has a model write out a card that is in triage, which then leaves it. The model's cost is
    /// charged to the card. An answer that cannot be used changes nothing else.
    pub struct PlanCard {
        pub board: Option<String>,
        pub task_id: CardId,
        /// The model may split it into cards, which it then waits for.
        pub split: Option<bool>,
        /// The profile whose model is asked; `default` if absent.
        pub profile: Option<String>,
        /// Who is recorded as the author of the change.
        pub author: Option<String>,
        pub env: Option<Env>,
        /// With a request id, a slow model answers `running`; repeat the request to keep waiting.
        pub request_id: Option<String>,
    }
}

results! {
    /// What a model made of a card in triage.
    #[serde(default)]
    pub struct Planned {
        pub task_id: CardId,
        pub ok: bool,
        /// What was done, or why nothing was.
        pub reason: String,
        /// It was split into `child_ids`.
        pub fanout: bool,
        pub child_ids: Option<Vec<CardId>>,
        pub new_title: Option<String>,
        pub tokens: Tokens,
        /// What the person should know, such as that a card will not start yet.
        #[serde(skip_serializing_if = "Vec::is_empty")]
        pub notes: Vec<String>,
        /// Send the same request again to go on waiting.
        #[serde(skip_serializing_if = "crate::is_default")]
        pub running: bool,
    }
}
