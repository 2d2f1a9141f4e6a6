-- A `tool_finished` event whose result is in this row of `messages` has an empty `result` itself.
ALTER TABLE events ADD COLUMN message_id INTEGER;

-- The form of tool results in the epoch's requests, as JSON.
ALTER TABLE epochs ADD COLUMN rendering TEXT NOT NULL DEFAULT '"json"';
-- What is sent in front of a subagent's goal, as a JSON list of digests in `texts`.
ALTER TABLE epochs ADD COLUMN briefing TEXT NOT NULL DEFAULT '[]';
