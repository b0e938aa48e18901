-- Format 2, last. A function keeps its plans, and one made while a table was small would go on scanning it as it grew.
-- A connection's own settings prevent that, but a connection through a pooler can have none.
DO $$
DECLARE
    name regprocedure;
BEGIN
    FOR name IN SELECT p.oid FROM pg_proc p JOIN pg_language l ON l.oid = prolang JOIN pg_namespace n ON n.oid = pronamespace
        WHERE proname LIKE 'retinue\_%' AND lanname = 'plpgsql' AND nspname = current_schema
    LOOP
        EXECUTE format('ALTER FUNCTION %s SET enable_seqscan = off SET jit = off', name);
    END LOOP;
END $$;
