-- Format 2: tenants, waiting, the ledger, schedules and evaluations. A released file never changes.
-- A tenant's run and session ids are stored with the tenant in them, and '' stands for no tenant.
-- The functions that change runs are in format_2_runs.sql. 1383362165, in an advisory lock, is "Rtnu".

ALTER TABLE retinue_runs
    ADD tenant text COLLATE "C" NOT NULL DEFAULT '',
    ADD trial text COLLATE "C",
    ADD forked_from text,
    ADD wake double precision,
    ADD score double precision,
    ADD feedback bytea;
ALTER TABLE retinue_sessions ADD tenant text COLLATE "C" NOT NULL DEFAULT '';
CREATE INDEX ON retinue_runs (tenant, position) WHERE tenant <> '';
CREATE INDEX ON retinue_runs (left(trial, 100), position) WHERE trial IS NOT NULL;
CREATE INDEX ON retinue_runs (left(member, 100), wake, position) WHERE wake IS NOT NULL;
CREATE INDEX ON retinue_runs (tenant, position) WHERE feedback IS NOT NULL;

-- The signals and the approvers that each paused run waits for, and 'person' if it asks anyone.
CREATE TABLE retinue_waits (run bigint, label text COLLATE "C", PRIMARY KEY (run, label));
CREATE INDEX ON retinue_waits (label, run);
INSERT INTO retinue_waits SELECT position, 'person' FROM retinue_runs WHERE status = 'paused';

CREATE TABLE retinue_mail (
    run bigint,
    number bigint,
    name text,
    label text COLLATE "C",
    dedupe text COLLATE "C",
    time double precision NOT NULL,
    data bytea NOT NULL,
    stamp bigint NOT NULL,
    PRIMARY KEY (run, number)
);
CREATE UNIQUE INDEX ON retinue_mail (run, dedupe) WHERE dedupe IS NOT NULL;

-- A line for each model call. It is `priced`, and added to its hour's total, when the ledger is next read.
CREATE TABLE retinue_ledger (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    priced boolean NOT NULL DEFAULT false,
    tenant text COLLATE "C" NOT NULL,
    user_id text COLLATE "C",
    trial text COLLATE "C",
    time double precision NOT NULL,
    member text NOT NULL,
    provider text NOT NULL,
    model text NOT NULL,
    calls bigint NOT NULL,
    input_tokens bigint NOT NULL,
    output_tokens bigint NOT NULL,
    cached_tokens bigint NOT NULL,
    cache_write_tokens bigint NOT NULL,
    reasoning_tokens bigint NOT NULL,
    cost double precision
);
CREATE INDEX ON retinue_ledger (tenant, left(user_id, 100)) WHERE NOT priced;
CREATE INDEX ON retinue_ledger (tenant, time) WHERE priced;
CREATE INDEX ON retinue_ledger (tenant, left(user_id, 100), time) WHERE priced AND user_id IS NOT NULL;

CREATE TABLE retinue_hours (
    tenant text COLLATE "C",
    hour bigint,
    tokens bigint NOT NULL,
    cost double precision NOT NULL,
    PRIMARY KEY (tenant, hour)
);

-- The runs that have counted against a quota of runs.
CREATE TABLE retinue_starts (run bigint PRIMARY KEY, tenant text COLLATE "C" NOT NULL, time double precision NOT NULL);
CREATE INDEX ON retinue_starts (tenant, time);

CREATE TABLE retinue_schedules (
    slot text COLLATE "C" PRIMARY KEY,
    id text NOT NULL,
    tenant text COLLATE "C" NOT NULL,
    user_id text COLLATE "C",
    member text NOT NULL,
    next_time double precision,
    stamp bigint,
    definition bytea NOT NULL
);
CREATE INDEX ON retinue_schedules (member, next_time);
CREATE INDEX ON retinue_schedules (tenant);

CREATE TABLE retinue_evaluations (
    slot text COLLATE "C",
    item_slot text COLLATE "C",
    tenant text COLLATE "C" NOT NULL,
    user_id text COLLATE "C",
    item text NOT NULL,
    data bytea NOT NULL,
    PRIMARY KEY (slot, item_slot)
);
CREATE INDEX ON retinue_evaluations (item_slot);
CREATE INDEX ON retinue_evaluations (left(user_id, 100)) WHERE user_id IS NOT NULL;

-- Enters a run's charges, each of which is an array of the ledger's last ten columns and then its time.
CREATE FUNCTION retinue_charge(_run bigint, charges json, _time float8 DEFAULT NULL) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO retinue_ledger (
        tenant, user_id, trial, time, member, provider, model, calls, input_tokens, output_tokens, cached_tokens,
        cache_write_tokens, reasoning_tokens, cost
    )
    SELECT tenant, user_id, trial, coalesce(_time, (c ->> 10)::float8), c ->> 0, c ->> 1, c ->> 2,
        n[1], n[2], n[3], n[4], n[5], n[6], (c ->> 9)::float8
    FROM retinue_runs, json_array_elements(charges) AS c,
        LATERAL (SELECT ARRAY(SELECT least((c ->> i)::numeric, 2 ^ 40) FROM generate_series(3, 8) AS i)) AS counts (n)
    WHERE position = _run;
END $$;

-- Gives lines their cost, once. The lock keeps two callers from meeting the same lines in different orders.
CREATE FUNCTION retinue_price(ids bigint[], costs float8[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(1383362165, 1);
    WITH lines AS (
        UPDATE retinue_ledger SET priced = true, cost = given.cost FROM unnest(ids, costs) AS given (id, cost)
        WHERE retinue_ledger.id = given.id AND priced IS NOT TRUE RETURNING retinue_ledger.*
    )
    INSERT INTO retinue_hours AS h
    SELECT tenant, floor(time / 3600), sum(input_tokens + output_tokens), coalesce(sum(cost), 0)
    FROM lines WHERE trial IS NULL GROUP BY 1, 2
    ON CONFLICT (tenant, hour) DO UPDATE SET tokens = h.tokens + excluded.tokens, cost = h.cost + excluded.cost;
END $$;

-- Counts a run against its tenant's quota, unless `most` have been counted since `since`. Says whether it has counted.
CREATE FUNCTION retinue_start(_run bigint, _tenant text, _time float8, since float8, most bigint) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(1383362166, hashtext(_tenant));
    INSERT INTO retinue_starts SELECT _run, _tenant, _time
    WHERE (SELECT count(*) FROM retinue_starts WHERE tenant = _tenant AND time >= since) < most ON CONFLICT DO NOTHING;
    RETURN EXISTS (SELECT FROM retinue_starts WHERE run = _run);
END $$;

-- Enter the model calls that format 1 has in its journals. A reply that was stored as a draft for its hooks is in the
-- step's next record too, and a fork has copies of its original's records. Each counts once.
-- PostgreSQL's JSON refuses NUL and lone surrogates, so they become spaces. A record that it still cannot read is left
-- out, as it must not keep the store from opening.
CREATE FUNCTION retinue_as_json(data bytea) RETURNS json LANGUAGE plpgsql AS $$
BEGIN
    RETURN regexp_replace(convert_from(data, 'UTF8'), '\\u(0000|d[89a-f]..)', '\\u0020', 'g')::json;
EXCEPTION WHEN data_exception OR program_limit_exceeded THEN
    RETURN NULL;
END $$;
WITH records AS MATERIALIZED (
    SELECT run, seq, retinue_as_json(data) AS record FROM retinue_entries
    WHERE position('"_charges"'::bytea IN data) > 0 AND (
        substr(data, 1, 39) = '{"event":{"type":"model_call_completed"'::bytea
        OR substr(data, 1, 30) = '{"event":{"type":"call_failed"'::bytea)
), replies AS (
    SELECT run, seq, (record #>> '{event,time}')::float8 AS time, record ->> 'role' AS role,
        ARRAY[record #>> '{event,run_id}', record #>> '{event,step}'] AS step,
        coalesce(record #>> '{event,response,usage,_charges}', record #>> '{event,usage,_charges}') AS charges
    FROM records
), ordered AS (
    SELECT *, lag(role) OVER (PARTITION BY run, step ORDER BY seq) AS earlier FROM replies WHERE charges IS NOT NULL
), paid AS (
    SELECT min(run) AS run, time, charges FROM ordered WHERE earlier IS DISTINCT FROM 'draft'
    GROUP BY time, seq, step, charges
)
SELECT count(retinue_charge(run, charges::json, time)) FROM paid;
DROP FUNCTION retinue_as_json;
