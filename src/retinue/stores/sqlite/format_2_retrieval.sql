-- Format 2: what Knowledge and Memory keep. A released file never changes.

-- One tenant's documents under one name. The counts are for ranking, and `revision` rises with each change.
CREATE TABLE retinue_collections (
    id INTEGER PRIMARY KEY,
    name TEXT NOT NULL,
    tenant TEXT NOT NULL,
    passages INTEGER NOT NULL DEFAULT 0,
    terms INTEGER NOT NULL DEFAULT 0,
    revision INTEGER NOT NULL DEFAULT 0,
    UNIQUE (name, tenant)
);

-- `root` is a digest of the path that a file was found under, or '' for a text that code added.
CREATE TABLE retinue_documents (
    id INTEGER PRIMARY KEY,
    collection INTEGER NOT NULL,
    root TEXT NOT NULL,
    slot TEXT NOT NULL,
    labels TEXT NOT NULL,
    digest TEXT NOT NULL,
    name TEXT NOT NULL,
    metadata BLOB NOT NULL,
    UNIQUE (collection, slot, root)
);

-- A passage never changes and its id is never used again, so a process may keep its vector.
CREATE TABLE retinue_passages (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    document INTEGER NOT NULL,
    digest TEXT NOT NULL,
    section TEXT NOT NULL,
    text TEXT NOT NULL,
    terms TEXT NOT NULL
);
CREATE INDEX retinue_passages_by_document ON retinue_passages (document);
CREATE VIRTUAL TABLE retinue_tokens USING fts5(tokens, content='', tokenize='ascii');

CREATE TABLE retinue_vectors (passage INTEGER NOT NULL, embedder TEXT NOT NULL, vector BLOB NOT NULL);
CREATE UNIQUE INDEX retinue_vectors_by_passage ON retinue_vectors (passage, embedder);

-- `owner` is the slots of the tenant and the user, with a tab between. `run` is that of the run that it came from.
CREATE TABLE retinue_memories (
    owner TEXT NOT NULL,
    id TEXT NOT NULL,
    digest TEXT NOT NULL,
    run TEXT NOT NULL,
    run_id TEXT NOT NULL,
    created REAL NOT NULL,
    updated REAL NOT NULL,
    text TEXT NOT NULL,
    embedder TEXT,
    vector BLOB,
    PRIMARY KEY (owner, id),
    UNIQUE (owner, digest)
);
CREATE INDEX retinue_memories_by_run ON retinue_memories (run);
