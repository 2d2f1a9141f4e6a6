CREATE TABLE sessions (
    id         TEXT PRIMARY KEY,
    request_id TEXT UNIQUE,
    active     INTEGER NOT NULL, -- it has unfinished work
    updated_at REAL NOT NULL,
    record     TEXT NOT NULL
);
CREATE INDEX active_sessions ON sessions (id) WHERE active;

-- Apart from `sessions`, whose rows are rewritten at every step. Holds nothing secret.
CREATE TABLE environments (
    session_id TEXT PRIMARY KEY REFERENCES sessions ON DELETE CASCADE,
    variables  TEXT NOT NULL
);

CREATE TABLE agents (
    ordinal       INTEGER PRIMARY KEY,
    id            TEXT NOT NULL UNIQUE,
    session_id    TEXT NOT NULL REFERENCES sessions ON DELETE CASCADE,
    delegation_id TEXT, -- null for a root
    spec          TEXT NOT NULL
);
CREATE INDEX agents_by_session ON agents (session_id);
CREATE INDEX agents_by_delegation ON agents (delegation_id);

CREATE TABLE agent_states (
    ordinal INTEGER PRIMARY KEY REFERENCES agents ON DELETE CASCADE,
    live    INTEGER NOT NULL,
    paused  INTEGER NOT NULL,
    state   TEXT NOT NULL
);
CREATE INDEX live_agents ON agent_states (ordinal) WHERE live;
CREATE INDEX paused_agents ON agent_states (ordinal) WHERE paused;

CREATE TABLE inbox (
    id       INTEGER PRIMARY KEY,
    agent_id TEXT NOT NULL REFERENCES agents (id) ON DELETE CASCADE,
    wakes    INTEGER NOT NULL,
    message  TEXT NOT NULL
);
CREATE INDEX inbox_by_agent ON inbox (agent_id);

CREATE TABLE messages (
    id       INTEGER PRIMARY KEY AUTOINCREMENT,
    agent_id TEXT NOT NULL REFERENCES agents (id) ON DELETE CASCADE,
    message  TEXT NOT NULL
);
CREATE INDEX messages_by_agent ON messages (agent_id);

CREATE TABLE events (
    session_id TEXT NOT NULL REFERENCES sessions ON DELETE CASCADE,
    seq        INTEGER NOT NULL,
    agent_id   TEXT NOT NULL,
    event      TEXT NOT NULL,
    PRIMARY KEY (session_id, seq)
);
CREATE INDEX events_by_agent ON events (agent_id, session_id, seq);

-- `system` and `tools` are JSON lists of digests in `texts`.
CREATE TABLE epochs (
    id       INTEGER PRIMARY KEY,
    agent_id TEXT NOT NULL REFERENCES agents (id) ON DELETE CASCADE,
    model    TEXT NOT NULL,
    system   TEXT NOT NULL,
    tools    TEXT NOT NULL,
    preface  TEXT NOT NULL,
    inherited INTEGER NOT NULL
);
CREATE INDEX epochs_by_agent ON epochs (agent_id);

-- Prompt sections and tool schemas, once a session however many of its agents use them.
CREATE TABLE texts (
    session_id TEXT NOT NULL REFERENCES sessions ON DELETE CASCADE,
    digest     TEXT NOT NULL,
    text       TEXT NOT NULL,
    PRIMARY KEY (session_id, digest)
);

CREATE TABLE requests (
    session_id TEXT NOT NULL REFERENCES sessions ON DELETE CASCADE,
    key        TEXT NOT NULL,
    result     TEXT NOT NULL,
    PRIMARY KEY (session_id, key)
);

CREATE TABLE approvals (
    id         TEXT PRIMARY KEY,
    session_id TEXT NOT NULL REFERENCES sessions ON DELETE CASCADE,
    pending    INTEGER NOT NULL,
    approval   TEXT NOT NULL
);
CREATE INDEX approvals_by_session ON approvals (session_id);

-- Commands that may still be running, for the next daemon to end.
CREATE TABLE processes (
    agent_id TEXT NOT NULL REFERENCES agents (id) ON DELETE CASCADE,
    identity TEXT NOT NULL,
    PRIMARY KEY (agent_id, identity)
) WITHOUT ROWID;

-- How far each imported history reaches in the Python program's `messages`.
CREATE TABLE imports (
    agent_id     TEXT PRIMARY KEY REFERENCES agents (id) ON DELETE CASCADE,
    last_message INTEGER NOT NULL
) WITHOUT ROWID;

-- The words of `messages`, by id, up to `last_message`. Only a search adds to it.
CREATE VIRTUAL TABLE search USING fts5 (
    text, content = '', contentless_delete = 1, tokenize = 'unicode61 remove_diacritics 2'
);
CREATE TABLE search_progress (last_message INTEGER NOT NULL);
INSERT INTO search_progress VALUES (0);
CREATE TRIGGER forget_words AFTER DELETE ON messages
WHEN old.id <= (SELECT last_message FROM search_progress) BEGIN
    DELETE FROM search WHERE rowid = old.id;
END;

-- Messages for chats. One that has left keeps its row for a while, so that its key is known.
CREATE TABLE outbox (
    id         INTEGER PRIMARY KEY AUTOINCREMENT,
    key        TEXT UNIQUE,
    target     TEXT NOT NULL,
    letter     TEXT, -- null once there is a receipt
    parts_sent INTEGER NOT NULL DEFAULT 0,
    queued_at  REAL NOT NULL,
    receipt    TEXT
);
CREATE INDEX waiting_letters ON outbox (target, id) WHERE letter IS NOT NULL;
CREATE INDEX closed_letters ON outbox (queued_at) WHERE letter IS NULL;

-- What chats have sent. One that is handled keeps its row for a while, so that it is known again.
CREATE TABLE chat_updates (
    id          INTEGER PRIMARY KEY AUTOINCREMENT,
    key         TEXT NOT NULL UNIQUE,
    lane        TEXT NOT NULL,
    received_at REAL NOT NULL,
    body        TEXT -- null once it is handled
);
CREATE INDEX open_updates ON chat_updates (lane, id) WHERE body IS NOT NULL;
CREATE INDEX handled_updates ON chat_updates (received_at) WHERE body IS NULL;

-- What a platform needs to carry on where it was.
CREATE TABLE chat_notes (key TEXT PRIMARY KEY, note TEXT NOT NULL) WITHOUT ROWID;

CREATE TABLE chats (
    key          TEXT PRIMARY KEY,
    target       TEXT NOT NULL,
    name         TEXT NOT NULL,
    session_id   TEXT REFERENCES sessions ON DELETE SET NULL,
    last_message TEXT NOT NULL,
    heard_at     REAL NOT NULL
) WITHOUT ROWID;

-- The sessions whose events reach a chat, each with the last `seq` that has been put in the outbox.
CREATE TABLE follows (
    chat       TEXT NOT NULL,
    session_id TEXT NOT NULL REFERENCES sessions ON DELETE CASCADE,
    target     TEXT NOT NULL,
    seq        INTEGER NOT NULL,
    owner      TEXT, -- who attached it; null if the chat made it
    PRIMARY KEY (chat, session_id)
) WITHOUT ROWID;
CREATE INDEX follows_by_session ON follows (session_id);

CREATE TABLE cron_runs (
    key    TEXT PRIMARY KEY,
    job_id TEXT NOT NULL,
    open   INTEGER NOT NULL,
    run    TEXT NOT NULL
);
CREATE INDEX cron_runs_by_job ON cron_runs (job_id);

-- `day` is in the profile's time zone. `held_*` is reserved for requests in flight.
CREATE TABLE spending (
    day           TEXT NOT NULL,
    session_id    TEXT NOT NULL,
    model         TEXT NOT NULL,
    requests      INTEGER NOT NULL DEFAULT 0,
    input         INTEGER NOT NULL DEFAULT 0,
    output        INTEGER NOT NULL DEFAULT 0,
    cached        INTEGER NOT NULL DEFAULT 0,
    cache_written INTEGER NOT NULL DEFAULT 0,
    usd           REAL NOT NULL DEFAULT 0,
    unpriced      INTEGER NOT NULL DEFAULT 0,
    estimated     INTEGER NOT NULL DEFAULT 0,
    held_tokens   INTEGER NOT NULL DEFAULT 0,
    held_nanos    INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (day, session_id, model)
) WITHOUT ROWID;
