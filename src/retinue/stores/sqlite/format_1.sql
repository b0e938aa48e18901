-- Format 1. A released file never changes.

CREATE TABLE retinue_runs (
    position INTEGER PRIMARY KEY AUTOINCREMENT,
    epoch INTEGER NOT NULL,
    owner INTEGER,
    run_id TEXT NOT NULL UNIQUE,
    member TEXT NOT NULL,
    session_id TEXT,
    user_id TEXT,
    alias TEXT,
    status TEXT NOT NULL,
    managed INTEGER NOT NULL,
    closed INTEGER NOT NULL,
    created REAL NOT NULL,
    updated REAL NOT NULL,
    labels TEXT NOT NULL,
    metadata BLOB NOT NULL,
    request BLOB NOT NULL,
    outcome BLOB NOT NULL);
CREATE INDEX retinue_runs_by_session ON retinue_runs (session_id) WHERE session_id IS NOT NULL;
CREATE INDEX retinue_runs_by_user ON retinue_runs (user_id) WHERE user_id IS NOT NULL;
CREATE INDEX retinue_runs_by_alias ON retinue_runs (alias) WHERE alias IS NOT NULL;
CREATE INDEX retinue_runs_unfinished ON retinue_runs (status, session_id)
    WHERE status IN ('queued', 'running', 'paused', 'failed');
CREATE TABLE retinue_entries (run INTEGER NOT NULL, seq INTEGER NOT NULL, data BLOB NOT NULL);
CREATE UNIQUE INDEX retinue_entries_by_run ON retinue_entries (run, seq);
CREATE TABLE retinue_signals (id INTEGER PRIMARY KEY, run INTEGER NOT NULL, data BLOB NOT NULL);
CREATE INDEX retinue_signals_by_run ON retinue_signals (run);
CREATE TABLE retinue_sessions (
    session_id TEXT NOT NULL PRIMARY KEY,
    user_id TEXT,
    open_run TEXT,
    turns INTEGER NOT NULL,
    revision TEXT NOT NULL);
CREATE INDEX retinue_sessions_by_user ON retinue_sessions (user_id) WHERE user_id IS NOT NULL;
CREATE TABLE retinue_turns (
    session TEXT NOT NULL,
    number INTEGER NOT NULL,
    run INTEGER NOT NULL,
    run_id TEXT NOT NULL,
    data BLOB NOT NULL,
    PRIMARY KEY (session, number));
