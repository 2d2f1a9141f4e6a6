-- Whether the epoch's prompt tells its agent that it cannot change files.
ALTER TABLE epochs ADD COLUMN read_only INTEGER NOT NULL DEFAULT 0;
-- Earlier formats show that only by the prompt's section "# Read-only", which has this digest.
UPDATE epochs SET read_only = 1 WHERE instr(system, '"c22cfa5cb283405962af0b9d23808fa2"');
