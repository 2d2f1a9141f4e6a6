-- An agent's state gets plain names, and each of its phases holds its own data.
-- `->` gives JSON, and `json()` keeps a CASE or a subquery from being taken for a string.
UPDATE agent_states SET state = json_set(state, '$.paused', json(CASE
    WHEN state ->> 'pause' IS NOT NULL THEN json_object(
        'pause', state -> 'pause',
        'stall', json(CASE WHEN state ->> 'stalled_on' IS NOT NULL THEN json_object(
            'route', state -> 'stalled_on',
            'probing', json(coalesce(state -> 'probing', 'false'))) END))
    END))
WHERE json_valid(state);

UPDATE agent_states SET state = json_set(state,
    '$.lifecycle', json(CASE
        WHEN state ->> 'life' = 'open' THEN json_object('phase', 'open', 'data', json_object(
            'paused', state -> 'paused',
            'needs_request', json(coalesce(state -> 'owes_request', 'false'))))
        WHEN state -> '$.life.closing' IS NOT NULL
            THEN json_object('phase', 'closing', 'data', state -> '$.life.closing')
        WHEN state -> '$.life.ended' IS NOT NULL
            THEN json_object('phase', 'ended', 'data', state -> '$.life.ended')
        ELSE json_object('phase', 'idle', 'data', json_object('paused', state -> 'paused'))
    END),
    '$.runner', CASE
        WHEN state ->> 'busy' AND state ->> 'refreshes_cache' THEN 'refreshing_cache'
        WHEN state ->> 'busy' THEN 'working'
        ELSE 'parked'
    END,
    '$.first_result', json(CASE
        WHEN state ->> 'reported' THEN '"delivered"'
        WHEN state ->> 'unreported_entry' IS NOT NULL
            THEN json_object('saved', state -> 'unreported_entry')
        ELSE '"pending"'
    END),
    '$.budget_state', json_set(json_remove(coalesce(state -> 'purse', '{}'), '$.asked'),
        '$.queued', state -> '$.purse.asked'),
    '$.calls', json((
        SELECT json_group_array(
            json_set(json_remove(value, '$.duty'), '$.task_command', value -> 'duty') ORDER BY key)
        FROM json_each(state, '$.calls'))),
    '$.needs_setup', json(coalesce(state -> 'owes_setup', 'false')),
    '$.needs_compaction', json(coalesce(state -> 'owes_compaction', 'false')),
    '$.run.needs_validation', json(coalesce(state -> '$.run.owes_validation', 'false')),
    '$.run.start_seq', coalesce(state ->> '$.run.ticket', 0),
    '$.run.loop_detector', json(coalesce(state -> '$.run.rut', '{}')))
WHERE json_valid(state);

UPDATE agent_states SET state = json_remove(state,
    '$.life', '$.pause', '$.paused', '$.stalled_on', '$.probing', '$.busy', '$.refreshes_cache',
    '$.reported', '$.unreported_entry', '$.purse', '$.owes_request', '$.owes_setup',
    '$.owes_compaction', '$.run.owes_validation', '$.run.ticket', '$.run.rut')
WHERE json_valid(state);

ALTER TABLE outbox RENAME COLUMN letter TO message;
DROP INDEX waiting_letters;
DROP INDEX closed_letters;
CREATE INDEX waiting_messages ON outbox (target, id) WHERE message IS NOT NULL;
CREATE INDEX finished_messages ON outbox (queued_at) WHERE message IS NULL;
