-- Format 2: tenants, waiting, the ledger, schedules and evaluations. A released file never changes.
-- A tenant's run and session ids are stored with the tenant in them, and '' stands for no tenant.

ALTER TABLE retinue_runs ADD tenant TEXT NOT NULL DEFAULT '';
ALTER TABLE retinue_runs ADD trial TEXT;
ALTER TABLE retinue_runs ADD forked_from TEXT;
ALTER TABLE retinue_runs ADD wake REAL;
ALTER TABLE retinue_runs ADD score REAL;
ALTER TABLE retinue_runs ADD feedback BLOB;
ALTER TABLE retinue_sessions ADD tenant TEXT NOT NULL DEFAULT '';
CREATE INDEX retinue_runs_by_tenant ON retinue_runs (tenant) WHERE tenant <> '';
CREATE INDEX retinue_runs_by_trial ON retinue_runs (trial) WHERE trial IS NOT NULL;
CREATE INDEX retinue_runs_by_wake ON retinue_runs (member, wake) WHERE wake IS NOT NULL;
CREATE INDEX retinue_runs_with_feedback ON retinue_runs (tenant) WHERE feedback IS NOT NULL;

-- The signals and the approvers that each paused run waits for, and 'person' if it asks anyone.
CREATE TABLE retinue_waits (run INTEGER NOT NULL, label TEXT NOT NULL, PRIMARY KEY (run, label)) WITHOUT ROWID;
CREATE INDEX retinue_waits_by_label ON retinue_waits (label, run);
INSERT INTO retinue_waits SELECT position, 'person' FROM retinue_runs WHERE status = 'paused';

CREATE TABLE retinue_mail (
    run INTEGER NOT NULL,
    number INTEGER NOT NULL,
    name TEXT,
    label TEXT,
    dedupe TEXT,
    time REAL NOT NULL,
    data BLOB NOT NULL,
    PRIMARY KEY (run, number)
);
CREATE UNIQUE INDEX retinue_mail_once ON retinue_mail (run, dedupe) WHERE dedupe IS NOT NULL;

-- A line for each model call. It is `priced`, and added to its hour's total, when the ledger is next read.
CREATE TABLE retinue_ledger (
    id INTEGER PRIMARY KEY,
    priced INTEGER NOT NULL DEFAULT 0,
    tenant TEXT NOT NULL,
    user_id TEXT,
    trial TEXT,
    time REAL NOT NULL,
    member TEXT NOT NULL,
    provider TEXT NOT NULL,
    model TEXT NOT NULL,
    calls INTEGER NOT NULL,
    input_tokens INTEGER NOT NULL,
    output_tokens INTEGER NOT NULL,
    cached_tokens INTEGER NOT NULL,
    cache_write_tokens INTEGER NOT NULL,
    reasoning_tokens INTEGER NOT NULL,
    cost REAL
);
CREATE INDEX retinue_ledger_unpriced ON retinue_ledger (tenant, user_id) WHERE NOT priced;
CREATE INDEX retinue_ledger_by_time ON retinue_ledger (tenant, time) WHERE priced;
CREATE INDEX retinue_ledger_by_user ON retinue_ledger (tenant, user_id, time) WHERE priced AND user_id IS NOT NULL;

CREATE TABLE retinue_hours (
    tenant TEXT NOT NULL,
    hour INTEGER NOT NULL,
    tokens INTEGER NOT NULL,
    cost REAL NOT NULL,
    PRIMARY KEY (tenant, hour)
) WITHOUT ROWID;

-- The runs that have counted against a quota of runs.
CREATE TABLE retinue_starts (run INTEGER PRIMARY KEY, tenant TEXT NOT NULL, time REAL NOT NULL);
CREATE INDEX retinue_starts_by_time ON retinue_starts (tenant, time);

CREATE TABLE retinue_schedules (
    slot TEXT NOT NULL PRIMARY KEY,
    id TEXT NOT NULL,
    tenant TEXT NOT NULL,
    user_id TEXT,
    member TEXT NOT NULL,
    next_time REAL,
    stamp INTEGER,
    definition BLOB NOT NULL
);
CREATE INDEX retinue_schedules_by_time ON retinue_schedules (member, next_time);
CREATE INDEX retinue_schedules_by_tenant ON retinue_schedules (tenant);

CREATE TABLE retinue_evaluations (
    slot TEXT NOT NULL,
    item_slot TEXT NOT NULL,
    tenant TEXT NOT NULL,
    user_id TEXT,
    item TEXT NOT NULL,
    data BLOB NOT NULL,
    PRIMARY KEY (slot, item_slot)
);
CREATE INDEX retinue_evaluations_by_item ON retinue_evaluations (item_slot);
CREATE INDEX retinue_evaluations_by_user ON retinue_evaluations (user_id) WHERE user_id IS NOT NULL;

-- Enter the model calls that format 1 has in its journals. A reply that was stored as a draft for its hooks is in the
-- step's next record too, and a fork has copies of its original's records. Each counts once.
INSERT INTO retinue_ledger (
    tenant, user_id, time, member, provider, model, calls, input_tokens, output_tokens, cached_tokens,
    cache_write_tokens, reasoning_tokens, cost
)
WITH records AS (
    SELECT run, seq, CAST(data AS TEXT) AS record FROM retinue_entries
    WHERE (CAST(substr(data, 1, 40) AS TEXT) LIKE '{"event":{"type":"model_call_completed"%'
        OR CAST(substr(data, 1, 40) AS TEXT) LIKE '{"event":{"type":"call_failed"%')
), replies AS (
    SELECT run, seq, json_extract(record, '$.event.time') AS time, json_extract(record, '$.role') AS role,
        json_extract(record, '$.event.run_id', '$.event.step') AS step,
        coalesce(json_extract(record, '$.event.response.usage._charges'), json_extract(record, '$.event.usage._charges'))
            AS charges
    FROM records WHERE json_valid(record)
), ordered AS (
    SELECT *, lag(role) OVER (PARTITION BY run, step ORDER BY seq) AS earlier FROM replies WHERE charges IS NOT NULL
), paid AS (
    SELECT min(run) AS run, time, charges FROM ordered WHERE earlier IS NOT 'draft' GROUP BY time, seq, step, charges
)
SELECT '', user_id, time, json_extract(value, '$[0]'), json_extract(value, '$[1]'),
    ltrim(json_extract(value, '$[2]'), '\'), json_extract(value, '$[3]'), json_extract(value, '$[4]'),
    json_extract(value, '$[5]'), json_extract(value, '$[6]'), json_extract(value, '$[7]'), json_extract(value, '$[8]'),
    json_extract(value, '$[9]')
FROM paid JOIN retinue_runs ON position = run, json_each(charges) ORDER BY time;
