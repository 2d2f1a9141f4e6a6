-- What a rewind needs besides the history. `start_seq` is the session's last event before a turn.

-- A root's shell, todo list and the like as a turn began. A turn without a row began with none.
CREATE TABLE checkpoints (
    session_id TEXT NOT NULL REFERENCES sessions ON DELETE CASCADE,
    start_seq  INTEGER NOT NULL,
    state      TEXT NOT NULL,
    PRIMARY KEY (session_id, start_seq)
);

-- What a root had seen of a file before a turn first read or wrote it.
CREATE TABLE earlier_file_views (
    agent_id  TEXT NOT NULL REFERENCES agents (id) ON DELETE CASCADE,
    path      TEXT NOT NULL,
    start_seq INTEGER NOT NULL,
    views     TEXT NOT NULL,
    PRIMARY KEY (agent_id, path, start_seq)
) WITHOUT ROWID;
