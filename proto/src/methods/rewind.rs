//! Going back in a session, and copying one. Neither changes the history that it starts from.

use super::{FileChange, LeftFile, params, results};
use crate::env::Env;
use crate::ids::{ChangeId, SessionId};
use crate::image::Image;

params! {
    /// Lists the turns that began with a person's prompt, oldest first.
    pub struct ListTurns {
        pub session_id: SessionId,
    }

    /// Copies the root's conversation and the session's settings into a new session.
    pub struct ForkSession {
        pub session_id: SessionId,
        pub title: Option<String>,
        pub request_id: Option<String>,
    }

    /// Goes back to just before a prompt. The earlier conversation goes on in a new session.
    pub struct RewindSession {
        pub session_id: SessionId,
        /// How many turns to go back; 1 if neither this nor `turn` is given.
        pub turns: Option<usize>,
        /// The turn to go back to the start of, as `session.turns` numbers it.
        pub turn: Option<usize>,
        pub restore: Option<Restore>,
        pub dry_run: Option<bool>,
        /// Leaves out the files that were changed since, instead of refusing.
        pub partial: Option<bool>,
        /// Also takes back files that somebody else has changed, or may have.
        pub force: Option<bool>,
        /// Sends that turn's prompt again in the new session, with its requirements, and moves the
        /// queued prompts there.
        pub retry: Option<bool>,
        /// For a retry: the secrets in it replace those that the session holds.
        pub env: Option<Env>,
        pub request_id: Option<String>,
    }
}

results! {
    /// What a rewind brings back.
    #[derive(Copy, PartialEq, Eq)]
    #[serde(rename_all = "snake_case")]
    pub enum Restore {
        #[default]
        Both,
        Conversation,
        Files,
    }

    /// The turns that a session can go back to.
    pub struct Turns {
        pub turns: Vec<Turn>,
    }

    /// A prompt, with all that followed until the next one that began a turn.
    pub struct Turn {
        /// Its number, from 1.
        pub turn: usize,
        pub at: f64,
        /// The start of the prompt.
        pub prompt: String,
        /// How many files it changed, not counting changes that have been undone.
        pub files_changed: usize,
        /// The first few of those files.
        pub files: Vec<String>,
    }

    /// The session that a fork made.
    pub struct Forked {
        pub session_id: SessionId,
    }

    /// What a rewind did, or would do.
    pub struct Rewound {
        /// The session to go on in. It is the same one after a dry run, or if only files went back.
        pub session_id: SessionId,
        /// The session that keeps the later turns.
        pub from_session_id: SessionId,
        pub turn: usize,
        /// The prompt that began that turn, for the person to edit.
        pub prompt: String,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub images: Vec<Image>,
        /// The command that had to succeed for that prompt to count as done.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub check: Option<String>,
        /// That prompt asked for a plan, and `prompt` is its task alone.
        #[serde(default, skip_serializing_if = "crate::is_default")]
        pub plan: bool,
        #[serde(flatten)]
        pub restored: RestoredFiles,
    }

    /// What a rewind did to files, or would do.
    pub struct RestoredFiles {
        /// What `changes.undo` takes, to bring the later files back.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub change_id: Option<ChangeId>,
        pub files: Vec<FileChange>,
        /// Files that were changed since.
        pub refused: Vec<String>,
        /// Files that stay as they are, and keep no other from going back.
        pub left: Vec<LeftFile>,
        /// What the records of the turns do not cover.
        pub notes: Vec<String>,
    }
}
