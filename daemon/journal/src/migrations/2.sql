-- What each agent has seen of each file, so that it replaces nothing else.
CREATE TABLE file_views (
    agent_id TEXT NOT NULL REFERENCES agents (id) ON DELETE CASCADE,
    path     TEXT NOT NULL,
    views    TEXT NOT NULL,
    PRIMARY KEY (agent_id, path)
) WITHOUT ROWID;
