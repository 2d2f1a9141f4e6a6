//! The examples and notes under the help of the commands that start, control and land work.

pub const CHAT: &str = r#"Examples:
  hermes chat "why does the build fail?"
  hermes -c
  git diff | hermes -z "review this" --timeout 300

-c looks in this folder and those above it in the same git repository, and a
chat prefers a chat to a one-shot. -r continues any session, in the folder where
it began. With -C, other paths on the line still start from the current folder.

Piped text, up to 16 MiB, is added to the prompt. Input that is silent for a
second is waited for only if its writer is in the same pipeline. A prompt of `-`
always waits, and takes the input as the whole prompt.

--json, for one prompt: {session_id, status, answer, error?, tokens,
files_changed, denied, denied_omitted?, check?, output?, references?}"#;

pub const TOP: &str = "Example:
  hermes top

Select an agent with the arrows. Enter attaches to it, `s` steers it, `x` stops
it, `a` answers its request, and `?` lists all keys. Quitting stops nothing. In
a pipe or with TERM=dumb, it prints the table once.

--json: {at, sessions, subagents, approvals}";

pub const SPAWN: &str = r#"Examples:
  hermes spawn "fix the flaky test" "update the changelog" --wait
  hermes spawn --tasks tasks.yaml --worktree --budget usd=5

The subagents' ids go to stdout, and those of the session and the delegation to
stderr. Ctrl-C ends --wait and leaves the work running.

A task file may hold 10,000 tasks and 16 MiB. Each is a goal, or a map of: goal,
context, agent, toolsets, role, model, max_iterations, read_only, worktree,
budget, check, check_retries, output_schema, setup, after.

--json: {session_id, delegation_id, subagent_ids}, and with --wait also results"#;

pub const LIST: &str = "--json: {subagents}. A paused one has its reason in pause.cause.";

pub const PS: &str = "Example:
  hermes ps && hermes logs -f proc_3f

`hermes stop ID` ends a process, and its agent is told. What a finished command
left running, as with `server &`, is listed under its program's name and has no
log. On a remote backend there is no pid and no port.

--json: {processes: [{id, pid, session_id, agent_id, command, started_at,
ports}]}";

pub const STEER: &str = r#"Example:
  hermes steer sa-7k "leave the migrations alone"

The agent reads the message after its current step. A session's id reaches its
main agent, if that is at work.

--json: {subagent_id, status}"#;

pub const STOP: &str = "Example:
  hermes stop sa-7k

It returns when their processes are gone, and also ends a merge of their work.
--all also ends the background processes of idle sessions.

--json: {stopped}";

pub const WAIT: &str = "Example:
  hermes wait dg-3z --timeout 600

For a session it returns when all work is over, with the results of the direct
subagents and how the last turn ended. It tells of pauses and approvals, and
keeps waiting. The daemon always gets 3 seconds to answer, so --timeout 0 gives
the results of work that has ended.

--json: {results, sessions?}";

pub const LOGS: &str = "Example:
  hermes logs -f sa-7k

--json: one event a line";

pub const REPORT: &str = "Examples:
  hermes report
  hermes report se-7f3 --html night.html

It covers the session's whole life, and calls no model. A subagent's files,
steers and cost cover all its runs, and its cost leaves out its own subagents.
Long texts are cut, to 8,000 bytes in the page and in JSON; `hermes logs` has
all.

Without FILE, --html writes to a pipe, or on a terminal to
hermes-report-SESSION.html. Only you can read the file. The page has no script
and loads nothing.

--json: the result of the socket's session.report, with waiting_elsewhere for
other sessions in which something waits, and board for kanban.report";

pub const USAGE: &str = "Example:
  hermes usage --days 7 --by model

Days are in the profile's time zone. A deleted session still counts.

--json: {since, total, days, models, sessions}";

pub const PAUSE: &str =
    "It takes hold once the current model call or command has finished, and survives
restarts. A paused subagent can still be steered or stopped.

--json: {paused}";

pub const RESUME: &str = r#"Examples:
  hermes resume sa-7k "also update the tests"
  hermes resume se-4k --budget usd=8

For a delegation, a message goes to all its subagents; without one, those that
are paused or did not succeed go on. For a session, the message goes to its main
agent.

A limit that --budget does not name stays, and `usd=none` lifts one. A session's
limit is lifted only by the session's id.

--json: {resumed, messaged?}"#;

pub const DIFF: &str = "Example:
  hermes diff dg-4f --stat

`hermes report` shows the ids of the latest session and its subagents.

There is one part for each subagent, also for those that did not succeed. A
reconciler is shown in place of the work that it reconciles. On a terminal and
in JSON, patches end at 2 MiB.

Into a pipe it prints one whole patch for `git apply`. It then exits 1 if parts
conflict, a file cannot be shown, or a file goes through a filter such as LFS or
git-crypt, which only `merge` can apply.

--json: {parts: [{id, goal?, files, patch}], truncated, incomplete?, notes},
where a file is {path, status, from?, added, removed, binary}";

pub const MERGE: &str = r#"Examples:
  hermes merge dg-4f --check "make test"
  hermes merge se-4k --branch port

`hermes report` shows the ids of the latest session and its subagents.

A subagent brings the unmerged work of the tasks before it along. One that has
not ended is refused. Merge drivers and filters run on the session's backend,
and no git hook runs.

--check runs in a temporary worktree, after the tasks' setup. Files that it
rewrites, or that you change meanwhile, are named. Leaving does not cancel it;
`hermes stop ID` does.

--branch starts from HEAD. Each task's commits keep their authors and messages,
and what it left uncommitted becomes a commit named after its goal. Your
uncommitted edits stay out, so work that builds on them conflicts until you
commit them. It refuses edits within a submodule, and a reftable repository.

--reconcile must leave no conflict marker, and pass every task's check and
--check. If you leave, the same command picks it up later.

The status is `merged`, `nothing`, `conflict` or `check_failed`. The last two
change nothing and exit 1. `nothing` exits 1 if failed or nested work was left
out.

--json: {status, subagent_ids, files, conflicts, conflicting?, mergeable?,
change_id?, branch?, commit?, check_output?, notes}"#;

pub const DISCARD: &str =
    "`hermes report` shows the ids of the latest session and its subagents. This
cannot be undone.

--json: {discarded}";

pub const UNDO: &str = "Example:
  hermes undo se-4k --dry-run

`hermes report` shows the ids of the latest session and its subagents.

For a session it takes back the latest turn, delegation or merge that changed
files; repeat it to go further back. If nothing of that change can be undone, it
gives the id of the one before. A subagent is undone without its siblings,
unless a merge put their work in one file; it then names that merge.

--json: {undone_id, kind, change_id?, files, refused, left: [{path, cause}],
unnamed?, notes}";

pub const APPROVE: &str = r#"Examples:
  hermes approve ap-9x --session
  hermes approve ap-2m "use the second one"

A question takes words, or the number of a choice. The first answer wins."#;
