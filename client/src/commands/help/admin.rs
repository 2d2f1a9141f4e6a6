//! The examples and notes under the help of the commands that set up and maintain a profile.

pub const SETUP: &str = r#"Example:
  hermes setup && hermes -z "What does this project do?"

Nothing is written before the model's test is over, so Ctrl-C changes nothing.
The test takes two small requests and may last 100 seconds. Setup then offers a
daily budget, unless you have one or the model is local. Answers can be piped
in, one a line, but `hermes config set` is simpler in a script.

It looks for Ollama, LM Studio and llama.cpp on this machine, and sends them no
key. HERMES_LOCAL_SERVERS replaces their addresses: base URLs with commas
between, or `none`."#;

pub const SESSIONS: &str = r#"Examples:
  hermes sessions search '"connection refused"'
  hermes sessions export se-4k -o notes.md

`search` covers titles, prompts, replies, tool calls and results, of subagents
too, up to 1 MiB of each message. All words must be in one message, and each
also matches as the start of a word. Case, accents and punctuation are ignored.
Chinese, Japanese, Korean and Thai match anywhere in a text.

`export` writes one line of JSON a session: the fields of `list --json`, then
messages, then subagents, each with its result and messages. Markdown has HTML
and images escaped. Only you can read the file.

`rewind --json`: {session_id, from_session_id, turn, prompt, check?, change_id?,
files, refused, left, notes}. `fork --json`: {session_id}
`prune --json`: {deleted, kept}; a session with unmerged work is kept."#;

pub const DAEMON: &str = "`status`, `stop` and `socket` never start a daemon. `status`, `stop` and
`restart` work on a daemon of any version. One that does not answer in 3 seconds
is reported with `responding: false`; `stop` and `restart` send it SIGTERM, and
SIGKILL 3 seconds later. `status` exits 0 whether or not one runs.

--json: {running, pid, version, service?, ...} for `status`, {service, socket,
pid, linger} for `install`, and {removed, running} for `uninstall`";

pub const MODEL: &str = "Example:
  hermes model MODEL --provider gemini

It asks only on a terminal, and writes model.default. A new provider also
removes the old base_url, api_key, key_command and api_mode.";

pub const DOCTOR: &str =
    "It checks the programs on PATH, the config, the model and its key, the daemon,
the service, the journal, permissions, bash, git, the backend, worktrees, free
disk space, the gateway, skills, web search and MCP servers. It starts the
daemon, unless `daemon stop` stopped it. It exits 1 on an error, but not on a
warning.

--json: {ok, findings: [{check, status, message, fix}]}, where status is ok,
skipped, warning or error";

pub const GATEWAY: &str = "Run `start` again after you change a token, a URL or the owners.

A platform is `connecting`, `connected`, `retrying` or `fatal`. Retries wait
from a second to a minute. A refused token or a missing intent is fatal until
the next `start`, and the other platform goes on. A webhook on the Telegram bot
is removed, since it prevents polling.";

pub const PAIRING: &str =
    "While a platform has no list of users, a stranger's direct message gets a code,
which lasts an hour. A user gets one in ten minutes, three can wait at a time,
and five wrong codes lock pairing for an hour. The files are in
platforms/pairing/ in the profile's home.";

pub const CONFIG: &str = r#"Examples:
  hermes config set OPENROUTER_API_KEY
  hermes config set approvals.deny '["git push*"]'

`set` without a value reads it from standard input, unseen. It saves an unknown
key with a warning. `set` and `unset` keep comments, order, line ends and
encoding, follow a link, and refuse a file that they cannot parse. `unset` also
removes the key's older names and its variable.

`get` prints a secret in full if you ask for it by its own name. `edit` keeps a
draft that is not valid beside the file.

`check` also names unset ${VAR}s and a .env that others can read, and runs a
key_command. It exits 1 if no session could start."#;

pub const PROFILE: &str = "Example:
  hermes profile create work --clone && hermes -p work

The names hermes, default, test, tmp, root and sudo are reserved.

`create --clone-all` leaves out history (state.db, sessions, backups,
state-snapshots, checkpoints, worktrees, trash), logins.json, runtime files, the
root's hermes-agent, node_modules, bin, profiles and .worktrees, and at any
depth __pycache__, *.pyc, *.pyo, *.sock and *.tmp. Jobs arrive paused. Links
stay links, except the files of --clone and cron/jobs.json.

`rename` and `delete` stop the daemon, and take the aliases and the service
along. After a rename, work is paused until `daemon start`. Both refuse a
profile in which the Python program's gateway runs.

`export` replaces no file but an earlier export of that profile. With --json it
has left_out and masked. `import` refuses an archive with a link, or a path that
leads outside.";

pub const MCP: &str = "--json: {servers: [{name, transport, enabled, target, file?}]} for `list`,
{added} for `add`, {removed} for `remove`, and {tools, prompts, warnings} for
`test`";

pub const HOOKS: &str = "Example:
  hermes hooks test PreToolUse --for-tool Bash

`test` exits 1 if a hook gives no answer or is not trusted, or a trusted guard
has gone.

--json: {hooks: [{event, matcher, command, timeout, file, trusted}], skipped:
[{file, reason}]} for `list`, and {runs: [{command, file, exit_code, stdout,
stderr, verdict, reason, context}], warnings} for `test`";

pub const TRUST: &str = "Trust holds at once, for running sessions too.

--json: {project, items: [{kind, file, label, text, scripts: [{path, digest}],
digest, trusted}]}";

pub const UPDATE: &str =
    "It also downloads the catalogue of models. If a source cannot be reached it
warns, and if a download is broken it exits 1.

A bundled skill that you have not changed is replaced. One that you edited or
deleted stays so; to get it back, remove it and its line in
skills/.bundled_manifest. A profile with a .no-bundled-skills file gets none.";

pub const MIGRATE: &str = "Example:
  hermes migrate --dry-run

A dry run starts no daemon, so where none runs it cannot check the model. A unit
counts as a profile's if its name starts with `hermes`, it runs `gateway run`,
and its HERMES_HOME and --profile lead there.

--json: {dry_run, undo, complete, profiles: [{name, steps, unsupported,
warnings, error?}]}. Steps and unsupported parts are {kind, message}. A step's
kind is python_gateway, sessions, service, gateway, cron, alias, board or
launcher, and a part's is job, hook, plugin, platform or setting.";
