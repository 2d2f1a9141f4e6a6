//! `auth.*`: signing in to a ChatGPT plan or an MCP server. No token crosses the socket.

use serde::{Deserialize, Serialize};

use super::{params, results};
use crate::env::Env;
use crate::ids::{AgentId, LoginId};

/// The name of the login to a ChatGPT plan, and of the provider that uses it.
pub const CHATGPT_LOGIN: &str = "chatgpt";

params! {
    /// Begins a sign-in, which `auth.finish` must end within 15 minutes.
    pub struct BeginLogin {
        /// `chatgpt`, or the name of an MCP server.
        pub name: String,
        /// The browser will be sent to this port on 127.0.0.1.
        pub port: u16,
        pub env: Option<Env>,
        /// The trusted servers of the project in this folder can be named too.
        pub cwd: Option<std::path::PathBuf>,
    }

    /// Ends a sign-in. If it succeeds, the login is stored and the work that waits for it goes on.
    pub struct FinishLogin {
        pub login_id: LoginId,
        /// The whole address that the browser was sent to, if there was a `url` to open.
        pub redirect_url: Option<String>,
    }

    /// Lists the profile's logins.
    pub struct ListLogins {}

    /// Forgets a login, and asks its service to revoke it.
    pub struct Logout {
        pub name: String,
        pub env: Option<Env>,
    }
}

results! {
    /// A sign-in that has begun.
    pub struct LoginBegun {
        pub login_id: LoginId,
        /// The address for a person to open. A client that signs in as itself has none.
        pub url: Option<String>,
    }

    /// A sign-in that has succeeded.
    pub struct LoggedIn {
        pub login: LoginInfo,
        /// The agents that were paused for a login, and now try again.
        pub resumed: Vec<AgentId>,
    }

    /// The logins of a profile.
    pub struct LoginList {
        pub logins: Vec<LoginInfo>,
    }

    /// One login, without its tokens.
    pub struct LoginInfo {
        pub name: String,
        /// The only server that gets its token.
        pub url: String,
        pub account: Option<String>,
        pub status: LoginStatus,
        /// When it ends, if it cannot be refreshed.
        pub expires_at: Option<f64>,
    }

    /// A login that has been forgotten.
    pub struct LoggedOut {
        pub name: String,
        /// Why its service may not have revoked it.
        pub warnings: Vec<String>,
    }
}

/// Whether a login still works, as far as is known without using it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum LoginStatus {
    #[default]
    Active,
    Expired,
}
