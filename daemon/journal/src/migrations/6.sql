-- The board, which only the default profile's journal fills.

-- The boards and their counters, in one row.
CREATE TABLE board_header (
    id     INTEGER PRIMARY KEY CHECK (id = 1),
    header TEXT NOT NULL
);

-- A card with its links, runs, comments and attachments.
CREATE TABLE cards (
    id     TEXT PRIMARY KEY,
    record TEXT NOT NULL
);

CREATE TABLE card_events (
    id         INTEGER PRIMARY KEY,
    board      TEXT NOT NULL,
    card_id    TEXT NOT NULL,
    created_at INTEGER NOT NULL,
    event      TEXT NOT NULL
);
CREATE INDEX events_of_card ON card_events (card_id, id);

-- The variables that cards were made with, less the secret ones. Cards of one shell share a row.
CREATE TABLE card_environments (
    key       TEXT PRIMARY KEY,
    variables TEXT NOT NULL
);

-- The cards that a request changed, so that sending it again changes nothing.
CREATE TABLE card_requests (
    key      TEXT PRIMARY KEY,
    saved_at INTEGER NOT NULL,
    card_ids TEXT NOT NULL
);
CREATE INDEX card_requests_by_age ON card_requests (saved_at);
