-- Format 2: the functions that change runs. The rules at the top of format_1.sql hold for them.
-- `charges` has an element for each entry: NULL, or what retinue_charge takes.

DROP FUNCTION
    retinue_create(
        text, text, text, text, bytea, bytea, text, bytea, float8, float8, boolean, boolean, text, text, bigint, bigint,
        bigint[], bytea[]),
    retinue_append(bigint[], bigint[], bigint[], bytea[]),
    retinue_release(bigint, bigint, text, text, float8, bytea, bytea, text, boolean, boolean, bytea, bigint[], bytea[]),
    retinue_delete(text, text, text, boolean);

-- Gives the new run's position, or NULL if the id is taken.
CREATE FUNCTION retinue_create(
    _run_id text, _member text, _session_id text, _user_id text, _metadata bytea, _request bytea, _status text,
    _outcome bytea, _created float8, _updated float8, _managed boolean, _closed boolean, _alias text,
    _tenant text, _trial text, _forked_from text, _labels text, _owner bigint, _stamp bigint,
    seqs bigint[], datas bytea[], charges json[]
) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    r retinue_runs;
    s retinue_sessions;
    new_session boolean := false;
    made bigint;
BEGIN
    SELECT * INTO r FROM retinue_runs WHERE left(run_id, 100) = left(_run_id, 100);
    IF FOUND THEN
        RETURN CASE WHEN r.stamp = _stamp THEN r.position END;
    END IF;
    WHILE _session_id IS NOT NULL AND s.session_id IS NULL LOOP
        INSERT INTO retinue_sessions (session_id, user_id, tenant) VALUES (_session_id, _user_id, _tenant)
        ON CONFLICT DO NOTHING;
        new_session := FOUND;
        s := retinue_lock_session(_session_id);
    END LOOP;
    IF _session_id IS NOT NULL AND s.user_id IS DISTINCT FROM _user_id THEN
        RAISE SQLSTATE 'RT404';
    END IF;
    INSERT INTO retinue_runs VALUES (
        DEFAULT, (_owner IS NOT NULL)::int, _owner, _stamp, _created, _updated, _managed, _closed, _run_id, _member,
        _session_id, _user_id, _alias, _status, NULL, _labels, _metadata, _request, _outcome, _tenant, _trial,
        _forked_from
    ) ON CONFLICT DO NOTHING RETURNING position INTO made;
    IF made IS NULL THEN
        DELETE FROM retinue_sessions WHERE new_session AND left(session_id, 100) = left(_session_id, 100);
        RETURN (SELECT position FROM retinue_runs WHERE left(run_id, 100) = left(_run_id, 100) AND stamp = _stamp);
    END IF;
    INSERT INTO retinue_entries SELECT made, * FROM unnest(seqs, datas);
    PERFORM retinue_charge(made, list) FROM unnest(charges) AS list WHERE list IS NOT NULL;
    RETURN made;
END $$;

-- Appends to many journals, and gives the claims that still hold. The lock makes a takeover come wholly before
-- the append or wholly after it. An entry that is already there was charged when it was added.
CREATE FUNCTION retinue_append(runs bigint[], epochs bigint[], seqs bigint[], datas bytea[], charges json[])
RETURNS TABLE (held bigint, held_epoch bigint) LANGUAGE plpgsql AS $$
BEGIN
    RETURN QUERY WITH owned AS MATERIALIZED (
        SELECT position, epoch FROM retinue_runs WHERE position = ANY (runs) ORDER BY position FOR SHARE
    ), given AS (
        SELECT e.* FROM unnest(runs, epochs, seqs, datas, charges) AS e (run, epoch, seq, data, list)
        JOIN owned ON (owned.position, owned.epoch) = (e.run, e.epoch)
    ), added AS (
        INSERT INTO retinue_entries SELECT run, seq, data FROM given ON CONFLICT DO NOTHING RETURNING run, seq
    ), charged AS MATERIALIZED (
        SELECT count(retinue_charge(run, list)) FROM given JOIN added USING (run, seq) WHERE list IS NOT NULL
    ) SELECT owned.* FROM owned, charged;
END $$;

-- `_waits` replaces the run's labels, unless it is NULL. `_seen` is NULL if no mail can wake the run.
CREATE FUNCTION retinue_release(
    _position bigint, _epoch bigint, _session_id text, _status text, _updated float8, _outcome bytea, _request bytea,
    _alias text, _managed boolean, _close boolean, turn bytea, seqs bigint[], datas bytea[], charges json[],
    _waits text[], _until float8, _seen bigint
) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    s retinue_sessions;
    mine text;
BEGIN
    IF _close AND _session_id IS NOT NULL THEN
        s := retinue_lock_session(_session_id);
    END IF;
    UPDATE retinue_runs SET owner = NULL, status = _status, updated = _updated, closed = closed OR _close,
        outcome = coalesce(_outcome, outcome), request = coalesce(_request, request),
        alias = coalesce(_alias, alias), managed = coalesce(_managed, managed)
    WHERE position = _position AND epoch = _epoch AND owner IS NOT NULL RETURNING run_id INTO mine;
    IF NOT FOUND THEN
        -- The time is the caller's own, so finding it means that this very release has landed already.
        PERFORM FROM retinue_runs WHERE position = _position AND updated = _updated;
        IF FOUND THEN
            RETURN;
        END IF;
        RAISE SQLSTATE 'RT412';
    END IF;
    INSERT INTO retinue_entries SELECT _position, * FROM unnest(seqs, datas);
    PERFORM retinue_charge(_position, list) FROM unnest(charges) AS list WHERE list IS NOT NULL;
    IF _waits IS NOT NULL THEN
        -- The run's row is locked, so mail comes wholly before this or wholly after it.
        DELETE FROM retinue_waits WHERE run = _position;
        INSERT INTO retinue_waits SELECT _position, * FROM unnest(_waits);
        IF _seen IS NOT NULL THEN
            SELECT least(_until, min(time)) INTO _until FROM retinue_mail
            WHERE run = _position AND number > _seen AND (label IS NULL OR label = ANY (_waits));
        END IF;
        UPDATE retinue_runs SET wake = _until WHERE position = _position AND wake IS DISTINCT FROM _until;
    END IF;
    IF _close THEN
        DELETE FROM retinue_mail WHERE run = _position;
        DELETE FROM retinue_signals WHERE run = _position;
        IF s.open_run = mine THEN
            INSERT INTO retinue_turns VALUES (_session_id, s.turns + 1, _position, mine, turn);
            UPDATE retinue_sessions SET open_run = NULL, turns = turns + 1
            WHERE left(session_id, 100) = left(_session_id, 100);
        END IF;
    END IF;
END $$;

CREATE FUNCTION retinue_post(
    _run_id text, _name text, _label text, _dedupe text, _time float8, _data bytea, most bigint, _stamp bigint
) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    r retinue_runs;
    had bigint;
BEGIN
    SELECT * INTO r FROM retinue_runs WHERE left(run_id, 100) = left(_run_id, 100) FOR NO KEY UPDATE;
    IF NOT FOUND THEN
        RAISE SQLSTATE 'RT404';
    ELSIF r.closed THEN
        RETURN 'closed';
    ELSIF EXISTS (SELECT FROM retinue_mail WHERE run = r.position AND stamp = _stamp) THEN
        RETURN 'stored';
    ELSIF EXISTS (SELECT FROM retinue_mail WHERE run = r.position AND dedupe = _dedupe) THEN
        RETURN 'duplicate';
    END IF;
    SELECT coalesce(max(number), 0) INTO had FROM retinue_mail WHERE run = r.position;
    IF had >= most THEN
        RETURN 'full';
    END IF;
    INSERT INTO retinue_mail VALUES (r.position, had + 1, _name, _label, _dedupe, _time, _data, _stamp);
    UPDATE retinue_runs SET wake = least(wake, _time) WHERE position = r.position AND status <> 'failed'
        AND (_label IS NULL OR EXISTS (SELECT FROM retinue_waits WHERE run = r.position AND label = _label));
    RETURN 'stored';
END $$;

-- Exactly one of the three ids is given.
CREATE FUNCTION retinue_delete(_run_id text, _session_id text, _user_id text, _tenant text, doubt boolean)
RETURNS integer LANGUAGE plpgsql SET plan_cache_mode = force_custom_plan AS $$
DECLARE
    r retinue_runs;
    names text[];
    sessions text[];
    erased integer := 0;
BEGIN
    sessions := ARRAY(
        SELECT left(session_id, 100) FROM retinue_sessions
        WHERE left(session_id, 100) = left(_session_id, 100)
            OR left(user_id, 100) = left(_user_id, 100) AND tenant = _tenant
        ORDER BY 1 FOR UPDATE);
    PERFORM retinue_lock_session(session_id) FROM retinue_runs WHERE left(run_id, 100) = left(_run_id, 100);
    names := ARRAY(
        SELECT left(run_id, 100) FROM retinue_runs WHERE left(run_id, 100) = left(_run_id, 100)
            OR left(session_id, 100) = left(_session_id, 100)
            OR left(user_id, 100) = left(_user_id, 100) AND tenant = _tenant);
    FOR r IN SELECT * FROM retinue_runs WHERE left(run_id, 100) = ANY (names) OR left(alias, 100) = ANY (names)
        ORDER BY position FOR UPDATE
    LOOP
        IF r.owner IS NOT NULL AND (doubt OR retinue_alive(r.owner)) THEN
            RAISE SQLSTATE 'RT409' USING MESSAGE = r.run_id;
        END IF;
        erased := erased + (r.alias IS NULL)::int;
        DELETE FROM retinue_entries WHERE run = r.position;
        DELETE FROM retinue_signals WHERE run = r.position;
        DELETE FROM retinue_mail WHERE run = r.position;
        DELETE FROM retinue_waits WHERE run = r.position;
        DELETE FROM retinue_memories WHERE run = left(r.run_id, 100);
        DELETE FROM retinue_runs WHERE position = r.position;
        UPDATE retinue_sessions SET open_run = nullif(open_run, r.run_id), revision = DEFAULT
        WHERE _run_id IS NOT NULL AND left(session_id, 100) = left(r.session_id, 100);
    END LOOP;
    DELETE FROM retinue_turns WHERE left(session, 100) = ANY (sessions);
    DELETE FROM retinue_sessions WHERE left(session_id, 100) = ANY (sessions);
    IF _user_id IS NOT NULL THEN
        -- The calls stay in the tenant's totals, as nobody's.
        PERFORM pg_advisory_xact_lock(1383362165, 1);
        UPDATE retinue_ledger SET user_id = NULL
        WHERE NOT priced AND tenant = _tenant AND left(user_id, 100) = left(_user_id, 100);
        UPDATE retinue_ledger SET user_id = NULL
        WHERE priced AND tenant = _tenant AND left(user_id, 100) = left(_user_id, 100);
        DELETE FROM retinue_memories WHERE owner = left(_tenant, 100) || chr(9) || left(_user_id, 100);
        DELETE FROM retinue_schedules WHERE tenant = _tenant AND user_id = _user_id;
        DELETE FROM retinue_evaluations
        WHERE tenant = _tenant AND left(user_id, 100) = left(_user_id, 100) AND user_id = _user_id;
    END IF;
    RETURN erased;
END $$;
