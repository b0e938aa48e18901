-- Format 1. A released file never changes: add format_2.sql.
--
-- Each write is one statement, so a client that freezes holds no row lock. Sessions are locked before runs.
-- A write can be sent twice, when a connection drops and the first may have landed: `stamp` tells the two apart.
-- Errors: RT404 not found, RT409 the run is alive (the message is its id), RT412 the epoch is stale.

CREATE TABLE retinue_format (version integer NOT NULL, secret text NOT NULL DEFAULT gen_random_uuid());
INSERT INTO retinue_format VALUES (0);

CREATE TABLE retinue_runs (
    position bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    epoch bigint NOT NULL,
    owner bigint,
    stamp bigint NOT NULL,
    created double precision NOT NULL,
    updated double precision NOT NULL,
    managed boolean NOT NULL,
    closed boolean NOT NULL,
    run_id text COLLATE "C" NOT NULL,
    member text NOT NULL,
    session_id text COLLATE "C",
    user_id text COLLATE "C",
    alias text COLLATE "C",
    status text NOT NULL,
    status_before_claim text,
    labels text NOT NULL,
    metadata bytea NOT NULL,
    request bytea NOT NULL,
    outcome bytea NOT NULL
);
-- An index entry has a size limit, and the first 100 characters of a packed name are unique.
CREATE UNIQUE INDEX ON retinue_runs (left(run_id, 100));
CREATE INDEX ON retinue_runs (left(session_id, 100), position) WHERE session_id IS NOT NULL;
CREATE INDEX ON retinue_runs (left(user_id, 100), position) WHERE user_id IS NOT NULL;
CREATE INDEX ON retinue_runs (left(alias, 100)) WHERE alias IS NOT NULL;
CREATE INDEX ON retinue_runs (status, position) WHERE status IN ('queued', 'running', 'paused', 'failed');

CREATE TABLE retinue_entries (run bigint, seq bigint, data bytea NOT NULL, PRIMARY KEY (run, seq));

CREATE TABLE retinue_signals (
    id bigint GENERATED ALWAYS AS IDENTITY,
    run bigint,
    stamp bigint,
    data bytea NOT NULL,
    PRIMARY KEY (run, stamp)
);

CREATE TABLE retinue_sessions (
    session_id text COLLATE "C" NOT NULL,
    user_id text COLLATE "C",
    open_run text COLLATE "C",
    turns integer NOT NULL DEFAULT 0,
    revision text NOT NULL DEFAULT gen_random_uuid()
);
CREATE UNIQUE INDEX ON retinue_sessions (left(session_id, 100));
CREATE INDEX ON retinue_sessions (left(user_id, 100)) WHERE user_id IS NOT NULL;

CREATE TABLE retinue_turns (
    session text COLLATE "C" NOT NULL,
    number integer NOT NULL,
    run bigint NOT NULL,
    run_id text NOT NULL,
    data bytea NOT NULL
);
CREATE UNIQUE INDEX ON retinue_turns (left(session, 100), number);

-- An owner lives while it holds the advisory lock with its number. The number's high bits say when it was made.
CREATE FUNCTION retinue_new_owner() RETURNS bigint LANGUAGE sql AS $$
    SELECT (extract(epoch FROM clock_timestamp()) * 1000)::bigint << 20 | (random() * 1048575)::bigint
$$;

-- A restart drops every lock, so owners from before it get five seconds to take theirs again.
CREATE FUNCTION retinue_alive(owner bigint) RETURNS boolean LANGUAGE sql AS $$
    SELECT owner IS NOT NULL AND (
        NOT pg_try_advisory_xact_lock_shared(owner)
        OR owner >> 20 < extract(epoch FROM pg_postmaster_start_time()) * 1000
            AND clock_timestamp() < pg_postmaster_start_time() + interval '5 seconds')
$$;

CREATE FUNCTION retinue_lock_session(name text) RETURNS retinue_sessions LANGUAGE plpgsql AS $$
DECLARE
    s retinue_sessions;
BEGIN
    SELECT * INTO s FROM retinue_sessions WHERE left(session_id, 100) = left(name, 100) FOR UPDATE;
    RETURN s;
END $$;

-- Gives the new run's position, or NULL if the id is taken.
CREATE FUNCTION retinue_create(
    _run_id text, _member text, _session_id text, _user_id text, _metadata bytea, _request bytea, _status text,
    _outcome bytea, _created float8, _updated float8, _managed boolean, _closed boolean, _alias text,
    _labels text, _owner bigint, _stamp bigint, seqs bigint[], datas bytea[]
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
        INSERT INTO retinue_sessions VALUES (_session_id, _user_id) ON CONFLICT DO NOTHING;
        new_session := FOUND;
        s := retinue_lock_session(_session_id);
    END LOOP;
    IF _session_id IS NOT NULL AND s.user_id IS DISTINCT FROM _user_id THEN
        RAISE SQLSTATE 'RT404';
    END IF;
    INSERT INTO retinue_runs VALUES (
        DEFAULT, (_owner IS NOT NULL)::int, _owner, _stamp, _created, _updated, _managed, _closed, _run_id, _member,
        _session_id, _user_id, _alias, _status, NULL, _labels, _metadata, _request, _outcome
    ) ON CONFLICT DO NOTHING RETURNING position INTO made;
    IF made IS NULL THEN
        DELETE FROM retinue_sessions WHERE new_session AND left(session_id, 100) = left(_session_id, 100);
        RETURN (SELECT position FROM retinue_runs WHERE left(run_id, 100) = left(_run_id, 100) AND stamp = _stamp);
    END IF;
    INSERT INTO retinue_entries SELECT made, * FROM unnest(seqs, datas);
    RETURN made;
END $$;

-- `doubt` means that the caller has just lost its own connection, and so takes nobody for dead.
CREATE FUNCTION retinue_claim(
    _run_id text, _force boolean, _status text, _owner bigint, _stamp bigint, doubt boolean,
    OUT r retinue_runs, OUT signals bytea[]
) LANGUAGE plpgsql AS $$
BEGIN
    SELECT * INTO r FROM retinue_runs WHERE left(run_id, 100) = left(_run_id, 100) FOR NO KEY UPDATE;
    IF NOT FOUND THEN
        RAISE SQLSTATE 'RT404';
    END IF;
    IF r.stamp <> _stamp THEN
        IF r.owner IS NOT NULL THEN
            IF NOT _force AND (doubt OR retinue_alive(r.owner)) THEN
                RAISE SQLSTATE 'RT409' USING MESSAGE = r.run_id;
            END IF;
            PERFORM pg_notify('retinue_owner_' || r.owner, '');
        END IF;
        IF r.closed OR r.status = 'queued' AND EXISTS (
            SELECT FROM retinue_sessions
            WHERE left(session_id, 100) = left(r.session_id, 100) AND open_run IS DISTINCT FROM _run_id
        ) THEN
            _status := NULL;
        END IF;
        UPDATE retinue_runs SET epoch = epoch + 1, owner = _owner, stamp = _stamp, status_before_claim = status,
            status = coalesce(_status, status)
        WHERE position = r.position RETURNING * INTO r;
    END IF;
    r.status := r.status_before_claim;
    signals := ARRAY(SELECT data FROM retinue_signals WHERE run = r.position ORDER BY id);
END $$;

-- Appends to many journals, and gives the claims that still hold. The lock makes a takeover come wholly before
-- the append or wholly after it.
CREATE FUNCTION retinue_append(runs bigint[], epochs bigint[], seqs bigint[], datas bytea[])
RETURNS TABLE (held bigint, held_epoch bigint) LANGUAGE plpgsql AS $$
BEGIN
    RETURN QUERY WITH owned AS MATERIALIZED (
        SELECT position, epoch FROM retinue_runs WHERE position = ANY (runs) ORDER BY position FOR SHARE
    ), added AS (
        INSERT INTO retinue_entries SELECT e.run, e.seq, e.data
        FROM unnest(runs, epochs, seqs, datas) AS e (run, epoch, seq, data)
        JOIN owned ON (owned.position, owned.epoch) = (e.run, e.epoch)
        ON CONFLICT DO NOTHING
    ) SELECT * FROM owned;
END $$;

-- Gives the session, or else the run in the way.
CREATE FUNCTION retinue_take_turn(
    _position bigint, _epoch bigint, _session_id text, doubt boolean,
    OUT s retinue_sessions, OUT r retinue_runs, OUT alive boolean
) LANGUAGE plpgsql AS $$
DECLARE
    mine text;
BEGIN
    s := retinue_lock_session(_session_id);
    SELECT run_id INTO mine FROM retinue_runs WHERE position = _position AND epoch = _epoch FOR NO KEY UPDATE;
    IF NOT FOUND THEN
        RAISE SQLSTATE 'RT412';
    ELSIF s.session_id IS NULL THEN
        RAISE SQLSTATE 'RT404';
    END IF;
    IF s.open_run IS DISTINCT FROM mine THEN
        FOR r IN (SELECT * FROM retinue_runs WHERE left(run_id, 100) = left(s.open_run, 100)) UNION ALL (
            SELECT * FROM retinue_runs
            WHERE s.open_run IS NULL AND left(session_id, 100) = left(_session_id, 100) AND session_id IS NOT NULL
                AND status = 'queued' AND position < _position
            ORDER BY position
        ) LOOP
            alive := r.owner IS NOT NULL AND (doubt OR retinue_alive(r.owner));
            IF alive OR r.managed OR r.run_id = s.open_run THEN
                RETURN;
            END IF;
        END LOOP;
        r := NULL;
        s.open_run := mine;
        UPDATE retinue_sessions SET open_run = mine WHERE left(session_id, 100) = left(_session_id, 100);
    END IF;
    UPDATE retinue_runs SET status = 'running' WHERE position = _position AND status <> 'running';
END $$;

CREATE FUNCTION retinue_release(
    _position bigint, _epoch bigint, _session_id text, _status text, _updated float8, _outcome bytea, _request bytea,
    _alias text, _managed boolean, _close boolean, turn bytea, seqs bigint[], datas bytea[]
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
    IF _close THEN
        DELETE FROM retinue_signals WHERE run = _position;
        IF s.open_run = mine THEN
            INSERT INTO retinue_turns VALUES (_session_id, s.turns + 1, _position, mine, turn);
            UPDATE retinue_sessions SET open_run = NULL, turns = turns + 1
            WHERE left(session_id, 100) = left(_session_id, 100);
        END IF;
    END IF;
END $$;

CREATE FUNCTION retinue_signal(_run_id text, _data bytea, _stamp bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    r retinue_runs;
BEGIN
    -- The lock makes a run's signals commit in the order of their ids.
    SELECT * INTO r FROM retinue_runs WHERE left(run_id, 100) = left(_run_id, 100) AND NOT closed FOR NO KEY UPDATE;
    IF FOUND THEN
        INSERT INTO retinue_signals VALUES (DEFAULT, r.position, _stamp, _data) ON CONFLICT DO NOTHING;
        PERFORM pg_notify('retinue_owner_' || r.owner, '') WHERE r.owner IS NOT NULL;
    END IF;
END $$;

-- Exactly one of the three names is given.
CREATE FUNCTION retinue_delete(_run_id text, _session_id text, _user_id text, doubt boolean)
RETURNS integer LANGUAGE plpgsql SET plan_cache_mode = force_custom_plan AS $$
DECLARE
    r retinue_runs;
    names text[];
    sessions text[];
    erased integer := 0;
BEGIN
    sessions := ARRAY(
        SELECT left(session_id, 100) FROM retinue_sessions
        WHERE left(session_id, 100) = left(_session_id, 100) OR left(user_id, 100) = left(_user_id, 100)
        ORDER BY 1 FOR UPDATE);
    PERFORM retinue_lock_session(session_id) FROM retinue_runs WHERE left(run_id, 100) = left(_run_id, 100);
    names := ARRAY(
        SELECT left(run_id, 100) FROM retinue_runs WHERE left(run_id, 100) = left(_run_id, 100)
            OR left(session_id, 100) = left(_session_id, 100) OR left(user_id, 100) = left(_user_id, 100));
    FOR r IN SELECT * FROM retinue_runs WHERE left(run_id, 100) = ANY (names) OR left(alias, 100) = ANY (names)
        ORDER BY position FOR UPDATE
    LOOP
        IF r.owner IS NOT NULL AND (doubt OR retinue_alive(r.owner)) THEN
            RAISE SQLSTATE 'RT409' USING MESSAGE = r.run_id;
        END IF;
        erased := erased + (r.alias IS NULL)::int;
        DELETE FROM retinue_entries WHERE run = r.position;
        DELETE FROM retinue_signals WHERE run = r.position;
        DELETE FROM retinue_runs WHERE position = r.position;
        UPDATE retinue_sessions SET open_run = nullif(open_run, r.run_id), revision = DEFAULT
        WHERE _run_id IS NOT NULL AND left(session_id, 100) = left(r.session_id, 100);
    END LOOP;
    DELETE FROM retinue_turns WHERE left(session, 100) = ANY (sessions);
    DELETE FROM retinue_sessions WHERE left(session_id, 100) = ANY (sessions);
    RETURN erased;
END $$;
