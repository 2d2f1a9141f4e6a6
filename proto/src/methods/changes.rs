//! `changes.*`. An id is that of a subagent, a delegation or a session, or for `changes.diff` and
//! `changes.undo` that of a change.

use std::collections::BTreeMap;

use super::{params, results};
use crate::env::Env;
use crate::ids::{AgentId, CardId, ChangeId, SessionId};

params! {
    /// Shows the work in worktrees or, if there is none, what was changed in place.
    pub struct GetDiff {
        pub id: String,
        /// Writes the patches, whole and with binary files, to `patch_file` instead.
        pub as_file: Option<bool>,
        /// For a session: all that it has changed and not undone, instead of its latest change.
        pub all: Option<bool>,
    }

    /// Gives all of a session's changes to a new read-only subagent, which reports what is wrong.
    pub struct Review {
        pub session_id: SessionId,
        /// What the reviewer should look at most.
        pub focus: Option<String>,
        /// The secrets in it replace those that the session holds.
        pub env: Option<Env>,
        pub request_id: Option<String>,
    }

    /// Applies the work of worktrees to their parent's files, all of it or none.
    pub struct Merge {
        /// The ids to merge, which must all belong to one session.
        pub ids: Vec<String>,
        /// Commits the work to this new branch instead.
        pub branch: Option<String>,
        /// If `branch` exists, and is not checked out, the work goes on top of it.
        pub extend_branch: Option<bool>,
        /// On a branch, the work of each subagent becomes one commit with this message.
        pub message: Option<String>,
        /// A command that must succeed on the combined files first.
        pub check: Option<String>,
        /// After a conflict or a failed check, spawns a subagent to fix it.
        pub reconcile: Option<bool>,
        /// Refuses work whose files are not those that `changes.capture` gave this version.
        pub version: Option<String>,
        /// The card that the board asks for. Without it, the work of a card is refused.
        pub card: Option<CardId>,
        /// The secrets in it replace those that the session holds.
        pub env: Option<Env>,
        /// With a request id, a slow merge answers `running`; repeat the request to keep waiting.
        pub request_id: Option<String>,
    }

    /// Deletes worktrees and the work in them.
    pub struct Discard {
        pub ids: Vec<String>,
        /// The card that the board asks for. Without it, the work of a card is refused.
        pub card: Option<CardId>,
    }

    /// Saves the files that a worktree has now as its result, which other worktrees start from.
    pub struct CaptureWork {
        pub subagent_id: AgentId,
    }

    /// Has a session and its worktrees follow their project, which has been moved.
    pub struct RelocateSession {
        pub session_id: SessionId,
        /// Where the session's directory is now.
        pub folder: std::path::PathBuf,
    }

    /// Takes back the latest change that the id stands for and that is not undone yet.
    pub struct Undo {
        pub id: String,
        pub dry_run: Option<bool>,
        /// Leaves out the files that were changed since, instead of refusing.
        pub partial: Option<bool>,
        /// Also takes back files that somebody else has changed, or may have.
        pub force: Option<bool>,
        /// Leaves the files that would be `unnamed`.
        pub keep_unnamed: Option<bool>,
        pub request_id: Option<String>,
    }
}

results! {
    /// The changes that an id stands for, as patches.
    pub struct Diff {
        pub parts: Vec<DiffPart>,
        /// The patches of some files were left out for their size.
        pub truncated: bool,
        /// Some files have no patch, or the parts do not apply together. `notes` says which.
        #[serde(default, skip_serializing_if = "crate::is_default")]
        pub incomplete: bool,
        /// The file that holds the patches, if `as_file` was set. The caller deletes it.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub patch_file: Option<std::path::PathBuf>,
        pub notes: Vec<String>,
    }

    /// The work of one worktree, or one recorded change.
    pub struct DiffPart {
        pub id: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub goal: Option<String>,
        pub files: Vec<FileChange>,
        pub patch: String,
    }

    /// One changed file, with its counts of lines.
    pub struct FileChange {
        /// The path, relative to the repository's root or else to the session's directory.
        pub path: String,
        pub status: FileStatus,
        /// The old path of a renamed file.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub from: Option<String>,
        /// The number of lines added.
        pub added: usize,
        pub removed: usize,
        pub binary: bool,
    }

    /// What a change did to a file.
    #[derive(Copy, PartialEq, Eq)]
    #[serde(rename_all = "snake_case")]
    pub enum FileStatus {
        Added,
        #[default]
        Modified,
        Deleted,
        Renamed,
    }

    /// The outcome of a merge.
    pub struct Merged {
        pub status: MergeStatus,
        /// The subagents whose work was merged, or would have been.
        pub subagent_ids: Vec<AgentId>,
        pub files: Vec<FileChange>,
        pub conflicts: Vec<String>,
        /// For a file with conflicts, those whose work conflicts there. One alone conflicts with
        /// the files that it would land on.
        #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
        pub conflicting: BTreeMap<String, Vec<AgentId>>,
        /// After a conflict, those that fit together. Of two that conflict it has the earlier.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub mergeable: Vec<AgentId>,
        /// What `changes.undo` takes. A merge to a branch has none.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub change_id: Option<ChangeId>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub branch: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub commit: Option<String>,
        /// The end of what a failed check printed.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub check_output: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub reconciler_id: Option<AgentId>,
        pub notes: Vec<String>,
    }

    /// Whether a merge has landed, and if not, why.
    #[derive(Copy, PartialEq, Eq)]
    #[serde(rename_all = "snake_case")]
    pub enum MergeStatus {
        Merged,
        /// There is no unmerged work.
        #[default]
        Nothing,
        Conflict,
        CheckFailed,
        /// Merge again once `reconciler_id` has succeeded.
        Reconciling,
        /// Send the same request again to go on waiting.
        Running,
    }

    /// What a worktree holds.
    pub struct CapturedWork {
        /// It changes whenever a file does. It is absent if the work has been merged or is gone.
        pub version: Option<String>,
    }

    /// The subagents whose worktrees were deleted.
    pub struct Discarded {
        pub discarded: Vec<AgentId>,
    }

    /// What an undo took back, or would take back.
    pub struct Undone {
        /// The change that was taken back, and its kind.
        pub undone_id: ChangeId,
        pub kind: ChangeKind,
        /// The undo itself, which can be undone. A dry run has none.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub change_id: Option<ChangeId>,
        /// The files that the undo affects, with what it does to each.
        pub files: Vec<FileChange>,
        /// Files that were changed since.
        pub refused: Vec<String>,
        /// Files that stay as they are, and keep no other from being undone.
        #[serde(default)]
        pub left: Vec<LeftFile>,
        /// Those of `files` that changed while a command ran that does not name them, so that the
        /// edits may be a person's.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub unnamed: Vec<String>,
        /// What the change's record does not cover.
        pub notes: Vec<String>,
    }

    /// A file that an undo leaves as it is.
    pub struct LeftFile {
        pub path: String,
        pub cause: LeftBecause,
    }

    /// Why an undo leaves a file as it is.
    #[derive(Copy, PartialEq, Eq)]
    #[serde(rename_all = "snake_case")]
    pub enum LeftBecause {
        /// It cannot be told whose change it is.
        #[default]
        Uncertain,
        /// Somebody else has changed the same lines, or an ignored file.
        EditedByOthers,
        /// No snapshot has its earlier contents.
        NotCovered,
    }

    /// What made a recorded change.
    #[derive(Copy, PartialEq, Eq, Hash)]
    #[serde(rename_all = "snake_case")]
    pub enum ChangeKind {
        #[default]
        Turn,
        Delegation,
        /// One of several in a delegation.
        Subagent,
        Merge,
        Undo,
    }
}
