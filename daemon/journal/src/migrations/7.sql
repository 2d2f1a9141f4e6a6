-- Whether the epoch's prompt tells its agent that it cannot change files.
ALTER TABLE epochs ADD COLUMN read_only INTEGER NOT NULL DEFAULT 0;
-- Earlier formats show that only by the prompt's section "# Read-only", which has this digest.
UPDATE epochs SET read_only = 1 WHERE instr(system, '"c22cfa5cb283405962af0b9d23808fa2"');

-- The names of the secret variables, with a fingerprint for each provider key.
ALTER TABLE card_environments ADD COLUMN secret_names TEXT NOT NULL DEFAULT '{}';
-- Format 6 has them in a second row.
UPDATE card_environments SET secret_names = names.variables
FROM card_environments AS names WHERE names.key = card_environments.key || ' secrets';
DELETE FROM card_environments WHERE key LIKE '% secrets';
