//! `approval.*`: what waits for a person, at any depth.

use serde::{Deserialize, Serialize};

use super::{params, results};
use crate::ids::{ApprovalId, SessionId};
use crate::session::{Approval, Decision};

params! {
    /// The commands and questions that wait for a person, oldest first.
    pub struct ListApprovals {
        pub session_id: Option<SessionId>,
    }
}

/// Answers an approval. The first answer wins; a second fails with `ended`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Respond {
    pub approval_id: ApprovalId,
    pub decision: Decision,
    /// The reason for a denial, or the answer to a question.
    pub text: Option<String>,
    pub request_id: Option<String>,
}

results! {
    /// The commands and questions that wait for a person.
    pub struct Approvals {
        pub approvals: Vec<Approval>,
    }
}

/// The answer that an approval was given.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Responded {
    pub approval_id: ApprovalId,
    pub decision: Decision,
}
