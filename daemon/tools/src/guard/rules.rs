//! The rules that make a call ask. Their names are kept in users' configs, so they never change.

macro_rules! rules {
    ($($rule:ident $name:literal: $reason:literal $(= $($python:literal)|+)?,)*) => {
        /// A kind of risky action, for which a person is asked.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Rule { $($rule,)* }

        impl Rule {
            #[cfg(test)]
            pub const ALL: &[Self] = &[$(Self::$rule,)*];

            pub fn name(self) -> &'static str {
                match self { $(Self::$rule => $name,)* }
            }

            pub fn reason(self) -> &'static str {
                match self { $(Self::$rule => $reason,)* }
            }

            /// By its name, or by an entry that the Python program's "always" wrote for it.
            pub fn matches_name(self, entry: &str) -> bool {
                let python: &[&str] = match self { $(Self::$rule => &[$($($python),+)?],)* };
                entry == self.name() || python.contains(&entry)
            }
        }
    };
}

rules! {
    RecursiveDelete "recursive-delete": "deletes a folder with all that is in it"
        = "recursive delete" | "recursive delete (long flag)",
    BulkDelete "bulk-delete": "deletes files that it does not name"
        = "xargs with rm" | "find -exec/-execdir rm" | "find -delete",
    NoUndo "no-undo": "deletes or overwrites a file of which no snapshot can be kept",
    Shred "shred": "destroys a file beyond recovery",
    WorldWritable "world-writable": "lets every user write to a file"
        = "world/other-writable permissions" | "recursive world/other-writable (long flag)",
    RecursiveChown "recursive-chown": "changes the owner of a whole folder"
        = "recursive chown to root" | "recursive chown to root (long flag)",
    GitForcePush "git-force-push": "rewrites or deletes history on a remote"
        = "git force push (rewrites remote history)"
        | "git force push short flag (rewrites remote history)",
    GitResetHard "git-reset-hard": "drops uncommitted changes"
        = "git reset --hard (destroys uncommitted changes)",
    GitClean "git-clean": "deletes untracked files"
        = "git clean with force (deletes untracked files)",
    GitRestore "git-restore": "overwrites or removes files that may have uncommitted changes",
    GitStash "git-stash": "takes uncommitted changes away, or drops stashed ones",
    GitDeleteBranch "git-delete-branch": "deletes a branch that may not be merged"
        = "git branch force delete" | "git branch force delete (long flags)"
        | "git branch force delete (long flags, force-first)",
    GitDropHistory "git-drop-history": "rewrites or prunes the repository's history",
    Sudo "sudo": "runs as another user",
    DownloadToShell "download-to-shell": "runs code straight from a download"
        = "pipe remote content to shell" | "execute remote script via process substitution"
        | "execute remote content via command substitution",
    ComputedCommand "computed-command": "runs a command that is known only when it runs"
        = "pipe decoded content to shell (possible command obfuscation)",
    Unparsed "unparsed": "could not be parsed, so what it does is unknown",
    SystemFile "system-file": "changes a system file"
        = "overwrite system config" | "overwrite system file via tee"
        | "overwrite system file via redirection" | "copy/move file into system config path"
        | "in-place edit of system config" | "in-place edit of system config (long flag)",
    CredentialFile "credential-file": "changes a file of credentials"
        = "copy/move file into sensitive credential/SSH/shell-rc path"
        | "in-place edit of sensitive credential/SSH/shell-rc path",
    StartupFile "startup-file": "changes what runs at login or on a schedule"
        = "copy/move file into sensitive credential/SSH/shell-rc path"
        | "in-place edit of sensitive credential/SSH/shell-rc path",
    HermesConfig "hermes-config": "changes Hermes's own settings, keys or records"
        = "in-place edit of Hermes config/env" | "in-place edit of Hermes config/env (long flag)",
    ProjectHooks "project-hooks": "changes a hook or a permission rule that guards the agent's calls",
    HermesControl "hermes-control": "stops or replaces Hermes, with every agent in it"
        = "stop/restart hermes gateway (kills running agents)"
        | "hermes update (restarts gateway, kills running agents)",
    Disk "disk": "changes disks, partitions or mounts",
    SystemChange "system-change": "changes the machine's users, firewall or packages, or stops it",
    StopService "stop-service": "stops or restarts a service" = "stop/restart system service",
    KillByName "kill-by-name": "kills every process that fits a name, not only its own"
        = "force kill processes" | "force kill processes (killall -KILL)"
        | "force kill processes (killall -s KILL)" | "kill processes by regex (killall -r)"
        | "kill process via pgrep/pidof expansion (self-termination)",
    DropData "drop-data": "drops or empties a table or a database"
        = "SQL DROP" | "SQL DELETE without WHERE" | "SQL TRUNCATE",
    ContainerData "container-data": "deletes volumes, or prunes containers and images",
    CloudDelete "cloud-delete": "deletes resources in a cluster or a cloud",
    Publish "publish": "publishes or withdraws a package, an image or a release",
}
