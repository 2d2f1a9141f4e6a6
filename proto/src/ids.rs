//! Identifiers. In a request, any unique prefix stands for the whole id.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

macro_rules! id {
    ($(#[$doc:meta])* $name:ident, $prefix:literal) => {
        id!($(#[$doc])* $name, $prefix, random_suffix());
    };
    ($(#[$doc:meta])* $name:ident, $prefix:literal, $suffix:expr) => {
        $(#[$doc])*
        #[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[cfg_attr(test, derive(schemars::JsonSchema))]
        #[serde(transparent)]
        pub struct $name(Arc<str>);

        impl $name {
            pub const PREFIX: &str = $prefix;

            pub fn random() -> Self {
                Self(format!("{}{}", $prefix, $suffix).into())
            }

            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl From<&str> for $name {
            fn from(text: &str) -> Self {
                Self(text.into())
            }
        }

        impl From<String> for $name {
            fn from(text: String) -> Self {
                Self(text.into())
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}

id!(SessionId, "se-");
id!(
    /// A subagent, or the root of a session, whose id is the session's.
    AgentId,
    "sa-"
);
id!(DelegationId, "dg-");
id!(ApprovalId, "ap-");
id!(
    /// A sign-in that has begun.
    LoginId,
    "li-"
);
id!(
    /// A recorded change to files: a turn's, a delegation's, a merge or an undo.
    ChangeId,
    "ch-"
);
id!(
    /// A card of a board, in the form that the Python program gives it.
    CardId,
    "t_",
    hex_suffix()
);

impl SessionId {
    pub fn root(&self) -> AgentId {
        AgentId(self.0.clone())
    }
}

fn hex_suffix() -> String {
    format!("{:08x}", fastrand::u32(..))
}

/// Fifty bits, in letters that are hard to misread.
fn random_suffix() -> String {
    const ALPHABET: &[u8; 32] = b"0123456789abcdefghjkmnpqrstvwxyz";
    (0..10).map(|_| char::from(ALPHABET[fastrand::usize(..32)])).collect()
}
