-- Format 2: what Knowledge and Memory keep. A released file never changes. SQLite's file explains the columns.

CREATE TABLE retinue_collections (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    name text NOT NULL,
    tenant text NOT NULL,
    passages bigint NOT NULL DEFAULT 0,
    terms bigint NOT NULL DEFAULT 0,
    revision bigint NOT NULL DEFAULT 0,
    UNIQUE (name, tenant)
);

CREATE TABLE retinue_documents (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    collection bigint NOT NULL,
    root text NOT NULL,
    slot text NOT NULL,
    labels text NOT NULL,
    digest text NOT NULL,
    name text NOT NULL,
    metadata bytea NOT NULL,
    UNIQUE (collection, slot, root)
);

CREATE TABLE retinue_passages (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    document bigint NOT NULL REFERENCES retinue_documents ON DELETE CASCADE,
    digest text NOT NULL,
    section text NOT NULL,
    text text NOT NULL,
    terms text NOT NULL,
    tokens tsvector NOT NULL
);
-- Ranking reads the tokens of every match, so they are the last thing to be moved out of a long row.
ALTER TABLE retinue_passages ALTER tokens SET STORAGE MAIN;
CREATE INDEX retinue_passages_by_document ON retinue_passages (document);
CREATE INDEX retinue_passages_by_token ON retinue_passages USING gin (tokens) WITH (fastupdate = off);

-- A plain array, which pgvector can compare, so that the extension may come and go.
CREATE TABLE retinue_vectors (
    passage bigint NOT NULL REFERENCES retinue_passages ON DELETE CASCADE,
    embedder text NOT NULL,
    vector real[] NOT NULL,
    PRIMARY KEY (passage, embedder)
);

CREATE TABLE retinue_memories (
    owner text NOT NULL,
    id text NOT NULL,
    digest text NOT NULL,
    run text NOT NULL,
    run_id text NOT NULL,
    created double precision NOT NULL,
    updated double precision NOT NULL,
    text text NOT NULL,
    embedder text,
    vector bytea,
    PRIMARY KEY (owner, id),
    UNIQUE (owner, digest)
);
CREATE INDEX retinue_memories_by_run ON retinue_memories (run);

-- Stores a document, and keeps those of its passages that have not changed. With no digest, removes it.
CREATE FUNCTION retinue_put_document(
    _collection bigint, _root text, _slot text, _labels text, _digest text, _name text, _metadata bytea,
    digests text[], sections text[], texts text[], _terms text[], _tokens text[]
) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    _document bigint;
BEGIN
    PERFORM FROM retinue_collections WHERE id = _collection FOR UPDATE;
    INSERT INTO retinue_documents (collection, root, slot, labels, digest, name, metadata)
    VALUES (_collection, _root, _slot, _labels, coalesce(_digest, ''), _name, _metadata)
    ON CONFLICT (collection, slot, root)
    DO UPDATE SET labels = excluded.labels, digest = excluded.digest, metadata = excluded.metadata
    RETURNING id INTO _document;
    WITH gone AS (
        DELETE FROM retinue_passages WHERE document = _document AND digest NOT IN (SELECT unnest(digests))
        RETURNING -1 AS sign, terms
    ), added AS (
        INSERT INTO retinue_passages (document, digest, section, text, terms, tokens)
        SELECT _document, given.digest, given.section, given.text, given.terms, given.tokens::tsvector
        FROM unnest(digests, sections, texts, _terms, _tokens) AS given (digest, section, text, terms, tokens)
        WHERE given.digest NOT IN (SELECT digest FROM retinue_passages WHERE document = _document)
        RETURNING 1 AS sign, terms
    ), change AS (
        SELECT coalesce(sum(sign), 0) AS passages,
            coalesce(sum(sign * cardinality(string_to_array(terms, ' '))), 0) AS terms
        FROM (TABLE gone UNION ALL TABLE added) AS changed
    )
    UPDATE retinue_collections c
    SET passages = c.passages + change.passages, terms = c.terms + change.terms, revision = c.revision + 1
    FROM change WHERE id = _collection;
    DELETE FROM retinue_documents WHERE id = _document AND _digest IS NULL;
    RETURN _document;
END $$;
